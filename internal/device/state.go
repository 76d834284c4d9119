package device

import "github.com/sluice/sluice/internal/dtype"

// PageTokens is the number of positions in a page of the KV cache.
const PageTokens = 16

// A Pool is memory for what layers remember, in equal entries that a scheduler hands out to
// sequences. An entry has the same number in every layer of its pool.
type Pool uint8

// The pools.
const (
	Pages       Pool = iota // A sequence keeps one of these for every [PageTokens] positions.
	WindowPages             // It gives one of these back once its window has passed it.
	Slots                   // It has one of these, whatever its length.
	Pools                   // There are this many pools.
)

// A Cache is one layer's keys and values. For each page and then each head it
// holds the keys as [HeadDim][PageTokens], then the values as
// [PageTokens][Pad(HeadDim)]. In BF16, which a device need not support, rows go in
// pairs: [HeadDim/2][PageTokens][2], and then [PageTokens/2][Pad(HeadDim)][2].
//
// Only a device's own kernels read a cache, so it may order a head's values otherwise, as CUDA's do.
//
// A latent cache has one head, and holds only its keys, as [Entries][Pad(HeadDim)] for each page.
type Cache struct {
	Buffer
	Type           dtype.Type
	Pool           Pool
	Heads, HeadDim int
	Latent         int // Unless this is 0, the cache is latent, and a key's first so many numbers are its value.
	// Every, unless it is 0, makes a latent cache keep only the last position of each block of so many.
	// A token sees those up to its own. It divides PageTokens, or is a multiple of it.
	Every  int
	Causal bool
	// Unless Window is 0, a token sees this many positions, its own included, and as many onwards if the
	// cache is not causal. No kernel may read a page that is wholly before the window of a span's first token.
	Window         int
	Context, Chunk int // These bound the positions in a sequence, and the tokens in a span.
}

// Entries is the number of keys for which a page has room.
func (c Cache) Entries() int { return max(1, PageTokens/max(c.Every, 1)) }

// HeadValues is the number of values that one head has in one page.
func (c Cache) HeadValues() int {
	if c.Latent > 0 {
		return c.Entries() * Pad(c.HeadDim)
	}
	return PageTokens * (c.HeadDim + Pad(c.HeadDim))
}

// PagesOf lists the pages that a span's sequence has in c.
func (c Cache) PagesOf(s *Span) []int32 {
	if c.Pool == WindowPages {
		return s.WindowPages
	}
	return s.Pages
}

// A State is what an ordered operation remembers. For each slot and then each head it
// holds float32 values, as [Rows][Pad(Columns)].
type State struct {
	Buffer
	Heads, Rows, Columns int
}

// SlotValues is the number of values in one slot.
func (s State) SlotValues() int { return s.Heads * s.Rows * Pad(s.Columns) }

// NoSlot stands for the state before a sequence's first token, which is all zeros.
const NoSlot = -1

// A Run is all the tokens that one sequence has in a wave, for the operations that take them in order.
type Run struct {
	Position int // The first token has this place in its sequence.
	// Rows has the tokens in their order in the sequence. Those that need logits lie apart from the
	// others in a wave, so there are two ranges. Either may be empty.
	Rows [2]Range
	// The state is read from the slot From, and is left in To. From stays unchanged unless it is
	// To, and then no other run of the wave has it. So several runs can go on from one snapshot.
	From, To int32
}

// A Range is consecutive rows of a wave.
type Range struct{ Row, Count int }

// Count is the number of the run's tokens.
func (r *Run) Count() int { return r.Rows[0].Count + r.Rows[1].Count }

// Row finds the run's token i in the wave.
func (r *Run) Row(i int) int {
	if i < r.Rows[0].Count {
		return r.Rows[0].Row + i
	}
	return r.Rows[1].Row + i - r.Rows[0].Count
}
