package prefetch

// victims is the slots of a bank that are not held, as a heap. Its first is the least worth keeping.
type victims struct {
	slots    []*bankSlot
	eviction Eviction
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
	case x.uses != y.uses:
		return x.uses < y.uses
	default:
		// Passes are a cycle, in which what was used last is needed again last.
		return x.lastUse > y.lastUse
	}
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
