package pipeline

import (
	"context"
	"fmt"
	"reflect"
)

// An Inlet feeds a pipeline from a channel of untyped items. It is an Inlet and a
// Sink of github.com/reugn/go-streams.
type Inlet struct {
	in      chan any
	p       *Pipeline
	drained chan struct{}
}

// NewInlet adds a stage that takes what is sent to the inlet, and returns that with
// the stage's output. An item that is not a T fails the run.
//
// A sender has no way to learn that the run has stopped. So from then on the inlet
// drops what it is sent, on a goroutine that lasts until its channel is closed.
func NewInlet[T any](p *Pipeline, name string) (*Inlet, *Chan[T]) {
	i := &Inlet{in: make(chan any), p: p, drained: make(chan struct{})}
	return i, Source(p, name, 0, func(s *Stage, emit func(T) error) error {
		defer func() { go i.drain() }()
		for {
			var item any
			var open bool
			err := s.Idle(func() error {
				select {
				case item, open = <-i.in:
					return nil
				case <-s.Context().Done():
					return context.Cause(s.Context())
				}
			})
			if !open {
				return err
			}
			v, ok := item.(T)
			if !ok {
				p.drop(item)
				return fmt.Errorf("got an item of type %T, and takes %v", item, reflect.TypeFor[T]())
			}
			if err := emit(v); err != nil {
				return err
			}
		}
	})
}

func (i *Inlet) drain() {
	defer close(i.drained)
	for item := range i.in {
		i.p.drop(item)
	}
}

// In returns the channel to send to. Closing it ends the stream.
func (i *Inlet) In() chan<- any { return i.in }

// AwaitCompletion returns once the channel is closed and the pipeline's run has
// ended. [Pipeline.Run] or [Chain.Wait] says whether that was a success.
func (i *Inlet) AwaitCompletion() {
	<-i.drained
	<-i.p.ended
}

// An Outlet gives a pipeline's items to a channel of untyped items. It is an
// Outlet of go-streams; for a whole Source, see [NewSource].
type Outlet struct{ out chan any }

// NewOutlet adds a stage that sends each item to the outlet.
func NewOutlet[T any](p *Pipeline, name string, in *Chan[T]) *Outlet {
	o := &Outlet{make(chan any)}
	p.Go(name, func(s *Stage) error {
		defer close(o.out)
		return sendAll(s, in, o.out)
	})
	return o
}

// Out returns the channel to receive from. It is closed after the last item, and
// also when the run fails: only [Pipeline.Run] tells a whole stream from a cut one.
func (o *Outlet) Out() <-chan any { return o.out }

// sendAll moves every item of in to an untyped channel.
func sendAll[T any](s *Stage, in *Chan[T], out chan<- any) error {
	for {
		v, ok, err := in.Recv(s)
		if !ok {
			return err
		}
		err = s.Block(func() error {
			select {
			case out <- v:
				return nil
			case <-s.Context().Done():
				s.p.drop(v)
				return context.Cause(s.Context())
			}
		})
		if err != nil {
			return err
		}
	}
}
