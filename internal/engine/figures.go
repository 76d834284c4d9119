package engine

import (
	"context"

	"github.com/sluice/sluice/capture"
	"github.com/sluice/sluice/execute"
	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/pipeline"
	"github.com/sluice/sluice/prefetch"
	"github.com/sluice/sluice/stages"
)

// Figures is what a load has done, for a job's report.
type Figures struct {
	Plan      *prefetch.Plan
	Stages    []pipeline.Stats
	Executed  execute.Counts
	Scheduled stages.Counts
	Fetched   prefetch.Counts
	Transfers map[prefetch.Direction]prefetch.Transfer
	Bank      prefetch.BankStats
	Captured  capture.Counts
	Regions   []capture.Region

	PeakWorkspace int
	DeviceBytes   int64
	Algorithms    []string
}

// Figures is those of the call's latest load, from its start. It waits for the end of a pass.
func (c *Call) Figures(ctx context.Context) (f Figures, err error) {
	l := c.load()
	err = l.runner.Between(ctx, func() {
		f = Figures{
			Plan: l.plan, Stages: l.pipeline.Stats(), Executed: l.runner.Counts(), Scheduled: l.scheduler.Counts(),
			Fetched: l.store.Counts(), Transfers: l.store.Transfers(), PeakWorkspace: l.runner.PeakWorkspace(),
		}
		f.Captured, f.Regions = l.runner.Captured()
		if l.plan.Device != nil {
			f.DeviceBytes = l.store.DeviceBytes()
		}
		if chooser, ok := c.engine.model.Options.On.(device.Chooser); ok {
			f.Algorithms = chooser.Algorithms()
		}
		if bank := l.store.Bank(); bank != nil {
			f.Bank = bank.Stats()
		}
	})
	return f, err
}

// Watch follows the passes and stages of the call's latest load, until stop is called.
func (c *Call) Watch(pass execute.PassWatcher, stage func(pipeline.Activity)) (stop func()) {
	l := c.load()
	stopPasses := l.runner.Watch(pass)
	stopStages := l.pipeline.Watch(stage)
	return func() {
		stopPasses()
		stopStages()
	}
}

// counts lists the figures that only grow.
func (f *Figures) counts() []*int64 {
	return []*int64{
		&f.Executed.Passes, &f.Executed.Tokens, &f.Executed.Samples,
		&f.Scheduled.SharedTokens, &f.Scheduled.Duplicates, &f.Scheduled.Preemptions,
		&f.Scheduled.GuessedTokens, &f.Scheduled.AcceptedTokens,
		&f.Fetched.Hits, &f.Fetched.Stalls, &f.Fetched.Evictions,
		(*int64)(&f.Fetched.Stalled), (*int64)(&f.Fetched.Uploading),
		&f.Bank.Hits, &f.Bank.Misses, &f.Bank.Evictions, &f.Bank.ReadAhead, &f.Bank.Unused,
		&f.Captured.Captures, &f.Captured.Replays, &f.Captured.Seams, &f.Captured.Failures,
		&f.Captured.Invalidations, &f.Captured.Evictions, &f.Captured.Overflows,
	}
}

// Subtract takes off what the same load had done at an earlier time. Peaks stay.
func (f *Figures) Subtract(earlier *Figures) {
	if f.Plan != earlier.Plan {
		return
	}
	before := earlier.counts()
	for i, count := range f.counts() {
		*count -= *before[i]
	}
	for reason, seams := range earlier.Captured.ByReason {
		f.Captured.ByReason[reason] -= seams
	}
	for i, was := range earlier.Stages {
		stage := &f.Stages[i]
		stage.Items -= was.Items
		stage.Busy -= was.Busy
		stage.Starved -= was.Starved
		stage.Blocked -= was.Blocked
	}
	for direction, was := range earlier.Transfers {
		moved := f.Transfers[direction]
		moved.Bytes -= was.Bytes
		moved.Seconds -= was.Seconds
		moved.BusySeconds -= was.BusySeconds
		f.Transfers[direction] = moved
	}
	f.Bank.StallSeconds -= earlier.Bank.StallSeconds
	f.Bank.HitRate = f.Bank.Rate()
}
