package stages

import (
	"fmt"
	"math"

	"github.com/sluice/sluice/sinks"
)

// A Scoring finds how likely the model finds each token after a row's first. The
// text is scored as it stands, without the chat template. A job writes the
// columns logprob, perplexity and prompt_tokens.
type Scoring struct{}

// A Likelihood is the output of a [Scoring].
type Likelihood struct {
	// Logprob is the sum over every token after the first.
	Logprob    float64
	Perplexity float64
}

// OutputOf implements [TaskOf].
func (Scoring) OutputOf(row *Row) Likelihood { return row.Output.(Likelihood) }

// Prepare implements [Task].
func (s Scoring) Prepare(*Model) (*Spec, error) {
	return &Spec{
		Name: "score", Settings: s, Text: TextForm{Bare: true}, Needs: Needs{Tokens: All},
		Method: Method{Repeatable: true, Start: startScoring},
		Columns: []Column{
			ColumnOf("logprob", sinks.Float64, func(l Likelihood) any { return l.Logprob }),
			ColumnOf("perplexity", sinks.Float64, func(l Likelihood) any { return l.Perplexity }),
			promptTokensColumn,
		},
	}, nil
}

type scorer struct{ sum float64 }

func startScoring(row *Row, q *Sequence) (Computation, error) {
	count := len(row.Tokens)
	if count < 2 {
		const tooShort = "a score needs at least 2 tokens, since the first has no probability, and this row has %d"
		return nil, fmt.Errorf(tooShort, count)
	}
	q.Tokens = row.Tokens[:count-1]
	q.Targets = row.Tokens[1:]
	return &scorer{}, nil
}

// Take gets the positions in order, so the sum does not depend on how waves divide them.
func (s *scorer) Take(q *Sequence, o Outcome) (ended bool, err error) {
	s.sum += float64(o.Logprob)
	return o.Position == len(q.Tokens), nil
}

func (s *scorer) Output(row *Row) (any, error) {
	if math.IsNaN(s.sum) || math.IsInf(s.sum, 0) {
		return nil, errNotFinite
	}
	perplexity := math.Exp(-s.sum / float64(len(row.Tokens)-1))
	return Likelihood{Logprob: s.sum, Perplexity: min(perplexity, math.MaxFloat64)}, nil // JSON has no infinity.
}
