package prefetch

import (
	"math"
	"math/bits"
	"slices"
)

// wideShare is the share of a mixture's experts from which a wave is wide. The next
// router will then choose most of its own, so that they are worth reading before it has.
const wideShare = 2.0 / 3

// streak has a bit for each time running that a router must have chosen an expert, for that to be read ahead.
const streak = 0b1111

// A routingHistory is what the routers have chosen of late.
type routingHistory struct {
	ends []int // This is as [execute.Lane.Mixtures].
	// Each expert has a bit for each of the last 64 times that its router chose, the latest lowest.
	// All begin set, so that experts that every wave takes are equal at any point of a pass.
	chosen []uint64

	last int  // This mixture was routed last.
	wide bool // Its wave was wide.
}

func newRoutingHistory(ends []int) routingHistory {
	return routingHistory{ends: ends, chosen: slices.Repeat([]uint64{math.MaxUint64}, ends[len(ends)-1])}
}

// experts returns the range of a mixture's experts.
func (h *routingHistory) experts(mixture int) (first, end int) {
	if mixture > 0 {
		first = h.ends[mixture-1]
	}
	return first, h.ends[mixture]
}

// record notes a router's choice, which is sorted and not empty. It calls
// changed for each expert of that mixture, as soon as its history has changed.
func (h *routingHistory) record(routed []int, changed func(expert int, chosen bool)) {
	h.last, _ = slices.BinarySearch(h.ends, routed[0]+1)
	first, end := h.experts(h.last)
	h.wide = float64(len(routed)) >= wideShare*float64(end-first)
	for expert := first; expert < end; expert++ {
		chosen := len(routed) > 0 && routed[0] == expert
		h.chosen[expert] <<= 1
		if chosen {
			h.chosen[expert] |= 1
			routed = routed[1:]
		}
		changed(expert, chosen)
	}
}

// uses is how often an expert was chosen of late.
func (h *routingHistory) uses(expert int) int { return bits.OnesCount64(h.chosen[expert]) }

// appendGuesses appends the experts that the next router is likely to choose. After a wide
// wave those are the ones that it has kept choosing, since a trained router has some that it seldom
// takes. After the last mixture of a pass comes the first of the next.
func (h *routingHistory) appendGuesses(to []int) []int {
	if !h.wide {
		return to
	}
	first, end := h.experts((h.last + 1) % len(h.ends))
	for expert := first; expert < end; expert++ {
		if h.chosen[expert]&streak == streak {
			to = append(to, expert)
		}
	}
	return to
}
