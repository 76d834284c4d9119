package sluice

import (
	"sync"
	"time"

	"github.com/sluice/sluice/prefetch"
)

// Stats is what a model has done for all its callers since it was opened.
type Stats struct {
	Calls int // the jobs, streams and stages that are running now

	// These count the rows that have reached their callers. Rows includes RowErrors.
	Rows, RowErrors            int64
	PromptTokens, OutputTokens int64

	Passes          int64
	ComputedTokens  int64 // that went through the model
	SharedTokens    int64 // that were already in the KV cache
	WeightBytesRead int64

	// Loads counts the times that memory was planned and the weights were read.
	Loads int
	// PlannedBytes is how much of the budget the latest plan takes.
	PlannedBytes int64
}

// A meter keeps an engine's Stats.
type meter struct {
	done    tally
	retired Stats // of earlier loads; under the engine's lock

	telling sync.Mutex
	told    Stats
	toldAt  time.Time
}

func (m *meter) retire(l *load) { m.retired = l.addTo(m.retired) }

// addTo returns s as it is if l is nil.
func (l *load) addTo(s Stats) Stats {
	if l != nil {
		c := &l.engine.Counts
		s.Passes, s.ComputedTokens, s.SharedTokens = s.Passes+l.engine.Runner.Counts().Passes, s.ComputedTokens+l.engine.Runner.Counts().Tokens, s.SharedTokens+c.Shared.Load()
		s.WeightBytesRead += weightBytes(l.engine.Store.Transfers())
		s.Loads, s.PlannedBytes = s.Loads+1, l.plan.Bytes()
	}
	return s
}

func weightBytes(moved map[prefetch.Direction]prefetch.Transfer) int64 {
	return moved[prefetch.Preload].Bytes + moved[prefetch.DiskToHost].Bytes
}

func (e *engine) stats() Stats {
	e.mu.Lock()
	defer e.mu.Unlock()
	s, done := e.load.addTo(e.meter.retired), &e.meter.done
	s.Calls, s.RowErrors, s.Rows = len(e.calls), done.failed.Load(), done.rows.Load()
	s.PromptTokens, s.OutputTokens = done.prompt.Load(), done.output.Load()
	return s
}

// tellStats keeps Options.Stats informed until stop is called. Each call does
// this for its own length, so that Close never waits for the caller's code.
func (m *Model) tellStats() (stop func()) {
	if m.options.Stats == nil {
		return func() {}
	}
	meter := &m.engine.meter
	tell := func(gap time.Duration) {
		meter.telling.Lock()
		defer meter.telling.Unlock()
		if now := m.engine.stats(); now != meter.told && time.Since(meter.toldAt) >= gap {
			meter.told, meter.toldAt = now, time.Now()
			m.options.Stats(now)
		}
	}
	stopTicks := every(progressInterval, func() { tell(progressInterval / 2) })
	return func() {
		stopTicks()
		tell(0)
	}
}
