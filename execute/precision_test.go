package execute_test

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/sluice/sluice/execute"
	"github.com/sluice/sluice/execute/cpu"
	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/schedule"
	"github.com/sluice/sluice/loader"
)

var inInt8 = execute.Options{Precision: execute.Int8}

func TestInt8GivesTheSameBitsInAnyBlocks(t *testing.T) {
	c, cases := wideModel(t), expected(t, "gqa")
	small := setup{0, 3, execute.Shape{Tokens: 23, Sequences: 3, Chunk: 4}, false}
	got := newJob(t, c, fastest, inInt8, small).generate(t, cases, device.Sampling{})
	sameBits(t, got, newJob(t, c, fastest, inInt8, roomy).generate(t, cases, device.Sampling{}))
}

func TestBF16GivesTheSameBitsInAnyBlocks(t *testing.T) {
	inBF16 := execute.Options{Precision: execute.BFloat16}
	small := setup{0, 3, execute.Shape{Tokens: 23, Sequences: 3, Chunk: 4}, false}
	for _, model := range []string{"gqa", "llama3", "untied"} { // These are bf16, float32 and float16.
		c, cases := openModel(t, model), expected(t, model)
		got := newJob(t, c, fastest, inBF16, small).generate(t, cases, device.Sampling{})
		sameBits(t, got, newJob(t, c, fastest, inBF16, roomy).generate(t, cases, device.Sampling{}))
	}
}

// The largest of 64 normal values is about 2.6 deviations, and rounding errs by
// 1/√12 of a step, so a rounded block is off by 2.6/127/√12 = 0.6%, and a product
// of two by √2 times that. The seven products of each layer, and the head, err
// independently. If each error reached the logits in full, those, whose deviation is
// 2 in these models, would be off by the bound below.
func TestInt8StaysNearTransformers(t *testing.T) {
	eachModel(t, func(t *testing.T, model, kernels string) {
		c := openModel(t, model)
		var layers float64
		must(fmt.Sscan(fmt.Sprint(c.Config()["num_hidden_layers"]), &layers))(t)
		bound := 2 * math.Sqrt(7*layers+1) * math.Sqrt2 * 2.6 / 127 / math.Sqrt(12)

		shape := execute.Shape{Tokens: 512, Sequences: 512, Chunk: 32}
		j := newJob(t, c, kernels, inInt8, setup{whole, 2, shape, false})
		squares := 0.0
		count := 0.0
		for _, want := range expected(t, model) {
			s := schedule.New[int](
				schedule.Limits{
					Tokens:    shape.Tokens,
					Sequences: shape.Sequences,
					Chunk:     shape.Chunk,
					Pages:     cachePages,
				},
			)
			tokens := slices.Concat(want.Prompt, want.Output[:len(want.Output)-1])
			s.Add(&schedule.Sequence[int]{Request: schedule.Request{Tokens: tokens, Targets: want.Output}})
			wave, _ := s.Next()
			chosen := must(j.Run(wave, j.weights))(t)
			for i, logprob := range want.Logprobs {
				squares, count = squares+math.Pow(float64(chosen[i].Logprob-logprob), 2), count+1
			}
		}
		rms := math.Sqrt(squares / count)
		t.Logf("root mean square difference in a log-probability: %.3f, of at most %.3f", rms, bound)
		if !(rms <= bound) {
			t.Error("that is too much")
		}
	})
}

// A tensor that only products read is rounded as it is written. One that is also
// read otherwise must stay exact, and give the products a rounded copy.
func TestSharedInputOfAProductIsRoundedInACopy(t *testing.T) {
	step := func(other string) *execute.Step {
		return body(
			`norm = lambda: rms_norm(x, weight("model.norm.weight", 72), 1e-5)`,
			`dense = lambda x, name, n: linear(x, weight("model.layers.0.%s_proj.weight" % name, n, x.width))`,
			`h = norm()`,
			`gated = silu(dense(h, "mlp.gate", 136)) * dense(h, "mlp.up", 136)`,
			`x = dense(h, "self_attn.o", 72) + dense(gated, "mlp.down", 72) + `+other)
	}
	c := openModel(t, "gqa")
	cases := expected(t, "gqa")
	for _, kernels := range cpu.KernelSets() {
		for _, p := range []execute.Precision{execute.Auto, execute.Int8} {
			t.Run(string(p)+"/"+kernels, func(t *testing.T) {
				run := func(other string, s setup) []answer {
					j := newJob(t, c, kernels, execute.Options{Step: step(other), Precision: p}, s)
					return j.generate(t, cases, device.Sampling{})
				}
				want := run("norm()", roomy)
				sameBits(t, run("h", roomy), want)
				sameBits(t, run("h", thin), want)
			})
		}
	}
}

// withBF16 is a device that says it multiplies bf16 weights in bf16.
type withBF16 struct{ execute.Device }

func (withBF16) Operand(weights loader.Type) device.Operand {
	if weights == loader.BF16 {
		return device.BFloat16
	}
	return device.Float32
}

func TestBF16RoundsOtherWeightsOnlyWhereThatIsFaster(t *testing.T) {
	plain := must(cpu.New("go", 1))(t)
	for _, model := range []string{"llama3", "untied"} { // These are float32 and float16.
		for _, c := range []struct {
			on        execute.Device
			precision execute.Precision
			want      device.Operand
		}{
			{withBF16{plain}, execute.BFloat16, device.BFloat16},
			{withBF16{plain}, execute.Auto, device.Float32},
			{plain, execute.BFloat16, device.Float32},
		} {
			lane := must(execute.Compile(openModel(t, model), c.on, execute.Options{Precision: c.precision}))(t)
			if got := lane.Operand(); got != c.want {
				t.Errorf("%s in %s on a %T multiplies in %s, want %s", model, c.precision, c.on, got, c.want)
			}
		}
	}
}

func TestBF16HalvesAFloat32CacheOnlyWhereItIsMultiplied(t *testing.T) {
	for _, kernels := range cpu.KernelSets() {
		entryBytes := func(p execute.Precision) int {
			d := must(cpu.New(kernels, 1))(t)
			lane := must(execute.Compile(openModel(t, "llama3"), d, execute.Options{Precision: p}))(t)
			return lane.State().Layers[0].EntryBytes
		}
		want := entryBytes(execute.Auto)
		if kernels == "avx512bf16" {
			want /= 2
		}
		if got := entryBytes(execute.BFloat16); got != want {
			t.Errorf("on %s a page of a layer has %d bytes, want %d", kernels, got, want)
		}
	}
}
