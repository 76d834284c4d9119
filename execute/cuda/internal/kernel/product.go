package kernel

import "github.com/sluice/sluice/internal/device"

// A Product is Out[M][N] = A[M][K] × Weights[N][K]ᵀ, by rows, with float32 sums and
// results. Its addresses and strides are multiples of 16 bytes, and 16 divides N.
// Buckets change M and cuts change N, so its order of summation must follow from
// Type and K alone.
type Product struct {
	Out, A, Weights                  uint64
	M, N, K                          int
	OutStride, AStride, WeightStride int            // The strides count values.
	Type                             device.Operand // Both A and Weights have this type.
}

const (
	// MaxLibraryWorkspace is the most that a device adds to a product's [Workspace], for cuBLASLt.
	MaxLibraryWorkspace = 32 << 20
	// stagedBytes of widened weights are still in an H100's L2 cache for their product.
	stagedBytes = 32 << 20
	// mostWorkspace is passed only where one grain of columns needs more. With
	// cuBLASLt's part it fills one of the pool's sizes, which are powers of two.
	mostWorkspace = 256<<20 - MaxLibraryWorkspace
	sliceGrain    = 256 // The widest tile of a matrix kernel has this many columns.
)

// A slicing is how a product uses its workspace, for some columns at a time: first
// for their weights as the operand, then for the halves of a Gated.
type slicing struct{ columns, staged, half int }

func slice(key device.Key) slicing {
	weights := 4 * device.Pad(key.Depth) / key.InType.PerWord()
	half := 0 // bytes for each column
	if key.Kind == device.Gated {
		half = 4 * key.Bucket
	}
	columns := min(stagedBytes/weights, mostWorkspace/(weights+2*half))
	columns = min(max(columns/sliceGrain, 1)*sliceGrain, device.Pad(key.Width))
	return slicing{columns, columns * weights, columns * half}
}

// Products lists the keys of the products that an operation gives to cuBLASLt. An expert may
// have any number of an operation's rows, so every bucket up to the key's is listed for it.
func Products(key device.Key) (keys []device.Key) {
	switch key.Kind {
	case device.Linear, device.Gated:
		keys = append(keys, key)
	case device.Experts:
		keys = append(keys, device.Key{Kind: device.Linear, Width: key.Width, Depth: key.Inner, InType: key.InnerType})
		gated := device.Key{Kind: device.Gated, Width: key.Inner, Depth: key.Depth, InType: key.InType}
		for gated.Bucket = key.Bucket; gated.Bucket > 0; gated.Bucket /= 2 {
			keys = append(keys, gated)
		}
	}
	return keys
}

// Workspace is the scratch that the steps of an operation need. It allows for
// staging any weights, since memory is planned before their addresses are known.
func Workspace(key device.Key) (most int) {
	for _, product := range Products(key) {
		s := slice(product)
		most = max(most, s.staged+2*s.half)
	}
	return most
}

// A projection is the rows of a matrix that give one of a product's sums: every step-th, from first on.
type projection struct {
	*device.Matrix
	first, step int
	bias        uint64 // This is the address of the bias of the matrix's row 0, if there is one.
}

// projections gives those of op. The second has no rows unless it is an up projection.
func projections(op *device.Op, biases [2]uint64) [2]projection {
	if op.Activation.Interleaved {
		return [2]projection{{&op.Weights[0], 0, 2, biases[0]}, {&op.Weights[0], 1, 2, biases[0]}}
	}
	return [2]projection{{&op.Weights[0], 0, 1, biases[0]}, {&op.Weights[1], 0, 1, biases[1]}}
}

// ready reports whether a product can read the weights where they lie.
func (w projection) ready(o device.Operand) bool {
	return w.Type == o.Stored() && w.Offset%16 == 0 && w.K%(4*o.PerWord()) == 0 && w.N/w.step%device.Lanes == 0
}

// appendProduct adds the steps of a Linear or a Gated. whole is the launch that
// would finish all of its columns.
func appendProduct(steps []Step, op *device.Op, whole Step, at Places) []Step {
	cut := slice(op.Key())
	gated := op.Kind == device.Gated
	both, options := projections(op, whole.Args.vectors), op.Activation
	if !gated && both[0].ready(op.A.Type) {
		cut.columns = op.Out.Width
	}
	whole.Args.variant = kinds[options.Function].variant
	whole.Args.activation = activation{
		slope: options.Slope, shift: options.Shift, limit: options.Limit, biasStep: int32(both[0].step),
	}
	for first := 0; first < op.Out.Width; first += cut.columns {
		finish := whole
		columns := min(cut.columns, op.Out.Width-first)
		f := &finish.Args
		f.out.address += uint64(4 * first / op.Out.Type.PerWord())
		f.out.width = int32(columns)
		f.a = f.out
		f.b = tensor{}
		for i, sums := range [...]*tensor{&f.a, &f.b} {
			w := both[i]
			if w.N == 0 {
				break
			}
			w.first += first * w.step
			if gated {
				address := at.Workspace + uint64(cut.staged+i*cut.half)
				*sums = tensor{address: address, width: int32(columns), stride: int32(cut.columns)}
			}
			if w.bias != 0 {
				f.vectors[i] = w.bias + uint64(4*w.first)
			}
			steps = appendSlice(steps, op, w, *sums, at)
		}
		if gated || f.vectors[0] != 0 {
			finish.byItem(quads(columns))
			steps = append(steps, finish)
		}
	}
	return steps
}

// appendSlice multiplies A by rows of w, one for each column of sums.
func appendSlice(steps []Step, op *device.Op, w projection, sums tensor, at Places) []Step {
	o := op.A.Type
	p := Product{
		Out: sums.address, A: at.address(op.A.Buffer), Weights: at.address(w.Buffer) + uint64(w.first*(w.Size/w.N)),
		// Stale rows of the workspace make up N. Their sums fall in the padding of each row.
		M: op.Rows, N: device.Pad(int(sums.width)), K: w.K,
		OutStride: int(sums.stride), AStride: op.A.Stride * o.PerWord(), WeightStride: w.step * w.K, Type: o,
	}
	if !w.ready(o) {
		p.WeightStride = device.Pad(w.K)
		staged := tensor{
			address: at.Workspace,
			width:   int32(w.K),
			stride:  int32(p.WeightStride / o.PerWord()),
			rounded: storedTypes[o.Stored()],
		}
		args := Args{out: staged, weights: at.matrix(w.Matrix, w.first, w.step), rows: sums.width}
		widen := Step{Kernel: "widen", Args: args}
		widen.byItem(quads(w.K))
		steps = append(steps, widen)
		p.Weights = at.Workspace
	}
	return append(steps, Step{Product: p})
}
