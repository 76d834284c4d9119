package device

import "iter"

// A Route is one token's visit to an expert.
type Route struct {
	Row    int32
	Weight float32
	First  bool // The token has visited no other expert, so its row of the output starts from zero.
}

// An Expert is one feed-forward block of an [Experts] operation.
type Expert struct {
	Routes  int       // It takes this many routes, after those of the experts before it.
	Weights [3]Matrix // These are the gate, the up projection and the down projection. The second may be empty.
	Biases  [3]Buffer // Each is float32, or empty.
}

// ExpertOps yields, for each expert in turn, the four operations that an Experts is equal to: a
// Gather to B, a Gated to C, a Linear to D and a Scatter. Each expert has its own rows of the scratch.
func (op *Op) ExpertOps() iter.Seq[[4]Op] {
	return func(yield func([4]Op) bool) {
		first := 0
		for _, e := range *op.Experts {
			routes := op.Routes.Slice(first*SizeOf[Route](), e.Routes*SizeOf[Route]())
			gathered, inner, results := op.B.From(first, 0), op.C.From(first, 0), op.D.From(first, 0)
			ops := [4]Op{
				{Kind: Gather, A: op.A, Out: gathered, Routes: routes},
				{Kind: Gated, A: gathered, Out: inner, Activation: op.Activation},
				{Kind: Linear, A: inner, Out: results},
				{Kind: Scatter, A: results, Out: op.Out, Routes: routes},
			}
			ops[1].Weights, ops[1].Vectors = [2]Matrix(e.Weights[:2]), [2]Buffer(e.Biases[:2])
			ops[2].Weights[0], ops[2].Vectors[0] = e.Weights[2], e.Biases[2]
			for i := range ops {
				ops[i].Rows = e.Routes
			}
			if !yield(ops) {
				return
			}
			first += e.Routes
		}
	}
}
