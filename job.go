package sluice

import (
	"context"

	"github.com/sluice/sluice/internal/job"
	"github.com/sluice/sluice/prefetch"
)

type (
	// A Job says where rows come from, how each becomes a prompt, and where the results go.
	Job = job.Job
	// A Shard is one of several runs of consecutive rows, for one machine to do.
	Shard = job.Shard
	// Progress is how far a job has come.
	Progress = job.Progress
	// MergeOptions is the settings of [Merge].
	MergeOptions = job.MergeOptions
	// An UnfinishedError is the error of a job that stopped with some of its rows saved.
	UnfinishedError = job.UnfinishedError

	// A Report is what a job did, and where its time and memory went.
	Report = job.Report
	// A StageReport divides a stage's time.
	StageReport = job.StageReport
	// A CaptureReport is what was recorded and replayed.
	CaptureReport = job.CaptureReport
	// A ResidencyReport is how the weights reached the device.
	ResidencyReport = job.ResidencyReport
	// A SpaceReport is the use of one kind of memory.
	SpaceReport = job.SpaceReport
)

var (
	// ErrEveryRowFailed is wrapped by the error of a job in which no row had a result. Such a job
	// still writes its output and returns its report. Of a job in shards, only [Merge] returns it.
	ErrEveryRowFailed = job.ErrEveryRowFailed
	// ErrTooManyErrors is wrapped by the error of a job that went past Job.MaxErrors.
	ErrTooManyErrors = job.ErrTooManyErrors
)

// Run does a task with every row of a table. It starts the job, continues it, or
// finds that it is finished. A row that cannot be run gets an error in the
// output, and the job goes on.
func (m *Model) Run(ctx context.Context, j Job, task Task) (*Report, error) {
	return job.Run(ctx, m.engine, j, task, Version())
}

// Plan says how a job would divide its memory for a task, and how fast
// it should run. It reads the input and times the device and the disk for a few
// seconds, and writes nothing: the job needs no Output.
func (m *Model) Plan(ctx context.Context, j Job, task Task) (*prefetch.Plan, error) {
	return job.Plan(ctx, m.engine, j, task)
}

// Fingerprint names all of the model that can change a bit of a result: its files, precision, kernels,
// context and step file. Put it in the identity of a sink that may continue an earlier run.
// It downloads and hashes the weights, if that has not been done.
func (m *Model) Fingerprint(ctx context.Context) (string, error) {
	return job.Fingerprint(ctx, m.engine)
}

// Merge joins the outputs of all the shards of a job into the output that one
// machine would have written. They are named, in any order, by files, folders
// and globs. A shard that is missing, unfinished, there twice or of another job
// is a [UsageError]. Merge needs neither the model nor the input, holds one
// shard open at a time, and leaves the shards as they are.
//
// The report has the counts of rows, and nothing about a run of the model.
func Merge(ctx context.Context, shards []string, output string, o MergeOptions) (*Report, error) {
	return job.Merge(ctx, shards, output, o)
}
