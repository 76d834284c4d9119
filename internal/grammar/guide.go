package grammar

import (
	"fmt"
	"slices"
	"unsafe"

	"github.com/zeebo/xxh3"
)

// MaxHeld is how many states a guide keeps if it is for many texts at once.
const MaxHeld = 512

// A Guide leads texts through a grammar, a token at a time.
type Guide struct {
	stepper
	*Tokens
	width    int
	capacity int // So many states, the start aside, may be held at once.
	holds    int // States other than the start are held so many times in all.

	start  State
	states []*State
	known  map[xxh3.Uint128]*State // The key is a hash of the state's threads.
	hand   int                     // The clock search for a state to reuse goes on from this index.
	stack  []thread
}

// A State is a point in a text. It does not change while it is held.
type State struct {
	threads []thread
	mask    mask
	// The walks for the mask found so many tokens, and of those the longest.
	choices int
	longest branch
	key     xxh3.Uint128
	holders int
	used    bool // The state has come up again since the clock's hand last passed it.
}

// Mask has bit id%64 of word id/64 set for each token that may come next. There
// is one at least, unless the state is final.
func (s *State) Mask() []uint64 { return s.mask }

// Forced returns the longest token that may come next, if the grammar leaves little choice: as a rule,
// the others are then only its beginnings.
func (s *State) Forced() (token int32, ok bool) {
	const few = 16
	return s.longest.token, 0 < s.choices && s.choices <= few
}

// Final reports whether the text is a whole value that cannot go on.
func (s *State) Final() bool { return len(s.threads) == 1 && s.threads[0].node == finished }

// Guide returns a guide that lets so many states be held at once, and reuses those that nobody holds.
// It refuses a vocabulary with which a value could be begun and not finished.
func (g *Grammar) Guide(t *Tokens, capacity int) (*Guide, error) {
	for c, needed := range g.needed {
		if needed && !t.single[c] {
			return nil, fmt.Errorf("the model has no token for the byte %+q alone, "+
				"so it cannot spell every value", []byte{byte(c)})
		}
	}
	guide := &Guide{
		stepper:  stepper{automaton: g.automaton, steps: 1, reached: make([]uint64, len(g.nodes))},
		Tokens:   t,
		width:    g.width,
		capacity: capacity,
		known:    make(map[xxh3.Uint128]*State, capacity),
	}
	guide.fill(&guide.start, guide.spread(nil, thread{node: g.start}))
	return guide, nil
}

// Footprint bounds the heap that g and its grammar hold, apart from its [Tokens].
func (g *Guide) Footprint() int64 {
	const perState, fixed = 384, 1 << 10
	threads := 2 * g.width * int(unsafe.Sizeof(thread{})) // They have room to grow.
	states := (g.capacity + 1) * (perState + g.maskBytes() + threads)
	automaton := cap(g.nodes)*int(unsafe.Sizeof(node{})+8) + cap(g.edges)*int(unsafe.Sizeof(edge{}))
	return int64(fixed + states + (g.longest+2)*threads + automaton)
}

// Start is the state before any text. It need not be released.
func (g *Guide) Start() *State { return &g.start }

// Next releases s, and holds the state that text leads to from there. That is
// nil if the text is not allowed.
func (g *Guide) Next(s *State, text []byte) *State {
	g.Release(s)
	return g.hold(s, text)
}

// Ahead is like Next, but s stays held. It also returns nil if the guide would have no state left for a text
// at its start, or if the text ends the value.
func (g *Guide) Ahead(s *State, text []byte) *State {
	if g.holds+1 >= g.capacity {
		return nil
	}
	next := g.hold(s, text)
	if next != nil && next.Final() {
		g.Release(next)
		return nil
	}
	return next
}

func (g *Guide) hold(s *State, text []byte) *State {
	g.stack = append(g.stack[:0], s.threads...)
	for _, c := range text {
		before := len(g.stack)
		g.stack = slices.Delete(g.step(g.stack, g.stack, c), 0, before)
	}
	if len(g.stack) == 0 {
		return nil
	}
	key := xxh3.Hash128(unsafe.Slice((*byte)(unsafe.Pointer(&g.stack[0])), len(g.stack)*int(unsafe.Sizeof(thread{}))))
	next, known := g.known[key]
	if !known {
		next = g.vacant()
		next.key = key
		g.known[key] = next
		g.fill(next, g.stack)
	}
	next.holders++
	g.holds++
	next.used = known
	return next
}

// Release lets go of a state that Next or Ahead returned.
func (g *Guide) Release(s *State) {
	if s != &g.start {
		s.holders--
		g.holds--
	}
}

// vacant returns a state to fill. It spares those that come up often, so that a long
// string, whose every length is a state of its own, does not push them out.
func (g *Guide) vacant() *State {
	if len(g.states) < g.capacity {
		g.states = append(g.states, &State{})
		return g.states[len(g.states)-1]
	}
	for range 2 * g.capacity {
		s := g.states[g.hand]
		g.hand = (g.hand + 1) % g.capacity
		if s.holders == 0 && !s.used {
			delete(g.known, s.key)
			return s
		}
		s.used = false
	}
	panic("grammar: more states are held than the guide has room for")
}

// fill makes s the state of the given threads.
func (g *Guide) fill(s *State, threads []thread) {
	s.threads = append(s.threads[:0], threads...)
	g.stack = g.stack[:0]
	room := int32(0)
	for _, t := range s.threads {
		if most := g.nodes[t.node].characters; most > 0 {
			room = max(room, most-t.counters[0])
		} else {
			g.stack = append(g.stack, t)
		}
	}
	s.mask = append(s.mask[:0], g.plainUpTo[min(room, longestPlain)]...)
	s.choices, s.longest = 0, branch{}
	g.walk(g.plain, s)
	g.stack = append(g.stack[:0], s.threads...)
	g.walk(g.others, s)
	if room > 0 { // It is in a string, which may go on in any way.
		s.choices = 0
	}
	if slices.ContainsFunc(s.threads, func(t thread) bool { return t.node == finished }) {
		for _, id := range g.stops {
			s.mask.allow(id)
		}
	}
}

// walk allows in s the tokens of t that the threads on the stack can take.
func (g *Guide) walk(t trie, s *State) {
	// The threads after d bytes of a token are stack[ends[d]:ends[d+1]].
	ends := [longestToken + 2]int{1: len(g.stack)}
	for i := int32(0); int(i) < len(t); {
		b := &t[i]
		d := int(b.depth)
		g.stack = g.step(g.stack[:ends[d+1]], g.stack[ends[d]:ends[d+1]], b.c)
		ends[d+2] = len(g.stack)
		if ends[d+2] == ends[d+1] {
			i = b.after
			continue
		}
		i++
		if b.token != nowhere {
			s.mask.allow(b.token)
			s.choices++
			if b.depth >= s.longest.depth {
				s.longest = *b
			}
		}
	}
}
