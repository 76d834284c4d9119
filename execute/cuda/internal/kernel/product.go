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
	// mostWorkspace is passed only where one grain of rows or columns needs more. With
	// cuBLASLt's part it fills one of the pool's sizes, which are powers of two.
	mostWorkspace = 256<<20 - MaxLibraryWorkspace
	// mostWidened holds the largest matrix of a model of 8 billion weights.
	mostWidened = 128 << 20
	// mostRealigned is for weights that have the operand's type already, which seldom need a copy.
	mostRealigned = 16 << 20
	sliceGrain    = 256 // The widest tile of a matrix kernel has this many rows or columns.
)

// A slicing is how a product uses its workspace. First come the weights of some columns, if they must be
// staged as the operand. Then come the sums of a Gated for some rows: in each, the gate's and then the other's.
type slicing struct{ rows, columns, staged, sums int }

func slice(key device.Key, ready bool) slicing {
	s := slicing{rows: key.Bucket, columns: device.Pad(key.Width)}
	matrices := 1
	if key.Kind == device.Gated {
		matrices = 2
	}
	if !ready {
		room := mostWidened
		if key.Type == key.InType.Stored() {
			room = mostRealigned
		}
		column := matrices * 4 * device.Pad(key.Depth) / key.InType.PerWord()
		s.columns = share(s.columns, room/column)
		s.staged = s.columns * column
	}
	if key.Kind == device.Gated {
		row := matrices * 4 * s.columns
		s.rows = min(s.rows, grains((mostWorkspace-s.staged)/row))
		s.sums = s.rows * row
	}
	return s
}

// grains rounds down to whole grains, of which there is at least one.
func grains(n int) int { return max(n/sliceGrain, 1) * sliceGrain }

// share divides a total into the fewest parts that have about the most, and returns the size of all but the last.
func share(total, most int) int {
	if total <= most {
		return total
	}
	parts := ceilDiv(total, grains(most))
	return min(total, ceilDiv(total, parts*sliceGrain)*sliceGrain)
}

// HasProducts reports whether an operation gives products to cuBLASLt.
func HasProducts(key device.Key) bool { return key.Kind == device.Linear || key.Kind == device.Gated }

// Workspace is the scratch that the steps of an operation need. It allows for
// staging any weights, since memory is planned before their addresses are known.
func Workspace(key device.Key) int {
	if !HasProducts(key) {
		return mixtureWorkspace(key)
	}
	staging := slice(key, false)
	return max(staging.staged+staging.sums, slice(key, true).sums)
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

// appendProduct adds the steps of a Linear or a Gated. whole is the launch that would finish all of it.
func appendProduct(steps []Step, op *device.Op, whole Step, at Places) []Step {
	both, options := projections(op, whole.Args.vectors), op.Activation
	matrices := both[:1]
	if both[1].N > 0 {
		matrices = both[:]
	}
	cut := slice(op.Key(), both[0].ready(op.A.Type) && (len(matrices) == 1 || both[1].ready(op.A.Type)))
	whole.Args.variant = kinds[options.Function].variant
	whole.Args.activation = activation{
		slope: options.Slope, shift: options.Shift, limit: options.Limit, biasStep: int32(both[0].step),
	}
	for first := 0; first < op.Out.Width; first += cut.columns {
		finish := whole
		f := &finish.Args
		f.out.address += uint64(4 * first / op.Out.Type.PerWord())
		f.out.width = int32(min(cut.columns, op.Out.Width-first))
		var products [2]Product
		for i, w := range matrices {
			w.first += first * w.step
			products[i] = w.product(op, f.out, at)
			if w.bias != 0 {
				f.vectors[i] = w.bias + uint64(4*w.first)
			}
			if cut.staged > 0 {
				steps = append(steps, w.stage(&products[i], i, f.out.width, at))
			}
		}
		if op.Kind == device.Gated {
			steps = appendGated(steps, products[:len(matrices)], finish, cut, at)
			continue
		}
		steps = append(steps, Step{Product: products[0]})
		if f.vectors[0] != 0 {
			f.a = f.out
			finish.byItem(quads(int(f.out.width)))
			steps = append(steps, finish)
		}
	}
	return steps
}

// product multiplies the A of op by rows of w, one for each column of out.
func (w projection) product(op *device.Op, out tensor, at Places) Product {
	return Product{
		Out: out.address, A: at.address(op.A.Buffer), Weights: at.address(w.Buffer) + uint64(w.first*(w.Size/w.N)),
		// Stale rows of the workspace make up N. Their sums fall in the padding of each row.
		M: op.Rows, N: device.Pad(int(out.width)), K: w.K,
		OutStride: int(out.stride), AStride: op.A.Stride * op.A.Type.PerWord(), WeightStride: w.step * w.K,
		Type: op.A.Type,
	}
}

// stage widens some rows of w to the first or second place in the workspace, and has p read them there.
func (w projection) stage(p *Product, place int, rows int32, at Places) Step {
	p.WeightStride = device.Pad(w.K)
	words := p.WeightStride / p.Type.PerWord()
	p.Weights = at.Workspace + uint64(place*4*p.N*words)
	staged := tensor{address: p.Weights, width: int32(w.K), stride: int32(words), rounded: storedTypes[p.Type.Stored()]}
	widen := Step{Kernel: "widen", Args: Args{out: staged, weights: at.matrix(w.Matrix, w.first, w.step), rows: rows}}
	widen.byItem(ceilDiv(w.K, widenValues))
	return widen
}

// appendGated takes some rows at a time through the products and their activation. The two products' sums
// lie side by side, so that [Merge] makes one product of them if their weights do too.
func appendGated(steps []Step, products []Product, finish Step, cut slicing, at Places) []Step {
	f, all := &finish.Args, products[0].M
	rows := share(all, cut.rows)
	if rows < all {
		f.cover = int32(device.AllRows) // A wave counts its live rows from the first slice's.
	}
	for first := 0; first < all; first += rows {
		f.rows = int32(min(rows, all-first))
		for i, p := range products {
			p.M = int(f.rows)
			p.A += uint64(4 * first * p.AStride / p.Type.PerWord())
			p.Out = at.Workspace + uint64(cut.staged+i*4*p.N)
			p.OutStride = len(products) * p.N
			steps = append(steps, Step{Product: p})
			*[...]*tensor{&f.a, &f.b}[i] = tensor{address: p.Out, width: f.out.width, stride: int32(p.OutStride)}
		}
		finish.byItem(quads(int(f.out.width)))
		steps = append(steps, finish)
		f.out.address += 4 * uint64(f.rows) * uint64(f.out.stride)
	}
	return steps
}
