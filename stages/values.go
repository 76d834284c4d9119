package stages

import (
	"errors"
	"slices"
)

// Values puts in [Row.Values] what a lane's head gives for the whole prompt.
type Values struct{}

func (Values) repeatable() bool { return true }

func (Values) begin(r *Row, q *sequence) error {
	if q.Tokens = r.Prompt; len(r.Prompt) == 0 {
		return errors.New("the text has no tokens")
	}
	return nil
}

func (Values) take(r *Row, _ *sequence, o outcome) (ended bool) {
	r.Values = slices.Clone(o.values)
	return true
}

func (Values) decode(r *Row) {
	notFinite := func(r *Row) bool { return slices.ContainsFunc(r.Values, func(x float32) bool { return !finite(x) }) }
	if notFinite(r) || slices.ContainsFunc(r.Parts, notFinite) {
		r.fail(errNotFinite)
	}
}
