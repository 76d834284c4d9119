package e2e

import (
	"encoding/json"
	"errors"
	"hash/crc32"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/execute"
	"github.com/sluice/sluice/prefetch"
)

func score(t *testing.T, m *sluice.Model, job sluice.Job) ([]result, *sluice.Report) {
	t.Helper()
	report, err := m.Run(t.Context(), job, sluice.Scoring{})
	if err != nil {
		t.Fatal(err)
	}
	return results(t, job), report
}

// What an output adds to its prompt's score is the sum that transformers recorded for it.
func TestScoresMatchTransformers(t *testing.T) {
	for _, dir := range must(filepath.Glob("testdata/models/*")) {
		cases := readAnswers(t, filepath.Join(dir, "expected.json")).Cases
		var texts [][]int32
		for _, c := range cases {
			texts = append(texts, c.PromptIDs, slices.Concat(c.PromptIDs, c.OutputIDs))
		}
		rows, _ := score(t, open(t, dir, sluice.Options{Precision: sluice.Float32}), jobOf(t, texts...))
		for i, c := range cases {
			prompt := rows[2*i]
			whole := rows[2*i+1]
			want := 0.0
			for _, logprob := range c.Logprobs {
				want += float64(logprob)
			}
			if got := whole.Logprob - prompt.Logprob; !(math.Abs(got-want) < 2e-3) ||
				whole.PromptTokens != len(texts[2*i+1]) {
				t.Errorf("%s, case %d: %+v adds %v, want %v", dir, i, whole, got, want)
			}
		}
	}
}

func TestScoresHaveTheSameBitsHoweverAJobRuns(t *testing.T) {
	prompts := slices.DeleteFunc(randomPrompts(16, 523), func(p []int32) bool { return len(p) < 2 })
	job := jobOf(t, append(prompts, prompts[len(prompts)-1])...)
	want, _ := score(t, open(t, tiny, sluice.Options{Threads: 1, NoSharing: true}), job)

	m := open(t, tiny, sluice.Options{Threads: 3, MaxContext: 128, ScratchDir: t.TempDir()})
	got, shared := score(t, m, job)
	sameBits(t, got, want)
	if shared.SharedTokens == 0 {
		t.Error("the rows shared no tokens")
	}

	_, err := open(t, tiny, sluice.Options{MaxContext: 128, Memory: 1}).Run(t.Context(), job, sluice.Scoring{})
	short, ok := errors.AsType[*execute.MemoryError](err)
	if !ok {
		t.Fatalf("a budget of one byte gave %v", err)
	}
	got, report := score(t, open(t, tiny, sluice.Options{MaxContext: 128, Memory: short.Needed}), job)
	sameBits(t, got, want)
	if report.Residency.Mode != prefetch.Stream || report.ComputedTokens < 8*report.Passes {
		t.Errorf("the minimum ran in %s mode, with %d tokens in %d passes",
			report.Residency.Mode, report.ComputedTokens, report.Passes)
	}

	job.Plan = must(m.Plan(t.Context(), job, sluice.Scoring{}))
	job.Plan.Pages = 12
	job.Plan.Spill = true
	got, report = score(t, m, job)
	sameBits(t, got, want)
	if report.Residency.Transfers[prefetch.HostToScratch].Bytes == 0 {
		t.Error("nothing was spilled")
	}
}

// The tokens that rows have in common may end anywhere in a page, and their first tokens may be all that differs.
func TestScoresShareTheirPrefixes(t *testing.T) {
	stem := slices.Concat(randomPrompts(40, 523)...)[:70]
	prompts := [][]int32{stem, stem[:33], stem[:34], slices.Concat([]int32{stem[0] + 1}, stem[1:])}
	for _, common := range []int{16, 17, 31, 32, 33, 49} {
		prompts = append(prompts, slices.Concat(stem[:common], []int32{stem[common] + 1, 9}))
	}
	job := jobOf(t, prompts...)
	want, plain := score(t, open(t, tiny, sluice.Options{NoSharing: true}), job)
	m := open(t, tiny, sluice.Options{})
	generate(t, m, job, sluice.Generation{MaxTokens: 1}) // Its pages have no scores.
	got, r := score(t, m, job)
	sameBits(t, got, want)
	// A page is shared if the token after it is common too, and is not the row's last.
	const pages = 1 + 2 + 0 + 0 + 1 + 1 + 1 + 2 + 3
	if r.SharedTokens != 16*pages || r.ComputedTokens != plain.ComputedTokens-r.SharedTokens {
		t.Errorf("%d tokens were shared and %d computed, of %d", r.SharedTokens, r.ComputedTokens, plain.ComputedTokens)
	}
}

func TestScoreTakesTextAsItStands(t *testing.T) {
	m := open(t, tiny, sluice.Options{})
	job := jobOf(t, "The river ran high that spring.")
	got, _ := score(t, m, job)
	job.Raw = true
	must(m.Run(t.Context(), job, sluice.Tokenization{}))
	want, _ := score(t, m, jobOf(t, results(t, job)[0].TokenIDs))
	sameBits(t, got, want)

	job.Raw = false
	job.System = "Be brief."
	_, err := m.Run(t.Context(), job, sluice.Scoring{})
	if _, ok := errors.AsType[*sluice.UsageError](err); !ok || !strings.Contains(err.Error(), "--system") {
		t.Errorf("a system message gave %v", err)
	}
}

func TestOneTokenHasNoScore(t *testing.T) {
	rows, report := score(t, open(t, tiny, sluice.Options{}), jobOf(t, []int32{5}, []int32{5, 6}))
	if !strings.Contains(rows[0].Error, "at least 2 tokens") || report.RowErrors != 1 {
		t.Errorf("one token gave %+v", rows[0])
	}
	if r := rows[1]; !(r.Logprob < 0) || r.Perplexity != math.Exp(-r.Logprob) {
		t.Errorf("two tokens gave %+v", r)
	}
}

func TestRealModelKeepsItsPerplexity(t *testing.T) {
	name, _ := realModel(t)
	var recorded struct {
		Book     string
		Passages []struct {
			Start, End, Tokens int
			CRC32              uint32
			Logprob            float64
		}
	}
	if err := json.Unmarshal(must(os.ReadFile("testdata/perplexity.json")), &recorded); err != nil {
		t.Fatal(err)
	}
	stop := t.Fatalf
	if !*full {
		recorded.Passages = recorded.Passages[:2]
		stop = t.Skipf
	}
	root := must(exec.CommandContext(t.Context(), "go", "env", "GOROOT").Output())
	book, err := os.ReadFile(filepath.Join(strings.TrimSpace(string(root)), recorded.Book))
	if err != nil {
		stop("this installation of Go lacks the text: %v", err)
	}
	var texts []string
	count := 0.0
	reference := 0.0
	for i, p := range recorded.Passages {
		if crc32.ChecksumIEEE(book[p.Start:p.End]) != p.CRC32 {
			t.Fatalf("passage %d is not the text that was recorded: run make fixtures", i)
		}
		texts = append(texts, string(book[p.Start:p.End]))
		count += float64(p.Tokens - 1)
		reference += p.Logprob
	}
	want := math.Exp(-reference / count)
	tolerances := map[sluice.Precision]float64{
		sluice.Float32: 0.005, sluice.Auto: 0.005, sluice.BFloat16: 0.005, sluice.Int8: 0.02,
	}
	for precision, tolerance := range tolerances {
		t.Run(string(precision), func(t *testing.T) {
			rows, _ := score(t, open(t, name, sluice.Options{Precision: precision}), jobOf(t, texts...))
			sum := 0.0
			for i, r := range rows {
				sum += r.Logprob
				if r.PromptTokens != recorded.Passages[i].Tokens {
					t.Fatalf("passage %d gave %+v, want %d tokens", i, r, recorded.Passages[i].Tokens)
				}
			}
			got := math.Exp(-sum / count)
			t.Logf("perplexity of %v tokens: %.4f, against transformers' %.4f (%+.3f%%)",
				count, got, want, 100*(got/want-1))
			if !(math.Abs(got/want-1) <= tolerance) {
				t.Errorf("that is not within %v%%", 100*tolerance)
			}
		})
	}
}
