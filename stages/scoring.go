package stages

import (
	"fmt"
	"math"
)

// Scoring sums in [Row.Logprob] the log-probability of every token after a row's first.
type Scoring struct{}

func (Scoring) repeatable() bool { return true }

func (Scoring) begin(r *Row, q *sequence) error {
	if len(r.Prompt) < 2 {
		return fmt.Errorf("a score needs at least 2 tokens, since the first has no probability, and this row has %d", len(r.Prompt))
	}
	q.Tokens, q.Targets = r.Prompt[:len(r.Prompt)-1], r.Prompt[1:]
	return nil
}

// Positions come in order, so the sum does not depend on how waves divide them.
func (Scoring) take(r *Row, _ *sequence, c outcome) (ended bool) {
	if c.position == 1 {
		r.Logprob = 0
	}
	r.Logprob += float64(c.Logprob)
	return c.position == len(r.Prompt)-1
}

func (Scoring) decode(r *Row) {
	if math.IsNaN(r.Logprob) || math.IsInf(r.Logprob, 0) {
		r.fail(errNotFinite)
	}
}
