package stages

import (
	"github.com/sluice/sluice/execute"
	"github.com/sluice/sluice/internal/sentence"
	"github.com/sluice/sluice/sinks"
)

// A Reranking scores how well a cross-encoder finds that a row's document answers
// its query, as sentence-transformers does. A job writes the column score.
type Reranking struct {
	// QueryColumn holds each row's query. The job's Column or Prompt gives its document.
	// A stream ignores it, and takes each Prompt's Query.
	QueryColumn string `json:"query_column" placeholder:"NAME" help:"The column that holds each row's query. --column or --prompt gives its document."`
}

// OutputOf implements [TaskOf].
func (Reranking) OutputOf(row *Row) float32 { return row.Output.(float32) }

// Prepare implements [Task].
func (r Reranking) Prepare(m *Model) (*Spec, error) {
	reranker, err := sentence.LoadReranker(m.sentenceFiles())
	if err != nil {
		return nil, m.unsuited(err)
	}
	score := func(logits []float32) float32 {
		if reranker.Sigmoid {
			sigmoids(logits)
		}
		return logits[0]
	}
	return &Spec{
		Name: "rerank", Settings: r,
		Text:    TextForm{Bare: true, Whole: true, Paired: true, QueryColumn: r.QueryColumn, input: reranker.Input},
		Needs:   Needs{Head: execute.Classes, Context: reranker.MaxLength, Values: 1},
		Method:  HeadValues(score),
		Columns: []Column{ColumnOf("score", sinks.Float32, func(score float32) any { return score })},
		scaling: scaling{sigmoid: reranker.Sigmoid},
	}, nil
}
