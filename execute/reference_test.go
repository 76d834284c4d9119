package execute_test

import (
	"math"
	"slices"
	"testing"

	"github.com/sluice/sluice/execute"
	"github.com/sluice/sluice/internal/device"
)

func TestFloat32AgreesWithTransformers(t *testing.T) {
	eachModel(t, func(t *testing.T, model, kernels string) {
		want := expected(t, model)
		j := newJob(t, openModel(t, model), kernels, execute.Options{Precision: execute.Float32}, roomy)
		got := j.generate(t, want, device.Sampling{})
		worst := 0.0
		for i := range want {
			if !slices.Equal(got[i].Output, want[i].Output) {
				t.Fatalf("case %d: got ids %v, want %v", i, got[i].Output, want[i].Output)
			}
			for j, logprob := range want[i].Logprobs {
				worst = max(worst, math.Abs(float64(got[i].Logprobs[j]-logprob)))
			}
		}
		t.Logf("largest difference in a log-probability: %.1e", worst)
		if !(worst <= 2e-3) {
			t.Error("that is over 2e-3")
		}
	})
}

// stepwise makes a case of each generated token, with all before it as the prompt.
func stepwise(answers []answer) (steps []answer) {
	for _, a := range answers {
		for i := range a.Output {
			steps = append(steps, answer{slices.Concat(a.Prompt, a.Output[:i]), a.Output[i : i+1], a.Logprobs[i : i+1]})
		}
	}
	return steps
}

func TestHalfPrecisionCacheStaysNearTransformers(t *testing.T) {
	eachModel(t, func(t *testing.T, model, kernels string) {
		// A near tie may fall the other way, so each token follows the reference's.
		want := stepwise(expected(t, model))
		sharing := roomy
		sharing.share = true
		got := newJob(t, openModel(t, model), kernels, execute.Options{}, sharing).generate(t, want, device.Sampling{})
		mean := 0.0
		for i := range want {
			mean += math.Abs(float64(got[i].Logprobs[0]-want[i].Logprobs[0])) / float64(len(want))
		}
		t.Logf("mean difference in a log-probability: %.1e", mean)
		if !(mean < 0.02) {
			t.Error("that is not under 0.02")
		}
	})
}

func sameBits(t *testing.T, got, want []answer) {
	t.Helper()
	for i := range want {
		if !slices.Equal(got[i].Output, want[i].Output) || !slices.Equal(got[i].Logprobs, want[i].Logprobs) {
			t.Fatalf(
				"case %d:\ngot  %v %v\nwant %v %v",
				i,
				got[i].Output,
				got[i].Logprobs,
				want[i].Output,
				want[i].Logprobs,
			)
		}
	}
}

func TestSameBits(t *testing.T) {
	setups := map[string]setup{
		"thinnest units":     {0, 1, roomy.shape, false},
		"middling units":     {60_000, 2, roomy.shape, false},
		"three threads":      {whole, 3, roomy.shape, false},
		"chunks of one":      {whole, 1, execute.Shape{Tokens: 100, Sequences: 5, Chunk: 1}, false},
		"largest chunks":     {whole, 2, execute.Shape{Tokens: 700, Sequences: 8, Chunk: 256}, false},
		"waves cut prompts":  {0, 2, execute.Shape{Tokens: 23, Sequences: 3, Chunk: 4}, true},
		"one token per wave": {whole, 1, execute.Shape{Tokens: 1, Sequences: 1, Chunk: 1}, false},
	}
	eachModel(t, func(t *testing.T, model, kernels string) {
		if model != "gqa" && kernels != fastest {
			return // every model with one kernel set, and one model with all, is quick
		}
		c := openModel(t, model)
		cases := expected(t, model)
		for _, precision := range []execute.Precision{execute.Auto, execute.Int8} {
			generate := func(t *testing.T, s setup, cases []answer) []answer {
				j := newJob(t, c, kernels, execute.Options{Precision: precision}, s)
				return j.generate(t, cases, device.Sampling{})
			}
			want := generate(t, roomy, cases)
			for name, s := range setups {
				t.Run(string(precision)+"/"+name, func(t *testing.T) { sameBits(t, generate(t, s, cases), want) })
			}
			t.Run(string(precision)+"/decoded tokens as a prompt", func(t *testing.T) {
				steps, sharing := stepwise(want), roomy
				sharing.share = true
				sameBits(t, generate(t, sharing, steps), steps)
			})
		}
	})
}
