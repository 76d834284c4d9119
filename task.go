package sluice

import (
	"github.com/sluice/sluice/execute"
	"github.com/sluice/sluice/internal/decoding"
	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/prompt"
	"github.com/sluice/sluice/internal/table"
	"github.com/sluice/sluice/sinks"
	"github.com/sluice/sluice/stages"
)

// A Task is what a model does with each row: a [Generation], a [Scoring], an
// [Embedding], a [Classification], a [Reranking], a [Tokenization] or [Requests].
type Task interface {
	// recipe checks the task's settings and fills in their defaults, and those of the job.
	recipe(*Model, *Job) (*recipe, error)
}

// A TaskOf is a task that a [Stream] or a [Stage] can do, whose outputs are of type R:
//
//	Generation      Completion
//	Scoring         Likelihood
//	Classification  Class
//	Embedding       []float32
//	Reranking       float32
type TaskOf[R any] interface {
	Task
	// prepare returns the recipe less what only a table needs, and the output of a row that has one.
	prepare(*Model) (*recipe, func(*stages.Row) R, error)
}

// The linter cannot see that a method is called through a generic interface.
var _ = []any{Generation.prepare, Scoring.prepare, Classification.prepare, Reranking.prepare}

var errNoTask = usagef("there is no task: pass one, such as a Generation")

// A recipe is what sets one task apart from another.
type recipe struct {
	name     string
	settings any              // for the record
	text     *prompt.Template // nil if the job says what it is
	columns  []string         // that it reads, besides those of text
	// settle, if set, is called once the model is known: a job that resumes may go back to an earlier commit.
	settle func(*Model) error
	task   func(*Model) stages.Task // nil if no model runs

	form     textForm
	bare     bool                                    // it uses no chat template, unless form says so
	paired   bool                                    // a row has a query too
	renderer func(*openJob) (stages.Renderer, error) // nil for that of form

	fields  []sinks.Field
	results func(*openJob, *stages.Row) []any                    // a value for each of fields
	line    func(*openJob) func([]byte, table.Row, []any) []byte // see sinks.Layout

	reserve     int             // the tokens that a row may generate, or stages.Rest if each row says
	reserveName string          // for messages; empty for --max-tokens
	draws       int             // that a row takes, if not one for each token that it generates
	lane        execute.Options // the head, and the usual context
	parts       int             // the most that a row has; see stages.Draft
	labels      int             // whose log-probabilities a row holds
	values      int             // that the head must give, if that is known
	scaling     scaling
	sampling    device.Sampling
	rules       decoding.Rules // the most demanding that a row may have
	scored      bool           // every token needs logits
	probes      int            // see execute.Shape
	uses        []execute.Use  // the task's own memory
}

// A scaling is what the model's files have a task do to the head's values.
type scaling struct {
	normalize, sigmoid bool
	width              int
}

// tabulate returns the recipe of a task whose outputs become the given columns.
func tabulate[R any](m *Model, task TaskOf[R], fields []sinks.Field, cells func(R, *stages.Row) []any) (*recipe, error) {
	r, output, err := task.prepare(m)
	if err != nil {
		return nil, err
	}
	r.fields, r.results = fields, func(_ *openJob, row *stages.Row) []any { return cells(output(row), row) }
	return r, nil
}
