package job

import (
	"context"
	"errors"
	"time"

	"github.com/sluice/sluice/execute"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/store"
	"github.com/sluice/sluice/internal/usage"
	"github.com/sluice/sluice/pipeline"
	"github.com/sluice/sluice/prefetch"
	"github.com/sluice/sluice/sinks"
	"github.com/sluice/sluice/stages"
)

// A run is one attempt at a job. Its parts each have a file of their own.
type run struct {
	Job
	task  stages.Task
	start time.Time

	// These three change if the job goes back to the model's commit or kernels that it began with, or moves to a GPU.
	model *engine.Model
	spec  *stages.Spec
	call  *engine.Call

	input   input
	output  output
	history history
	reused  reused
}

// Run does a task with every row of a table. It starts the job, continues it, or finds that it is finished.
// The version is Sluice's, for the job's record.
func Run(ctx context.Context, m *engine.Model, job Job, task stages.Task, version string) (report *Report, err error) {
	ctx, release := m.Within(ctx)
	defer release(&err)
	if task == nil {
		_, err := m.Prepare(task)
		return nil, err
	}
	if err := ReadPromptFiles(&job); err != nil {
		return nil, err
	}
	var claimed *sinks.Output
	start := time.Now()
	attempt := func(m *engine.Model) (err error) {
		r := &run{Job: job, task: task, start: start, model: m, output: output{Output: claimed}}
		defer func() { err = errors.Join(err, r.close()) }()
		if err := r.open(ctx); err != nil {
			return err
		}
		r.history.record.Version = version
		report, err = r.run(ctx)
		return err
	}
	if job.prints() {
		if err := job.checkPrinting(ctx); err != nil {
			return nil, err
		}
		err = attempt(m)
		return report, err
	}
	claimed, err = claim(ctx, &job)
	if err != nil {
		return nil, usage.Wrap(ctx, err)
	}
	defer func() { err = errors.Join(err, claimed.Close()) }()
	err = withDefaults(ctx, m, &job, claimed, attempt)
	return report, err
}

// Plan says how a job would divide its memory, and how fast it should run. It writes nothing.
func Plan(ctx context.Context, m *engine.Model, job Job, task stages.Task) (plan *prefetch.Plan, err error) {
	ctx, release := m.Within(ctx)
	defer release(&err)
	if err := ReadPromptFiles(&job); err != nil {
		return nil, err
	}
	if job.Legacy {
		m = m.WithLegacyDefaults()
	}
	r := &run{Job: job, task: task, start: time.Now(), model: m}
	defer func() { err = errors.Join(err, r.close()) }()
	if err := r.open(ctx); err != nil {
		return nil, err
	}
	if !r.runsModel() {
		return nil, usage.Errorf("%s runs no model, so it has no plan", r.spec.Name)
	}
	if err := r.bindPrompts(); err != nil {
		return nil, err
	}
	if err := r.inspect(ctx); err != nil {
		return nil, err
	}
	plan, err = r.call.Forecast(ctx)
	if err != nil {
		return nil, r.blameContext(err)
	}
	plan.ListTensors()
	plan.Disk = append(plan.Disk, execute.Use{Name: "output", Bytes: outputBytes(plan)})
	return plan, nil
}

// outputBytes allows nothing for compression, four bytes each for a token's text, id and log-probability,
// a second copy while a row group waits to be full, and the journal.
func outputBytes(plan *prefetch.Plan) int64 {
	rows := plan.Forecast.Rows
	results := 12*rows.Output + 4*float64(plan.Pass().Values())
	return int64(float64(rows.Count) * (2*rows.Bytes + 3*results + 64))
}

func (r *run) runsModel() bool { return r.spec.Method.Start != nil }

// open checks the job's settings, and opens its input.
func (r *run) open(ctx context.Context) (err error) {
	if r.Publisher == nil {
		store.Expect(r.Output) // A plan does not open it.
	}
	if err := r.checkForTask(); err != nil {
		return r.orNotContinued(err)
	}
	if r.Raw || r.InlineReasoning {
		r.model = r.model.WithInlineReasoning()
	}
	r.spec, err = r.model.Prepare(r.task)
	if err != nil {
		return r.orNotContinued(err)
	}
	r.call = r.model.NewCall(r.spec)
	r.call.Stored = r.Plan
	r.Raw = r.Raw || r.spec.Text.Raw()
	err = r.checkSettings()
	if err == nil {
		err = r.openInput(ctx)
	}
	if err == nil {
		err = r.layOut()
	}
	if err == nil {
		err = r.borrowForReading(ctx, r.input.table.Footprint())
	}
	return r.orNotContinued(usage.Wrap(ctx, err))
}

func (r *run) close() (err error) {
	r.reused.close()
	if r.call != nil {
		r.call.GiveBack()
	}
	if r.input.table != nil {
		err = r.input.table.Close()
	}
	if r.input.requests != nil {
		err = errors.Join(err, r.input.requests.Close())
	}
	for _, m := range r.history.reopened {
		err = errors.Join(err, m.Text.Checkpoint.Close())
	}
	return err
}

func (r *run) run(ctx context.Context) (report *Report, err error) {
	if r.prints() {
		err = usage.Wrap(ctx, r.startPrinting())
	} else {
		report, err = r.resume(ctx)
	}
	if report != nil || err != nil || r.onlyCheck {
		return report, err
	}
	if err := r.bindPrompts(); err != nil {
		return nil, err
	}
	if err := r.recallIDs(ctx); err != nil {
		return nil, err
	}
	logger := r.model.Options.Logger
	logger.InfoContext(ctx, "job started",
		"task", r.spec.Name, "output", r.Output, "rows", r.outputRows(), "resumed", r.history.resumed.Rows)
	if r.runsModel() {
		report, err = r.infer(ctx)
	} else {
		report, err = r.tokenize(ctx)
	}
	if report != nil {
		logger.InfoContext(ctx, "job finished",
			"output", r.Output, "rows", report.Rows, "row_errors", report.RowErrors, "seconds", report.Seconds)
	}
	return report, err
}

// inspect learns all that a table's plan follows from.
func (r *run) inspect(ctx context.Context) error {
	r.call.EarlierKernels = r.earlierKernels(ctx)
	if err := r.call.Compile(ctx); err != nil {
		return err
	}
	r.model = r.call.Model()
	if err := r.checkNumerics(); err != nil {
		return err
	}
	if err := r.growContext(ctx); err != nil {
		return err
	}
	if err := r.findReusable(ctx); err != nil {
		return err
	}
	if err := r.survey(ctx); err != nil {
		return err
	}
	r.call.Demand(r.input.survey, r.uses()...)
	return nil
}

// infer takes the job's rows through the model.
func (r *run) infer(ctx context.Context) (*Report, error) {
	if err := r.inspect(ctx); err != nil {
		return nil, err
	}
	if !r.loadsModel() {
		return r.writePrompts(ctx)
	}
	stopStats := r.model.TellStats()
	defer stopStats()
	loaded, err := r.call.Join(ctx, func() error { return r.begin(ctx) })
	if err != nil {
		return nil, r.blameContext(err)
	}
	defer r.call.Leave()
	var before engine.Figures
	if !loaded { // Otherwise the loading is the job's too.
		before, err = r.call.Figures(ctx)
		if err != nil {
			return nil, err
		}
	}

	p := pipeline.New()
	report, err := r.write(ctx, p, stages.Decode(p, r.call.Client, r.prompts(p)))
	if report != nil {
		// The output is whole, so it is too late to cancel.
		after, _ := r.call.Figures(context.WithoutCancel(ctx))
		after.Subtract(&before)
		report.addEngine(after)
	}
	return report, err
}

// tokenize writes the job's prompts themselves.
func (r *run) tokenize(ctx context.Context) (*Report, error) {
	if err := r.findReusable(ctx); err != nil {
		return nil, err
	}
	if err := r.survey(ctx); err != nil {
		return nil, err
	}
	return r.writePrompts(ctx)
}

// writePrompts finishes a job that has no row for the model.
func (r *run) writePrompts(ctx context.Context) (*Report, error) {
	survey := r.input.survey
	rows := execute.Use{Name: "rows", Bytes: survey.RowBytes}
	if err := r.call.Borrow(ctx, append(r.uses(), survey.Outsize, rows)...); err != nil {
		return nil, err
	}
	if err := r.begin(ctx); err != nil {
		return nil, err
	}
	threads := r.model.Options.Threads
	r.call.Client.Workers = threads
	queue := stages.NewQueue() // It only bounds the rows in flight.
	queue.Resize(survey.RowBytes, 0, 64+2*threads)
	queue.Join(r.call.Client)

	p := pipeline.New()
	report, err := r.write(ctx, p, r.prompts(p))
	if report != nil {
		report.Limit = report.slowestStage()
	}
	return report, err
}

// prompts adds the stages from the input's files to tokens.
func (r *run) prompts(p *pipeline.Pipeline) *pipeline.Chan[*stages.Row] {
	client := r.call.Client
	options := stages.ReadOptions{Limit: &r.input.count, Ahead: r.input.survey.Ahead, Done: r.done}
	rows := stages.ReadTable(p, r.input.table, options)
	return stages.Tokenize(p, client, stages.Render(p, client, rows, r.input.prompt))
}

// write adds the stages that store the rows, runs the pipeline, and finishes the output.
func (r *run) write(ctx context.Context, p *pipeline.Pipeline, rows *pipeline.Chan[*stages.Row]) (*Report, error) {
	if r.prints() { // The room for rows in flight bounds those that wait for an earlier one.
		rows = pipeline.Reorder(p, "reorder", rows, 0, func(row *stages.Row) int64 { return row.Index })
	}
	sink := newSink(ctx, r)
	if err := r.storeReused(ctx); err != nil {
		return nil, sink.save(ctx, err)
	}
	sinks.Write(p, rows, sink, r.CommitEvery)
	watcher, err := r.watch(p, sink)
	if err != nil {
		return nil, err
	}
	stopped := p.Run(ctx)
	elapsed, err := watcher.stop()
	if stopped != nil {
		return nil, errors.Join(sink.save(ctx, stopped), err)
	}
	report, noResult := r.report(sink.all)
	report.Seconds = elapsed.Seconds()
	report.StartupSeconds -= report.Seconds
	report.Stages = stageReports(p.Stats())
	report.PromptTokens = sink.done.PromptTokens.Load()
	report.OutputTokens = sink.done.OutputTokens.Load()
	return report, errors.Join(noResult, err)
}
