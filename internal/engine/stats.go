package engine

import (
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/prefetch"
	"github.com/sluice/sluice/stages"
)

// Stats is what a model has done for all its callers since it was opened.
type Stats struct {
	// Calls counts the jobs, streams and stages that are running now.
	Calls int

	// These count the rows that have reached their callers. Rows includes RowErrors, and rows that were skipped.
	Rows, RowErrors            int64
	PromptTokens, OutputTokens int64

	Passes          int64
	ComputedTokens  int64 // These went through the model.
	SharedTokens    int64 // These were already in the KV cache.
	WeightBytesRead int64

	// Loads counts the times that memory was planned and the weights were read.
	Loads int
	// PlannedBytes is how much of the budget the latest plan takes, with what it leaves to other models and heads.
	PlannedBytes int64
}

// A RowCounter counts rows as they reach their caller.
type RowCounter struct {
	Rows, Failed, PromptTokens, OutputTokens atomic.Int64
}

// Add counts one row.
func (c *RowCounter) Add(row *stages.Row) {
	c.Rows.Add(1)
	switch {
	case row.Err == nil:
		c.PromptTokens.Add(int64(len(row.Tokens)))
		c.OutputTokens.Add(int64(row.OutputTokens))
	case !errors.Is(row.Err, stages.ErrSkipped):
		c.Failed.Add(1)
	}
}

// counters keeps a model's Stats.
type counters struct {
	rows RowCounter
	// These two are under the budget's lock.
	plannedBytes int64
	engines      []*engine

	telling sync.Mutex
	told    Stats
	toldAt  time.Time
}

// Count adds a row that has reached its caller to the model's Stats.
func (m *Model) Count(row *stages.Row) { m.counters.rows.Add(row) }

// addTo returns s as it is if l is nil.
func (l *load) addTo(s Stats) Stats {
	if l == nil {
		return s
	}
	executed := l.runner.Counts()
	return s.plus(Stats{
		Passes: executed.Passes, ComputedTokens: executed.Tokens, SharedTokens: l.scheduler.Counts().SharedTokens,
		WeightBytesRead: WeightBytes(l.store.Transfers()), Loads: 1,
	})
}

// plus adds the counts that come from loads.
func (s Stats) plus(more Stats) Stats {
	s.Passes += more.Passes
	s.ComputedTokens += more.ComputedTokens
	s.SharedTokens += more.SharedTokens
	s.WeightBytesRead += more.WeightBytesRead
	s.Loads += more.Loads
	return s
}

// WeightBytes is how much of a checkpoint some transfers have read.
func WeightBytes(moved map[prefetch.Direction]prefetch.Transfer) int64 {
	return moved[prefetch.Preload].Bytes + moved[prefetch.DiskToHost].Bytes
}

func (m *Model) stats() Stats {
	b := m.Options.Budget
	b.mu.Lock()
	defer b.mu.Unlock()
	rows := &m.counters.rows
	s := Stats{
		RowErrors: rows.Failed.Load(), Rows: rows.Rows.Load(), PlannedBytes: m.counters.plannedBytes,
		PromptTokens: rows.PromptTokens.Load(), OutputTokens: rows.OutputTokens.Load(),
	}
	for _, e := range m.counters.engines {
		s = s.plus(e.load.addTo(e.retired))
		s.Calls += len(e.calls)
	}
	return s
}

// TellStats keeps Options.Stats informed until stop is called. Each call does
// this for its own length, so that Close never waits for the caller's code.
func (m *Model) TellStats() (stop func()) {
	if m.Options.Stats == nil {
		return func() {}
	}
	c := &m.counters
	tell := func(gap time.Duration) {
		c.telling.Lock()
		defer c.telling.Unlock()
		if now := m.stats(); now != c.told && time.Since(c.toldAt) >= gap {
			c.told = now
			c.toldAt = time.Now()
			m.Options.Stats(now)
		}
	}
	stopTicks := Periodically(func() { tell(reportInterval / 2) })
	return func() {
		stopTicks()
		tell(0)
	}
}

const reportInterval = 200 * time.Millisecond

// Periodically calls f several times a second, and once more when the returned function is called.
func Periodically(f func()) (stop func()) {
	ticker := time.NewTicker(reportInterval)
	stopped := make(chan struct{})
	var running sync.WaitGroup
	running.Go(func() {
		for {
			select {
			case <-ticker.C:
				f()
			case <-stopped:
				return
			}
		}
	})
	return func() {
		ticker.Stop()
		close(stopped)
		running.Wait()
		f()
	}
}
