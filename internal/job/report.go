package job

import (
	"fmt"
	"slices"
	"time"

	"github.com/dustin/go-humanize/english"

	"github.com/sluice/sluice/capture"
	"github.com/sluice/sluice/execute"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/machine"
	"github.com/sluice/sluice/pipeline"
	"github.com/sluice/sluice/prefetch"
	"github.com/sluice/sluice/sinks"
)

// reportVersion is the version of a Report's JSON form.
const reportVersion = 1

// A Report is what a job did, and where its time and memory went.
type Report struct {
	Version   int               `json:"version"`
	Model     string            `json:"model"`
	Revision  string            `json:"revision"`
	Precision execute.Precision `json:"precision"`
	Device    string            `json:"device"`
	Kernels   string            `json:"kernels"`
	// Operands is the type that products multiplied: f32, bf16, f16 or int8.
	Operands string `json:"operands,omitempty"`
	// Algorithms says which of its library's algorithms a GPU has multiplied with, since the process began.
	Algorithms []string `json:"algorithms,omitempty"`
	Threads    int      `json:"threads"`

	// Rows includes error rows.
	Rows      int64 `json:"rows"`
	RowErrors int64 `json:"row_errors"`
	// FirstRowError has no text from a cell.
	FirstRowError string `json:"first_row_error,omitempty"`
	// RowsCutOff counts the outputs that ended at their limit of tokens, and RowsTruncated
	// the inputs that were shortened.
	RowsCutOff    int64 `json:"rows_cut_off"`
	RowsTruncated int64 `json:"rows_truncated"`
	// Labels counts the rows that a classification gave each label. It leaves out those that none got.
	Labels map[string]int64 `json:"labels,omitempty"`
	// LabelMass is the mean of the rows' label_mass, if they have one.
	LabelMass float64 `json:"label_mass,omitempty"`
	// RowsSkipped counts the whole input's blank rows, and titles above a header. They are not among Rows.
	RowsSkipped int64 `json:"rows_skipped"`
	// RowsResumed counts those of Rows that an earlier run did.
	RowsResumed int64 `json:"rows_resumed"`
	// RowsReused counts those that this run took from Job.Reuse.
	RowsReused int64 `json:"rows_reused"`
	// FilesSkipped counts the files in the input's folders that are not named as tables,
	// or are links to files that are read.
	FilesSkipped     int64  `json:"files_skipped,omitempty"`
	FirstSkippedFile string `json:"first_skipped_file,omitempty"`
	// AlreadyFinished says that the output was there, and the job did nothing.
	AlreadyFinished bool `json:"already_finished,omitempty"`
	// Legacy says that the job, or one of the merged shards, has the defaults of an earlier Sluice. See [Job].
	Legacy bool `json:"legacy,omitempty"`

	// All that follows is about this run alone.
	PromptTokens int64 `json:"prompt_tokens"`
	OutputTokens int64 `json:"output_tokens"`

	// Seconds runs from the first row to the finished output. StartupSeconds is
	// what came before: opening, planning, and loading the weights that stay.
	Seconds        float64 `json:"seconds"`
	StartupSeconds float64 `json:"startup_seconds"`
	// Limit is a sentence on what held the job back.
	Limit string `json:"limit"`

	// These, Residency and Capture include the work of calls that shared the job's passes.
	// If one of those had the model loaded again, they count from then.
	Passes int64 `json:"passes"`
	// ComputedTokens went through the model.
	ComputedTokens int64 `json:"computed_tokens"`
	// MatrixFLOPs is the arithmetic that those took, two for each weight.
	MatrixFLOPs int64 `json:"matrix_flops"`
	// SharedTokens were already in the KV cache.
	SharedTokens int64 `json:"shared_tokens"`
	// GuessedTokens are among ComputedTokens as guesses. AcceptedTokens of them were what their rows chose.
	GuessedTokens  int64 `json:"guessed_tokens"`
	AcceptedTokens int64 `json:"accepted_tokens"`
	// DuplicateRows took an equal row's result.
	DuplicateRows int64 `json:"duplicate_rows"`
	// Preemptions counts the times that a row gave up its KV cache and began again.
	Preemptions     int64 `json:"preemptions"`
	WeightBytesRead int64 `json:"weight_bytes_read"`
	// PeakRSSBytes is the whole process's, since it started.
	PeakRSSBytes int64 `json:"peak_rss_bytes"`

	Stages []StageReport `json:"stages"`
	// Residency is nil if the job ran no model.
	Residency *ResidencyReport `json:"residency,omitempty"`
	Capture   CaptureReport    `json:"capture"`
}

// A StageReport divides a stage's time. Starved is waiting for input, and
// blocked is waiting for room.
type StageReport struct {
	Name           string  `json:"name"`
	Items          int64   `json:"items"`
	BusySeconds    float64 `json:"busy_seconds"`
	StarvedSeconds float64 `json:"starved_seconds"`
	BlockedSeconds float64 `json:"blocked_seconds"`
	PeakQueue      int     `json:"peak_queue"`
}

// A CaptureReport is what was recorded and replayed. With capture off it is all zero.
type CaptureReport struct {
	capture.Counts
	// Regions is the segments and seams of a warm pass.
	Regions []capture.Region `json:"regions,omitempty"`
}

// A ResidencyReport is how the weights reached the device.
type ResidencyReport struct {
	Mode        prefetch.Mode `json:"mode"`
	BudgetBytes int64         `json:"budget_bytes"`
	// DeviceBudgetBytes is a GPU's budget.
	DeviceBudgetBytes int64 `json:"device_budget_bytes,omitempty"`
	// Wave is the most tokens in a pass.
	Wave      int `json:"wave"`
	Lookahead int `json:"lookahead"`

	Spaces    map[prefetch.Space]SpaceReport           `json:"spaces"`
	Transfers map[prefetch.Direction]prefetch.Transfer `json:"transfers"`

	// Hits counts the units that were there when the device needed them.
	Hits int64 `json:"hits"`
	// Stalls counts those that it waited for.
	Stalls       int64   `json:"stalls"`
	StallSeconds float64 `json:"stall_seconds"`
	// BusStallSeconds is how long a GPU waited, besides, for units that were being uploaded.
	BusStallSeconds float64 `json:"bus_stall_seconds,omitempty"`
	// Evictions counts the units that left a slot.
	Evictions int64 `json:"evictions"`
	// PeakQueue is the most loaded units that waited for upload.
	PeakQueue int `json:"peak_queue"`

	// Bank is nil if the model has no experts.
	Bank *prefetch.BankStats `json:"bank,omitempty"`
}

// A SpaceReport is the use of one kind of memory.
type SpaceReport struct {
	PlannedBytes int64 `json:"planned_bytes"`
	PeakBytes    int64 `json:"peak_bytes"`
}

// newReport has what a whole output and its record say.
func newReport(all sinks.Tally, rec *record) *Report {
	return &Report{
		Version: reportVersion, Precision: rec.Precision, Legacy: rec.Legacy,
		Rows: all.Rows, RowErrors: all.Errors, FirstRowError: all.FirstError,
		RowsCutOff: all.Counts.CutOff, RowsTruncated: all.Counts.Truncated, RowsSkipped: rec.RowsSkipped,
		Labels:       all.Counts.Labels,
		LabelMass:    float64(all.Counts.LabelMass) / sinks.WholeMass / float64(max(all.Rows-all.Errors, 1)),
		PeakRSSBytes: machine.PeakRSS(), Stages: []StageReport{},
	}
}

// report starts the report of a job whose output is whole. The error says if it has no result.
func (r *run) report(all sinks.Tally) (*Report, error) {
	m := r.model
	report := newReport(all, &r.history.record)
	report.Model = m.Text.Checkpoint.Name()
	report.Revision = m.Text.Checkpoint.Revision()
	report.Device = m.Options.On.Traits().Name
	report.Kernels = m.Options.Kernels
	report.Threads = m.Options.Threads
	report.RowsResumed = r.history.resumed.Rows
	report.RowsReused = r.reused.rows
	report.FilesSkipped = r.input.table.Skipped().Count
	report.FirstSkippedFile = r.input.table.Skipped().First
	report.StartupSeconds = (m.Opening + time.Since(r.start)).Seconds()
	if r.Shard != (Shard{}) { // Other shards may have results, and Merge will know.
		return report, nil
	}
	return report, checkSomeWorked(all)
}

// TokensPerSecond is prompt and output tokens over Seconds.
func (r *Report) TokensPerSecond() float64 {
	return float64(r.PromptTokens+r.OutputTokens) / max(r.Seconds, 1e-9)
}

func stageReports(stats []pipeline.Stats) []StageReport {
	reports := make([]StageReport, len(stats))
	for i, s := range stats {
		reports[i] = StageReport{
			Name: s.Name, Items: s.Items, PeakQueue: s.PeakQueue,
			BusySeconds: s.Busy.Seconds(), StarvedSeconds: s.Starved.Seconds(), BlockedSeconds: s.Blocked.Seconds(),
		}
	}
	return reports
}

func (r *Report) stageIndex(name string) int {
	return slices.IndexFunc(r.Stages, func(s StageReport) bool { return s.Name == name })
}

func (r *Report) stage(name string) StageReport { return r.Stages[r.stageIndex(name)] }

func (r *Report) addEngine(f engine.Figures) {
	r.Stages = slices.Insert(r.Stages, r.stageIndex("decode"), stageReports(f.Stages)...)
	r.Passes = f.Executed.Passes
	r.ComputedTokens = f.Executed.Tokens
	r.SharedTokens = f.Scheduled.SharedTokens
	r.GuessedTokens = f.Scheduled.GuessedTokens
	r.AcceptedTokens = f.Scheduled.AcceptedTokens
	r.DuplicateRows = f.Scheduled.Duplicates
	r.Preemptions = f.Scheduled.Preemptions
	everyToken, sampledOnly := f.Plan.Pass().MatrixValues()
	r.Operands = f.Plan.Pass().Operand().String()
	r.Algorithms = f.Algorithms
	r.MatrixFLOPs = 2 * (everyToken*f.Executed.Tokens + sampledOnly*f.Executed.Samples)
	r.WeightBytesRead = engine.WeightBytes(f.Transfers)
	r.Residency = r.residency(f)
	r.Capture = CaptureReport{f.Captured, f.Regions}
	r.Limit = r.explain()
}

func (r *Report) residency(f engine.Figures) *ResidencyReport {
	plan := f.Plan
	res := &ResidencyReport{
		Mode: plan.Mode, BudgetBytes: plan.Budget, Wave: plan.Shape.Tokens, Lookahead: plan.Lookahead,
		Spaces:    map[prefetch.Space]SpaceReport{prefetch.DRAM: {plan.Bytes(), r.PeakRSSBytes}},
		Transfers: f.Transfers,
		Hits:      f.Fetched.Hits, Stalls: f.Fetched.Stalls, StallSeconds: f.Fetched.Stalled.Seconds(),
		Evictions: f.Fetched.Evictions, PeakQueue: r.stage("decompress").PeakQueue,
	}
	if plan.Device == nil {
		workspace := plan.Pass().Needs(plan.Shape).Workspace
		res.Spaces[prefetch.SRAM] = SpaceReport{int64(workspace), int64(f.PeakWorkspace)}
	} else {
		res.Spaces[prefetch.HBM] = SpaceReport{plan.Device.Bytes(), f.DeviceBytes}
		res.DeviceBudgetBytes = plan.Device.Budget
		res.BusStallSeconds = f.Fetched.Uploading.Seconds()
	}
	if plan.Bank != nil {
		res.Bank = &f.Bank
		res.StallSeconds += f.Bank.StallSeconds
	}
	return res
}

// slowestSupply names what the weights waited for most.
func (r *Report) slowestSupply() string {
	moved := r.Residency.Transfers
	reading := moved[prefetch.DiskToHost].BusySeconds + moved[prefetch.ScratchToHost].BusySeconds
	switch {
	case moved[prefetch.HostToDevice].BusySeconds > reading:
		return "the bus"
	case r.stage("decompress").BusySeconds > r.stage("load").BusySeconds:
		return "unpacking"
	}
	return "the disk"
}

// explain says what limited a job that ran a model.
func (r *Report) explain() string {
	const noticeable = 10 // It is a per cent.
	computing := r.share(r.stage("execute").BusySeconds)
	stalled := r.share(r.Residency.StallSeconds + r.Residency.BusStallSeconds)
	wave := english.Plural(int(r.ComputedTokens/max(r.Passes, 1)), "token", "")
	worker := "processor"
	if r.Device == "cuda" {
		worker = "GPU"
	}
	switch {
	case stalled > noticeable:
		const sentence = "limited by %s: the %s waited for it %.0f%% of the time, at %s a pass"
		return fmt.Sprintf(sentence, r.slowestSupply(), worker, stalled, wave)
	case computing < 50:
		return r.slowestStage()
	}
	return fmt.Sprintf("limited by compute: the %s was busy %.0f%% of the time, at %s a pass", worker, computing, wave)
}

func (r *Report) slowestStage() string {
	slowest := r.Stages[0]
	for _, s := range r.Stages {
		// Preloading is part of the start, and not of the job's Seconds.
		if s.Name != "preload" && s.BusySeconds > slowest.BusySeconds {
			slowest = s
		}
	}
	busy := r.share(slowest.BusySeconds)
	if busy < 50 {
		return "limited by no one stage: none was busy half of the time"
	}
	return fmt.Sprintf("limited by the %s stage, which was busy %.0f%% of the time", slowest.Name, busy)
}

// share is a per cent of the job's time.
func (r *Report) share(seconds float64) float64 { return 100 * seconds / max(r.Seconds, 1e-9) }
