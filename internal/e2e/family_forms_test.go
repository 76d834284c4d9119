package e2e

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/execute"
)

// eachDecoder runs a test on the fixture of each family that predicts tokens.
func eachDecoder(t *testing.T, test func(t *testing.T, dir string, cases []answer)) {
	for _, dir := range must(filepath.Glob("testdata/families/*")) {
		cases := readAnswers(t, filepath.Join(dir, "expected.json")).Cases
		if cases[0].OutputIDs == nil || testing.Short() && !strings.HasSuffix(dir, "qwen3_next") {
			continue
		}
		t.Run(filepath.Base(dir), func(t *testing.T) {
			t.Parallel()
			test(t, dir, cases)
		})
	}
}

func TestEveryFamilyHasTheSameBitsAloneAndWithSharedPrefixes(t *testing.T) {
	eachDecoder(t, func(t *testing.T, dir string, cases []answer) {
		long := cases[len(cases)-1].PromptIDs
		var prompts [][]int32
		// The rows part inside pages and at their edges, and before and after windows have filled.
		for i, common := range []int{140, 140, 140, 128, 75, 75, 33, 2} {
			prompts = append(prompts, slices.Concat(long[:common], long[i:2*i+1]))
		}
		g := sluice.Generation{MaxTokens: 5, IgnoreEOS: true}
		together, report := generate(t, open(t, dir, sluice.Options{Threads: 1}), jobOf(t, prompts...), g)
		if report.SharedTokens == 0 {
			t.Error("the rows shared no tokens")
		}
		apart := open(t, dir, sluice.Options{Threads: 1, NoSharing: true})
		unshared, _ := generate(t, apart, jobOf(t, prompts...), g)
		sameBits(t, together, unshared)
		for _, row := range []int{2, 7} {
			alone, _ := generate(t, apart, jobOf(t, prompts[row]), g)
			sameBits(t, alone, together[row:][:1])
		}
	})
}

// Rows that stop at once teach the scheduler to expect short outputs, and the rows that follow
// then run out of pages.
func TestEveryFamilyHasTheSameBitsAfterAPreemption(t *testing.T) {
	// A row ends after the tokens 5 and 6, and nowhere else.
	const settings = `{"eos_token_id": 1, "sequence_bias": [[[1], -100.0], [[5, 6, 1], 200.0]]}`
	eachDecoder(t, func(t *testing.T, source string, cases []answer) {
		dir := t.TempDir()
		check(t, os.CopyFS(dir, os.DirFS(source)))
		check(t, os.WriteFile(filepath.Join(dir, "generation_config.json"), []byte(settings), 0o600))
		var prompts [][]int32
		for i := range int32(8) {
			prompts = append(prompts, []int32{10 + i, 5, 6})
		}
		for i := range 3 {
			prompts = append(prompts, cases[len(cases)-1].PromptIDs[i:][:11])
		}
		m := open(t, dir, sluice.Options{Threads: 1, MaxContext: 48})
		job := jobOf(t, prompts...)
		g := sluice.Generation{MaxTokens: 30, TokenIDs: true, Logprobs: true}
		want, roomy := generate(t, m, job, g)
		job.Plan = must(m.Plan(t.Context(), job, g))
		job.Plan.Pages = 4
		got, tight := generate(t, m, job, g)
		if roomy.Preemptions > 0 || tight.Preemptions == 0 {
			t.Errorf("%d preemptions with room, and %d without", roomy.Preemptions, tight.Preemptions)
		}
		sameBits(t, got, want)
	})
}

// The fixtures of these families are nested in models that take images. Each text config also runs by itself.
func TestEveryFamilyHasTheSameGraphNestedAndAlone(t *testing.T) {
	nested := 0
	for _, source := range must(filepath.Glob("testdata/families/*")) {
		var outer struct {
			Text map[string]any `json:"text_config"`
			Tied bool           `json:"tie_word_embeddings"`
		}
		decodeExactly(must(os.ReadFile(filepath.Join(source, "config.json"))), &outer)
		if outer.Text == nil {
			continue
		}
		nested++
		outer.Text["tie_word_embeddings"] = outer.Tied
		outer.Text["dtype"] = "bfloat16"
		dir := t.TempDir()
		check(t, os.CopyFS(dir, os.DirFS(source)))
		check(t, os.WriteFile(filepath.Join(dir, "config.json"), must(json.Marshal(outer.Text)), 0o600))
		sweep := configSweep{Task: "generate", Prompt: make([]int32, 100)}
		alone, err := sweep.compile(t, dir, execute.Options{})
		if err != nil || alone != must(sweep.compile(t, source, execute.Options{})) {
			t.Errorf("%s: the graph of its text config differs, with the error %v", source, err)
		}
	}
	if nested == 0 {
		t.Error("no fixture has a text_config")
	}
}
