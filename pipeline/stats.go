package pipeline

import (
	"slices"
	"sync"
	"time"
)

// Stats describes one stage. The three times add up to how long the stage has
// run. For a stage with several workers they are averages over the workers.
type Stats struct {
	Name string
	// Items counts what the stage has sent. For a Sink, or a free-form stage
	// that has sent nothing, it counts what the stage has received.
	Items                  int64
	Busy, Starved, Blocked time.Duration
	// PeakQueue is the most items seen waiting in a channel that the stage
	// sends to.
	PeakQueue int
}

// An Activity is what a stage's workers are doing from a moment on.
type Activity struct {
	Stage int // This is its place in [Pipeline.Stats].
	Name  string
	Since time.Time
	// These count workers. All are zero once the stage has ended.
	Busy, Starved, Blocked int
}

func (s *Stage) stats() Stats {
	st := Stats{Name: s.name, Items: s.sent.Load(), PeakQueue: int(s.peakQueue.Load())}
	if st.Items == 0 && s.output == nil {
		st.Items = s.received.Load()
	}
	st.Busy, st.Starved, st.Blocked = s.clock.read()
	return st
}

// countSend records a send that left queued items in its channel.
func (s *Stage) countSend(queued int) {
	s.sent.Add(1)
	for {
		peak := s.peakQueue.Load()
		if int64(queued) <= peak || s.peakQueue.CompareAndSwap(peak, int64(queued)) {
			return
		}
	}
}

type waitKind int

const (
	starved waitKind = iota
	blocked
)

// A clock divides a stage's running time by what its workers are doing. It is
// touched only when a goroutine has to wait, so a stage that never waits pays
// nothing for it.
type clock struct {
	mu      sync.Mutex
	workers int       // This is zero unless the stage is running.
	since   time.Time // The totals are complete up to this moment.
	waiting [2]int    // This counts the goroutines now waiting, by waitKind.
	waited  [2]time.Duration
	busy    time.Duration

	watchers []*func(Activity)
	index    int
	name     string
}

func (c *clock) start(workers int)   { c.change(func() { c.workers = workers }) }
func (c *clock) stop()               { c.change(func() { c.workers = 0 }) }
func (c *clock) enter(kind waitKind) { c.change(func() { c.waiting[kind]++ }) }
func (c *clock) leave(kind waitKind) { c.change(func() { c.waiting[kind]-- }) }

func (c *clock) read() (busy, starvedFor, blockedFor time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.advance()
	return c.busy, c.waited[starved], c.waited[blocked]
}

// change calls f under the lock, and tells the watchers what came of it.
func (c *clock) change(f func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.advance()
	f()
	for _, watch := range c.watchers {
		(*watch)(c.activity(c.workers))
	}
}

func (c *clock) activity(workers int) Activity {
	a := Activity{Stage: c.index, Name: c.name, Since: c.since}
	if workers > 0 {
		a.Starved = c.waiting[starved]
		a.Blocked = c.waiting[blocked]
		a.Busy = max(0, workers-a.Starved-a.Blocked)
	}
	return a
}

func (c *clock) addWatcher(f *func(Activity)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.advance()
	c.watchers = append(c.watchers, f)
	if c.workers > 0 {
		(*f)(c.activity(c.workers))
	}
}

func (c *clock) removeWatcher(f *func(Activity)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.advance()
	if i := slices.Index(c.watchers, f); i >= 0 {
		c.watchers = slices.Delete(c.watchers, i, i+1)
		if c.workers > 0 {
			(*f)(c.activity(0))
		}
	}
}

// advance brings the totals up to date. c.mu is held.
func (c *clock) advance() {
	now := time.Now()
	if c.workers > 0 {
		elapsed := now.Sub(c.since)
		// Goroutines that share a free-form stage can outnumber its one worker.
		shares := max(c.workers, c.waiting[starved]+c.waiting[blocked])
		c.busy += elapsed
		for kind, n := range c.waiting {
			part := elapsed * time.Duration(n) / time.Duration(shares)
			c.waited[kind] += part
			c.busy -= part
		}
	}
	c.since = now
}
