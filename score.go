package sluice

import (
	"math"

	"github.com/sluice/sluice/sinks"
	"github.com/sluice/sluice/stages"
)

// A Scoring finds how likely the model finds each token after a row's first. The
// text is scored as it stands, without the chat template. A job writes the
// columns logprob, perplexity and prompt_tokens.
type Scoring struct{}

// A Likelihood is the output of a [Scoring].
type Likelihood struct {
	Logprob    float64 // the sum over every token after the first
	Perplexity float64
}

func (s Scoring) prepare(*Model) (*recipe, func(*stages.Row) Likelihood, error) {
	r := &recipe{name: "score", settings: s, scored: true, bare: true, task: func(*Model) stages.Task { return stages.Scoring{} }}
	return r, func(row *stages.Row) Likelihood {
		// JSON has no infinity.
		return Likelihood{row.Logprob, min(math.Exp(-row.Logprob/float64(len(row.Prompt)-1)), math.MaxFloat64)}
	}, nil
}

func (s Scoring) recipe(m *Model, _ *Job) (*recipe, error) {
	fields := []sinks.Field{{Name: "logprob", Kind: sinks.Float64}, {Name: "perplexity", Kind: sinks.Float64}, {Name: "prompt_tokens", Kind: sinks.Int32}}
	return tabulate(m, s, fields, func(l Likelihood, row *stages.Row) []any {
		return []any{l.Logprob, l.Perplexity, int32(len(row.Prompt))}
	})
}
