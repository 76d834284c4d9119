package stages

import (
	"errors"

	"github.com/sluice/sluice/internal/grammar"
)

// Guided generates only what a grammar allows, and stops a row when its value is
// complete. The generation must have a tokenizer, no stop strings, and the
// guide's stop tokens.
type Guided struct {
	*Generation
	Guide *grammar.Guide
}

var errNoToken = errors.New("the schema allows none of the model's tokens here: its tokenizer has more than its weights do")

func isGuided(t Task) bool {
	_, ok := t.(Guided)
	return ok
}

func (g Guided) begin(r *Row, q *sequence) error {
	err := g.Generation.begin(r, q)
	r.state = g.Guide.Start()
	q.Sample.Mask = r.state.Mask()
	return err
}

func (g Guided) take(r *Row, q *sequence, o outcome) (ended bool) {
	before := len(r.spelled)
	if ended = g.Generation.take(r, q, o); r.Err == nil && !r.Stopped {
		if r.state = g.Guide.Next(r.state, r.spelled[before:]); r.state == nil {
			r.fail(errNoToken)
			return true
		}
		r.Stopped, q.Sample.Mask = r.state.Final(), r.state.Mask()
	}
	if ended = ended || r.Stopped; ended {
		g.Guide.Release(r.state)
	}
	return ended
}
