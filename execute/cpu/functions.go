package cpu

import (
	"math"

	"github.com/sluice/sluice/execute/cpu/internal/kernel"
	"github.com/sluice/sluice/internal/device"
)

var infinity = float32(math.Inf(1))

// functions has the kinds that apply a function to each value. In each, dst may be a.
var functions = map[device.Kind]func(s *kernel.Set, dst, a []float32){
	device.SiLU:     (*kernel.Set).SiLU,
	device.GELU:     (*kernel.Set).GELU,
	device.GELUTanh: (*kernel.Set).GELUTanh,
	device.Tanh:     (*kernel.Set).Tanh,
	device.Sigmoid:  (*kernel.Set).Sigmoid,
	device.ReLU:     relu,
	device.ReLU2:    relu2,
	device.Exp:      exponential,
	// Models take these two of only one value for each head or expert.
	device.Sqrt:     scalar(math.Sqrt),
	device.Softplus: scalar(func(x float64) float64 { return max(x, 0) + math.Log1p(math.Exp(-math.Abs(x))) }),
}

func init() {
	for kind, f := range functions {
		operations[kind] = byRow(func(l *launch, row int, out []float32) { f(l.set, out, l.a.Row(row, len(out))) })
	}
}

func scalar(f func(float64) float64) func(*kernel.Set, []float32, []float32) {
	return func(_ *kernel.Set, dst, a []float32) {
		for i := range dst {
			dst[i] = float32(f(float64(a[i])))
		}
	}
}

// exponential squares e^(a/2), because the kernel holds its argument to ±88, and an overflow must show.
func exponential(s *kernel.Set, dst, a []float32) {
	s.ExpSum(dst, a, 0, 0.5)
	s.Mul(dst, dst, dst)
}

func relu(_ *kernel.Set, dst, a []float32) {
	for i := range dst {
		dst[i] = max(a[i], 0)
	}
}

func relu2(s *kernel.Set, dst, a []float32) {
	s.Clamp(dst, a, 0, infinity)
	s.Mul(dst, dst, dst)
}

func atMost(l *launch, row int, out []float32) {
	l.set.Clamp(out, l.a.Row(row, len(out)), -infinity, l.Scalar)
}

func atLeast(l *launch, row int, out []float32) {
	l.set.Clamp(out, l.a.Row(row, len(out)), l.Scalar, infinity)
}

// softcap uses tanh(x) = 2 × sigmoid(2x) - 1, since it is taken of every logit.
func softcap(l *launch, row int, out []float32) {
	l.set.Scale(out, l.a.Row(row, len(out)), 2/l.Scalar)
	l.set.Sigmoid(out, out)
	l.set.Shift(out, out, -0.5)
	l.set.Scale(out, out, 2*l.Scalar)
}

// activateGate applies the first half of the launch's activation, in place.
func (l *launch) activateGate(gate []float32) {
	a, s := &l.Activation, l.set
	if a.Limit != 0 {
		s.Clamp(gate, gate, -infinity, a.Limit)
	}
	if a.Slope != 0 {
		s.Scale(gate, gate, a.Slope)
	}
	l.function(s, gate, gate)
	if a.Slope != 0 {
		s.Scale(gate, gate, 1/a.Slope)
	}
}

// applyGate leaves the launch's activation in up, given a gate that has been activated.
func (l *launch) applyGate(up, gate []float32) {
	a, s := &l.Activation, l.set
	if a.Limit != 0 {
		s.Clamp(up, up, -a.Limit, a.Limit)
	}
	if a.Shift != 0 {
		s.Shift(up, up, a.Shift)
	}
	s.Mul(up, gate, up)
}
