package schedule

import (
	"math"
	"time"
)

// This file decides how much a wave may spend on guesses. It counts time in tokens: the time that one more
// token adds to the arithmetic of a pass.
//
// The weights of a pass take as long to come for few tokens as for many, and the rows of the wave share
// that fixed time. A right guess saves one row's share, and a wrong one wastes a token. So a guess is
// worth making if its odds are above the rows divided by the fixed time.

// Supply describes how the weights of a pass come.
type Supply struct {
	// FreeTokens take about as long to compute as the device takes to go over the weights in its own memory.
	FreeTokens int
	// Overlaps says that weights are read while the device computes, so that more arithmetic shortens a wait.
	Overlaps bool
	// Routed is the share of a mixture's experts that a token takes. It is 0 for a dense model.
	Routed float64
}

const (
	// overlapDiscount is how much cheaper a token is if it takes the place of a wait. It is not free,
	// because a pass waits in some stretches and not in others.
	overlapDiscount = 4
	// carried is the part of its guesses that a pass which never waited passes on to the next.
	carried = 0.9
)

// slack follows how long passes wait for their weights.
type slack struct {
	Supply
	waited float64 // Recent passes waited for so many tokens.
	wasted float64 // They would have waited for about so many, without their guesses.
	spent  int     // The guesses of the current wave may waste so many tokens.
}

// Observe says how long the last wave's pass took, and for how much of that the device waited for weights.
func (s *Scheduler[T]) Observe(took, waited time.Duration) {
	k := &s.slack
	perToken := float64(max(took-waited, 1)) / float64(len(s.wave.Tokens)+k.FreeTokens)
	tokens := float64(waited) / perToken
	k.waited = (k.waited + tokens) / 2
	k.wasted = (k.wasted + tokens + carried*float64(k.spent)) / 2
}

// allow returns the tokens that a new wave may spend on guesses, and the least odds of a guess that costs one.
func (k *slack) allow(tokens, rows int) (budget int, minOdds float64) {
	k.spent = 0
	budget = max(k.FreeTokens-tokens, int(min(k.wasted, math.MaxInt32)))
	fixed, cost := k.waited+float64(k.FreeTokens), 1.0
	switch {
	case k.Routed > 0 && k.Routed < 1:
		// Part of that time is not fixed at all, since a further token takes experts that no other has.
		unused := math.Pow(1-k.Routed, float64(tokens))
		further := -math.Log1p(-k.Routed) * unused / (1 - unused)
		cost += fixed * further
		fixed *= 1 - further*float64(tokens)
	case k.Overlaps:
		fixed += (overlapDiscount - 1) * k.waited
	}
	return budget, cost * float64(rows) / fixed
}
