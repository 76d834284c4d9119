package pipeline

import (
	"context"
	"errors"
	"sync"
)

// A Chain runs the adapters that make pipelines into a source, flows and a sink
// of github.com/reugn/go-streams, and keeps their error, for which that library
// has no place. Each adapter has a pipeline of its own, which starts at once.
//
// When one of them fails, all are cancelled before its output closes. So no
// adapter takes a cut stream for a whole one, even with flows of other kinds
// in between. Those flows, and a sink of another kind, see only that the stream
// ends: call [Chain.Wait] before trusting what they made of it.
type Chain struct {
	ctx    context.Context
	cancel context.CancelCauseFunc

	mu      sync.Mutex
	running int       // This counts pipelines, and the goroutines that forward their items.
	idle    sync.Cond // This is signalled as running falls.
}

// errChainEnded cancels the context of a chain that has succeeded.
var errChainEnded = errors.New("pipeline: the chain has ended")

// NewChain returns a chain with no adapters. Cancelling ctx stops it.
func NewChain(ctx context.Context) *Chain {
	c := &Chain{}
	c.ctx, c.cancel = context.WithCancelCause(ctx)
	c.idle.L = &c.mu
	return c
}

// Context returns a context that is cancelled when the chain fails, is cancelled
// or has been waited for. Give it to a source of another kind, to stop it then.
// Until such a source ends, the adapter after it drops what it is sent.
func (c *Chain) Context() context.Context { return c.ctx }

// Wait returns once every adapter's pipeline has ended. The result is nil if the
// stream was whole, and otherwise the first error, as [Pipeline.Run] gives it.
// Adding an adapter after Wait has returned nil panics.
func (c *Chain) Wait() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.running > 0 {
		c.idle.Wait()
	}
	c.cancel(errChainEnded)
	if err := context.Cause(c.ctx); !errors.Is(err, errChainEnded) {
		return err
	}
	return nil
}

// spawn calls f on a goroutine that Wait waits for.
func (c *Chain) spawn(f func()) {
	c.count(1)
	go func() {
		defer c.count(-1)
		f()
	}()
}

func (c *Chain) count(change int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.running += change
	c.idle.Broadcast()
}

// start runs p, and calls ended once any failure has cancelled the whole chain.
func (c *Chain) start(p *Pipeline, ended func()) {
	if errors.Is(context.Cause(c.ctx), errChainEnded) {
		panic("pipeline: adapter added to a chain after Wait")
	}
	p.cancelChain = c.cancel
	c.spawn(func() {
		defer ended()
		if err := p.Run(c.ctx); err != nil {
			c.cancel(err)
		}
	})
}

// These are the methods that the adapters call on a flow and a sink of go-streams.
type (
	anyFlow interface{ In() chan<- any }
	anySink interface {
		In() chan<- any
		AwaitCompletion()
	}
)

// A StreamSource is a pipeline as a Source of go-streams, whose Flow type is F.
type StreamSource[F anyFlow] struct {
	chain *Chain
	p     *Pipeline
	out   chan any
}

// NewSource calls build to add stages to a new pipeline, starts that as part of
// the chain, and returns a source of what they give:
//
//	var source streams.Source = pipeline.NewSource[streams.Flow](chain, build)
func NewSource[F anyFlow, T any](c *Chain, build func(p *Pipeline) *Chan[T]) *StreamSource[F] {
	p := New()
	source := &StreamSource[F]{chain: c, p: p, out: make(chan any)}
	items := build(p)
	p.Go("out", func(s *Stage) error { return sendAll(s, items, source.out) })
	c.start(p, func() { close(source.out) })
	return source
}

// Out returns the channel to receive from. It is closed once the pipeline has
// ended. Only [Chain.Wait] tells a whole stream from a cut one.
func (s *StreamSource[F]) Out() <-chan any { return s.out }

// Via starts sending the items to flow, and returns that.
func (s *StreamSource[F]) Via(flow F) F {
	in := flow.In()
	s.chain.spawn(func() { s.forward(in) })
	return flow
}

// forward sends the items to in, and then closes it. Once the chain has stopped
// it drops them, since the receiver may have stopped too.
func (s *StreamSource[F]) forward(in chan<- any) {
	defer close(in)
	for item := range s.out {
		select {
		case in <- item:
		case <-s.chain.ctx.Done():
			s.p.drop(item)
		}
	}
}

// A StreamFlow is a pipeline as a Flow of go-streams, whose Flow and Sink types
// are F and S.
type StreamFlow[F anyFlow, S anySink] struct {
	*StreamSource[F]
	inlet *Inlet
}

// NewFlow calls build to add stages to a new pipeline, starts that as part of
// the chain, and returns a flow that sends its items through them. An item that
// is not a T fails the chain.
//
//	var flow streams.Flow = pipeline.NewFlow[streams.Flow, streams.Sink](chain, build)
func NewFlow[F anyFlow, S anySink, T, U any](
	c *Chain,
	build func(p *Pipeline, in *Chan[T]) *Chan[U],
) *StreamFlow[F, S] {
	flow := &StreamFlow[F, S]{}
	flow.StreamSource = NewSource[F](c, func(p *Pipeline) *Chan[U] {
		inlet, in := NewInlet[T](p, "in")
		flow.inlet = inlet
		return build(p, in)
	})
	return flow
}

// In returns the channel to send to. It must be closed in the end, even if the
// chain has failed, as the Via of a source or a flow does.
func (f *StreamFlow[F, S]) In() chan<- any { return f.inlet.In() }

// To sends the items to sink, and returns when that is done.
func (f *StreamFlow[F, S]) To(sink S) {
	f.chain.count(1)
	defer f.chain.count(-1)
	f.forward(sink.In())
	sink.AwaitCompletion()
}

// NewSink calls build to add stages to a new pipeline, starts that as part of
// the chain, and returns a Sink of go-streams that feeds them. An item that is
// not a T fails the chain.
func NewSink[T any](c *Chain, build func(p *Pipeline, in *Chan[T])) *Inlet {
	p := New()
	inlet, in := NewInlet[T](p, "in")
	build(p, in)
	c.start(p, func() {})
	return inlet
}
