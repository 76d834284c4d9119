package sluice

import (
	"context"

	"github.com/sluice/sluice/execute"
	"github.com/sluice/sluice/pipeline"
	"github.com/sluice/sluice/sinks"
	"github.com/sluice/sluice/stages"
)

// A Tokenization writes the column token_ids: exactly what a [Generation] would feed
// the model. It needs no weights. Rows may have any length unless
// Options.MaxContext is set.
type Tokenization struct{}

func (Tokenization) recipe(m *Model, job *Job) (*recipe, error) {
	if job.Truncate && m.options.MaxContext == 0 {
		return nil, usagef("tokenize has no limit for --truncate to keep to: pass --max-context too")
	}
	return &recipe{
		name: "tokenize", fields: []sinks.Field{{Name: "token_ids", Kind: sinks.Int32List}},
		results: func(_ *openJob, r *stages.Row) []any { return []any{r.Prompt} },
	}, nil
}

func (j *openJob) tokenize(ctx context.Context) (*Report, error) {
	m := j.model
	j.input.Context = m.options.MaxContext
	if err := j.survey(ctx); err != nil {
		return nil, err
	}
	if err := j.borrow(ctx, append(j.uses(), execute.Use{Name: "rows", Bytes: j.found.RowBytes})); err != nil {
		return nil, err
	}
	if err := j.begin(ctx); err != nil {
		return nil, err
	}
	p, queue := pipeline.New(), stages.NewQueue() // which only bounds the rows in flight
	queue.Resize(j.found.RowBytes, 0, 64+2*m.options.Threads)
	queue.Join(&j.client, nil)
	report, err := j.run(ctx, p, j.input.Prompts(p, &j.client, m.options.Threads), nil)
	if report != nil {
		report.Limit = report.slowestStage()
	}
	return report, err
}
