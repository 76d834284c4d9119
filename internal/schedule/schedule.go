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
	Tokens    int  // A wave has at most this many tokens.
	Sequences int  // This bounds both the running sequences and a wave's samples. It is at most Tokens.
	Chunk     int  // A span has at most this many tokens.
	Pages     int  // The cache has this many pages, which must hold the longest sequence.
	Share     bool // Sequences with a common prefix share its pages.
	// Whole puts all of a sequence in one wave, which must have room for the longest.
	// First then takes the sample at its first token, and not at its last.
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
	MaxNew int // The caller will append at most this many tokens.
	Second int // Each [device.Span] of the sequence gets this as its Second.

	prompt   int // The prompt has this many tokens.
	computed int // This many tokens have their keys and values in the cache, or in the current wave.
	pages    []int32
}

// logitsFrom returns the position of the first token that needs logits.
func (q *Sequence[T]) logitsFrom() int { return len(q.Tokens) - max(len(q.Targets), 1) }

// Counts is what a scheduler has saved and wasted.
type Counts struct {
	Shared    int64 // This many tokens were found in the cache.
	Preempted int64 // A sequence gave up its pages and started again this many times.
}

// A Scheduler batches sequences continuously, oldest first.
type Scheduler[T any] struct {
	Counts
	limits           Limits
	cache            pages
	waiting, running []*Sequence[T]
	queued           int // The waiting sequences will add at least this many tokens to waves.

	finished  int // This many sequences have finished.
	generated int // The finished sequences have generated this many tokens in all.

	wave     device.Wave
	sampled  []*Sequence[T]  // Each of the wave's samples has its sequence here.
	sampling []tokenRange[T] // These tokens of the wave need logits.
	filling  []tokenRange[T] // These tokens of the wave only go in the cache.
	samples  int             // The ranges in sampling have this many tokens in all.
}

// A tokenRange is consecutive tokens of a sequence.
type tokenRange[T any] struct {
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
	s.waiting = append(s.waiting, q)
	s.queued += s.minTokens(q)
}

// shares reports whether q takes pages from others, and offers them its own.
func (s *Scheduler[T]) shares(q *Sequence[T]) bool {
	return s.limits.Share && len(q.Targets) < len(q.Tokens)
}

// minTokens is the fewest tokens that q may add to waves: one, if the rest may be shared.
func (s *Scheduler[T]) minTokens(q *Sequence[T]) int {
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

// Next plans a wave, and returns it with the sequence of each of its samples.
// Before the next call, the caller must give each of those a token or finish it,
// unless it has Targets that are still to be sampled.
func (s *Scheduler[T]) Next() (*device.Wave, []*Sequence[T]) {
	s.sampling = s.sampling[:0]
	s.filling = s.filling[:0]
	s.samples = 0
	room := s.limits.Tokens
	promised := 0 // The running sequences are expected to take this many more pages.
	preempted := s.Preempted
	// Only the youngest can still be in its prompt, so decoding is never held up.
	for i := 0; i < len(s.running) && room > 0; i++ {
		q := s.running[i]
		q.computed = min(q.computed, len(q.Tokens)-1) // The caller may have gone back.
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
			q.pages = s.cache.match(q.pages, q.Tokens[:q.logitsFrom()])
		}
		if s.stillNeeds(q) > s.cache.available()-promised || s.limits.Whole && len(q.Tokens) > room {
			s.releasePages(q)
			break
		}
		q.computed = len(q.pages) * device.PageTokens
		s.Shared += int64(q.computed)
		s.waiting = slices.Delete(s.waiting, 0, 1)
		s.running = append(s.running, q)
		s.queued -= s.minTokens(q)
		room = s.advance(q, room)
		promised += s.stillNeeds(q)
	}
	s.assemble()
	return &s.wave, s.sampled
}

// stillNeeds guesses how many more pages q will take. Most rows stop well short
// of their limit, and keeping room for the limit would leave the cache half
// empty; a wrong guess costs only a preemption.
func (s *Scheduler[T]) stillNeeds(q *Sequence[T]) int {
	const minFinished = 8 // The mean length of fewer outputs says too little.
	expected := q.MaxNew
	if s.finished >= minFinished {
		expected = min(expected, 2*s.generated/s.finished)
	}
	// The last token is never fed back, so it takes no room.
	return max(0, pagesFor(max(len(q.Tokens), q.prompt+expected-1))-len(q.pages))
}

// advance puts up to room of q's tokens in the wave, and returns the room that is left.
func (s *Scheduler[T]) advance(q *Sequence[T], room int) int {
	from := q.computed
	to := min(len(q.Tokens), q.computed+room, max(q.computed, q.logitsFrom())+s.limits.Sequences-s.samples)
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
	filling := tokenRange[T]{q, from, min(to, q.logitsFrom())}
	sampling := tokenRange[T]{q, max(from, q.logitsFrom()), to}
	if s.limits.First {
		filling = tokenRange[T]{q, 1, to}
		sampling = tokenRange[T]{q, 0, 1}
	}
	s.filling = append(s.filling, filling)
	s.sampling = append(s.sampling, sampling)
	s.samples += max(sampling.to-sampling.from, 0)
	if s.samples == s.limits.Sequences {
		return 0
	}
	return room - (to - from)
}

// assemble builds the wave, with the tokens that need logits first.
func (s *Scheduler[T]) assemble() {
	w := &s.wave
	w.Tokens = w.Tokens[:0]
	w.Spans = w.Spans[:0]
	w.Samples = w.Samples[:0]
	s.sampled = s.sampled[:0]
	for _, part := range s.sampling {
		s.addSpans(part)
		q := part.sequence
		for at := part.from; at < part.to; at++ {
			sample := q.Sample
			sample.Position = at + 1
			if len(q.Targets) > 0 {
				sample.Forced = true
				sample.Target = q.Targets[at-q.logitsFrom()]
			}
			w.Samples = append(w.Samples, sample)
			s.sampled = append(s.sampled, q)
		}
	}
	for i, part := range s.filling {
		if s.limits.Whole {
			w.Samples[i].Others.Row = len(w.Tokens)
			w.Samples[i].Others.Count = part.to - part.from
		}
		s.addSpans(part)
	}
}

func (s *Scheduler[T]) addSpans(part tokenRange[T]) {
	w := &s.wave
	q := part.sequence
	for from := part.from; from < part.to; from += s.limits.Chunk {
		count := min(s.limits.Chunk, part.to-from)
		w.Spans = append(w.Spans, device.Span{
			Row:      len(w.Tokens),
			Count:    count,
			Position: from,
			Pages:    q.pages,
			Length:   len(q.Tokens),
			Second:   q.Second,
		})
		w.Tokens = append(w.Tokens, q.Tokens[from:from+count]...)
	}
}

// preempt sends the youngest running sequence back to the head of the queue.
func (s *Scheduler[T]) preempt() {
	last := len(s.running) - 1
	q := s.running[last]
	s.releasePages(q)
	s.running = slices.Delete(s.running, last, last+1)
	s.waiting = slices.Insert(s.waiting, 0, q)
	s.queued += s.minTokens(q)
	s.Preempted++
}

// releasePages gives up the last pages first, so that a prefix is the last to be reused.
func (s *Scheduler[T]) releasePages(q *Sequence[T]) {
	for _, page := range slices.Backward(q.pages) {
		s.cache.release(page)
	}
	q.pages = q.pages[:0]
	q.computed = 0
}

// Drop removes the sequences whose values are picked, wherever they have got to.
// Call it between waves.
func (s *Scheduler[T]) Drop(pick func(T) bool) {
	drop := func(q *Sequence[T]) bool {
		picked := pick(q.Value)
		if picked {
			s.releasePages(q)
		}
		return picked
	}
	s.running = slices.DeleteFunc(s.running, drop)
	s.waiting = slices.DeleteFunc(s.waiting, drop)
	s.queued = 0
	for _, q := range s.waiting {
		s.queued += s.minTokens(q)
	}
}

// Finish ends a sequence that the last wave sampled.
func (s *Scheduler[T]) Finish(q *Sequence[T]) {
	s.releasePages(q)
	i := slices.Index(s.running, q)
	s.running = slices.Delete(s.running, i, i+1)
	s.finished++
	s.generated += len(q.Tokens) - q.prompt
}

func pagesFor(tokens int) int { return (tokens + device.PageTokens - 1) / device.PageTokens }
