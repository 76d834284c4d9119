package execute

import (
	"slices"

	"github.com/sluice/sluice/internal/device"
)

// layerAlignment starts each layer on a cache line.
const layerAlignment = 64

// A Pool is memory in equal entries, which a scheduler hands out to sequences. An entry has the same
// number in every layer of its pool.
type Pool = device.Pool

// The pools.
const (
	Pages       = device.Pages       // A sequence keeps one of these for every [PageTokens] positions.
	WindowPages = device.WindowPages // It gives one of these back once its window has passed it.
	StateSlots  = device.Slots       // It has one of these, whatever its length.
)

// Entries counts the entries of each [Pool].
type Entries [device.Pools]int

// A Layer is the memory in which one cache, recurrence or convolution remembers tokens.
type Layer struct {
	Pool       Pool
	EntryBytes int
}

// Bytes is the size of the layer, if the pools have so many entries.
func (l Layer) Bytes(e Entries) int {
	return ceilDiv(e[l.Pool]*l.EntryBytes, layerAlignment) * layerAlignment
}

// A StateLayout declares what a lane remembers of its sequences. A planner or a
// scheduler needs to know nothing else of the model's layers.
type StateLayout struct {
	Layers []Layer // These are in the order of their first use in a pass.
	AtOnce int     // At most this many of them are between their first use and their last.
	Window int     // No layer of [WindowPages] sees more positions than this. It is 0 if there is none.
}

// Has reports whether any layer is in a pool.
func (s StateLayout) Has(pool Pool) bool {
	return slices.ContainsFunc(s.Layers, func(l Layer) bool { return l.Pool == pool })
}

// Bytes is the size of all the layers, if the pools have so many entries.
func (s StateLayout) Bytes(e Entries) (bytes int64) {
	for _, l := range s.Layers {
		bytes += int64(l.Bytes(e))
	}
	return bytes
}

// Held is the most entries that a sequence of the given length holds, in a wave that has
// so many of its tokens. It has pages even if no layer is in their pool, since they name its prefixes.
func (s StateLayout) Held(length, inWave int) (e Entries) {
	e[Pages] = ceilDiv(length, PageTokens)
	if s.Window > 0 {
		// The positions that the wave sees may begin at the last of a page.
		e[WindowPages] = min(e[Pages], 1+ceilDiv(s.Window+inWave-2, PageTokens))
	}
	if s.Has(StateSlots) {
		e[StateSlots] = 1
	}
	return e
}

// FirstSeen is the index of the first of a sequence's window pages that the token at a position sees.
func (s StateLayout) FirstSeen(position int) int { return max(0, position-s.Window+1) / PageTokens }

// RowBytes is the state of a row that has so many tokens, and is generating.
func (s StateLayout) RowBytes(tokens int) int64 { return s.Bytes(s.Held(tokens, 1)) }

// For is the layout in pools of some sizes. If they have no [WindowPages], windows give
// no pages back, and are in [Pages] like other caches.
func (s StateLayout) For(e Entries) StateLayout {
	if e[WindowPages] > 0 {
		return s
	}
	s.Window = 0
	s.Layers = slices.Clone(s.Layers)
	for i, l := range s.Layers {
		if l.Pool == WindowPages {
			s.Layers[i].Pool = Pages
		}
	}
	return s
}

// State declares what the lane remembers.
func (l *Lane) State() StateLayout {
	layout, _ := l.layOutState()
	return layout
}

// layOutState also returns the index of the layer of each node that remembers. A lane that takes
// sequences whole needs nothing after a pass, so it uses a layer again once its last reader is done.
func (l *Lane) layOutState() (s StateLayout, layerOf map[*node]int) {
	layerOf = map[*node]int{}
	lastUser := map[*node]*node{}
	for _, n := range l.nodes {
		for _, owner := range n.layerOwners() {
			lastUser[owner] = n
		}
	}
	var done []int // These layers have had their last use.
	for _, n := range l.nodes {
		if n.remembers() {
			layer := l.layerFor(n)
			if layer.Pool == WindowPages {
				s.Window = max(s.Window, n.cache.Window)
			}
			free := slices.IndexFunc(done, func(i int) bool { return l.whole && s.Layers[i].Pool == layer.Pool })
			if free >= 0 {
				layerOf[n] = done[free]
				done = slices.Delete(done, free, free+1)
				layer.EntryBytes = max(layer.EntryBytes, s.Layers[layerOf[n]].EntryBytes)
				s.Layers[layerOf[n]] = layer
			} else {
				layerOf[n] = len(s.Layers)
				s.Layers = append(s.Layers, layer)
			}
			s.AtOnce = max(s.AtOnce, len(s.Layers)-len(done))
		}
		for _, owner := range n.layerOwners() {
			if lastUser[owner] == n {
				done = append(done, layerOf[owner])
			}
		}
	}
	if l.whole {
		s.AtOnce = len(s.Layers)
	}
	return s, layerOf
}

// layerFor describes what a node remembers. A window that is over half of the context would give few pages back.
func (l *Lane) layerFor(n *node) Layer {
	if n.kind != device.Store {
		return Layer{Pool: StateSlots, EntryBytes: 4 * n.state.SlotValues()}
	}
	layer := Layer{Pool: Pages, EntryBytes: n.cache.Heads * n.cache.HeadValues() * n.cache.Type.Size()}
	if window := n.cache.Window; window > 0 && 2*window <= l.context && !l.whole {
		layer.Pool = WindowPages
	}
	return layer
}

// layerOwners lists the nodes whose layers n uses, in the order of [layerBuffers].
func (n *node) layerOwners() []*node {
	switch {
	case n.remembers():
		return []*node{n}
	case n.summaries != nil:
		return []*node{n.store, n.summaries}
	case n.store != nil:
		return []*node{n.store}
	}
	return nil
}

// layerBuffers gives the places in an operation for the layers that it uses.
func layerBuffers(op *device.Op) [2]*device.Buffer {
	if op.Cache.Heads == 0 {
		return [2]*device.Buffer{&op.State.Buffer}
	}
	return [2]*device.Buffer{&op.Cache.Buffer, &op.Summaries.Buffer}
}

// StateValues is how many values of state a token multiplies and adds, if it has so many positions before it.
func (l *Lane) StateValues(positions float64) (values float64) {
	for _, n := range l.nodes {
		values += 3 * float64(n.state.SlotValues()) // A recurrence asks it twice, and updates it.
		if n.store == nil {
			continue
		}
		seen := positions
		if n.cache.Window > 0 {
			seen = min(seen, float64(n.cache.Window))
		}
		if n.summaries != nil {
			seen += positions / float64(n.summaries.cache.Every)
		}
		values += seen * float64(n.in[0].width+n.width)
	}
	return values
}
