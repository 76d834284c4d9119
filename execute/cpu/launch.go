package cpu

import (
	"github.com/sluice/sluice/execute/cpu/internal/kernel"
	"github.com/sluice/sluice/internal/device"
)

// A launch is an operation with its buffers resolved.
type launch struct {
	*device.Op
	*plan
	kind     *operation
	follower *launch // This is the next in its chain.
	// These are set as it starts. Rows, the live ones, hides the operation's bucket.
	Wave *device.Wave
	Rows int
	division

	set       *kernel.Set
	threads   int
	out, a, b kernel.Rows
	c, d, e   kernel.Rows
	weights   [2]kernel.Weights
	vectors   [2][]float32
	function  func(s *kernel.Set, dst, a []float32) // This is the activation's.
	routes    []device.Route
	cache     []byte
	cacheType kernel.Type
	state     []float32
	workspace []float32
	share     int // Each worker has this many values of the workspace, in every launch that uses it.

	keyBytes, valueBytes int // These are the sizes of one head in a page.
}

func (l *launch) bind(op *device.Op, p *plan, workspace device.Buffer) {
	l.Op = op
	l.plan = p
	l.kind = operations[op.Kind]
	l.function = functions[op.Activation.Function]
	l.workspace = floats(workspace)
	l.share = len(l.workspace) / l.threads &^ (device.Lanes - 1)
	l.state = floats(op.State.Buffer)
	l.routes = device.View[device.Route](op.Routes.Host())
	l.out = rowsOf(op.Out)
	l.a = rowsOf(op.A)
	l.b = rowsOf(op.B)
	l.c = rowsOf(op.C)
	l.d = rowsOf(op.D)
	l.e = rowsOf(op.E)
	for i, w := range op.Weights {
		l.weights[i] = l.weightsOf(w, op.A.Type)
		l.vectors[i] = floats(op.Vectors[i])
	}
	l.cache = op.Cache.Host()
	l.cacheType = kernel.TypeOf(op.Cache.Type)
	l.keyBytes = op.Cache.HeadDim * page * l.cacheType.Size()
	l.valueBytes = op.Cache.HeadValues()*l.cacheType.Size() - l.keyBytes
}

func (l *launch) scratchOf(worker int) []float32 { return l.workspace[worker*l.share:][:l.scratch] }

// put writes values to the output in its type, from a column that its grain divides.
func (l *launch) put(row, column int, values []float32) {
	l.set.Round(l.out.From(row, l.Out.Type.Words(column)).Data, values, l.Out.Type)
}

// putScaled is put for values times a number. It may spoil the values.
func (l *launch) putScaled(row, column int, values []float32, by float32) {
	if l.Out.Type == device.Float32 {
		l.set.Scale(l.out.From(row, column).Data[:len(values)], values, by)
		return
	}
	l.set.Scale(values, values, by)
	l.put(row, column, values)
}

func floats(b device.Buffer) []float32 { return device.View[float32](b.Host()) }

func (l *launch) weightsOf(m device.Matrix, o device.Operand) kernel.Weights {
	if m.Arranged {
		return l.set.Packed(kernel.WeightsOf(m), o)
	}
	return kernel.WeightsOf(m)
}

func rowsOf(t device.Tensor) kernel.Rows {
	return kernel.Rows{Data: floats(t.Buffer), Stride: t.Stride}
}

// share returns the bounds of one of several near-equal parts of n things.
func share(n, parts, part int) (lo, hi int) { return n * part / parts, n * (part + 1) / parts }

func ceilDiv(a, b int) int { return (a + b - 1) / b }
