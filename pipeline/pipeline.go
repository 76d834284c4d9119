package pipeline

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"sync"
)

// A Pipeline is a set of stages that start together and fail together.
type Pipeline struct {
	mu       sync.Mutex
	stages   []*Stage
	chans    []interface{ drain() }
	watchers []*func(Activity) // Stages that are added later get these.
	started  bool
	ended    chan struct{} // This is closed as Run returns.

	// This names the loop whose body is being built, if there is one.
	openLoop *string

	// This cancels the chain that the pipeline is a link of, if there is one.
	cancelChain context.CancelCauseFunc

	// Run sets these before any stage starts.
	ctx    context.Context
	cancel context.CancelCauseFunc
}

// New returns a pipeline with no stages.
func New() *Pipeline { return &Pipeline{ended: make(chan struct{})} }

// Go adds a free-form stage, which Run starts by calling f. Goroutines that f
// starts may share s, and must have ended when f returns.
func (p *Pipeline) Go(name string, f func(s *Stage) error) {
	p.add(&Stage{name: name, workers: 1, work: f})
}

// Watch has f called as each stage starts, whenever one of its workers begins
// or ends a wait, and as it ends. To f, a stage that is already running starts
// now, and one that is still running ends when stop is called.
//
// The calls for one stage come in order, and those for different stages
// concurrently. The stage waits for f, which must not call the pipeline.
func (p *Pipeline) Watch(f func(Activity)) (stop func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.watchers = append(p.watchers, &f)
	for _, s := range p.stages {
		s.clock.addWatcher(&f)
	}
	return func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.watchers = slices.DeleteFunc(p.watchers, func(w *func(Activity)) bool { return w == &f })
		for _, s := range p.stages {
			s.clock.removeWatcher(&f)
		}
	}
}

func (p *Pipeline) add(s *Stage) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.started {
		panic(fmt.Sprintf("pipeline: stage %q added after Run", s.name))
	}
	s.p = p
	s.clock.index = len(p.stages)
	s.clock.name = s.name
	s.clock.watchers = slices.Clone(p.watchers)
	p.stages = append(p.stages, s)
}

// Run starts every stage. It returns when all of their goroutines have ended
// and every undelivered item has been dropped. The result is nil, or whichever
// came first of: a stage's error, wrapped with the stage's name; a
// [*PanicError]; the cause of ctx's cancellation. A pipeline runs only once.
func (p *Pipeline) Run(ctx context.Context) error {
	p.mu.Lock()
	again := p.started
	p.started = true
	p.mu.Unlock()
	if again {
		return errors.New("pipeline: Run called twice; build a new pipeline for each run")
	}

	p.ctx, p.cancel = context.WithCancelCause(ctx)
	defer close(p.ended)
	defer p.cancel(nil)

	var wg sync.WaitGroup
	for _, s := range p.stages {
		s.start(&wg)
	}
	wg.Wait()

	for _, c := range p.chans {
		c.drain()
	}
	return p.err()
}

// Stats returns each stage's figures so far, in the order in which the stages
// were added. During a run, they include the waits still in progress.
func (p *Pipeline) Stats() []Stats {
	p.mu.Lock()
	defer p.mu.Unlock()
	stats := make([]Stats, len(p.stages))
	for i, s := range p.stages {
		stats[i] = s.stats()
	}
	return stats
}

// fail cancels the run. A chain is cancelled first, since a stopped inlet drops its items
// as fast as they come, and its source would otherwise run on meanwhile.
func (p *Pipeline) fail(cause error) {
	if p.cancelChain != nil {
		p.cancelChain(cause)
	}
	p.cancel(cause)
}

// err returns why the run was cancelled, or nil if it has not been.
func (p *Pipeline) err() error {
	if p.ctx.Err() == nil {
		return nil
	}
	return context.Cause(p.ctx)
}

// guard calls f, and cancels the run unless f returns nil.
func (p *Pipeline) guard(name string, f func() error) {
	// This value survives only if f neither returns nor panics.
	err := errGoexit
	defer func() {
		if v := recover(); v != nil {
			p.fail(&PanicError{Stage: name, Value: v, Stack: debug.Stack()})
		} else if err != nil {
			p.fail(fmt.Errorf("%s: %w", name, err))
		}
	}()
	err = f()
}

var errGoexit = errors.New("stage called runtime.Goexit")

// A PanicError reports a panic in a stage.
type PanicError struct {
	Stage string // This is the stage's name, or "release" for a panic in an item's Release.
	Value any    // This was passed to panic.
	Stack []byte // This is the goroutine's stack at the panic.
}

func (e *PanicError) Error() string {
	return fmt.Sprintf("%s: panic: %v", e.Stage, e.Value)
}

// Unwrap returns the panic's value if that is an error.
func (e *PanicError) Unwrap() error {
	err, _ := e.Value.(error)
	return err
}
