package schedule

import (
	"iter"
	"slices"

	"github.com/sluice/sluice/internal/device"
)

// This file shares prefixes. A sequence can skip to the end of a page if the pools still have the pages
// up to there, the window pages that the next token sees, and a snapshot of the slot at that very place.
//
// Pages serve the wave that fills them. A snapshot is dearer: a run leaves its state only where it ends, so
// a sequence must stop for the rest of a pass to make one, and others can use it only in the next.

const (
	// neighbours is how many of the sequences behind it a prompt is compared with, to find where they part.
	neighbours = 8
	// minSaving is the least part of a sequence's remaining tokens that is worth a pass's delay: a sixteenth.
	minSaving = 16
	// Delays may leave room unused in waves. They may waste startingCredit waves at the start of a job, and
	// then half of what sharing has saved, and a part of each wave in case a new prefix turns up.
	startingCredit, creditPart = 2, 16
)

// shares reports whether q takes state from others, and offers them its own.
func (s *Scheduler[T]) shares(q *Sequence[T]) bool {
	return q.scoring || s.limits.Share && len(q.Targets) < len(q.Tokens)
}

// sharable is the tokens that q may skip. The last of its prompt is not one of them, even after a
// preemption, since it may go back to the state there and write over what follows.
func (q *Sequence[T]) sharable() text {
	t := q.text()
	t.tokens = t.tokens[:q.prompt-1]
	if !q.scoring {
		t.tokens = t.tokens[:min(q.logitsFrom(), q.prompt-1)]
	}
	return t
}

// nameOf is the prefix of one of q's full pages.
func (s *Scheduler[T]) nameOf(q *Sequence[T], page int) prefix {
	return s.pages().at(q.pages[page]).prefix
}

// skip takes q, which is at the end of its last page, past the tokens whose state is in the pools.
func (s *Scheduler[T]) skip(q *Sequence[T]) {
	held := len(q.pages)
	q.pages = s.pages().match(q.pages, q.sharable())
	q.seen = len(q.pages)
	end := s.lastStart(q, held)
	for _, page := range slices.Backward(q.pages[end:]) {
		s.pages().release(page)
	}
	q.pages = q.pages[:end]
	if end == held {
		return
	}
	q.computed = end * device.PageTokens
	q.borrowed = end
	if s.limits.Window > 0 {
		s.passWindow(q, q.computed)
		q.window = q.window[:end]
		q.passed = s.limits.firstSeen(q.computed)
		for page := max(held, q.passed); page < end; page++ {
			q.window[page] = s.windows().holder[s.nameOf(q, page)]
			s.windows().use(q.window[page])
		}
		s.keepWindow(q, q.computed)
	}
	if s.limits.Slots > 0 {
		s.leaveSnapshot(q)
		q.from = s.slots().holder[s.nameOf(q, end-1)]
		s.slots().use(q.from)
	}
}

// lastStart is the most of q's pages that it can go on from. It can from those that it held.
func (s *Scheduler[T]) lastStart(q *Sequence[T], held int) int {
	last := held
	unbroken := 0 // No window page is missing from this one on.
	for end := held + 1; end <= len(q.pages); end++ {
		name, position := s.nameOf(q, end-1), end*device.PageTokens
		if _, ok := s.windows().holder[name]; !ok && s.limits.Window > 0 {
			unbroken = end
		}
		slot, ok := s.slots().holder[name]
		ok = ok && (!slices.Contains(s.made, slot) || s.worthDelay(q, last*device.PageTokens, position))
		if (ok || s.limits.Slots == 0) && unbroken <= s.limits.firstSeen(position) {
			last = end
		}
	}
	return last
}

// worthDelay reports whether q should lose a pass so that the tokens between two positions are computed only once.
func (s *Scheduler[T]) worthDelay(q *Sequence[T], from, to int) bool {
	return s.credit > 0 && (to-from)*minSaving >= len(q.Tokens)-from
}

// branches yields the positions ahead at which q's tokens are known to part from another sequence's.
func (s *Scheduler[T]) branches(q *Sequence[T]) iter.Seq[int] {
	return func(yield func(int) bool) {
		if !s.shares(q) || q.computed+device.PageTokens > q.prompt {
			return
		}
		if seen := q.seen * device.PageTokens; seen > q.computed && !yield(seen) {
			return
		}
		left := neighbours
		for _, behind := range [][]*Sequence[T]{s.running[s.turn:], s.waiting} {
			for _, other := range behind[:min(len(behind), left)] {
				left--
				at := commonPages(q.text(), other.sharable()) * device.PageTokens
				if other != q && s.shares(other) && at > max(q.computed, other.computed) && !yield(at) {
					return
				}
			}
		}
	}
}

func commonPages(a, b text) int {
	n := 0
	for a.root == b.root && n < min(len(a.tokens), len(b.tokens)) && a.tokens[n] == b.tokens[n] {
		n++
	}
	return n / device.PageTokens
}

// nextSnapshot is the position at which q should stop to make a snapshot, or 0.
func (s *Scheduler[T]) nextSnapshot(q *Sequence[T]) (next int) {
	for at := range s.branches(q) {
		if at <= len(q.sharable().tokens) && s.worthDelay(q, q.computed, at) && (next == 0 || at < next) {
			next = at
		}
	}
	return next
}

// publish offers the pages that q fills on its way to a position. A layer stores the whole
// wave's keys before any token attends, so a page can be shared by the very wave that fills it.
func (s *Scheduler[T]) publish(q *Sequence[T], to int) {
	for page := q.computed / device.PageTokens; page < min(to, q.prompt)/device.PageTokens; page++ {
		name := s.pages().prefixAfter(q.pages[:page], q.text())
		s.pages().publish(q.pages[page], name)
		if s.limits.Window > 0 {
			s.windows().publish(q.window[page], name)
		}
	}
	if s.limits.Window == 0 {
		return
	}
	for at := range s.branches(q) {
		if at <= to {
			s.keepWindow(q, at)
		}
	}
}

// keepWindow has the window pages that a sequence needs, to go on from a position, outlast q's use of them.
func (s *Scheduler[T]) keepWindow(q *Sequence[T], position int) {
	for page := s.limits.firstSeen(position); page < position/device.PageTokens; page++ {
		s.windows().keep(q.window[page], s.nameOf(q, page))
	}
}

// settleCredit charges each sequence that a wave delayed for its share of the wave, as far as that had room to spare.
func (s *Scheduler[T]) settleCredit(room int, saved int64) {
	wasted := min(room, s.limits.Tokens*s.delayed/max(len(s.running), 1))
	s.credit += int(saved/2) + max(1, s.limits.Tokens/creditPart) - wasted
	s.credit = min(s.credit, startingCredit*s.limits.Tokens)
}
