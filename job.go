package sluice

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/sluice/sluice/execute"
	"github.com/sluice/sluice/internal/prompt"
	"github.com/sluice/sluice/internal/table"
	"github.com/sluice/sluice/internal/trace"
	"github.com/sluice/sluice/prefetch"
	"github.com/sluice/sluice/sinks"
	"github.com/sluice/sluice/stages"
)

// A Job says where rows come from, how each becomes a prompt, and where the results go.
//
// A job that stops keeps its finished rows in Output.sluice/. Run again, it goes
// on from there, or does nothing if it had finished.
type Job struct {
	// Inputs is Parquet, JSON Lines or CSV files, folders or globs, read as one
	// table. The input "-" is Stdin.
	Inputs []string
	Stdin  io.Reader
	// InputFormat is parquet, jsonl, csv or tsv, for an input whose name does not say.
	InputFormat string
	// Encoding names that of text files that are not Unicode, such as windows-1252.
	Encoding string
	// Quotes says how a CSV or TSV file quotes: double, backslash or none. It is
	// needed only where a refusal asks for it.
	Quotes string
	// Limit, if not zero, takes only that many rows from the start. A later job
	// with a higher limit adds to the output.
	Limit int64
	// Shard, if set, takes only a share of those rows. They keep their numbers in
	// the whole input, and [Merge] joins the outputs of all the shards.
	Shard Shard

	// Column names the column that holds the text, or lists of chat messages or of
	// token ids. Prompt is instead a template with {{column}} places. Set one of the two.
	Column, Prompt string
	// Raw feeds the text to the model without its chat template.
	Raw bool
	// System is a system message for the chat template. It may have places, as Prompt does.
	System string
	// TemplateArgs is further variables for the chat template. It sees them as JSON.
	TemplateArgs map[string]any
	// Started is the time that a chat template or a batch response shows. Zero is
	// when the job first ran, which is not the same for all its shards.
	Started time.Time
	// ControlTokens lets a cell's text make control tokens such as <|im_end|>.
	ControlTokens bool
	// Truncate shortens the cells of a row that is over the context, which is
	// otherwise an error row. It adds the column "truncated".
	Truncate bool
	// MaxErrors, if set, stops the job when more rows than that have failed.
	MaxErrors *int64

	// Output is a .parquet or .jsonl file, which appears whole at the end, or a
	// folder, whose Parquet parts grow at every commit.
	Output string
	// WorkDir, if set, holds the unfinished work and the lock in place of
	// Output.sluice/. It must be on the output's file system, and its parent must exist.
	// The output changes only by renames from and to it, so taking the parent
	// away shuts out a job that cannot be stopped.
	WorkDir string
	// Overwrite replaces a finished output, and the unfinished work of a different job.
	Overwrite bool
	// CommitEvery is how often finished rows are made durable. Zero is 30 seconds.
	CommitEvery time.Duration
	// AllowMixed continues a job even where the arithmetic that it began with is not to be had.
	AllowMixed bool
	// Legacy starts the job with the defaults that went with job records of version 1, so
	// that it merges with shards of that time. Unfinished work keeps its defaults without it.
	Legacy bool
	// Keep names the input columns that pass through. Nil keeps all.
	Keep []string
	// RowNumber adds the column "row": the number in the input, from 0.
	RowNumber bool
	// OutputPrefix goes before the name of every column that the job adds.
	OutputPrefix string
	// Trace, if set, is a file for a timeline of the stages, which Perfetto opens.
	// It replaces an earlier trace, and no other file.
	Trace string

	// Plan, if set, is run in place of the planner's choice. See [Model.Plan].
	// Such a job has the model to itself: of it and any other call, the later is refused.
	Plan *prefetch.Plan
	// Progress, if set, is called several times a second and at the end, one call at a time.
	Progress func(Progress)
}

// An openJob is a job that is being prepared or run.
type openJob struct {
	Job
	call
	recipeFor func(*Model) (*recipe, error) // at another commit
	start     time.Time
	text      *prompt.Template
	system    *prompt.Template // nil if the job has no system message
	timed     bool             // a result can show when the job began
	trace     *trace.Writer    // while a job with a Trace runs

	layout   sinks.Layout
	output   *sinks.Output // nil if the job is only planned
	record   record
	earlier  *record // of the run that this one continues
	resumed  sinks.Tally
	reopened []*Model // at that run's commit
}

// with opens a job's input and, unless it is only to be planned, claims its
// output, for the length of use.
func (m *Model) with(ctx context.Context, job Job, task Task, planned bool, use func(*openJob) error) (err error) {
	if task == nil {
		return errNoTask
	}
	var output *sinks.Output
	if !planned {
		if output, err = claim(ctx, &job); err != nil {
			return usage(ctx, err)
		}
		defer func() { err = errors.Join(err, output.Close()) }()
	}
	start := time.Now()
	attempt := func(m *Model) (err error) {
		j := &openJob{Job: job, call: call{model: m, stored: job.Plan}, output: output, start: start}
		j.recipeFor = func(m *Model) (*recipe, error) { return task.recipe(m, new(job)) }
		defer func() { err = errors.Join(err, j.close()) }()
		if j.recipe, err = task.recipe(m, &j.Job); err == nil {
			err = usage(ctx, j.open(ctx))
		}
		switch {
		case err == nil:
			return use(j)
		case j.tentative() && job.Overwrite && is[*UsageError](err):
			return errors.Join(err, errNotContinued)
		}
		return err
	}
	return m.withDefaults(ctx, &job, output, attempt)
}

func claim(ctx context.Context, job *Job) (*sinks.Output, error) {
	o := table.Options{Format: job.InputFormat, Stdin: job.Stdin}
	err := cmp.Or(
		sinks.CheckNotInput(ctx, "output", job.Output, job.Inputs, o),
		sinks.CheckNotInput(ctx, "--trace", job.Trace, job.Inputs, o),
	)
	if err != nil {
		return nil, err
	}
	return sinks.Claim(ctx, job.Output, job.WorkDir)
}

func (j *openJob) open(ctx context.Context) (err error) {
	r := j.recipe
	if r.bare {
		if err := j.withoutChat(r.name); err != nil {
			return err
		}
	}
	if j.Limit < 0 || j.CommitEvery < 0 || j.MaxErrors != nil && *j.MaxErrors < 0 {
		return errors.New("--limit, --commit-every and --max-errors cannot be negative")
	}
	if j.Shard != (Shard{}) && !j.Shard.valid() {
		return fmt.Errorf("--shard: %w", notAShard(j.Shard.String()))
	}
	if j.system, err = j.parseSystem(); err != nil {
		return err
	}
	if j.text = r.text; j.text == nil {
		if j.text, err = j.template(); err != nil {
			return err
		}
	}
	if j.record, err = j.model.newRecord(&j.Job, r); err != nil {
		return err
	}
	o := table.Options{
		Want: j.wanted(), Keep: j.Keep, Span: j.span, Legacy: j.model.legacy,
		Format: j.InputFormat, Encoding: j.Encoding, Quotes: j.Quotes, Stdin: j.Stdin, Reclaim: j.model.options.Reclaim,
	}
	o.Check = func(footprint int64) error { return j.borrowForReading(ctx, footprint) }
	if r.line != nil {
		o.Keep = nil // A request is made of all its line's fields.
	}
	if j.output != nil {
		o.SpoolDir = j.output.Dir()
	}
	reader, err := table.Open(ctx, j.Inputs, o)
	if err != nil {
		return j.blameSystem(err)
	}
	j.record.RowsSkipped = reader.BlankRows()
	first, end := j.Shard.of(j.rows(reader.Total()))
	count := end - first
	j.input = stages.Input{Reader: reader, Count: count, Left: count, Truncate: j.Truncate}
	if _, err := j.find(o.Want); err != nil {
		return j.blameSystem(err)
	}
	j.layout = sinks.Layout{Source: reader, Rows: count, Keep: j.Keep, RowNumber: j.RowNumber, Results: r.fields, Prefix: j.OutputPrefix}
	// Another limit would move a shard's rows, and so makes another job.
	if j.Shard == (Shard{}) {
		j.layout.Limited = count < reader.Total()
	} else {
		j.record.JobRows = j.rows(reader.Total())
	}
	if j.Truncate {
		j.layout.Results = append(slices.Clip(r.fields), sinks.Field{Name: "truncated", Kind: sinks.Bool})
	}
	if r.line != nil {
		j.layout.Line = r.line(j)
	}
	if j.Trace != "" && j.output != nil {
		if err := trace.Check(j.Trace, j.Output); err != nil {
			return err
		}
	}
	return j.borrowForReading(ctx, reader.Footprint())
}

// bind says how rows become prompts. The model must be the one that will run.
func (j *openJob) bind() (err error) {
	renderer := j.recipe.renderer
	if renderer == nil {
		renderer = j.recipe.form.renderer
	}
	if j.input.Render, err = renderer(j); err == nil {
		return nil
	}
	// That a model has no chat template is beside the point if it cannot do the task at all.
	if lacks := j.model.lacks(j.recipe.lane); lacks != nil && j.recipe.task != nil {
		return j.model.blame(lacks)
	}
	return &UsageError{err}
}

// uses lists the job's memory that no plan controls.
func (j *openJob) uses() []execute.Use {
	output := cmp.Or(j.Output, "any.parquet") // a plan needs no output
	own := []execute.Use{
		onHeap("reader", j.input.Reader.Footprint()),
		onHeap("writer", sinks.Footprint(output, j.layout)),
		j.found.Outsize,
		onHeap("responses", int64(48*j.input.Values*j.input.Parts)), // as JSON, a few times over
	}
	if j.Trace != "" {
		own = append(own, onHeap("trace", trace.Footprint))
	}
	return j.fixedUses(1+len(j.reopened), own...)
}

// inspect learns all that a table's plan follows from.
func (j *openJob) inspect(ctx context.Context) error {
	if err := j.compile(ctx); err != nil {
		return err
	}
	if err := j.checkNumerics(); err != nil {
		return err
	}
	if err := j.survey(ctx); err != nil {
		return err
	}
	j.demand(j.uses())
	return nil
}

// survey reads the input through, so that a damaged file is refused before any work.
func (j *openJob) survey(ctx context.Context) (err error) {
	j.found, err = j.input.Survey(ctx)
	return usage(ctx, err)
}

func (j *openJob) close() (err error) {
	j.giveBack()
	if j.input.Reader != nil {
		err = j.input.Reader.Close()
	}
	if j.trace != nil {
		err = errors.Join(err, j.trace.Close())
	}
	for _, m := range j.reopened {
		err = errors.Join(err, m.small.Close())
	}
	return err
}
