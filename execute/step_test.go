package execute_test

import (
	"bytes"
	"math"
	"os"
	"testing"

	"github.com/sluice/sluice/execute"
	"github.com/sluice/sluice/internal/device"
)

// Each pair says one thing in two ways that the compiler treats differently.
func TestEquivalentStepsGiveTheSameBits(t *testing.T) {
	const mlp = `gate, up, down = [weight("model.layers.0.mlp.%s_proj.weight" % n, r, c) ` +
		`for n, r, c in [("gate", 136, 72), ("up", 136, 72), ("down", 72, 136)]]`
	c := openModel(t, "gqa")
	cases := expected(t, "gqa")
	for name, pair := range map[string][2]*execute.Step{
		"fused or not": {
			body(mlp, "x = linear(linear(x, up) * silu(linear(x, gate)), down)"),
			body(mlp, "x = linear(silu(linear(x, gate) * 1) * linear(x, up), down)"),
		},
		"one input twice":     {body("x = x + x"), body("x = 2 * x")},
		"an input used later": {body("x = silu(x) + x"), body("x = x * 1 + silu(x)")},
		"unused work":         {body("linear(x, weight('absent', 8, 72))", "attention(x, x, x, 8)"), body()},
		"rope in place or not": {
			body("turn = angles(tokens, [1, 0.1])", "x = attention(rope(x, turn), x, x, 4)"),
			body("turn = angles(tokens, [1, 0.1])", "x = attention(rope(x * 1, turn), x, x, 4, scale=0.5)"),
		},
	} {
		t.Run(name, func(t *testing.T) {
			var got [2][]answer
			for i, step := range pair {
				got[i] = newJob(t, c, fastest, execute.Options{Step: step}, thin).generate(t, cases, device.Sampling{})
			}
			sameBits(t, got[0], got[1])
		})
	}
}

func TestManualsExampleCompiles(t *testing.T) {
	_, rest, _ := bytes.Cut(must(os.ReadFile("../docs/step-files.md"))(t), []byte("```python"))
	source, _, _ := bytes.Cut(rest, []byte("```"))
	check(t, compile(t, "gqa", execute.Options{Step: &execute.Step{Name: "manual.star", Source: source}}).Decode())
}

// FuzzStep demands a lane error, or a lane that runs.
func FuzzStep(f *testing.F) {
	f.Add(must(os.ReadFile("steps/llama.star"))(f))
	f.Add(body("x = attention(rope(x, angles(tokens, [1, 0.5], 2)), x * x, silu(x), 12, scale=1)").Source)
	f.Add(
		body(
			"g = weight('model.norm.weight', 72)",
			"x = layer_norm(gelu(x) + positions(tokens, table, 2) + segments(tokens, table), g, g, 1e-5)",
			"x = rms_norm(attention(rope(x, angles(tokens, [1, 0.5]), 4, True), relu(x), tanh(x), 12, window=3), "+
				"rows(g, 4, 12), 1e-5, 1)",
		).Source,
	)
	f.Add(
		body(
			"g, d = weight('model.layers.{}.mlp.up_proj.weight', 136, 72), "+
				"weight('model.layers.{}.mlp.down_proj.weight', 72, 136)",
			"x = linear(linear(x, weight('model.layers.0.mlp.down_proj.weight', 136, 72, transposed=True)), "+
				"weight('model.layers.1.mlp.down_proj.weight', 72, 136))",
			"return {'logits': linear(experts(x, linear(x, rows(table, 1, 3)), g, g, d, 2, True), table), "+
				"'hidden': x, 'classes': pool(x, 'mean')}",
		).Source,
	)
	f.Add(body("x = attention(x, x, x, 1) * 1e38 * 1e38").Source)
	f.Add(body("a = angles(tokens, [0.1] * 36)", "x = x + rope(a, a)").Source)
	f.Add(body("n = weight(['a', 'model.norm.weight'], 72)", "x = rms_norm(x, n, 0) if x.width > 3 else x").Source)
	f.Add(
		body(
			"return linear(x, weight('model.layers.0.self_attn.q_proj.weight', 72, 72), " +
				"weight('model.norm.weight', 72))",
		).Source,
	)
	f.Add(
		body(
			"a = {'k': [1] * 9}",
			"a['k'] += sorted(a['k'][1:], key=lambda i: -i)",
			"x *= len('%s.%r' % (a, '-'.join(a)))",
		).Source,
	)
	for _, lines := range largeFamilyLines {
		f.Add(body(lines...).Source)
	}
	const chosenTwice = "x = experts(x, columns(x, 0, 3), g, u, d, 2, True, chosen = cycle(tokens, [1, 1]))"
	f.Add(body(mlpPatterns, chosenTwice).Source)
	c, d := openModel(f, "gqa"), newDevice(f, 1)
	f.Fuzz(func(t *testing.T, source []byte) {
		o := execute.Options{Step: &execute.Step{Name: "fuzz.star", Source: source}, Context: 32}
		lane, err := execute.Compile(c, d, o)
		if err == nil {
			err = lane.Decode()
		}
		switch err.(type) { //nolint:errorlint // Compile must return these themselves.
		case nil:
		case *execute.NotYetError,
			*execute.ParseError,
			*execute.GraphError,
			*execute.UnboundError,
			*execute.ShapeError,
			*execute.NoKernelError,
			*execute.HeadError:
			return
		default:
			t.Fatalf("%T is no lane error: %v", err, err)
		}
		small := setup{0, 2, execute.Shape{Tokens: 4, Sequences: 1, Chunk: 2}, false}
		cases := []answer{{Prompt: []int32{1, 2, 3}, Output: make([]int32, 1)}}
		got := newJob(t, c, fastest, o, small).generate(t, cases, device.Sampling{})[0]
		id := int(got.Output[0])
		logprob := float64(got.Logprobs[0])
		if id < 0 || id >= lane.Vocabulary() || logprob > 0 || math.IsInf(logprob, 0) {
			t.Fatalf("got token %d with a log-probability of %v", id, logprob)
		}
	})
}
