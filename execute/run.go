package execute

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/pipeline"
)

// Waves joins a scheduler to [Run]. The scheduler sends a wave to Pending, and takes
// its outcome from Done before it sends the next. It closes Pending after the last.
type Waves struct {
	Pending *pipeline.Chan[*Wave]
	Done    *pipeline.Chan[Outcome]
}

// NewWaves makes the two channels.
func NewWaves(p *pipeline.Pipeline) Waves {
	return Waves{Pending: pipeline.NewChan[*Wave](p, 1), Done: pipeline.NewChan[Outcome](p, 1)}
}

// An Outcome is what the model gave for a wave. It is valid until the next wave is sent.
type Outcome struct {
	// Choices has one entry for each of the wave's samples.
	Choices []Choice
	// Took is the length of the pass. For Waited of that, the device had nothing to do until weights came.
	Took, Waited time.Duration
	runner       *Runner
}

// Values is as [Runner.Values].
func (o Outcome) Values(sample int) []float32 { return o.runner.Values(sample) }

// A Feed is weights that come from other stages of a pipeline. Only the stage of [Run] calls it.
type Feed interface {
	Weights
	Bank
	ResidentBank
	Spill
	// Begin comes before each pass.
	Begin(s *pipeline.Stage, r *Runner, wave *Wave) error
	// End comes after the last pass. It ends the feed's stages.
	End(s *pipeline.Stage) error
}

// A waiter is weights that count how long the device has waited for them.
type waiter interface{ Waited() time.Duration }

// waitedFor is 0 for weights that do not count.
func waitedFor(weights Weights) time.Duration {
	if w, ok := weights.(waiter); ok {
		return w.Waited()
	}
	return 0
}

// Run adds the stage "execute", which takes each wave through the runner's pass. The
// weights may be a [Feed]. A cancel stops it in the middle of a pass, and the runner can
// then only be closed.
func Run(p *pipeline.Pipeline, r *Runner, weights Weights, waves Waves) {
	feed, ok := weights.(Feed)
	if !ok {
		feed = noFeed{}
	}
	p.Go("execute", func(s *pipeline.Stage) error {
		stop := r.abortOnCancel(s.Context())
		defer stop()
		for {
			wave, ok, err := waves.Pending.Recv(s)
			if err != nil {
				return err
			}
			if !ok {
				return feed.End(s)
			}
			if err := feed.Begin(s, r, wave); err != nil {
				return err
			}
			start, waited := time.Now(), waitedFor(weights)
			choices, err := r.runWatched(s.Context(), wave, weights)
			if err != nil {
				return err
			}
			waited = waitedFor(weights) - waited
			outcome := Outcome{Choices: choices, Took: time.Since(start), Waited: waited, runner: r}
			if err := waves.Done.Send(s, outcome); err != nil {
				return err
			}
		}
	})
}

// noFeed begins and ends passes for weights that have no stages.
type noFeed struct{ Feed }

func (noFeed) Begin(*pipeline.Stage, *Runner, *Wave) error { return nil }

func (noFeed) End(*pipeline.Stage) error { return nil }

// abortOnCancel keeps a cancel from waiting for a pass, which may take minutes.
// Once stop has returned, the runner may be closed.
func (r *Runner) abortOnCancel(ctx context.Context) (stop func()) {
	aborted := make(chan struct{})
	prevent := context.AfterFunc(ctx, func() {
		r.Abort(context.Cause(ctx))
		close(aborted)
	})
	return func() {
		if !prevent() {
			<-aborted
		}
	}
}

// A monitor lets other goroutines follow the passes of [Run].
type monitor struct {
	passing chan struct{} // It holds a token during a pass.

	passes, tokens, samples atomic.Int64

	mu       sync.Mutex
	watchers []*PassWatcher
}

// Counts is what [Run] has done with a runner.
type Counts struct {
	Passes  int64
	Tokens  int64 // These went through the model.
	Samples int64 // These are the tokens that needed logits.
}

// Counts may be called at any time.
func (r *Runner) Counts() Counts {
	m := &r.monitor
	return Counts{Passes: m.passes.Load(), Tokens: m.tokens.Load(), Samples: m.samples.Load()}
}

// A PassWatcher is called at the end of a pass with the tokens in its wave, and
// how many of them needed logits.
type PassWatcher func(start time.Time, tokens, samples int)

// Watch has f called after each pass of [Run], until stop is called.
func (r *Runner) Watch(f PassWatcher) (stop func()) {
	m := &r.monitor
	m.mu.Lock()
	defer m.mu.Unlock()
	m.watchers = append(m.watchers, &f)
	return func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.watchers = slices.DeleteFunc(m.watchers, func(w *PassWatcher) bool { return w == &f })
	}
}

// Between calls f when [Run] is in no pass, and lets it start none until f returns.
func (r *Runner) Between(ctx context.Context, f func()) error {
	select {
	case r.monitor.passing <- struct{}{}:
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	defer func() { <-r.monitor.passing }()
	f()
	return nil
}

func (r *Runner) runWatched(ctx context.Context, wave *Wave, weights Weights) (choices []Choice, err error) {
	start := time.Now()
	cancelled := r.Between(ctx, func() { choices, err = r.Run(wave, weights) })
	if err := cmp.Or(cancelled, err); err != nil {
		return nil, err
	}
	m := &r.monitor
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, watch := range m.watchers {
		(*watch)(start, len(wave.Tokens), len(wave.Samples))
	}
	m.passes.Add(1)
	m.tokens.Add(int64(len(wave.Tokens)))
	m.samples.Add(int64(len(wave.Samples)))
	return choices, nil
}
