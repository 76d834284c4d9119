package sinks

import (
	"cmp"
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/pipeline"
)

// DefaultCommitEvery is the time between the commits of a [Write] that is given none.
const DefaultCommitEvery = 30 * time.Second

// A Sink stores items. Write is called from one goroutine, and Commit and Finish from
// another. So Write may be called while Commit runs.
type Sink[T any] interface {
	// Write takes the next item. It must copy what it needs of a [pipeline.Releaser].
	Write(T) error
	// Commit makes the items written so far durable.
	Commit(context.Context) error
	// Finish follows the last Write. It makes every item durable, and completes the output.
	Finish(context.Context) error
}

// stoppingKey marks the context of the commit that follows a failure or a cancel.
type stoppingKey struct{}

// Write adds the stages "sink" and "commit". They write each item to the sink, commit at
// the given interval, and finish the sink when the channel ends. An interval of 0 means
// [DefaultCommitEvery]. An item that is a [pipeline.Releaser] is released once it is written.
//
// If the run fails or is cancelled, Commit is called once more after the last Write, with a
// context that is never cancelled. So no written item is lost, unless that commit fails too.
// The run's error stays the one that stopped it.
func Write[T any](p *pipeline.Pipeline, items *pipeline.Chan[T], sink Sink[T], commitEvery time.Duration) {
	written := make(chan struct{})
	var ended atomic.Int32
	var finished atomic.Bool
	// Only the stage that ends second knows that no Write is running or still to come.
	end := func(s *pipeline.Stage) {
		if ended.Add(1) == 2 && !finished.Load() {
			_ = sink.Commit(context.WithValue(context.WithoutCancel(s.Context()), stoppingKey{}, true))
		}
	}
	p.Go("sink", func(s *pipeline.Stage) error {
		defer end(s)
		err := writeAll(s, items, sink)
		if err == nil {
			close(written)
		}
		return err
	})
	p.Go("commit", func(s *pipeline.Stage) error {
		defer end(s)
		if commitEvery < 0 {
			return fmt.Errorf("the time between commits is %v: it cannot be negative", commitEvery)
		}
		err := commitUntil(s, written, sink, cmp.Or(commitEvery, DefaultCommitEvery))
		finished.Store(err == nil)
		return err
	})
}

func writeAll[T any](s *pipeline.Stage, items *pipeline.Chan[T], sink Sink[T]) error {
	for {
		item, ok, err := items.Recv(s)
		if !ok {
			return err
		}
		err = sink.Write(item)
		pipeline.Release(item)
		if err != nil {
			return err
		}
	}
}

// commitUntil commits at every interval, and finishes the sink once written is closed.
func commitUntil[T any](s *pipeline.Stage, written <-chan struct{}, sink Sink[T], interval time.Duration) error {
	ctx := s.Context()
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for {
		last := false
		_ = s.Idle(func() error {
			select {
			case <-ticker.C:
			case <-ctx.Done():
			case <-written:
				last = true
			}
			return nil
		})
		if err := context.Cause(ctx); err != nil {
			return err
		}
		if last {
			return sink.Finish(ctx)
		}
		if err := sink.Commit(ctx); err != nil {
			return err
		}
	}
}
