package cpu

import (
	"slices"

	"github.com/sluice/sluice/internal/device"
)

const (
	lookBack    = 3 // A launch may move back by this many phases.
	phaseChains = 6 // A phase has room for this many chains.
)

// roomForPhases returns an empty list to which [fuse] can add so many phases without allocating.
func roomForPhases(n int) []phase {
	phases, chains := make([]phase, n), make([]chain, n*phaseChains)
	for i := range phases {
		phases[i].chains = chains[i*phaseChains:][:0:phaseChains]
	}
	return phases[:0]
}

// fuse puts each launch in the earliest phase that its tensors allow. So the query, key and value
// products are one phase; a residual and its norm are one chain, as are the rotations and the store.
// The results are those of running the launches in order.
// The phases go in room, which must be from [roomForPhases].
func fuse(room []phase, launches []launch) []phase {
	phases := room[:0]
	for i := range launches {
		l := &launches[i]
		at := len(phases)
		for j := at - 1; j >= 0 && j >= len(phases)-lookBack; j-- {
			joins, passes := phases[j].admits(l)
			if joins {
				at = j
			}
			if !passes {
				break
			}
		}
		if at == len(phases) {
			phases = phases[:at+1]
			phases[at].chains = phases[at].chains[:0]
		}
		phases[at].add(l)
	}
	var ahead *phase
	for i := range slices.Backward(phases) {
		phases[i].ahead = ahead
		if slices.ContainsFunc(phases[i].chains, func(c chain) bool { return c.first.kind.product != nil }) {
			ahead = &phases[i]
		}
	}
	return phases
}

// admits reports whether a later launch may join the phase, and whether it may run before it.
func (p *phase) admits(l *launch) (joins, passes bool) {
	own := p.chainFor(l)
	passes = true
	for i, c := range p.chains {
		for earlier := c.first; earlier != nil; earlier = earlier.follower {
			switch d := dependence(earlier, l); {
			case d == onAllRows || d == onOwnRow && i != own:
				return false, false
			case d == onOwnRow:
				passes = false
			}
		}
	}
	return own >= 0 || len(p.chains) < phaseChains, passes
}

// chainFor returns the index of the chain that has the same rows as a launch, or -1.
func (p *phase) chainFor(l *launch) int {
	return slices.IndexFunc(p.chains, func(c chain) bool {
		first := c.first
		return first.kind.rows != nil && l.kind.rows != nil && first.Covers == l.Covers && first.Op.Rows == l.Op.Rows
	})
}

func (p *phase) add(l *launch) {
	if i := p.chainFor(l); i >= 0 {
		p.chains[i].last.follower = l
		p.chains[i].last = l
	} else {
		p.chains = append(p.chains, chainOf(l))
	}
}

// A dependency says what a row of one launch must wait for in another.
type dependency int

const (
	onNothing dependency = iota
	onOwnRow
	onAllRows
)

// dependence compares the memory that two launches use. Only products and operations on rows
// use nothing but their tensors, their constants and, for a Store, the cache.
func dependence(a, b *launch) dependency {
	if a.kind.run != nil || b.kind.run != nil || a.Kind == device.Experts || b.Kind == device.Experts {
		return onAllRows
	}
	if overlap(a.Cache.Buffer, b.Cache.Buffer) {
		return onAllRows
	}
	return max(clash(&a.Out, &b.Out), a.clashWith(&b.Out), b.clashWith(&a.Out))
}

// clashWith compares what a launch reads with a tensor that another writes.
func (l *launch) clashWith(written *device.Tensor) (d dependency) {
	for _, in := range l.Inputs() {
		d = max(d, clash(in, written))
	}
	for i := range l.Weights {
		if overlap(l.Weights[i].Buffer, written.Buffer) || overlap(l.Vectors[i], written.Buffer) {
			return onAllRows
		}
	}
	return d
}

func clash(a, b *device.Tensor) dependency {
	switch {
	case !overlap(a.Buffer, b.Buffer):
		return onNothing
	case a.Stride != b.Stride || a.Stride == 0:
		return onAllRows
	case a.Offset == b.Offset:
		return onOwnRow
	}
	// Slices of a product have different columns of the same rows.
	apart := ((b.Offset-a.Offset)/4%a.Stride + a.Stride) % a.Stride
	if apart >= paddedWords(a) && apart+paddedWords(b) <= a.Stride {
		return onNothing
	}
	return onAllRows
}

// paddedWords is the number of words in a row that a kernel may touch.
func paddedWords(t *device.Tensor) int { return t.Type.Words(device.Pad(t.Width)) }

func overlap(a, b device.Buffer) bool {
	return a.Memory == b.Memory && max(a.Offset, b.Offset) < min(a.Offset+a.Size, b.Offset+b.Size)
}
