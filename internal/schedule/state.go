package schedule

import (
	"slices"

	"github.com/sluice/sluice/internal/device"
)

// This file has what a sequence holds of the three pools.

// A holding is the state of a running sequence.
type holding struct {
	computed int // This many tokens are in the state, or in the current wave.
	pages    []int32
	window   []int32 // This has an entry for each of pages, if there is a window.
	passed   int     // The entries of window before this index have been given back.
	borrowed int     // This many pages were computed by other sequences.
	seen     int     // Others have computed this many, though perhaps without a state to go on from.

	slot int32 // Its runs leave their state here.
	from int32 // Its next run begins with the state here: that of slot, of base or of a snapshot.
	// base keeps the state at the end of the prompt, for going back. Like the others, it may be [device.NoSlot].
	base int32

	guessing  bool  // The last of its computed tokens are guesses.
	trial     int32 // A run with guesses leaves its state here, so that slot keeps that at trialFrom.
	trialFrom int
}

// empty holds nothing, and has room for so many pages.
func (s *Scheduler[T]) empty(pages int) holding {
	const none = device.NoSlot
	h := holding{pages: make([]int32, 0, pages), slot: none, from: none, base: none, trial: none}
	if s.limits.Window > 0 {
		h.window = make([]int32, 0, pages)
	}
	return h
}

// atSnapshot reports whether the next run begins with a state that others can find too.
func (h *holding) atSnapshot() bool {
	return h.from != device.NoSlot && h.from != h.slot && h.from != h.base
}

// needs counts entries of each pool.
type needs [device.Pools]int

func (n *needs) add(more needs) {
	for pool := range n {
		n[pool] += more[pool]
	}
}

// firstSeen is the first window page that the token at a position sees.
func (l *Limits) firstSeen(position int) int { return max(0, position-l.Window+1) / device.PageTokens }

// windowPages is the most that some consecutive tokens see.
func (l *Limits) windowPages(tokens int) int { return 1 + pagesFor(l.Window+tokens-2) }

// newPools sets aside a sixteenth of a pool for what rows are known to go on from. Of the window pages
// that is at least a window, as long as one sequence can still fill a wave.
func newPools(l Limits) [device.Pools]pool {
	const part = 16
	windows := min(max(l.WindowPages/part, l.windowPages(1)), l.WindowPages-l.windowPages(l.Tokens))
	return [...]pool{
		device.Pages:       newPool(l.Pages, 0),
		device.WindowPages: newPool(l.WindowPages, max(windows, 0)),
		device.Slots:       newPool(l.Slots, l.Slots/part),
	}
}

func (s *Scheduler[T]) pages() *pool   { return &s.pools[device.Pages] }
func (s *Scheduler[T]) windows() *pool { return &s.pools[device.WindowPages] }
func (s *Scheduler[T]) slots() *pool   { return &s.pools[device.Slots] }

// expectedOutput guesses how many tokens q will generate at most. Most rows stop well short
// of their limit, and keeping room for the limit would leave the cache half
// empty; a wrong guess costs only a preemption.
func (s *Scheduler[T]) expectedOutput(q *Sequence[T]) int {
	const minFinished = 8 // The mean length of fewer outputs says too little.
	if s.finished < minFinished {
		return q.MaxNew
	}
	return min(q.MaxNew, 2*s.generated/s.finished)
}

// stillNeeds guesses how many more entries q will take.
func (s *Scheduler[T]) stillNeeds(q *Sequence[T]) (n needs) {
	expected := s.expectedOutput(q)
	// The last token is never fed back, so it takes no room.
	n[device.Pages] = max(0, pagesFor(max(len(q.Tokens), q.prompt+expected-1))-len(q.pages))
	if s.limits.Window > 0 {
		together := max(1, min(len(q.Tokens)-q.computed, s.limits.Tokens))
		if q.Rewinds {
			together += expected
		}
		// A borrowed page does not fall free when the window passes it.
		own := len(q.window) - max(q.passed, q.borrowed)
		n[device.WindowPages] = max(0, min(n[device.Pages], s.limits.windowPages(together)-own))
	}
	if s.limits.Slots > 0 && q.slot == device.NoSlot {
		n[device.Slots] = 1
		if q.Rewinds {
			n[device.Slots]++
		}
		if s.nextSnapshot(q) > 0 {
			n[device.Slots]++
		}
	}
	return n
}

// hasRoomFor reports whether the pools have what a new sequence needs, beside what the running ones were promised.
func (s *Scheduler[T]) hasRoomFor(q *Sequence[T], promised needs) bool {
	promised.add(s.stillNeeds(q))
	if s.limits.Stagger && promised[device.Pages] > s.pages().spare() {
		promised[device.Pages] = s.peakPages(q)
	}
	for pool, need := range promised {
		if need > s.pools[pool].spare() {
			return false
		}
	}
	return true
}

// takeSlots gives a sequence that starts to run the slots that it has for good.
func (s *Scheduler[T]) takeSlots(q *Sequence[T]) {
	if s.limits.Slots == 0 {
		return
	}
	q.slot = s.slots().take()
	if q.Rewinds && s.slots().available() > 0 {
		q.base = s.slots().take()
	}
}

// canAdvance reports whether there are the pages for q to fill some room, and window pages for one token.
func (s *Scheduler[T]) canAdvance(q *Sequence[T], room int) bool {
	return pagesFor(min(len(q.Tokens), q.computed+room))-len(q.pages) <= s.pages().available() &&
		s.reach(q) > q.computed
}

// reach is the position up to which there are window pages for q.
func (s *Scheduler[T]) reach(q *Sequence[T]) int {
	if s.limits.Window == 0 {
		return len(q.Tokens)
	}
	return (len(q.window) + s.windows().available()) * device.PageTokens
}

// takePages gives q the pages for its tokens up to a position.
func (s *Scheduler[T]) takePages(q *Sequence[T], to int) {
	for len(q.pages) < pagesFor(to) {
		q.pages = append(q.pages, s.pages().take())
		if s.limits.Window > 0 {
			q.window = append(q.window, s.windows().take())
		}
	}
}

// passWindow gives back the window pages that no token from a position on will see.
func (s *Scheduler[T]) passWindow(q *Sequence[T], position int) {
	for ; q.passed < min(s.limits.firstSeen(position), len(q.window)); q.passed++ {
		s.windows().release(q.window[q.passed])
	}
}

// settle takes note of what the caller has done to q since the last wave. It reports
// false if q has gone back to a state that it no longer has.
func (s *Scheduler[T]) settle(q *Sequence[T]) bool {
	if q.guessing {
		s.settleGuesses(q)
	}
	if q.computed >= len(q.Tokens) {
		q.Rewinds = true
		q.computed = len(q.Tokens) - 1
		if s.limits.Slots > 0 {
			// A recurrence cannot forget tokens, so it takes those after the prompt again.
			q.computed, q.from = q.prompt, q.base
		}
		if s.limits.Slots > 0 && q.from == device.NoSlot || q.passed > s.limits.firstSeen(q.computed) {
			return false
		}
	}
	if q.Rewinds {
		s.passWindow(q, min(q.computed, q.prompt))
	} else {
		s.passWindow(q, q.computed)
	}
	return true
}

// leaveSnapshot lets go of the snapshot that q is at, if any. The current wave may be reading that.
func (s *Scheduler[T]) leaveSnapshot(q *Sequence[T]) {
	if q.atSnapshot() {
		s.read = append(s.read, q.from)
	}
}

// releaseAll gives up the last pages first, so that a prefix is the last to be reused.
func (s *Scheduler[T]) releaseAll(q *Sequence[T]) {
	for _, page := range slices.Backward(q.pages) {
		s.pages().release(page)
	}
	for _, page := range slices.Backward(q.window[q.passed:]) {
		s.windows().release(page)
	}
	if q.atSnapshot() {
		s.slots().release(q.from)
	}
	for _, slot := range []int32{q.slot, q.base, q.trial} {
		if slot != device.NoSlot {
			s.slots().release(slot)
		}
	}
	pages, window := q.pages[:0], q.window[:0]
	q.holding = s.empty(0)
	q.pages, q.window = pages, window
}

func pagesFor(tokens int) int { return (tokens + device.PageTokens - 1) / device.PageTokens }
