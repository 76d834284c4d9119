package pipeline

import (
	"context"
	"sync"
	"sync/atomic"
)

// A Stage is a running stage's handle. Passing it to a channel or to credits
// ties the wait to the run's cancellation and charges the time to the stage.
type Stage struct {
	p       *Pipeline
	name    string
	workers int
	work    func(*Stage) error // Each worker runs this.
	output  interface{ Close() }

	sent, received atomic.Int64
	peakQueue      atomic.Int64
	clock          clock
}

// Context returns a context that is cancelled when the run fails, is
// cancelled or ends.
func (s *Stage) Context() context.Context { return s.p.ctx }

// Idle returns the result of wait, and counts the time that it takes as
// starved. It is for stages that wait on something outside the pipeline.
func (s *Stage) Idle(wait func() error) error {
	s.clock.enter(starved)
	defer s.clock.leave(starved)
	return wait()
}

// Block is like [Stage.Idle], but counts the time as blocked. It is for a wait for room.
func (s *Stage) Block(wait func() error) error {
	s.clock.enter(blocked)
	defer s.clock.leave(blocked)
	return wait()
}

// start launches the workers. The last one to end closes the output, after any
// failure has cancelled the run, so that Recv cannot take it for a clean end.
func (s *Stage) start(wg *sync.WaitGroup) {
	s.clock.start(s.workers)
	var ended atomic.Int64
	for range s.workers {
		wg.Go(func() {
			defer func() {
				// No input is left for this worker. It says so before it counts as
				// ended, so that nothing touches the clock once that has stopped.
				s.clock.enter(starved)
				if ended.Add(1) < int64(s.workers) {
					return
				}
				s.clock.stop()
				if s.output != nil {
					s.output.Close()
				}
			}()
			s.p.guard(s.name, func() error { return s.work(s) })
		})
	}
}

// await takes a token from signal, counting any wait as the given kind. After
// an error, no token has been taken.
func (s *Stage) await(signal <-chan struct{}, kind waitKind) error {
	select {
	case <-signal:
		return nil
	default:
	}
	s.clock.enter(kind)
	defer s.clock.leave(kind)
	select {
	case <-signal:
		return nil
	case <-s.p.ctx.Done():
		return s.p.err()
	}
}
