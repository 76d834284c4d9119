package sluice

import (
	"cmp"
	"context"
	"time"

	"github.com/sluice/sluice/internal/trace"
	"github.com/sluice/sluice/pipeline"
	"github.com/sluice/sluice/sinks"
	"github.com/sluice/sluice/stages"
)

// Run does a task with every row of a table. It starts the job, continues it, or
// finds that it is finished. A row that cannot be run gets an error in the
// output, and the job goes on.
func (m *Model) Run(ctx context.Context, job Job, task Task) (report *Report, err error) {
	ctx, release := m.engine.within(ctx)
	defer release(&err)
	err = m.with(ctx, job, task, false, func(j *openJob) (err error) {
		if report, err = j.prepare(ctx); report != nil || err != nil {
			return err
		}
		if err := j.bind(); err != nil {
			return err
		}
		m.options.Logger.InfoContext(ctx, "job started", "task", j.recipe.name, "output", j.Output, "rows", j.input.Count, "resumed", j.resumed.Rows)
		if j.recipe.task == nil {
			report, err = j.tokenize(ctx)
		} else {
			report, err = j.infer(ctx)
		}
		if report != nil {
			m.options.Logger.InfoContext(ctx, "job finished", "output", j.Output, "rows", report.Rows, "row_errors", report.RowErrors, "seconds", report.Seconds)
		}
		return err
	})
	return report, err
}

// infer runs the job's rows through the model.
func (j *openJob) infer(ctx context.Context) (*Report, error) {
	m, e := j.model, j.model.engine
	if err := j.inspect(ctx); err != nil {
		return nil, err
	}
	defer m.tellStats()()
	loaded, err := e.join(ctx, &j.call, func() error { return j.begin(ctx) })
	if err != nil {
		return nil, err
	}
	defer e.leave(&j.call)
	var before figures
	if !loaded { // otherwise the loading is the job's too
		if before, err = e.latest().figures(ctx); err != nil {
			return nil, err
		}
	}
	p := pipeline.New()
	j.client.Submit(p, "submit", j.input.Prompts(p, &j.client, m.tokenizers()))
	report, err := j.run(ctx, p, pipeline.Source(p, "decode", 64, j.client.Collect), e.latest())
	if report != nil {
		// The output is whole, so it is too late to cancel.
		after, _ := e.latest().figures(context.WithoutCancel(ctx))
		after.subtract(&before)
		report.addEngine(after)
	}
	return report, err
}

// startTrace follows the stages of p and, unless it is nil, of l.
func (j *openJob) startTrace(p *pipeline.Pipeline, l *load) (stop func(), err error) {
	if j.trace, err = trace.Create(j.Trace); err != nil {
		return nil, err
	}
	if p.Watch(j.trace.Stage); l == nil {
		return func() {}, nil
	}
	own := len(p.Stats())
	stopPasses, stopStages := l.engine.Runner.Watch(j.trace.Pass), l.pipeline.Watch(func(a pipeline.Activity) {
		a.Stage += own
		j.trace.Stage(a)
	})
	return func() {
		stopPasses()
		stopStages()
	}, nil
}

// run writes the results of the rows that p gives, and finishes the output. If
// they went through no model, l is nil.
func (j *openJob) run(ctx context.Context, p *pipeline.Pipeline, rows *pipeline.Chan[*stages.Row], l *load) (*Report, error) {
	sink := newJobSink(j)
	done := &sink.done
	sinks.Write(p, rows, sink, cmp.Or(j.CommitEvery, defaultCommitEvery))
	tokens := &j.client.Tokens
	if l == nil {
		tokens = &done.prompt
	}
	if j.Trace != "" {
		stop, err := j.startTrace(p, l)
		if err != nil {
			return nil, err
		}
		defer stop()
	}
	start := time.Now()
	stop := every(progressInterval, func() {
		if j.trace != nil {
			j.trace.Flush()
		}
		if j.Progress != nil {
			now := done.progress(j.found.Rows, tokens.Load(), time.Since(start))
			now.Rows, now.Total, now.RowErrors = now.Rows+j.resumed.Rows, now.Total+j.resumed.Rows, now.RowErrors+j.resumed.Errors
			now.FirstRowError = *sink.firstError.Load()
			j.Progress(now)
		}
	})
	err := p.Run(ctx)
	stop()
	if err != nil {
		return nil, sink.save(ctx, err)
	}
	report, err := j.report(sink.all)
	report.Seconds, report.Stages = time.Since(start).Seconds(), stageReports(p.Stats())
	report.StartupSeconds -= report.Seconds
	report.PromptTokens, report.OutputTokens = done.prompt.Load(), done.output.Load()
	return report, err
}
