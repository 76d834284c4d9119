package sluice

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/internal/excerpt"
	"github.com/sluice/sluice/sinks"
	"github.com/sluice/sluice/stages"
)

// ErrEveryRowFailed is wrapped by the error of a job in which no row had a
// result. Such a job still writes its output and returns its report. Of a job in
// shards, only [Merge] returns it.
var ErrEveryRowFailed = errors.New("every row failed")

// ErrTooManyErrors is wrapped by the error of a job that went past Job.MaxErrors.
var ErrTooManyErrors = errors.New("too many rows failed")

const (
	defaultCommitEvery = 30 * time.Second
	// lastCommit is how long a job that is stopping may spend on the parts in a folder.
	lastCommit = 2 * time.Second
)

// checkErrors stops a job in which too many rows have failed, those of earlier runs included.
func (j *openJob) checkErrors(failed int64, example string) error {
	if j.MaxErrors == nil || failed <= *j.MaxErrors {
		return nil
	}
	return stopped(fmt.Errorf("%w: more than --max-errors %d, which can be raised to continue; one of them: %s",
		ErrTooManyErrors, *j.MaxErrors, example))
}

// A jobSink is the job's output, as the stages see it.
type jobSink struct {
	job        *openJob
	done       tally
	firstError atomic.Pointer[string]
	all        sinks.Tally // once finished
}

func newJobSink(j *openJob) *jobSink {
	s := &jobSink{job: j}
	s.firstError.Store(&j.resumed.FirstError)
	return s
}

func (s *jobSink) Write(r *stages.Row) error {
	j := s.job
	var results []any
	if r.Err == nil {
		results = j.recipe.results(j, r)
		if j.Truncate {
			results = append(results, r.Truncated)
		}
	}
	if err := j.output.Write(r.Number(), results, r.Err); err != nil {
		return stopped(err)
	}
	j.model.engine.meter.done.add(r)
	s.done.add(r)
	if r.Err == nil {
		return nil
	}
	cause := excerpt.Remove(r.Err.Error())
	if *s.firstError.Load() == "" {
		s.firstError.Store(&cause)
		j.model.options.Logger.Warn("a row failed", "output", j.Output, "error", cause)
	}
	return j.checkErrors(j.resumed.Errors+s.done.failed.Load(), cause)
}

// counter returns a function that tells from a row's results whether it was cut off
// or shortened. It is nil for a job whose rows can be neither.
func (j *openJob) counter() func(results []any) sinks.Counts {
	fields := j.layout.Results
	finishReason := slices.IndexFunc(fields, func(f sinks.Field) bool { return f.Name == "finish_reason" })
	isResponse := j.layout.Line != nil
	if finishReason < 0 && !isResponse && !j.Truncate {
		return nil
	}
	return func(results []any) (counts sinks.Counts) {
		// Text in a response has its quotes escaped, so it cannot spell this.
		if isResponse && strings.Contains(results[0].(string), `"finish_reason":"length"`) {
			counts.CutOff = 1
		}
		if finishReason >= 0 && results[finishReason] == "length" {
			counts.CutOff = 1
		}
		if j.Truncate && results[len(results)-1] == true {
			counts.Truncated = 1
		}
		return counts
	}
}

func (s *jobSink) Commit(ctx context.Context) error { return stopped(s.job.output.Commit(ctx)) }

func (s *jobSink) Finish(ctx context.Context) (err error) {
	if err := s.job.checkpoint().Unchanged(ctx); err != nil {
		return stopped(err)
	}
	s.all, err = s.job.output.Finish(ctx)
	return stopped(err)
}

// save commits what a job that has stopped for the given cause has done.
func (s *jobSink) save(ctx context.Context, cause error) error {
	cause = unstaged(cause)
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), lastCommit)
	defer cancel()
	rows := s.job.resumed.Rows + s.done.rows.Load()
	switch err := s.job.output.Commit(ctx); {
	case err != nil && ctx.Err() == nil && err.Error() != cause.Error():
		return errors.Join(cause, err)
	case err != nil && ctx.Err() == nil || rows == 0:
		return cause
	}
	return &UnfinishedError{Rows: rows, Total: s.job.input.Count, Err: cause}
}
