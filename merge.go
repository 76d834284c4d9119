package sluice

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/machine"
	"github.com/sluice/sluice/sinks"
)

// MergeOptions is the settings of [Merge].
type MergeOptions struct {
	// Overwrite replaces an output that exists.
	Overwrite bool
	// AllowMixed joins shards that were computed with different arithmetic.
	AllowMixed bool
	// WorkDir is as in [Job].
	WorkDir string
	// Progress, if set, is called after each of the shards' files.
	Progress func(Progress)
}

// Merge joins the outputs of all the shards of a job into the output that one
// machine would have written. They are named, in any order, by files, folders
// and globs. A shard that is missing, unfinished, there twice or of another job
// is a [UsageError]. Merge needs neither the model nor the input, holds one
// shard open at a time, and leaves the shards as they are.
//
// The report has the counts of rows, and nothing about a run of the model.
func Merge(ctx context.Context, shards []string, output string, o MergeOptions) (_ *Report, err error) {
	start := time.Now()
	if err := sinks.CheckApart(output, shards); err != nil {
		return nil, &UsageError{err}
	}
	out, err := sinks.Claim(ctx, output, o.WorkDir)
	if err != nil {
		return nil, usage(ctx, err)
	}
	defer func() { err = errors.Join(err, out.Close()) }()
	set, err := findShards(ctx, shards)
	if err != nil {
		return nil, usage(ctx, err)
	}
	whole, pieces, err := set.join(o.AllowMixed)
	if err != nil {
		return nil, &UsageError{err}
	}
	text, err := json.Marshal(whole)
	if err != nil {
		return nil, err
	}
	all, finished, err := out.PrepareMerge(ctx, pieces, o.Overwrite, func(text []byte) (changed string, _ error) {
		earlier, err := readRecord(text)
		if err != nil {
			return err.Error(), nil //nolint:nilerr // it is another job's
		}
		return strings.Join(append(whole.changes(earlier), whole.modelChanges(earlier)...), "; "), nil
	})
	if err != nil {
		return nil, usage(ctx, err)
	}
	if !finished {
		all, err = out.Merge(ctx, pieces, text, func(done sinks.Tally) {
			if o.Progress != nil {
				o.Progress(Progress{Rows: done.Rows, Total: set.first.JobRows, RowErrors: done.Errors, Elapsed: time.Since(start)})
			}
		})
		if err != nil {
			return nil, cmp.Or(context.Cause(ctx), err)
		}
	}
	return &Report{
		Version: reportVersion, Model: whole.Model, Revision: whole.Revision, Precision: whole.Precision, Kernels: whole.Kernels,
		Rows: all.Rows, RowErrors: all.Errors, FirstRowError: all.FirstError, AlreadyFinished: finished, Legacy: whole.Legacy,
		RowsCutOff: all.Counts.CutOff, RowsTruncated: all.Counts.Truncated, RowsSkipped: whole.RowsSkipped,
		Seconds: time.Since(start).Seconds(), PeakRSSBytes: machine.PeakRSS(), Stages: []StageReport{},
	}, checkSomeWorked(all)
}

func checkSomeWorked(all sinks.Tally) error {
	if all.Errors > 0 && all.Errors == all.Rows {
		return fmt.Errorf("%w; the first: %s", ErrEveryRowFailed, all.FirstError)
	}
	return nil
}
