package stages

import (
	"sync/atomic"

	"github.com/sluice/sluice/execute"
	"github.com/sluice/sluice/pipeline"
	"github.com/sluice/sluice/prefetch"
)

// An Engine is a plan with the memory that it calls for. It serves the clients of a queue.
type Engine struct {
	Queue   *Queue
	Plan    *prefetch.Plan
	Store   *prefetch.Store
	Runner  *execute.Runner
	Threads int
	Share   bool // compute a common prefix, or a repeated greedy row, once

	Counts Counts

	draining atomic.Bool
}

// Drain makes the engine take no more rows, and end its stages once those that it has are finished.
func (e *Engine) Drain() {
	e.draining.Store(true)
	signal(e.Queue.wake)
}

// Counts is what an engine has done. It may be read during a run.
type Counts struct {
	Shared, Preemptions atomic.Int64 // tokens found in the cache; rows that gave up their pages
	Duplicates          atomic.Int64 // rows that took another's result
}

// Run adds the stages.
func (e *Engine) Run(p *pipeline.Pipeline) {
	s := e.Store
	weights := prefetch.Upload(p, s, prefetch.Decompress(p, s, prefetch.Load(p, s, prefetch.Request(p, s))))
	b := newBatcher(p, e)
	p.Go("schedule", b.run)
	execute.Run(p, e.Runner, weights, b.Waves)
}

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
