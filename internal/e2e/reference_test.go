package e2e

import (
	"flag"
	"math"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/execute/cpu"
	"github.com/sluice/sluice/internal/hubtest"
	"github.com/sluice/sluice/loader"
	"github.com/sluice/sluice/prefetch"
)

var full = flag.Bool("full", false, "run the real model on all 50 prompts and 16 passages, and among 200 rows")

// A comparison gathers differences from transformers' log-probabilities.
type comparison struct {
	sum, most float64
	tokens    int
	parted    int  // rows whose ids did not stay the same
	bf16      bool // whether products had inputs of that type
}

// add compares a row as far as its ids agree. In float32 they must all agree; a
// 16-bit cache may choose the runner-up where transformers saw a near tie.
func (c *comparison) add(t *testing.T, precision sluice.Precision, got result, want answer) {
	t.Helper()
	tie := 0.02
	if c.bf16 {
		tie *= 8 // it has three bits fewer than the cache's float16
	}
	for i, id := range want.OutputIDs {
		if i >= len(got.OutputIDs) || got.OutputIDs[i] != id {
			c.parted++
			if precision == sluice.Float32 || float64(want.Margins[i]) > tie {
				t.Errorf("%q: ids %v, want %v (margin %v) %s",
					want.Text, got.OutputIDs, want.OutputIDs, want.Margins[i], got.Error)
			}
			return
		}
		difference := math.Abs(float64(got.Logprobs[i] - want.Logprobs[i]))
		c.sum += difference
		c.most = max(c.most, difference)
		c.tokens++
	}
	if len(got.OutputIDs) != len(want.OutputIDs) || got.OutputTokens != len(want.OutputIDs) ||
		got.PromptTokens != len(want.PromptIDs) {
		t.Errorf("%q: got %+v, want %+v", want.Text, got, want)
	}
	if want.FinishReason != "" && (got.FinishReason != want.FinishReason || *got.Output != want.OutputText) {
		t.Errorf("%q: %q (%s), want %q (%s)",
			want.Text, *got.Output, got.FinishReason, want.OutputText, want.FinishReason)
	}
}

func (c *comparison) check(t *testing.T, precision sluice.Precision) {
	t.Helper()
	mean := c.sum / float64(c.tokens)
	t.Logf("%d tokens: mean difference %.2g, largest %.2g; %d rows parted at a near tie",
		c.tokens, mean, c.most, c.parted)
	if !(mean < 0.02) || precision == sluice.Float32 && !(c.most < 2e-3) {
		t.Error("too far from transformers")
	}
}

var precisions = []sluice.Precision{sluice.Float32, sluice.Auto}

func TestTinyModelsMatchTransformers(t *testing.T) {
	for _, dir := range must(filepath.Glob("testdata/models/*")) {
		for _, precision := range append(slices.Clip(precisions), sluice.BFloat16) {
			t.Run(filepath.Base(dir)+"/"+string(precision), func(t *testing.T) {
				cases := readAnswers(t, filepath.Join(dir, "expected.json")).Cases
				var prompts [][]int32
				for _, c := range cases {
					prompts = append(prompts, c.PromptIDs)
				}
				m := open(t, dir, sluice.Options{Precision: precision, Policy: policy(prefetch.WithHostBudget(0))})
				rows, report := generate(
					t,
					m,
					jobOf(t, prompts...),
					sluice.Generation{MaxTokens: len(cases[0].OutputIDs), IgnoreEOS: true},
				)
				c := comparison{bf16: report.Operands == "bf16"}
				for i, want := range cases {
					c.add(t, precision, rows[i], want)
				}
				c.check(t, precision)
			})
		}
	}
}

func TestTextMatchesTransformers(t *testing.T) {
	m := open(t, tiny, sluice.Options{Precision: sluice.Float32})
	var c comparison
	for _, want := range readAnswers(t, tiny+"/expected.json").TextCases {
		job := jobOf(t, want.Text)
		job.System = want.System
		job.Raw = want.Raw
		checkPrompts(t, m, job, []answer{want})
		rows, _ := generate(t, m, job, sluice.Generation{MaxTokens: 12})
		c.add(t, sluice.Float32, rows[0], want)
	}
	c.check(t, sluice.Float32)
}

func checkPrompts(t *testing.T, m *sluice.Model, job sluice.Job, want []answer) {
	t.Helper()
	if _, err := m.Run(t.Context(), job, sluice.Tokenization{}); err != nil {
		t.Fatal(err)
	}
	got := results(t, job)
	if !slices.EqualFunc(got, want, func(r result, a answer) bool { return slices.Equal(r.TokenIDs, a.PromptIDs) }) {
		t.Errorf("tokenize gave %+v, want %+v", got, want)
	}
}

// realModel downloads the model that the recorded answers are from.
func realModel(t *testing.T) (name string, cases []answer) {
	t.Helper()
	if testing.Short() {
		t.Skip("the real model is too slow for -short")
	}
	a := readAnswers(t, "testdata/smollm2.json")
	hubtest.Fetch(t, a.Model, loader.Options{})
	return a.Model + "@" + a.Revision, a.Cases
}

func TestRealModelMatchesTransformers(t *testing.T) {
	name, cases := realModel(t)
	var texts []string
	longest := 0
	for _, c := range cases {
		texts = append(texts, c.Text)
		longest = max(longest, len(c.OutputIDs))
	}
	job := jobOf(t, texts...)
	checkPrompts(t, open(t, name, sluice.Options{}), job, cases)
	if !*full {
		job.Limit = 8
		cases = cases[:8]
	}
	settings := []sluice.Options{{Precision: sluice.Float32}, {Precision: sluice.Auto}}
	if sets := cpu.KernelSets(); sets[0] == "avx512bf16" {
		settings = append(settings, sluice.Options{Precision: sluice.Auto, Kernels: sets[1]})
		settings = append(settings, sluice.Options{Precision: sluice.BFloat16})
	}
	for _, o := range settings {
		t.Run(string(o.Precision)+o.Kernels, func(t *testing.T) {
			rows, report := generate(t, open(t, name, o), job, sluice.Generation{MaxTokens: longest})
			c := comparison{bf16: report.Operands == "bf16"}
			for i, want := range cases {
				c.add(t, o.Precision, rows[i], want)
			}
			c.check(t, o.Precision)
		})
	}
}

func TestRealModelGivesTheSameBits(t *testing.T) {
	name, cases := realModel(t)
	count := 8
	if *full {
		count = 200
	}
	texts := make([]string, count)
	for i := range texts {
		texts[i] = strings.Repeat("Be brief. ", i/len(cases)) + cases[i%len(cases)].Text
	}
	g := sluice.Generation{MaxTokens: 8}
	among, _ := generate(t, open(t, name, sluice.Options{Threads: 2}), jobOf(t, texts...), g)
	for _, o := range []sluice.Options{{Threads: 1}, {Threads: 1, Memory: 160 << 20}, {Threads: 2, Memory: 160 << 20}} {
		m := open(t, name, o)
		alone, report := generate(t, m, jobOf(t, texts[count-3]), g)
		sameBits(t, alone, among[count-3:][:1])
		if streamed := report.Residency.Mode == prefetch.Stream; streamed != (o.Memory > 0) {
			t.Errorf("%+v ran in %s mode", o, report.Residency.Mode)
		}
		if *full {
			rows, _ := generate(t, m, jobOf(t, texts...), g)
			sameBits(t, rows, among)
		}
	}
}
