package sluice

import (
	"cmp"
	"context"

	"github.com/sluice/sluice/execute"
	"github.com/sluice/sluice/prefetch"
	"github.com/sluice/sluice/stages"
)

// A call is one use of a model: a job, a stream or a stage. It is compiled, learns
// what its rows are like, states its demands and joins the engine, in that order.
type call struct {
	model  *Model
	recipe *recipe
	stored *prefetch.Plan // to run in place of the planner's choice

	lane    *execute.Lane
	input   stages.Input
	found   stages.Survey
	demands prefetch.Demands // without a budget
	client  stages.Client

	borrowed []execute.Use // It is under the engine's lock.
}

// compile finds the lane, and gives the input its limits.
func (c *call) compile(ctx context.Context) (err error) {
	m, r := c.model, c.recipe
	if r.settle != nil {
		if err := r.settle(m); err != nil {
			return err
		}
	}
	if c.lane, err = m.lane(ctx, r.lane); err != nil {
		return err
	}
	name := cmp.Or(r.reserveName, "--max-tokens")
	if r.reserve >= c.lane.Context() {
		return usagef("%s %d leaves no room for a prompt in a context of %d: lower it, or raise --max-context", name, r.reserve, c.lane.Context())
	}
	if r.values > 0 && c.lane.Values() != r.values {
		return usagef("model %s gives %d scores for a row, and %s needs %d", m.name, c.lane.Values(), r.name, r.values)
	}
	in := &c.input
	in.Vocabulary, in.Context, in.Reserve, in.ReserveName = c.lane.Vocabulary(), c.lane.Context(), r.reserve, name
	if r.reserve == stages.Rest {
		in.Reserve = in.Context
	}
	in.Rules = r.rules
	in.Unpad = c.lane.Unpad
	in.Values, in.Parts = c.lane.Values()+r.labels, r.parts
	return nil
}

// clash says why c cannot share passes with a call that is running, if it cannot.
func (c *call) clash(running *call) error {
	const refused = "model %s is running %s, %s: wait for that, or open the model a second time"
	switch {
	case c.stored != nil || running.stored != nil:
		return usagef(refused, c.model.name, running.recipe.name, "and a job with a stored plan runs alone")
	case c.lane != running.lane:
		return usagef(refused, c.model.name, running.recipe.name, "with which "+c.recipe.name+" cannot share passes")
	}
	return nil
}

// tokenizers is how many goroutines keep the model's threads supplied with a call's prompts.
func (m *Model) tokenizers() int { return 1 + m.options.Threads/16 }
