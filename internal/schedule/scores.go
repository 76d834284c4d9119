package schedule

import (
	"slices"

	"github.com/sluice/sluice/internal/device"
)

// This file lets sequences that score their own text share prefixes. Such a sequence needs the
// log-probabilities of the tokens that it skips, so each page keeps those of its 16 targets.
//
// A page's last target is the first token of the next page. So these pages are named by their
// targets, and the first also by the one token that is no target.

// scoringRoot marks the start of a text that is scored. No serial is as large.
const scoringRoot = 1 << 63

// scoresItself reports whether every token has the next as its target.
func (r *Request) scoresItself() bool {
	return len(r.Targets) == len(r.Tokens) && slices.Equal(r.Targets[:len(r.Targets)-1], r.Tokens[1:])
}

// text is what names q's pages.
func (q *Sequence[T]) text() text {
	if q.scoring {
		return text{root: scoringRoot | uint64(q.Tokens[0]), tokens: q.Targets}
	}
	return text{tokens: q.Tokens[:q.prompt]}
}

// Record keeps the log-probabilities that the last wave gave, for the sequences that share its pages.
// Call it before any of the wave's sequences is finished.
func (s *Scheduler[T]) Record(choices []device.Choice) {
	for i, q := range s.sampled {
		if !q.scoring {
			continue
		}
		if s.scores == nil {
			s.scores = make([][device.PageTokens]float32, s.limits.Pages)
		}
		*s.score(q, s.wave.Samples[i].Position) = choices[i].Logprob
	}
}

// Skipped returns the log-probability of q's target at a position, if q has no sample for that because it
// shares the page. The wave that has q's next sample must have been recorded.
func (s *Scheduler[T]) Skipped(q *Sequence[T], position int) (logprob float32, skipped bool) {
	if !q.scoring || position > q.borrowed*device.PageTokens {
		return 0, false
	}
	return *s.score(q, position), true
}

// score finds a target's log-probability, which is with the token before it.
func (s *Scheduler[T]) score(q *Sequence[T], position int) *float32 {
	return &s.scores[q.pages[(position-1)/device.PageTokens]][(position-1)%device.PageTokens]
}
