package execute

import (
	"bytes"
	"errors"
	"time"

	"github.com/sluice/sluice/internal/device"
)

// Probe times the lane's kind of product on one row and on many, for about the
// given time, in at most the given bytes or in 1 MiB.
func (l *Lane) Probe(d Device, memory int, duration time.Duration) (_ Speed, err error) {
	w := l.last.weights[0]
	rows := 192
	depth := 512
	width := 192
	cache := 64 << 20
	if l.traits.Discrete {
		// Only products as large as the model's own fill a GPU.
		depth = w.shape[1]
		cache = min(384<<20, 24*w.shape[1]*w.shape[1])
		for rows = 4096; rows > cutRows && (rows > 2*depth || 12*rows*max(rows, depth) > memory); {
			rows /= 2
		}
		width = rows
	} else if memory >= 16<<20 && duration >= 100*time.Millisecond {
		// A model's products are larger than that, and lose less to starting and ending.
		rows, depth, width = 384, 1024, 768
	}
	dispatch, err := device.NewContext(d, device.Bounds{}, 1<<30)
	if err != nil {
		return Speed{}, err
	}
	a := l.tensorOf(l.Operand(), depth)
	out := l.tensorOf(device.Float32, width)
	activations := 4 * rows * l.stride(device.Float32, max(depth, width))
	matrix := width * depth * w.rowBytes() / w.shape[1]
	// Enough matrices to overflow a cache, as a pass does.
	buffer, err := d.Alloc(2*activations + max(1, (min(memory, cache)-2*activations)/matrix)*matrix)
	defer func() { err = errors.Join(err, dispatch.Close(), buffer.Free()) }()
	if err != nil {
		return Speed{}, err
	}
	// These bytes are an ordinary number in every type.
	fill := bytes.Repeat([]byte{0x3c}, 32<<10)
	for at := 0; at < buffer.Size; at += len(fill) {
		n := min(len(fill), buffer.Size-at)
		dispatch.Upload(buffer.Slice(at, n), fill[:n])
	}
	a.Buffer = buffer.Slice(0, activations)
	out.Buffer = buffer.Slice(activations, activations)
	ops := make([]device.Op, (buffer.Size-2*activations)/matrix)
	perWeight := func(n int) (float64, error) {
		for i := range ops {
			weights := w.matrix(width)
			weights.K = depth
			weights.Buffer = buffer.Slice(2*activations+i*matrix, matrix)
			if w.scales != nil { // The codes serve as their own scales, and have room for one in eight.
				weights.Scales.Buffer = weights.Buffer
				weights.Scales.Columns = min(max(w.scales.Columns, 8), depth)
			}
			ops[i] = device.Op{Kind: device.Linear, Rows: n, A: a, Out: out, Weights: [2]device.Matrix{weights}}
		}
		return timeOps(dispatch, ops, duration/2)
	}
	many, err := perWeight(rows)
	if err != nil {
		return Speed{}, err
	}
	one, err := perWeight(1)
	perToken := max(many-one, many/2) / float64(rows-1)
	return Speed{PerPass: max(one-perToken, 0), PerToken: perToken}, err
}

// timeOps runs products in turn, and returns the seconds that a weight took.
func timeOps(dispatch *device.Context, ops []device.Op, duration time.Duration) (float64, error) {
	// A first launch may choose an algorithm and load its code.
	if err := errors.Join(dispatch.Dispatch(&ops[0]), dispatch.Finish()); err != nil {
		return 0, err
	}
	count, start := 0, time.Now()
	for time.Since(start) < duration {
		for range min(count+1, 32) { // few at first, in case they are slow
			if err := dispatch.Dispatch(&ops[count%len(ops)]); err != nil {
				return 0, err
			}
			count++
		}
		if err := dispatch.Finish(); err != nil {
			return 0, err
		}
	}
	w := ops[0].Weights[0]
	return time.Since(start).Seconds() / float64(count*w.N*w.K), nil
}
