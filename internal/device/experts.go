package device

import (
	"iter"
	"structs"
)

// A Routing is how a token's experts are chosen and weighted, and where that is written. It reads one
// row for each token, which begins with a score for each expert.
type Routing struct {
	Experts, Top int // A token takes Top of so many experts.
	// Softmax turns the scores into weights by a softmax. Normalize makes the chosen weights sum to 1.
	Softmax, Normalize bool
	// The experts are in equal Groups, and only the TopGroups with the best two experts may be chosen from.
	Groups, TopGroups int
	// These are the columns at which the row has what ranks the experts, the numbers of those that are
	// chosen already, and a last factor for each. The last two are 0 if the row has no such thing.
	RanksAt, ChosenAt, ScalesAt int

	Visits Buffer // This holds Top [Visit] values for each token, in the order of their experts.
	Routes Buffer // This holds a [Route] for each visit, in the order of their experts and then their tokens.
	Ends   Buffer // This holds an int32 for each expert, which says where its routes end.
}

// A Visit is one of a token's experts. An expert that is chosen several times gets one visit, with
// the sum of the weights. The places that this leaves come last, and hold [NoVisit].
type Visit struct {
	Expert int32
	Weight float32
	Route  int32 // This is its place among the routes.
}

// NoVisit fills up a token's visits.
var NoVisit = Visit{Expert: -1, Route: -1}

// A Route is one of an expert's tokens.
type Route struct {
	Row    int32
	Weight float32
	First  bool // The token has visited no other expert, so its row of the output starts from zero.
}

// RoutesOf returns the bounds of an expert's routes, from a copy of [Routing.Ends].
func RoutesOf(ends []int32, expert int) (first, end int) {
	if expert > 0 {
		first = int(ends[expert-1])
	}
	return first, int(ends[expert])
}

// An Expert is one feed-forward block of an [Experts] operation.
type Expert struct {
	Number  int       // The routing knows it by this.
	Weights [3]Matrix // These are the gate, the up projection and the down projection. The second may be empty.
	Biases  [3]Buffer // Each is float32, or empty.
}

// An ExpertEntry is what differs between the experts of a mixture, for a GPU's kernels to read.
type ExpertEntry struct {
	_                       structs.HostLayout
	Weights, Scales, Biases [3]uint64 // These are addresses.
	ScaleFirst              [3]int32
	Number                  int32
}

// Entry describes e for the table of an operation.
func (e *Expert) Entry() ExpertEntry {
	entry := ExpertEntry{Number: int32(e.Number)}
	for part := range e.Weights {
		w := &e.Weights[part]
		entry.Weights[part] = w.address()
		entry.Scales[part] = w.Scales.address()
		entry.ScaleFirst[part] = int32(w.Scales.First)
		entry.Biases[part] = e.Biases[part].address()
	}
	return entry
}

// Addressed is [Memory] that kernels can find by an address in a table.
type Addressed interface{ Address() uint64 }

// address is 0 if the buffer is empty or its memory has none.
func (b Buffer) address() uint64 {
	if memory, ok := b.Memory.(Addressed); ok && b.Size > 0 {
		return memory.Address() + uint64(b.Offset)
	}
	return 0
}

// The CPU's Experts begins and ends with these kinds. No lane has them, so they are not among the [Operations].
const (
	Gather  Kind = "gather"  // Out = the row of A that each of Routes names, as it is stored
	Scatter Kind = "scatter" // adds Weight × each row of A to the row of Out that its route names, and spoils A
)

// ExpertOps yields, for each expert that has routes, the four operations that the CPU's Experts is equal
// to: a Gather to B, a Gated to C, a Linear to D and a Scatter. The routing must be done, and in host memory.
func (op *Op) ExpertOps() iter.Seq[[4]Op] {
	return func(yield func([4]Op) bool) {
		row := 0
		for i := range *op.Experts {
			e := &(*op.Experts)[i]
			routes, count := op.Routing.Between(e.Number, e.Number)
			if count == 0 {
				continue
			}
			gathered, inner, results := op.B.From(row, 0), op.C.From(row, 0), op.D.From(row, 0)
			ops := [4]Op{
				{Kind: Gather, A: op.A, Out: gathered, Routes: routes},
				{Kind: Gated, A: gathered, Out: inner, Activation: op.Activation},
				{Kind: Linear, A: inner, Out: results},
				{Kind: Scatter, A: results, Out: op.Out, Routes: routes},
			}
			ops[1].Weights, ops[1].Vectors = [2]Matrix(e.Weights[:2]), [2]Buffer(e.Biases[:2])
			ops[2].Weights[0], ops[2].Vectors[0] = e.Weights[2], e.Biases[2]
			for i := range ops {
				ops[i].Rows = count
			}
			if !yield(ops) {
				return
			}
			row += count
		}
	}
}

// Between returns the routes of the experts from first to last, and their number. The routing must be
// done, and in host memory.
func (r *Routing) Between(first, last int) (routes Buffer, count int) {
	ends := View[int32](r.Ends.Host())
	start, _ := RoutesOf(ends, first)
	count = int(ends[last]) - start
	return r.Routes.Slice(start*SizeOf[Route](), count*SizeOf[Route]()), count
}
