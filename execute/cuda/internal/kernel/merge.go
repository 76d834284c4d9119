package kernel

import (
	"slices"

	"github.com/sluice/sluice/internal/device"
)

// Merge joins each of the steps from first on to an earlier one, where a single launch can do
// the work of both. That changes no bit, so it does not matter which steps come together.
func Merge(steps []Step, first int) []Step {
	merged := steps[:first]
	for i := first; i < len(steps); i++ {
		if !absorb(merged, &steps[i]) {
			merged = append(merged, steps[i])
		}
	}
	return merged
}

// Settled is the number of steps, from the first, to which no later one can be joined.
func Settled(steps []Step) int {
	for i := range slices.Backward(steps) {
		if !steps[i].addsBias() {
			return i
		}
	}
	return 0
}

// addsBias reports whether a step only adds a bias to the results of a product, where they lie.
func (s *Step) addsBias() bool {
	return s.Kernel == "activate" && s.Args.variant == 0 && s.Args.a == s.Args.out && s.Args.b.address == 0
}

// absorb gives the work of next to one of the steps, if it can.
func absorb(steps []Step, next *Step) bool {
	if len(steps) == 0 {
		return false
	}
	last := &steps[len(steps)-1]
	sameRows := last.Args.rows == next.Args.rows && last.Args.cover == next.Args.cover
	switch {
	case next.Kernel == "":
		// The biases between two products touch only the results of the first.
		product := &steps[Settled(steps)]
		return product.Kernel == "" && product.Product.extend(&next.Product)
	case sameRows && last.Kernel == "arithmetic" && next.Kernel == "normalise":
		return addInNorm(last, next)
	case sameRows && last.Kernel == "rope" && next.Kernel == "store":
		return storeInRope(&last.Args, &next.Args)
	}
	return false
}

// extend takes on the columns of next, if its weights and its results both lie straight after p's.
func (p *Product) extend(next *Product) bool {
	following := *p
	following.Out += uint64(4 * p.N)
	following.Weights += uint64(4 * p.N * p.WeightStride / p.Type.PerWord())
	following.N = next.N
	if following != *next || p.N+next.N > p.OutStride {
		return false
	}
	p.N += next.N
	return true
}

// addInNorm turns an addition into the norm of whole rows that follows it, which then also writes the sums.
func addInNorm(add, norm *Step) bool {
	sum, n := add.Args, &norm.Args
	if sum.variant != kinds[device.Add].variant || sum.out != n.a || n.group != n.a.width {
		return false
	}
	for _, t := range [...]tensor{sum.a, sum.b, sum.out} {
		// One block would otherwise write over a row that another has yet to read.
		if t != n.out && t.overlaps(n.out, n.rows) {
			return false
		}
	}
	*add = *norm
	add.Args.a, add.Args.b, add.Args.c = sum.a, sum.b, sum.out
	return true
}

func (t tensor) overlaps(other tensor, rows int32) bool {
	end := func(t tensor) uint64 { return t.address + 4*uint64(rows)*uint64(t.stride) }
	return t.address < end(other) && other.address < end(t)
}

// storeInRope has the threads that turn some keys also store them, with their values.
func storeInRope(rope, store *Args) bool {
	wholeQuads := rope.b.width%8 == 0
	sameKeys := rope.out == store.a && rope.out != store.b && rope.group == store.cache.dim
	if !wholeQuads || !sameKeys || store.cache.latent != 0 || rope.cache.address != 0 {
		return false
	}
	rope.c, rope.cache = store.b, store.cache
	return true
}
