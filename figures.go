package sluice

import (
	"context"

	"github.com/sluice/sluice/capture"
	"github.com/sluice/sluice/pipeline"
	"github.com/sluice/sluice/prefetch"
)

// figures is the part of a report that comes from a load, which counts from its start.
type figures struct {
	load *load

	passes, computed, drawn, shared, duplicates, preemptions int64
	hits, stalls, stalled, uploading, evictions              int64

	stages      []pipeline.Stats
	moved       map[prefetch.Direction]prefetch.Transfer
	bank        prefetch.BankStats
	captured    capture.Counts
	regions     []capture.Region
	workspace   int
	deviceBytes int64
}

// figures waits for the end of a pass.
func (l *load) figures(ctx context.Context) (f figures, err error) {
	e, c := &l.engine, &l.engine.Counts
	err = e.Runner.Between(ctx, func() {
		r, s := e.Runner.Counts(), e.Store.Counts()
		f = figures{
			load: l, passes: r.Passes, computed: r.Tokens, drawn: r.Samples, shared: c.Shared.Load(),
			duplicates: c.Duplicates.Load(), preemptions: c.Preemptions.Load(),
			hits: s.Hits, stalls: s.Stalls, stalled: int64(s.Stalled), uploading: int64(s.Uploading), evictions: s.Evictions,
			stages: l.pipeline.Stats(), moved: e.Store.Transfers(), workspace: e.Runner.PeakWorkspace(),
		}
		f.captured, f.regions = e.Runner.Captured()
		if l.plan.Device != nil {
			f.deviceBytes = e.Store.DeviceBytes()
		}
		if bank := e.Store.Bank(); bank != nil {
			f.bank = bank.Stats()
		}
	})
	return f, err
}

// subtract takes off what the load had done at an earlier time. Peaks stay.
func (f *figures) subtract(was *figures) {
	if f.load != was.load {
		return
	}
	counters := func(f *figures) []*int64 {
		c := &f.captured
		return []*int64{
			&f.passes, &f.computed, &f.drawn, &f.shared, &f.duplicates, &f.preemptions, &f.hits, &f.stalls, &f.stalled, &f.uploading, &f.evictions,
			&f.bank.Hits, &f.bank.Misses, &f.bank.Evictions, &c.Captures, &c.Replays, &c.Seams, &c.Failures, &c.Invalidations, &c.Evictions, &c.Overflows,
		}
	}
	earlier := counters(was)
	for i, counter := range counters(f) {
		*counter -= *earlier[i]
	}
	for reason, seams := range was.captured.ByReason {
		f.captured.ByReason[reason] -= seams
	}
	for i, a := range was.stages {
		b := &f.stages[i]
		b.Items, b.Busy, b.Starved, b.Blocked = b.Items-a.Items, b.Busy-a.Busy, b.Starved-a.Starved, b.Blocked-a.Blocked
	}
	for direction, a := range was.moved {
		b := f.moved[direction]
		b.Bytes, b.Seconds, b.BusySeconds = b.Bytes-a.Bytes, b.Seconds-a.Seconds, b.BusySeconds-a.BusySeconds
		f.moved[direction] = b
	}
	f.bank.StallSeconds -= was.bank.StallSeconds
	f.bank.HitRate = float64(f.bank.Hits) / float64(max(f.bank.Hits+f.bank.Misses, 1))
}
