package prefetch

import (
	"cmp"
	"slices"
)

// victims is the slots of a bank that are not held, as a heap. Its first is the least worth keeping.
type victims struct {
	slots    []*bankSlot
	eviction Eviction
	history  *routingHistory
}

func (v *victims) Len() int { return len(v.slots) }

func (v *victims) Less(i, j int) bool {
	switch x, y := v.slots[i], v.slots[j]; {
	case x.expert < 0 || y.expert < 0:
		return x.expert < y.expert
	case x.awaited != y.awaited:
		return y.awaited
	case v.eviction == LRU:
		return x.lastUse < y.lastUse
	default:
		byUses := cmp.Compare(v.history.uses(x.expert), v.history.uses(y.expert))
		return cmp.Or(byUses, byScatter(x.expert, y.expert)) < 0
	}
}

// byScatter is the order in which experts leave if they are used equally often. Passes are then a cycle,
// on which nothing does better than to keep a fixed subset. Multiples of the golden ratio spread a subset
// of any size evenly, so that every layer has reads to overlap with its arithmetic.
func byScatter(a, b int) int {
	const golden = 0x9e3779b9 // This is 2^32 divided by the ratio.
	return cmp.Compare(uint32(a)*golden, uint32(b)*golden)
}

// firstToLeave lists those of so many experts that full waves are least likely to leave in the slots.
func firstToLeave(experts, count int) []int {
	all := make([]int, experts)
	for i := range all {
		all[i] = i
	}
	slices.SortFunc(all, byScatter)
	return all[:count]
}

func (v *victims) Swap(i, j int) {
	v.slots[i], v.slots[j] = v.slots[j], v.slots[i]
	v.slots[i].place, v.slots[j].place = i, j
}

func (v *victims) Push(x any) {
	slot := x.(*bankSlot)
	slot.place = len(v.slots)
	v.slots = append(v.slots, slot)
}

func (v *victims) Pop() any {
	last := v.slots[len(v.slots)-1]
	v.slots = v.slots[:len(v.slots)-1]
	return last
}
