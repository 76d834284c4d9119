package sluice

import (
	"github.com/sluice/sluice/execute"
	"github.com/sluice/sluice/internal/prompt"
	"github.com/sluice/sluice/internal/sentence"
	"github.com/sluice/sluice/internal/table"
	"github.com/sluice/sluice/sinks"
	"github.com/sluice/sluice/stages"
)

// A Reranking scores how well a cross-encoder finds that a row's document answers
// its query, as sentence-transformers does. A job writes the column score.
type Reranking struct {
	// QueryColumn holds each row's query. The job's Column or Prompt gives its document.
	// A stream ignores it, and takes each Prompt's Query.
	QueryColumn string `json:"query_column"`
}

func (rr Reranking) prepare(m *Model) (*recipe, func(*stages.Row) float32, error) {
	reranker, err := sentence.LoadReranker(m.sentenceFiles())
	if err != nil {
		return nil, nil, m.unsuited(err)
	}
	r := valuesRecipe("rerank", execute.Classes, reranker.MaxLength)
	r.form.input = reranker.Input
	r.scaling = scaling{sigmoid: reranker.Sigmoid}
	r.settings, r.renderer, r.columns, r.values, r.paired = rr, rr.renderer, []string{rr.QueryColumn}, 1, true
	return r, func(row *stages.Row) float32 {
		if reranker.Sigmoid {
			sigmoids(row.Values)
		}
		return row.Values[0]
	}, nil
}

func (rr Reranking) recipe(m *Model, _ *Job) (*recipe, error) {
	if rr.QueryColumn == "" {
		return nil, usagef("rerank needs --query-column NAME")
	}
	return tabulate(m, rr, []sinks.Field{{Name: "score", Kind: sinks.Float32}}, func(score float32, _ *stages.Row) []any { return []any{score} })
}

// pair returns the draft of a query and a document.
func pair(query, document stages.Draft) stages.Draft {
	query.Rendered, query.Second = query.Encoder.Own(query.Rendered), new(document.Encoder.Own(document.Rendered))
	return query
}

func (rr Reranking) renderer(j *openJob) (stages.Renderer, error) {
	form := j.recipe.form
	o := j.promptOptions(form)
	if !o.Raw {
		o.Query = prompt.Column(rr.QueryColumn)
		render, err := j.renderText(j.text, o)
		return j.refusingEmptyRows(render), err
	}
	query, err := j.renderText(prompt.Column(rr.QueryColumn), o)
	if err != nil {
		return nil, err
	}
	document, err := j.renderText(j.text, j.promptOptions(form.document()))
	return j.refusingEmptyRows(func(row table.Row) (stages.Draft, error) {
		first, err := query(row)
		if err != nil {
			return first, err
		}
		second, err := document(row)
		return pair(first, second), err
	}), err
}
