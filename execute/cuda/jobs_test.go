//go:build cuda && cgo

package cuda_test

import (
	"cmp"
	"encoding/json"
	"errors"
	"flag"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/execute"
	"github.com/sluice/sluice/prefetch"
	"github.com/sluice/sluice/sinks"
	"github.com/sluice/sluice/stages"
)

var (
	testdata = flag.String("testdata", "../../testdata", "the folder of the tiny models")
	model    = flag.String("model", "", "a dense model, for the tests of the same bits")

	onGPU = with()
)

func dense() string { return cmp.Or(*model, filepath.Join(*testdata, "models", "gqa")) }

// with leaves most of a real card to the other tests that gpu-check runs meanwhile.
// It makes no guesses, so that waves of one shape come often enough to be replayed.
func with(options ...prefetch.Option) sluice.Options {
	policy := must(prefetch.NewPolicy(append([]prefetch.Option{prefetch.WithDeviceBudget(1 << 30)}, options...)...))
	return sluice.Options{Device: "cuda", MaxContext: 128, Policy: policy, NoSpeculation: true}
}

func direct() sluice.Options { return with(prefetch.WithHostBudget(0)) }
func hosted() sluice.Options { return with(prefetch.WithMode(prefetch.Host)) }

func inPrecision(p sluice.Precision) sluice.Options {
	o := onGPU
	o.Precision = p
	return o
}

// A job is a task on some rows.
type job struct {
	sluice.Job
	model, adapter string
	task           sluice.Task
}

func greedy(tokens int) sluice.Generation {
	return sluice.Generation{MaxTokens: tokens, IgnoreEOS: true, TokenIDs: true, Logprobs: true}
}

// generation has rows of token ids, with a common prefix and lengths on both sides of a page.
func generation(t *testing.T, model string, rows int) job {
	random := rand.New(rand.NewPCG(1, 2))
	dir := t.TempDir()
	var lines []byte
	for row := range rows {
		ids := make([]int, []int{5, 35, 18, 3}[row%4]+row/4)
		for i := range ids {
			ids[i] = 3 + i
			if i >= 16 || row%4 == 0 {
				ids[i] = 3 + random.IntN(60)
			}
		}
		lines = append(append(lines, must(json.Marshal(map[string][]int{"ids": ids}))...), '\n')
	}
	check(t, os.WriteFile(filepath.Join(dir, "in.jsonl"), lines, 0o600))
	return job{
		Job: sluice.Job{
			Inputs:    []string{filepath.Join(dir, "in.jsonl")},
			Column:    "ids",
			Output:    filepath.Join(dir, "out.jsonl"),
			Overwrite: true,
		},
		model: model,
		task:  greedy(3),
	}
}

func (j job) try(t *testing.T, o sluice.Options) (output string, r *sluice.Report, err error) {
	o.Adapter = j.adapter
	m, err := sluice.Open(t.Context(), j.model, o)
	if err != nil {
		return "", nil, err
	}
	r, err = m.Run(t.Context(), j.Job, j.task)
	err = errors.Join(err, m.Close())
	if err != nil {
		return "", nil, err
	}
	return string(must(os.ReadFile(j.Output))), r, nil
}

func (j job) run(t *testing.T, o sluice.Options) (string, *sluice.Report) {
	t.Helper()
	output, r, err := j.try(t, o)
	check(t, err)
	if r.RowErrors > 0 {
		t.Fatal(r.FirstRowError)
	}
	return output, r
}

func planOf(t *testing.T, j job, o sluice.Options) *prefetch.Plan {
	m := must(sluice.Open(t.Context(), j.model, o))
	defer func() { check(t, m.Close()) }()
	return must(m.Plan(t.Context(), j.Job, j.task))
}

// tightest gives the job the least of the GPU's memory that it can have.
func (j job) tightest(t *testing.T, options ...prefetch.Option) sluice.Options {
	t.Helper()
	_, _, err := j.try(t, with(append(options, prefetch.WithDeviceBudget(1))...))
	short, ok := errors.AsType[*execute.MemoryError](err)
	if !ok {
		t.Fatalf("a budget of one byte gave %v", err)
	}
	return with(append(options, prefetch.WithDeviceBudget(short.Needed))...)
}

// predicts matches the config of a model that predicts tokens.
var predicts = regexp.MustCompile(`CausalLM|LMHead|ConditionalGeneration`)

// tokenLogits is a task that writes what the head of tags gives.
type tokenLogits struct{}

func (tokenLogits) Prepare(*stages.Model) (*stages.Spec, error) {
	return &stages.Spec{
		Name: "token-logits", Settings: struct{}{},
		Needs:   stages.Needs{Head: execute.Tags},
		Method:  stages.HeadValues(func(logits []float32) []float32 { return logits }),
		Columns: []stages.Column{stages.ColumnOf("logits", sinks.Float32List, func(v []float32) any { return v })},
	}, nil
}

// family gives the job that suits one of the tiny models.
func family(t *testing.T, source string, rows int) job {
	j := generation(t, source, rows)
	config, _ := os.ReadFile(filepath.Join(source, "config.json")) // A GGUF file has none.
	switch name := filepath.Base(source); {
	case strings.HasSuffix(name, "-classes"):
		j.task = sluice.Classification{}
	case strings.HasSuffix(name, "-tags"):
		j.task = tokenLogits{}
	case config != nil && !predicts.Match(config):
		j.task = sluice.Embedding{}
		j.model = t.TempDir()
		check(t, os.CopyFS(j.model, os.DirFS(source)))
		modules := `[{"path":"","type":"sentence_transformers.models.Transformer"},` +
			`{"path":"1_Pooling","type":"sentence_transformers.models.Pooling"}]`
		check(t, os.Mkdir(filepath.Join(j.model, "1_Pooling"), 0o700))
		check(t, os.WriteFile(filepath.Join(j.model, "modules.json"), []byte(modules), 0o600))
		check(
			t,
			os.WriteFile(
				filepath.Join(j.model, "1_Pooling", "config.json"),
				[]byte(`{"pooling_mode_mean_tokens":true}`),
				0o600,
			),
		)
	}
	return j
}

// wantClose compares outputs: their text exactly, and their numbers within a share of their size, or of 1.
func wantClose(t *testing.T, got, want string, tolerance float64) {
	t.Helper()
	a := json.NewDecoder(strings.NewReader(got))
	b := json.NewDecoder(strings.NewReader(want))
	for {
		x, endOfGot := a.Token()
		y, endOfWant := b.Token()
		if endOfGot != nil && endOfWant != nil {
			return
		}
		u, isNumber := x.(float64)
		if v, wantsNumber := y.(float64); x != y &&
			(!isNumber || !wantsNumber || math.Abs(u-v) > tolerance*max(1, math.Abs(v))) {
			t.Fatalf("%v is not close to %v, in\n%swant\n%s", x, y, got, want)
		}
	}
}

// lacksKernels reports whether CUDA refuses one of the tiny models, for its relative positions.
func lacksKernels(source string) bool {
	name := filepath.Base(source)
	return strings.HasPrefix(name, "mpnet") || strings.HasPrefix(name, "deberta")
}

// The CPU's float32 is checked against transformers on the same models.
func TestEveryFamilyAgreesWithTheCPU(t *testing.T) {
	open(t)
	sources := append(
		must(filepath.Glob(filepath.Join(*testdata, "families", "*"))),
		dense(),
		filepath.Join(*testdata, "gguf", "quantised.gguf"),
	)
	if len(sources) < 10 {
		t.Fatalf("%s has only %v", *testdata, sources)
	}
	for _, source := range sources {
		t.Run(filepath.Base(source), func(t *testing.T) {
			j, exact := family(t, source, 2), inPrecision(sluice.Float32)
			onCPU := sluice.Options{Device: "cpu", Precision: sluice.Float32, MaxContext: exact.MaxContext, Threads: 1}
			if lacksKernels(source) {
				if _, _, err := j.try(t, exact); err == nil || !strings.Contains(err.Error(), "no relative positions") {
					t.Errorf("got %v, want a refusal of relative positions", err)
				}
				return
			}
			got, _ := j.run(t, exact)
			want, _ := j.run(t, onCPU)
			wantClose(t, got, want, 1e-3)
			if _, generates := j.task.(sluice.Generation); generates {
				j.task = sluice.Scoring{} // since rounding may choose another token
			}
			switch j.task.(type) {
			case sluice.Scoring, tokenLogits: // Rounding moves these more than it does probabilities or means.
				want, _ = j.run(t, onRoundingCPU())
			}
			got, _ = j.run(t, onGPU)
			wantClose(t, got, want, 0.05)
		})
	}
}

func TestAPenaltyAgreesWithTheCPU(t *testing.T) {
	open(t)
	j := generation(t, filepath.Join(*testdata, "models", "gqa"), 2)
	g := greedy(8)
	exact := inPrecision(sluice.Float32)
	onCPU := sluice.Options{Device: "cpu", Precision: sluice.Float32, MaxContext: exact.MaxContext, Threads: 1}
	j.task = g
	free, _ := j.run(t, onCPU)
	g.RepetitionPenalty = 0.5
	j.task = g
	want, _ := j.run(t, onCPU)
	if want == free {
		t.Fatal("the penalty changes nothing")
	}
	got, _ := j.run(t, exact)
	wantClose(t, got, want, 1e-3)
}

func TestSameBitsHoweverAJobRuns(t *testing.T) {
	open(t)
	sampled := generation(t, dense(), 4)
	g := greedy(5)
	g.Temperature, g.TopK, g.TopP = 0.9, 40, 0.9
	g.RepetitionPenalty = 1.3
	sampled.task = g
	jobs := map[string]job{"dense": sampled}
	if *model == "" {
		jobs["mixture"] = family(t, filepath.Join(*testdata, "families", "mixtral"), 3)
		jobs["encoder"] = family(t, filepath.Join(*testdata, "families", "roberta"), 3)
		recurrent := family(t, filepath.Join(*testdata, "families", "qwen3_5"), 3)
		recurrent.task = greedy(6) // That is enough waves of one shape for a replay.
		jobs["recurrent"] = recurrent
		jobs["latent"] = family(t, filepath.Join(*testdata, "families", "deepseek_v4"), 2)
	}
	for name, j := range jobs {
		t.Run(name, func(t *testing.T) { sameBitsEveryWay(t, j) })
	}
}

// The first run shares and merges all that it can, with its weights widened once and all its experts on the card.
// The second has the first row alone, in narrow waves and thin units, which all come from the disk.
func TestEveryModelGivesARowItsBitsAloneInTheLeastMemory(t *testing.T) {
	open(t)
	var sources []string
	for _, pattern := range []string{"families/*", "models/*", "scaled/*", "gguf/q*.gguf", "gguf/gpt-oss.gguf"} {
		sources = append(sources, must(filepath.Glob(filepath.Join(*testdata, pattern)))...)
	}
	compare := func(t *testing.T, j job) {
		all, _ := j.run(t, onGPU)
		j.Limit = 1
		got, r := j.run(t, j.tightest(t, prefetch.WithHostBudget(0)))
		if want, _, _ := strings.Cut(all, "\n"); got != want+"\n" || r.Residency.Mode != prefetch.Stream {
			t.Errorf("in %s mode, got\n%swant\n%s", r.Residency.Mode, got, want)
		}
	}
	for _, source := range slices.DeleteFunc(sources, lacksKernels) {
		t.Run(filepath.Base(source), func(t *testing.T) { compare(t, family(t, source, 3)) })
	}
	for adapter, base := range map[string]string{
		"patterns": "families/qwen2", "embeddings": "families/gemma3-images", "gguf": "gguf/quantised.gguf",
		"joined": "scaled/compressed-blocks", "mixture": "scaled/fp8-blocks",
	} {
		t.Run("adapter "+adapter, func(t *testing.T) {
			j := family(t, filepath.Join(*testdata, base), 3)
			j.adapter = filepath.Join(*testdata, "adapters", adapter)
			compare(t, j)
		})
	}
}

func TestGuessesChangeNoBit(t *testing.T) {
	open(t)
	// The biases leave a choice of two tokens, so that about half of all guesses are right.
	const twoTokens = `{"sequence_bias": [[[7], 100.0], [[9], 100.0]]}`
	for source, schema := range map[string]json.RawMessage{
		"models/gqa":       []byte(`{"type": "array", "minItems": 9, "items": {"enum": ["yes", "no"]}}`),
		"families/qwen3_5": nil,
	} {
		j := generation(t, t.TempDir(), 2)
		check(t, os.CopyFS(j.model, os.DirFS(filepath.Join(*testdata, source))))
		check(t, os.WriteFile(filepath.Join(j.model, "generation_config.json"), []byte(twoTokens), 0o600))
		j.task = sluice.Generation{MaxTokens: 16, Temperature: 3, Schema: schema, TokenIDs: true, Logprobs: true}
		want, _ := j.run(t, onGPU)
		guessing := onGPU
		guessing.NoSpeculation = false
		got, r := j.run(t, guessing)
		if got != want || r.AcceptedTokens == 0 || r.AcceptedTokens == r.GuessedTokens {
			t.Errorf("%s, with %d of %d guesses accepted: got\n%swant\n%s",
				source, r.AcceptedTokens, r.GuessedTokens, got, want)
		}
	}
}

func sameBitsEveryWay(t *testing.T, j job) {
	eager := onGPU
	eager.NoCapture, eager.NoSharing = true, true
	want, plain := j.run(t, eager)
	if plain.Device != "cuda" || plain.Residency.Mode != prefetch.Resident || plain.Capture.Replays > 0 {
		t.Fatalf("the plain run was not plain: %s", must(json.Marshal(plain)))
	}
	alone, packed := j, j
	alone.Limit = 1
	packed.model = filepath.Join(t.TempDir(), "model.pack")
	m := must(sluice.Open(t.Context(), j.model, sluice.Options{}))
	check(t, errors.Join(m.Pack(t.Context(), packed.model, sluice.PackOptions{}), m.Close()))

	streams := func(r *sluice.Report) bool {
		return r.Residency.Evictions > 0 || r.Residency.Bank != nil && r.Residency.Bank.Evictions > 0
	}
	for name, way := range map[string]struct {
		job
		sluice.Options
		shows func(*sluice.Report) bool
	}{
		"captured":          {j, onGPU, func(r *sluice.Report) bool { return r.Capture.Replays > 0 || r.Passes == 1 }},
		"a row alone":       {alone, onGPU, func(r *sluice.Report) bool { return r.Rows == 1 }},
		"from host memory":  {j, hosted(), func(r *sluice.Report) bool { return r.Residency.Mode == prefetch.Host }},
		"from the disk":     {j, direct(), streams},
		"the least memory":  {j, j.tightest(t), streams},
		"a pack, streaming": {packed, direct(), streams},
	} {
		t.Run(name, func(t *testing.T) {
			got, r := way.run(t, way.Options)
			if lines := strings.SplitAfter(want, "\n"); got != strings.Join(lines[:cmp.Or(way.Limit, plain.Rows)], "") {
				t.Errorf("got\n%swant\n%s", got, want)
			}
			if !way.shows(r) {
				t.Errorf("the job did not run that way: %s", must(json.Marshal(r)))
			}
		})
	}
}

func TestSameBitsWithTheCacheInHostMemory(t *testing.T) {
	open(t)
	j := generation(t, dense(), 4)
	want, _ := j.run(t, onGPU)
	m := must(sluice.Open(t.Context(), j.model, onGPU))
	j.Plan = must(m.Plan(t.Context(), j.Job, j.task))
	check(t, m.Close())
	j.Plan.Spill, j.Plan.SpillToHost = true, true
	got, r := j.run(t, onGPU)
	if moved := r.Residency.Transfers[prefetch.DeviceToHost].Bytes; got != want || moved == 0 {
		t.Errorf("%d bytes came back, with the result\n%swant\n%s", moved, got, want)
	}
}
