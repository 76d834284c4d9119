package execute_test

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/sluice/sluice/execute"
	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/schedule"
)

// These lines use the built-ins of the large families, on the weights of the model gqa.
const (
	mlpPatterns = `g, u, d = [weight("model.layers.{}.mlp.%s_proj.weight" % n, r, c) ` +
		`for n, r, c in [("gate", 136, 72), ("up", 136, 72), ("down", 72, 136)]]`
	normalise = `x = rms_norm(x, None, 1e-6)`
)

var largeFamilyLines = [][]string{
	{ // This has more heads than one task takes, and sees more keys than one block holds.
		normalise,
		`k, q = columns(x, 8, 24), mix(columns(x, 0, 24), join(x, columns(x, 0, 8)), 1)`,
		`s = compress(columns(x, 0, 48), columns(x, 24, 48), 2, overlap = True)`,
		`y = latent_attention(q, k, 16, 0.2, window = 70, summaries = s, every = 2)`,
		`x = x + columns(mix(y, sigmoid(columns(q, 0, 10)), 10), 50, 72)`,
		`x = x + latent_attention(x, k, 24, 0.3, summaries = compress(k, k, 32), every = 32)`,
	},
	{
		normalise,
		`x = x + silu(convolution(x, weight("model.layers.0.self_attn.k_proj.weight", 72, 24, transposed = True)))`,
		`k, heads = rms_norm(columns(x, 0, 24), None, 1e-6, group = 12) * 0.25, columns(x, 30, 6)`,
		`x = x + recurrence(k, k, x, softplus(heads) * -0.1, sigmoid(heads), 12, delta = True)`,
		`x = x + recurrence(k, k, x, exp(heads) * -0.1, sqrt(relu2(heads)) * 0.1, 12)`,
	},
	{
		normalise,
		`w, sinks = rows(table, 0, 90), rows(weight("model.norm.weight", 72), 0, 6)`,
		`x = x + head_linear(head_linear(x, w, 3, 2, 24, transposed = True), w, 3, 6)`,
		`y = attention(x, x, x, 12, window = 40, sinks = sinks)`,
		`x = x + shared_attention(clamp(y, -1, 1) + cycle(tokens, [[1] * 72, [0] * 72], 5), y)`,
		`x = softcap(mix(x, sinkhorn(columns(x, 0, 9), 3, 1e-6), 3), 5)`,
	},
	{
		normalise,
		mlpPatterns,
		`s = sigmoid(linear(x, rows(table, 1, 3)))`,
		`x = x + experts(x, s, g, u, d, 2, True, softmax = False, choose_by = s + cycle(tokens, [0.1, 0, 0]), ` +
			`scales = s, limit = 2, slope = 1.7, shift = 1)`,
		`x = x + experts(x, s, rows(table, 0, 272), None, d, 2, False, interleaved = True, activation = "relu2")`,
	},
}

func largeFamilyStep() *execute.Step { return body(slices.Concat(largeFamilyLines...)...) }

// The families' fixtures have few heads and short rows, and are run in float32.
func TestLongRowsOfEveryOperationGiveTheSameBits(t *testing.T) {
	c := openModel(t, "gqa")
	var cases []answer
	for _, length := range []int{170, 149, 3} {
		prompt := make([]int32, length)
		for i := range prompt {
			prompt[i] = int32((i*i + i/130*length) % 523)
		}
		cases = append(cases, answer{Prompt: prompt, Output: make([]int32, 4)})
	}
	for _, precision := range []execute.Precision{execute.Auto, execute.Int8} {
		o := execute.Options{Step: largeFamilyStep(), Precision: precision, Context: 176}
		want := newJob(t, c, fastest, o, roomy).generate(t, cases, device.Sampling{})
		if logprob := want[0].Logprobs[0]; logprob > -1e-3 {
			t.Fatalf("a log-probability of %v would not show a small change", logprob)
		}
		for _, s := range []setup{
			{0, 3, execute.Shape{Tokens: 1, Sequences: 1, Chunk: 1}, true},
			{0, 2, execute.Shape{Tokens: 37, Sequences: 2, Chunk: 8, Recorded: 4096}, true},
			{whole, 2, execute.Shape{Tokens: 400, Sequences: 3, Chunk: 128}, false},
		} {
			t.Run(fmt.Sprint(precision, s), func(t *testing.T) {
				sameBits(t, newJob(t, c, fastest, o, s).generate(t, cases, device.Sampling{}), want)
			})
		}
	}
}

func TestAPassOfEveryOperationAllocatesNothing(t *testing.T) {
	o := execute.Options{Step: largeFamilyStep()}
	j := newJob(t, openModel(t, "gqa"), fastest, o, setup{0, 2, roomy.shape, true})
	s := schedule.New[int](j.limits())
	const passes = 30
	for token := range int32(3) {
		tokens := slices.Grow([]int32{token}, 2*passes)
		s.Add(&schedule.Sequence[int]{Request: schedule.Request{Tokens: tokens}, MaxNew: 2 * passes})
	}
	pass := func() {
		wave, sampled := s.Next()
		choices, err := j.Run(wave, j.weights)
		check(t, err)
		for i, q := range sampled {
			q.Tokens = append(q.Tokens, choices[i].Token)
		}
	}
	for range passes / 2 {
		pass()
	}
	if n := testing.AllocsPerRun(passes, pass); n != 0 {
		t.Errorf("%v allocations in a pass", n)
	}
}

// A table that was never trained gives each token the same expert in every place.
func TestAnExpertThatIsChosenTwiceCountsTwice(t *testing.T) {
	c := openModel(t, "gqa")
	cases := []answer{{Prompt: []int32{1, 2, 3, 4}, Output: make([]int32, 2)}}
	full := setup{0, 2, execute.Shape{Tokens: 4, Sequences: 1, Chunk: 4}, false}
	run := func(numbers string, top int, factor float64) []answer {
		line := fmt.Sprintf("x = experts(x, sigmoid(columns(x, 0, 3)), g, u, d, %d, False, softmax = False, "+
			"chosen = cycle(tokens, %s)) * %v", top, numbers, factor)
		step := body(normalise, mlpPatterns, line, "x = attention(x, x, x, 12)")
		return newJob(t, c, fastest, execute.Options{Step: step}, full).generate(t, cases, device.Sampling{})
	}
	sameBits(t, run("[1, 1]", 2, 1), run("[1]", 1, 2))
}

func TestAWindowOfAnyLengthSeesTheWholeContext(t *testing.T) {
	c, cases := openModel(t, "gqa"), expected(t, "gqa")
	run := func(window string) []answer {
		step := body(
			"w = "+window, "x = attention(x, x, x, 12, window = w)", "x = latent_attention(x, x, 72, 1, window = w)",
		)
		j := newJob(t, c, fastest, execute.Options{Step: step}, thin)
		if held := j.pass.State().Held(20, 16); held != (execute.Entries{execute.Pages: 2}) {
			t.Errorf("with a window of %s, a row holds %v", window, held)
		}
		return j.generate(t, cases, device.Sampling{})
	}
	sameBits(t, run(fmt.Sprint(math.MaxInt)), run("None"))
}
