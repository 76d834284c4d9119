package e2e

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice"
)

func TestAStopStringMayHaveASpecialToken(t *testing.T) {
	const imStart, most = 2, 80
	m := open(t, tiny, sluice.Options{Precision: sluice.Float32}) // It gives the same tokens on every CPU.
	run := func(row string, tokens int, stop ...string) result {
		rows, _ := generate(t, m, jobOf(t, row), sluice.Generation{MaxTokens: tokens, IgnoreEOS: true, Stop: stop})
		return rows[0]
	}
	for _, c := range []struct {
		row, stop string
		lost      string // of the text before the special token
		more      int    // tokens after it
	}{
		{"r5", "<|im_start|>", "", 0},
		{"r4", "<|im_start|>", "", 0},
		{"r4", "m_sta", "", 0},
		{"r4", "er the<|im_start|>", "er the", 0},
		{"r5", "<|im_start|> ver w", "", 2},
	} {
		at := slices.Index(run(c.row, 2*most).OutputIDs, imStart)
		want, found := strings.CutSuffix(*run(c.row, at).Output, c.lost)
		got := run(c.row, 2*most, c.stop)
		if !found || *got.Output != want || got.OutputTokens != at+1+c.more || got.FinishReason != "stop" {
			t.Errorf("stop %q: got %q in %d tokens (%s), want %q",
				c.stop, *got.Output, got.OutputTokens, got.FinishReason, want)
		}
	}
	// Only the prompt has these.
	if got := run("r4", most, "<|im_start|>assistant", "<|im_start|>user"); got.FinishReason != "length" {
		t.Errorf("it stopped after %d tokens", got.OutputTokens)
	}

	job := jobOf(t, "r4")
	before := *run("r4", most, "<|im_start|>").Output
	must(m.Run(t.Context(), job, sluice.Tokenization{}))
	prompt := must(json.Marshal(results(t, job)[0].TokenIDs))
	body := fmt.Sprintf(`"prompt": %s, "temperature": 0, "max_tokens": 70, "ignore_eos": true, "stop": "<|im_start|>"`,
		prompt)
	if got := complete(t, m, sluice.Requests{}, body)[0].Response.Body.Choices[0]; got.Text != before ||
		got.FinishReason != "stop" {
		t.Errorf("in a batch: got %+v, want %q", got, before)
	}
}

// A fine-tune's generation_config.json may still have only its base model's end token.
func TestAChatReplyAlsoEndsAtTheTokenizersEndToken(t *testing.T) {
	const imEnd = 3
	m := open(t, tinyWith(t, `{"eos_token_id": 0}`), sluice.Options{})
	job := jobOf(t, "r0")
	g := sluice.Generation{MaxTokens: 20}
	chat, _ := generate(t, m, job, g)
	if ids := chat[0].OutputIDs; ids[len(ids)-1] != imEnd || chat[0].FinishReason != "stop" {
		t.Errorf("the reply is %+v", chat[0])
	}
	must(m.Run(t.Context(), job, sluice.Tokenization{}))
	raw, _ := generate(t, m, jobOf(t, results(t, job)[0].TokenIDs), g)
	if ids := raw[0].OutputIDs; len(ids) != g.MaxTokens || !slices.Contains(ids, imEnd) {
		t.Errorf("without the template, the output is %v, and transformers runs on", ids)
	}
}

func TestGGUFStopsWhereLlamaCppDoes(t *testing.T) {
	const path, token = "testdata/gguf/qwen2.gguf", "<|endoftext|>"
	pack := filepath.Join(t.TempDir(), "model.pack")
	m := open(t, path, sluice.Options{})
	spelled := jobOf(t, token)
	spelled.Raw = true
	spelled.ControlTokens = true
	must(m.Run(t.Context(), spelled, sluice.Tokenization{}))
	ids := results(t, spelled)[0].TokenIDs
	end := ids[len(ids)-1]

	// So low a penalty makes the model repeat a token of its prompt, where it likes that at all.
	var prompts [][]int32
	for other := range int32(16) {
		prompts = append(prompts, []int32{end, 100 + other})
	}
	job := jobOf(t, prompts...)
	g := sluice.Generation{MaxTokens: 3, RepetitionPenalty: 0.01}
	job.Legacy = true // which runs on
	old, _ := generate(t, m, job, g)
	job.Legacy = false
	check(t, m.Pack(t.Context(), pack, sluice.PackOptions{}))
	for _, m := range []*sluice.Model{m, open(t, pack, sluice.Options{})} {
		rows, _ := generate(t, m, job, g)
		stopped := 0
		for i, row := range rows {
			want := old[i].OutputIDs
			if at := slices.Index(want, end); at >= 0 && at+1 < len(want) {
				want = want[:at+1]
				stopped++
			}
			if !slices.Equal(row.OutputIDs, want) || slices.Contains(want, end) && row.FinishReason != "stop" {
				t.Errorf("row %d: got %v (%s), want %v", i, row.OutputIDs, row.FinishReason, want)
			}
		}
		if stopped == 0 {
			t.Errorf("no row has %s before its end", token)
		}
	}
}
