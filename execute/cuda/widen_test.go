//go:build cuda && cgo

package cuda_test

import (
	"path/filepath"
	"slices"
	"testing"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/prefetch"
)

// widenedAndStored returns a job with the plan that it gets, which must widen, and with that plan's units as stored.
func widenedAndStored(t *testing.T, j job, o sluice.Options) (widened, stored job) {
	t.Helper()
	j.Plan = planOf(t, j, o)
	if !slices.ContainsFunc(j.Plan.Units, func(u prefetch.Unit) bool { return u.Widened }) {
		t.Fatalf("no unit is widened: %v", j.Plan.Units)
	}
	stored = j
	stored.Plan = new(*j.Plan)
	stored.Plan.Units = slices.Clone(j.Plan.Units)
	for i := range stored.Plan.Units {
		stored.Plan.Units[i].Widened = false
	}
	return j, stored
}

func TestWideningOnceChangesNoBit(t *testing.T) {
	open(t)
	for _, c := range []struct {
		source    string
		precision sluice.Precision
	}{
		{"gguf/quantised.gguf", sluice.Auto},
		{"gguf/quantised.gguf", sluice.Float32},
		{"scaled/fp8-blocks", sluice.Auto},
		{"scaled/compressed-channels", sluice.Auto},
		{"scaled/compressed-int4", sluice.Auto},
		{"scaled/fp4-experts", sluice.Auto},
		{"gguf/llama.gguf", sluice.Float32},  // It is bf16.
		{"gguf/qwen3.gguf", sluice.BFloat16}, // It is float16.
	} {
		t.Run(filepath.Base(c.source)+"/"+string(c.precision), func(t *testing.T) {
			o := inPrecision(c.precision)
			widened, stored := widenedAndStored(t, generation(t, filepath.Join(*testdata, c.source), 2), o)
			want, _ := stored.run(t, o)
			if got, _ := widened.run(t, o); got != want {
				t.Errorf("got\n%swant\n%s", got, want)
			}
		})
	}
}

func TestAPassOfAWidenedModelWidensOnlyItsEmbeddings(t *testing.T) {
	openStandIn(t, "")
	eager := onGPU
	eager.NoCapture = true
	inOnePass := func(j job) (launches int) {
		for sign, tokens := range map[int]int{-1: 3, 1: 4} {
			j.task = greedy(tokens)
			before := counted(widenLaunches)
			j.run(t, eager)
			launches += sign * (counted(widenLaunches) - before)
		}
		return launches
	}
	widened, stored := widenedAndStored(t, generation(t, filepath.Join(*testdata, "gguf", "quantised.gguf"), 1), eager)
	if once, always := inOnePass(widened), inOnePass(stored); once != 1 || always <= 1 {
		t.Errorf("a pass launches widen %d times, and %d times with the weights as stored", once, always)
	}
}

func TestPrecisionBF16MultipliesFloat32AndFloat16WeightsInBF16(t *testing.T) {
	open(t)
	for name, own := range map[string]device.Operand{"llama3": device.Float32, "untied": device.Float16} {
		j := generation(t, filepath.Join(*testdata, "models", name), 2)
		j.task = sluice.Scoring{}
		outputs := map[device.Operand]string{}
		for _, precision := range []sluice.Precision{sluice.Auto, sluice.BFloat16} {
			operand := planOf(t, j, inPrecision(precision)).Pass().Operand()
			outputs[operand], _ = j.run(t, inPrecision(precision))
		}
		rounded, exact := outputs[device.BFloat16], outputs[own]
		if rounded == "" || exact == "" || rounded == exact {
			t.Fatalf("%s gives, by the type of its products: %v", name, outputs)
		}
		wantClose(t, rounded, exact, 0.05)
	}
}
