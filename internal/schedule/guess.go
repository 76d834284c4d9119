package schedule

import (
	"container/heap"

	"github.com/sluice/sluice/internal/device"
)

// This file speculates. Once a wave has all the tokens that it must have, it may take guesses at the tokens
// that follow them, each with a sample of its own. The caller keeps a guess only if the sample before it
// chose that very token, so a guess can save a pass and cannot change a result.
//
// Keys and values of a wrong guess are simply written over. A recurrence cannot forget one, so a run
// with guesses leaves its state in a trial slot. If all of them were right, the sequence goes on from
// there. If not, it goes on from its own slot, and takes the tokens since then again.

// A Guesser guesses at how sequences go on. While it is called, a sequence's Tokens end with its guesses so far.
type Guesser[T any] interface {
	// Guess returns the likeliest token to follow q's, and the chance that it does. A chance of 0 is no guess.
	Guess(q *Sequence[T]) (token int32, chance float64)
	// SampleAfter returns the sample that q would ask for after its last token, which is the latest guess.
	// It reports false if that guess is not to be made.
	SampleAfter(q *Sequence[T]) (device.Sample, bool)
}

// A proposal is the next guess for a part of the wave.
type proposal struct {
	part   int
	token  int32
	chance float64 // It is that of this guess and all before it being right.
}

// proposals is a heap, with the likeliest first.
type proposals []proposal

func (p proposals) Len() int           { return len(p) }
func (p proposals) Less(i, j int) bool { return p[i].chance > p[j].chance }
func (p proposals) Swap(i, j int)      { p[i], p[j] = p[j], p[i] }
func (p *proposals) Push(x any)        { *p = append(*p, x.(proposal)) }

// Pop returns nothing, since the caller has already read the first.
func (p *proposals) Pop() any {
	*p = (*p)[:len(*p)-1]
	return nil
}

// guess adds the likeliest guesses to a wave, as far as it has room and they are worth their cost.
func (s *Scheduler[T]) guess(room int) {
	tokens := 0
	for _, p := range s.parts {
		tokens += p.sequence.computed - p.run.Position
	}
	budget, minOdds := s.slack.allow(tokens, len(s.parts))
	s.Guessing = budget > 0
	budget = min(budget, room)
	s.proposals = s.proposals[:0]
	for i := 0; i < len(s.parts) && budget > 0; i++ {
		if s.mayGuess(&s.parts[i]) {
			s.proposals = append(s.proposals, s.propose(i, 1))
		}
	}
	heap.Init(&s.proposals)
	for len(s.proposals) > 0 && s.samples < s.limits.Sequences {
		next := &s.proposals[0]
		p := &s.parts[next.part]
		cost := s.guessCost(p)
		worthIt := next.chance > (1-next.chance)*minOdds*float64(cost)
		if !worthIt || cost > budget || !s.addGuess(p, next.token) {
			heap.Pop(&s.proposals)
			continue
		}
		budget -= cost
		s.slack.spent += cost
		*next = s.propose(next.part, next.chance)
		heap.Fix(&s.proposals, 0)
	}
}

// mayGuess reports whether a part ends with the one sample of a sequence that only appends.
func (s *Scheduler[T]) mayGuess(p *part[T]) bool {
	q := p.sequence
	if q.Rewinds || len(q.Targets) > 0 || q.computed < len(q.Tokens) {
		return false
	}
	// Taking a prompt's tokens again would write to pages that others share.
	return s.limits.Slots == 0 || p.run.Position >= q.prompt
}

// propose finds the guess that follows a part's tokens, which have the given chance of being right.
func (s *Scheduler[T]) propose(part int, chance float64) proposal {
	q := s.parts[part].sequence
	if len(q.Tokens) >= q.prompt+q.MaxNew-1 { // The last token is never fed back.
		return proposal{part: part}
	}
	token, own := s.Guesser.Guess(q)
	return proposal{part: part, token: token, chance: chance * own}
}

// guessCost is the tokens that a part's next guess may waste. For a recurrence, the first risks the whole run.
func (s *Scheduler[T]) guessCost(p *part[T]) int {
	if s.limits.Slots > 0 && len(p.guessed) == 0 {
		return 1 + p.sequence.computed - p.run.Position
	}
	return 1
}

// addGuess appends a guess to a part, and reports whether there was the state for it.
func (s *Scheduler[T]) addGuess(p *part[T], token int32) bool {
	q := p.sequence
	needsPage := pagesFor(q.computed+1) > len(q.pages)
	needsSlot := s.limits.Slots > 0 && len(p.guessed) == 0
	switch {
	case needsPage && s.pages().free() == 0,
		needsPage && s.limits.Window > 0 && s.windows().free() == 0,
		needsSlot && s.slots().free() == 0:
		return false
	}
	q.Tokens = append(q.Tokens, token)
	sample, ok := s.Guesser.SampleAfter(q)
	if !ok {
		q.Tokens = q.Tokens[:len(q.Tokens)-1]
		return false
	}
	if needsSlot {
		q.trial, q.trialFrom = s.slots().take(), p.run.Position
		p.run.To = q.trial
	}
	q.guessing = true
	q.computed++
	s.takePages(q, q.computed)
	p.sampling.to = q.computed
	p.guessed = append(p.guessed, sample)
	s.samples++
	s.Guessed++
	return true
}

// settleGuesses forgets those of q's guesses that the caller has not kept.
func (s *Scheduler[T]) settleGuesses(q *Sequence[T]) {
	allKept := q.computed < len(q.Tokens)
	q.guessing = false
	q.computed = len(q.Tokens) - 1
	for last := len(q.pages) - 1; last >= pagesFor(len(q.Tokens)); last-- {
		s.pages().release(q.pages[last])
		q.pages = q.pages[:last]
		if s.limits.Window > 0 {
			s.windows().release(q.window[last])
			q.window = q.window[:last]
		}
	}
	if s.limits.Slots == 0 {
		return
	}
	if allKept {
		q.slot, q.trial = q.trial, q.slot
		q.from = q.slot
	} else {
		q.computed = q.trialFrom
	}
	s.slots().release(q.trial)
	q.trial = device.NoSlot
}
