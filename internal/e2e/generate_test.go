package e2e

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/execute"
)

func TestBadRowsGetErrorsAndTheRestGoOn(t *testing.T) {
	m := open(t, tiny, sluice.Options{MaxContext: 40})
	g := sluice.Generation{MaxTokens: 8}
	for name, c := range map[string]struct {
		cells []any
		want  []string
	}{
		"text": {[]any{"a", nil, strings.Repeat("long words ", 50), "b"}, []string{"", "null", "--max-context 40", ""}},
		"ids": {
			[]any{make([]int, 32), make([]int, 33), []int{}, []int{1, 523}, []int{-1}, nil},
			[]string{
				"", "has 33 tokens, which with --max-tokens 8 is over --max-context 40",
				"empty", "vocabulary of 523", "negative", "null",
			},
		},
	} {
		rows, report := generate(t, m, jobOf(t, c.cells...), g)
		var failed int64
		for i, want := range c.want {
			r := rows[i]
			if want != "" {
				failed++
				if !strings.Contains(r.Error, want) || !strings.Contains(r.Error, fmt.Sprint("line ", i+1)) ||
					r.Output != nil ||
					r.OutputIDs != nil {
					t.Errorf("%s row %d: %+v, want an error with %q and its line", name, i, r, want)
				}
			} else if r.Error != "" || r.Output == nil {
				t.Errorf("%s row %d: %+v", name, i, r)
			}
		}
		if report.Rows != int64(len(c.cells)) || report.RowErrors != failed {
			t.Errorf("%s: %+v", name, report)
		}
	}
}

func TestAJobInWhichEveryRowFailsSaysSo(t *testing.T) {
	job := jobOf(t, []int{999}, []int{998})
	report, err := open(t, tiny, sluice.Options{}).Run(t.Context(), job, sluice.Generation{})
	if !errors.Is(err, sluice.ErrEveryRowFailed) || !strings.HasSuffix(err.Error(), "vocabulary of 523") ||
		report.RowErrors != 2 {
		t.Errorf("%v, %+v", err, report)
	}
	if rows := results(t, job); len(rows) != 2 || !strings.Contains(rows[0].Error, "999") {
		t.Errorf("got %+v", rows)
	}
}

func TestWeightsThatAreNotFiniteFailTheRow(t *testing.T) {
	dir := t.TempDir()
	if err := os.CopyFS(dir, os.DirFS(tiny)); err != nil {
		t.Fatal(err)
	}
	path := filepath.Join(dir, "model.safetensors")
	weights := must(os.ReadFile(path))
	copy(weights[len(weights)-2:], []byte{0xc0, 0x7f}) // NaN
	if err := os.WriteFile(path, weights, 0o600); err != nil {
		t.Fatal(err)
	}
	job := jobOf(t, "a", "a")
	_, err := open(t, dir, sluice.Options{}).Run(t.Context(), job, sluice.Generation{})
	rows := results(t, job)
	if !errors.Is(err, sluice.ErrEveryRowFailed) ||
		!strings.Contains(rows[1].Error, "line 2: the model's results are not finite") {
		t.Errorf("%v, %+v", err, rows)
	}
}

// Every piece of an output, wherever its ends fall among the tokens, cuts the
// output before its first occurrence.
func TestStopStrings(t *testing.T) {
	m := open(t, tiny, sluice.Options{})
	job := jobOf(t, "Où est le café ?")
	g := sluice.Generation{MaxTokens: 16, IgnoreEOS: true}
	rows, _ := generate(t, m, job, g)
	whole := *rows[0].Output
	tried := 0
	for from := range whole {
		for _, length := range []int{1, 2, 5} {
			stop := whole[from:min(from+length, len(whole))]
			if !utf8.ValidString(stop) || strings.ContainsRune(stop, utf8.RuneError) {
				continue
			}
			tried++
			g.Stop = []string{"never in the output", stop}
			got, _ := generate(t, m, job, g)
			want, _, _ := strings.Cut(whole, stop)
			if *got[0].Output != want || got[0].FinishReason != "stop" ||
				!slices.Equal(got[0].OutputIDs, rows[0].OutputIDs[:got[0].OutputTokens]) {
				t.Errorf("stop %q in %q: %q (%s), want %q", stop, whole, *got[0].Output, got[0].FinishReason, want)
			}
		}
	}
	if tried < 20 {
		t.Errorf("%q gave only %d stop strings", whole, tried)
	}
}

func TestWrongCallsAreRefusedBeforeAnyWork(t *testing.T) {
	for want, spoil := range map[string]func(*call){
		"gqa":                       func(c *call) { c.model = "./testdata/models/gqb" },
		"auto, f32, bf16 and int8":  func(c *call) { c.Precision = "f8" },
		"auto, cpu and cuda":        func(c *call) { c.Device = "tpu" },
		`no kernel set "sse"`:       func(c *call) { c.Kernels = "sse" },
		"1 to 512":                  func(c *call) { c.MaxContext = 513 },
		"pass --memory":             func(c *call) { c.Memory = 1 << 20 },
		"--scratch-dir":             func(c *call) { c.ScratchDir = "README.md" },
		"--step":                    func(c *call) { c.Step = "missing.star" },
		`"in"`:                      func(c *call) { c.Column = "txet" },
		"one of --column":           func(c *call) { c.Prompt = "{{in}}" },
		"missing.csv":               func(c *call) { c.Inputs = []string{"missing.csv"} },
		".parquet or .jsonl":        func(c *call) { c.Output += ".xlsx" },
		"other":                     func(c *call) { c.Keep = []string{"other"} },
		"no room for a prompt":      func(c *call) { c.MaxTokens = 512 },
		"--temperature":             func(c *call) { c.Temperature = math.NaN() },
		"--top-p":                   func(c *call) { c.TopP = 1.5 },
		"--stop":                    func(c *call) { c.Stop = []string{""} },
		"only a --column of token ": func(c *call) { c.model = "testdata/models/untied" },
	} {
		c := call{model: tiny, Job: jobOf(t, "a")}
		dir := filepath.Dir(c.Output)
		spoil(&c)
		c.wantRefusal(t, want)
		if left := must(os.ReadDir(dir)); len(left) != 1 {
			t.Errorf("%q left %v", want, left)
		}
	}
}

func TestOneByteUnderTheMinimumIsRefused(t *testing.T) {
	job := jobOf(t, "a")
	g := sluice.Generation{MaxTokens: 2, TokenIDs: true, Logprobs: true}
	least := minimum(t, tiny, sluice.Options{}, job, g)
	_, err := open(t, tiny, sluice.Options{Memory: least - 1}).Run(t.Context(), job, g)
	if short, ok := errors.AsType[*execute.MemoryError](err); !ok || short.Needed != least {
		t.Errorf("got %v, want to be told of %d bytes", err, least)
	}
	generate(t, open(t, tiny, sluice.Options{Memory: least}), job, g)
}

func TestACancelledJobLeavesNoOutput(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	job := jobOf(t, randomPrompts(5000, 523)...)
	job.Progress = func(sluice.Progress) { cancel() }
	_, err := open(t, tiny, sluice.Options{}).Run(ctx, job, sluice.Generation{MaxTokens: 400, IgnoreEOS: true})
	files := 1
	if _, saved := errors.AsType[*sluice.UnfinishedError](err); saved {
		files++
	}
	if left := must(os.ReadDir(filepath.Dir(job.Output))); !errors.Is(err, context.Canceled) || len(left) != files {
		t.Errorf("got %v, and left %v", err, left)
	}
}

func TestProgressEndsAtTheReport(t *testing.T) {
	var last sluice.Progress
	job := jobOf[any](t, "a", nil, "a", "b", "past the limit")
	job.Limit = 4
	job.Progress = func(p sluice.Progress) { last = p }
	_, r := generate(t, open(t, tiny, sluice.Options{}), job, sluice.Generation{MaxTokens: 3})
	want := sluice.Progress{
		Rows:          4,
		Total:         4,
		RowErrors:     1,
		FirstRowError: r.FirstRowError,
		Tokens:        r.PromptTokens + r.OutputTokens,
		Elapsed:       last.Elapsed,
	}
	if last != want {
		t.Errorf("got %+v, want %+v", last, want)
	}
}

func TestPackReplacesOnlyWhatItMay(t *testing.T) {
	path := filepath.Join(t.TempDir(), "tiny.pack")
	m := open(t, tiny, sluice.Options{})
	if err := m.Pack(t.Context(), path, sluice.PackOptions{}); err != nil {
		t.Fatal(err)
	}
	if err := m.Pack(t.Context(), path, sluice.PackOptions{}); !errors.Is(err, fs.ErrExist) {
		t.Errorf("a second pack: %v", err)
	}
	if err := m.Pack(t.Context(), path, sluice.PackOptions{Overwrite: true}); err != nil {
		t.Error(err)
	}
	if err := open(t, path, sluice.Options{}).Pack(t.Context(), path, sluice.PackOptions{Overwrite: true}); err == nil {
		t.Error("a pack was written over its own source")
	}
}

func TestAnUnsupportedTokenizerIsTheCallersToMend(t *testing.T) {
	model := t.TempDir()
	check(
		t,
		os.WriteFile(
			filepath.Join(model, "tokenizer.json"),
			[]byte(`{"model": {"type": "WordLevel", "vocab": {"a": 0}}}`),
			0o666,
		),
	)
	_, err := sluice.Open(t.Context(), model, sluice.Options{})
	wantUsage(t, err, `"WordLevel" is not supported`)

	check(t, os.WriteFile(filepath.Join(model, "config.json"), []byte(`{"model_type": "t5"}`), 0o666))
	_, err = sluice.Open(t.Context(), model, sluice.Options{})
	wantUsage(t, err, `the model type "t5"`)
}
