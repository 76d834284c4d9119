// Package schedule decides which tokens go in each wave, and which pages of the
// KV cache hold them. It handles integers and never touches a tensor.
//
// A Scheduler belongs to one goroutine. No decision here can change a result:
// a token's arithmetic is the same in any wave, in a shared page, and when it is
// computed a second time.
package schedule

import (
	"slices"

	"github.com/sluice/sluice/internal/device"
)

// Limits bounds what a scheduler hands out.
type Limits struct {
	Tokens    int  // in a wave
	Sequences int  // running at once, and draws in a wave; at most Tokens
	Chunk     int  // tokens in a span
	Pages     int  // in the cache: enough for the longest sequence
	Share     bool // sequences with a common prefix share its pages
	// Whole puts all of a sequence in one wave, which must have room for the longest.
	// First then makes its first token the one that draws, and not its last.
	Whole, First bool
}

// A Request is the part of a sequence that its caller decides.
type Request struct {
	// Tokens is what the model reads. After a sample, the caller appends one token,
	// or goes back among those that it has appended and then appends one.
	Tokens []int32
	// Sample says how the next token is chosen. The scheduler fills in its Position and Target.
	Sample device.Sample
	// Targets, if set, is the token that follows each of the last few Tokens. Each is a forced
	// sample, which gives its log-probability, and the caller appends nothing.
	Targets []int32
}

// A Sequence is a prompt and what has been generated from it.
// After a preemption, its targets are sampled again from the first.
type Sequence[T any] struct {
	Request
	Value  T
	MaxNew int // It is the most tokens that the caller will append.
	Second int // It is as in [device.Span].

	prompt   int
	computed int // tokens whose keys and values are in the cache, or in the current wave
	pages    []int32
}

// silent is the number of tokens at the start that need no logits.
func (q *Sequence[T]) silent() int { return len(q.Tokens) - max(len(q.Targets), 1) }

// Counts is what a scheduler has saved and wasted.
type Counts struct {
	Shared    int64 // tokens found in the cache
	Preempted int64 // times that a sequence gave up its pages and started again
}

// A Scheduler batches sequences continuously, oldest first.
type Scheduler[T any] struct {
	Counts
	limits           Limits
	cache            pages
	waiting, running []*Sequence[T]
	queued           int // the least tokens that those in waiting will add to waves

	ended, generated int // over the sequences that have finished

	wave    device.Wave
	drawers []*Sequence[T] // one for each of the wave's draws
	// The wave's tokens that need logits, and those that only go in the cache.
	drawing, filling []stretch[T]
	draws            int // the tokens in drawing
}

// A stretch is consecutive tokens of a sequence.
type stretch[T any] struct {
	sequence *Sequence[T]
	from, to int
}

// New returns an empty scheduler.
func New[T any](l Limits) *Scheduler[T] {
	return &Scheduler[T]{limits: l, cache: newPages(l.Pages)}
}

// Add queues a sequence, whose Tokens must not be empty.
func (s *Scheduler[T]) Add(q *Sequence[T]) {
	q.prompt = len(q.Tokens)
	q.pages = make([]int32, 0, pagesFor(q.prompt+q.MaxNew))
	s.waiting, s.queued = append(s.waiting, q), s.queued+s.least(q)
}

// shares reports whether q takes pages from others, and offers them its own.
func (s *Scheduler[T]) shares(q *Sequence[T]) bool {
	return s.limits.Share && len(q.Targets) < len(q.Tokens)
}

// least is the fewest tokens that q may add to waves: one, if the rest may be shared.
func (s *Scheduler[T]) least(q *Sequence[T]) int {
	if s.shares(q) {
		return 1
	}
	return len(q.Tokens)
}

// Hungry reports whether another sequence might get into the next wave.
func (s *Scheduler[T]) Hungry() bool {
	return len(s.waiting)+len(s.running) < s.limits.Sequences && s.queued < s.limits.Tokens
}

// Idle reports whether every sequence has finished.
func (s *Scheduler[T]) Idle() bool { return len(s.waiting)+len(s.running) == 0 }

// Next plans a wave, and returns it with the sequence of each of its draws.
// Before the next call, the caller must give each of those a token or finish it,
// unless it has Targets that are still to be drawn.
func (s *Scheduler[T]) Next() (*device.Wave, []*Sequence[T]) {
	s.drawing, s.filling, s.draws = s.drawing[:0], s.filling[:0], 0
	room, promised := s.limits.Tokens, 0
	preempted := s.Preempted
	// Only the youngest can still be in its prompt, so decoding is never held up.
	for i := 0; i < len(s.running) && room > 0; i++ {
		q := s.running[i]
		q.computed = min(q.computed, len(q.Tokens)-1) // the caller may have gone back
		need := pagesFor(min(len(q.Tokens), q.computed+room)) - len(q.pages)
		for need > s.cache.available() && i < len(s.running) {
			s.preempt()
		}
		if i < len(s.running) {
			room = s.advance(q, room)
			promised += s.stillNeeds(q)
		}
	}
	for room > 0 && len(s.waiting) > 0 && len(s.running) < s.limits.Sequences && preempted == s.Preempted {
		q := s.waiting[0]
		if s.shares(q) {
			q.pages = s.cache.match(q.pages, q.Tokens[:q.silent()])
		}
		if s.stillNeeds(q) > s.cache.available()-promised || s.limits.Whole && len(q.Tokens) > room {
			s.vacate(q)
			break
		}
		q.computed = len(q.pages) * device.PageTokens
		s.Shared += int64(q.computed)
		s.waiting, s.running, s.queued = slices.Delete(s.waiting, 0, 1), append(s.running, q), s.queued-s.least(q)
		room = s.advance(q, room)
		promised += s.stillNeeds(q)
	}
	s.assemble()
	return &s.wave, s.drawers
}

// stillNeeds guesses how many more pages q will take. Most rows stop well short
// of their limit, and keeping room for the limit would leave the cache half
// empty; a wrong guess costs only a preemption.
func (s *Scheduler[T]) stillNeeds(q *Sequence[T]) int {
	const trusted = 8 // finished sequences
	expected := q.MaxNew
	if s.ended >= trusted {
		expected = min(expected, 2*s.generated/s.ended)
	}
	// The last token is never fed back, so it takes no room.
	return max(0, pagesFor(max(len(q.Tokens), q.prompt+expected-1))-len(q.pages))
}

// advance puts up to room of q's tokens in the wave, and returns the room that is left.
func (s *Scheduler[T]) advance(q *Sequence[T], room int) int {
	from, to := q.computed, min(len(q.Tokens), q.computed+room, max(q.computed, q.silent())+s.limits.Sequences-s.draws)
	for len(q.pages) < pagesFor(to) {
		q.pages = append(q.pages, s.cache.take())
	}
	if s.shares(q) {
		// A layer stores the whole wave's keys before any token attends, so a
		// page can be shared by the very wave that fills it.
		for i := from / device.PageTokens; i < min(to, q.prompt)/device.PageTokens; i++ {
			s.cache.publish(q.pages[:i+1], q.Tokens)
		}
	}
	q.computed = to
	filling, drawing := stretch[T]{q, from, min(to, q.silent())}, stretch[T]{q, max(from, q.silent()), to}
	if s.limits.First {
		filling, drawing = stretch[T]{q, 1, to}, stretch[T]{q, 0, 1}
	}
	s.filling, s.drawing = append(s.filling, filling), append(s.drawing, drawing)
	if s.draws += max(drawing.to-drawing.from, 0); s.draws == s.limits.Sequences {
		return 0
	}
	return room - (to - from)
}

func (s *Scheduler[T]) assemble() {
	w := &s.wave
	w.Tokens, w.Spans, w.Samples, s.drawers = w.Tokens[:0], w.Spans[:0], w.Samples[:0], s.drawers[:0]
	for _, d := range s.drawing {
		s.addSpans(d)
		for q, at := d.sequence, d.from; at < d.to; at++ {
			draw := q.Sample
			if draw.Position = at + 1; len(q.Targets) > 0 {
				draw.Forced, draw.Target = true, q.Targets[at-q.silent()]
			}
			w.Samples, s.drawers = append(w.Samples, draw), append(s.drawers, q)
		}
	}
	for i, f := range s.filling {
		if s.limits.Whole {
			w.Samples[i].Others.Row, w.Samples[i].Others.Count = len(w.Tokens), f.to-f.from
		}
		s.addSpans(f)
	}
}

func (s *Scheduler[T]) addSpans(part stretch[T]) {
	w, q := &s.wave, part.sequence
	for from := part.from; from < part.to; from += s.limits.Chunk {
		count := min(s.limits.Chunk, part.to-from)
		w.Spans = append(w.Spans, device.Span{Row: len(w.Tokens), Count: count, Position: from, Pages: q.pages, Length: len(q.Tokens), Second: q.Second})
		w.Tokens = append(w.Tokens, q.Tokens[from:from+count]...)
	}
}

// preempt sends the youngest running sequence back to the head of the queue.
func (s *Scheduler[T]) preempt() {
	last := len(s.running) - 1
	q := s.running[last]
	s.vacate(q)
	s.running, s.waiting = slices.Delete(s.running, last, last+1), slices.Insert(s.waiting, 0, q)
	s.queued += s.least(q)
	s.Preempted++
}

// vacate gives up the last pages first, so that a prefix is the last to be reused.
func (s *Scheduler[T]) vacate(q *Sequence[T]) {
	for _, page := range slices.Backward(q.pages) {
		s.cache.release(page)
	}
	q.pages, q.computed = q.pages[:0], 0
}

// Drop removes the sequences whose values are picked, wherever they have got to.
// Call it between waves.
func (s *Scheduler[T]) Drop(pick func(T) bool) {
	drop := func(q *Sequence[T]) bool {
		picked := pick(q.Value)
		if picked {
			s.vacate(q)
		}
		return picked
	}
	s.running, s.waiting, s.queued = slices.DeleteFunc(s.running, drop), slices.DeleteFunc(s.waiting, drop), 0
	for _, q := range s.waiting {
		s.queued += s.least(q)
	}
}

// Finish ends a sequence of the last wave's draws.
func (s *Scheduler[T]) Finish(q *Sequence[T]) {
	s.vacate(q)
	i := slices.Index(s.running, q)
	s.running = slices.Delete(s.running, i, i+1)
	s.ended, s.generated = s.ended+1, s.generated+len(q.Tokens)-q.prompt
}

func pagesFor(tokens int) int { return (tokens + device.PageTokens - 1) / device.PageTokens }
