package sluice

import (
	"fmt"
	"slices"
	"time"

	"github.com/dustin/go-humanize/english"

	"github.com/sluice/sluice/capture"
	"github.com/sluice/sluice/internal/machine"
	"github.com/sluice/sluice/pipeline"
	"github.com/sluice/sluice/prefetch"
	"github.com/sluice/sluice/sinks"
)

// reportVersion is the version of a Report's JSON form.
const reportVersion = 1

// A Report is what a job did, and where its time and memory went.
type Report struct {
	Version   int       `json:"version"`
	Model     string    `json:"model"`
	Revision  string    `json:"revision"`
	Precision Precision `json:"precision"`
	Device    string    `json:"device"`
	Kernels   string    `json:"kernels"`
	Operands  string    `json:"operands,omitempty"` // the type that products multiplied: f32, bf16 or int8
	Threads   int       `json:"threads"`

	Rows          int64  `json:"rows"` // error rows included
	RowErrors     int64  `json:"row_errors"`
	FirstRowError string `json:"first_row_error,omitempty"` // It has no text from a cell.
	// RowsCutOff counts the outputs that ended at their limit of tokens, and RowsTruncated
	// the inputs that were shortened.
	RowsCutOff    int64 `json:"rows_cut_off"`
	RowsTruncated int64 `json:"rows_truncated"`
	// RowsSkipped counts the whole input's blank rows, and titles above a header. They are not among Rows.
	RowsSkipped int64 `json:"rows_skipped"`
	RowsResumed int64 `json:"rows_resumed"` // of Rows, those that an earlier run did
	// FilesSkipped counts the files in the input's folders that are not named as tables, or are links to files that are read.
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
	Limit          string  `json:"limit"` // a sentence on what held the job back

	// These, Residency and Capture include the work of calls that shared the job's passes.
	// If one of those had the model loaded again, they count from then.
	Passes          int64 `json:"passes"`
	ComputedTokens  int64 `json:"computed_tokens"` // that went through the model
	MatrixFLOPs     int64 `json:"matrix_flops"`    // that those took, two for each weight
	SharedTokens    int64 `json:"shared_tokens"`   // that were already in the KV cache
	DuplicateRows   int64 `json:"duplicate_rows"`  // that took an equal row's result
	Preemptions     int64 `json:"preemptions"`     // of rows that gave up their KV cache and began again
	WeightBytesRead int64 `json:"weight_bytes_read"`
	PeakRSSBytes    int64 `json:"peak_rss_bytes"` // of the whole process, since it started

	Stages    []StageReport    `json:"stages"`
	Residency *ResidencyReport `json:"residency,omitempty"` // nil if the job ran no model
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
	Regions []capture.Region `json:"regions,omitempty"` // the segments and seams of a warm pass
}

// A ResidencyReport is how the weights reached the device.
type ResidencyReport struct {
	Mode              prefetch.Mode `json:"mode"`
	BudgetBytes       int64         `json:"budget_bytes"`
	DeviceBudgetBytes int64         `json:"device_budget_bytes,omitempty"` // of a GPU
	Wave              int           `json:"wave"`                          // the most tokens in a pass
	Lookahead         int           `json:"lookahead"`

	Spaces    map[prefetch.Space]SpaceReport           `json:"spaces"`
	Transfers map[prefetch.Direction]prefetch.Transfer `json:"transfers"`

	Hits            int64   `json:"hits"`   // units that were there when the device needed them
	Stalls          int64   `json:"stalls"` // units that it waited for
	StallSeconds    float64 `json:"stall_seconds"`
	BusStallSeconds float64 `json:"bus_stall_seconds,omitempty"` // that a GPU waited, besides, for units that were being uploaded
	Evictions       int64   `json:"evictions"`                   // units that left a slot
	PeakQueue       int     `json:"peak_queue"`                  // the most loaded units that waited for upload

	Bank *prefetch.BankStats `json:"bank,omitempty"` // nil if the model has no experts
}

// A SpaceReport is the use of one kind of memory.
type SpaceReport struct {
	PlannedBytes int64 `json:"planned_bytes"`
	PeakBytes    int64 `json:"peak_bytes"`
}

// report starts the report of a job whose output is whole. The error says if it has no result.
func (j *openJob) report(all sinks.Tally) (r *Report, err error) {
	m := j.model
	if j.Shard == (Shard{}) { // other shards may have results: Merge will know
		err = checkSomeWorked(all)
	}
	return &Report{
		Version: reportVersion, Model: m.small.Name(), Revision: m.small.Revision(),
		Precision: m.options.Precision, Device: m.device.Traits().Name, Kernels: m.options.Kernels, Threads: m.options.Threads,
		Rows: all.Rows, RowErrors: all.Errors, FirstRowError: all.FirstError, RowsResumed: j.resumed.Rows,
		RowsCutOff: all.Counts.CutOff, RowsTruncated: all.Counts.Truncated, RowsSkipped: j.record.RowsSkipped,
		FilesSkipped: j.input.Reader.Skipped().Count, FirstSkippedFile: j.input.Reader.Skipped().First, Legacy: m.legacy,
		StartupSeconds: (m.opening + time.Since(j.start)).Seconds(), PeakRSSBytes: machine.PeakRSS(), Stages: []StageReport{},
	}, err
}

// TokensPerSecond is prompt and output tokens over Seconds.
func (r *Report) TokensPerSecond() float64 {
	return float64(r.PromptTokens+r.OutputTokens) / max(r.Seconds, 1e-9)
}

func stageReports(stats []pipeline.Stats) []StageReport {
	reports := make([]StageReport, len(stats))
	for i, s := range stats {
		reports[i] = StageReport{s.Name, s.Items, s.Busy.Seconds(), s.Starved.Seconds(), s.Blocked.Seconds(), s.PeakQueue}
	}
	return reports
}

func (r *Report) stage(name string) StageReport {
	return r.Stages[slices.IndexFunc(r.Stages, func(s StageReport) bool { return s.Name == name })]
}

func (r *Report) addEngine(f figures) {
	plan := f.load.plan
	r.Stages = slices.Insert(r.Stages, slices.IndexFunc(r.Stages, func(s StageReport) bool { return s.Name == "decode" }), stageReports(f.stages)...)
	r.Passes, r.ComputedTokens = f.passes, f.computed
	r.SharedTokens, r.DuplicateRows, r.Preemptions = f.shared, f.duplicates, f.preemptions
	everyToken, drawing := plan.Pass().MatrixValues()
	r.Operands = plan.Pass().Operand().String()
	r.MatrixFLOPs = 2 * (everyToken*r.ComputedTokens + drawing*f.drawn)
	r.WeightBytesRead = weightBytes(f.moved)
	r.Residency = &ResidencyReport{
		Mode: plan.Mode, BudgetBytes: plan.Budget, Wave: plan.Shape.Tokens, Lookahead: plan.Lookahead,
		Spaces: map[prefetch.Space]SpaceReport{
			prefetch.DRAM: {plan.Bytes(), r.PeakRSSBytes},
			prefetch.SRAM: {int64(plan.Pass().Needs(plan.Shape).Workspace), int64(f.workspace)},
		},
		Transfers: f.moved,
		Hits:      f.hits, Stalls: f.stalls, StallSeconds: time.Duration(f.stalled).Seconds(),
		Evictions: f.evictions, PeakQueue: r.stage("decompress").PeakQueue,
	}
	if plan.Device != nil {
		delete(r.Residency.Spaces, prefetch.SRAM)
		r.Residency.Spaces[prefetch.HBM] = SpaceReport{plan.Device.Bytes(), f.deviceBytes}
		r.Residency.DeviceBudgetBytes, r.Residency.BusStallSeconds = plan.Device.Budget, time.Duration(f.uploading).Seconds()
	}
	if plan.Bank != nil {
		r.Residency.Bank = &f.bank
		r.Residency.StallSeconds += f.bank.StallSeconds
	}
	r.Capture = CaptureReport{f.captured, f.regions}
	r.Limit = r.explain()
}

// explain says what limited a job that ran a model.
func (r *Report) explain() string {
	const noticeable = 10 // per cent
	computing, stalled := r.share(r.stage("execute").BusySeconds), r.share(r.Residency.StallSeconds+r.Residency.BusStallSeconds)
	wave := english.Plural(int(r.ComputedTokens/max(r.Passes, 1)), "token", "")
	switch {
	case stalled > noticeable:
		cause := "the disk"
		if moved := r.Residency.Transfers; moved[prefetch.HostToDevice].BusySeconds > moved[prefetch.DiskToHost].BusySeconds+moved[prefetch.ScratchToHost].BusySeconds {
			cause = "the bus"
		} else if r.stage("decompress").BusySeconds > r.stage("load").BusySeconds {
			cause = "unpacking"
		}
		return fmt.Sprintf("limited by %s: the processor waited for it %.0f%% of the time, at %s a pass", cause, stalled, wave)
	case computing < 50:
		return r.slowestStage()
	}
	return fmt.Sprintf("limited by compute: the processor was busy %.0f%% of the time, at %s a pass", computing, wave)
}

func (r *Report) slowestStage() string {
	slowest := r.Stages[0]
	for _, s := range r.Stages {
		if s.BusySeconds > slowest.BusySeconds {
			slowest = s
		}
	}
	if r.share(slowest.BusySeconds) < 50 {
		return "limited by no one stage: none was busy half of the time"
	}
	return fmt.Sprintf("limited by the %s stage, which was busy %.0f%% of the time", slowest.Name, r.share(slowest.BusySeconds))
}

// share is a per cent of the job's time.
func (r *Report) share(seconds float64) float64 { return 100 * seconds / max(r.Seconds, 1e-9) }
