package sinks

import (
	"context"
	"time"

	"github.com/sluice/sluice/pipeline"
)

// A Sink stores items. Write may be called while Commit runs.
type Sink[T any] interface {
	// Write keeps nothing of the item.
	Write(T) error
	// Commit makes the items written so far durable.
	Commit(context.Context) error
	// Finish follows the last Write.
	Finish(context.Context) error
}

// Write adds the stages "sink" and "commit". An item that is a [pipeline.Releaser] is released
// once it has been written. If the run fails, items may have been written since the last commit.
func Write[T any](p *pipeline.Pipeline, items *pipeline.Chan[T], sink Sink[T], commitEvery time.Duration) {
	written := make(chan struct{})
	p.Go("sink", func(s *pipeline.Stage) error {
		for {
			r, ok, err := items.Recv(s)
			if !ok {
				if err == nil {
					close(written)
				}
				return err
			}
			err = sink.Write(r)
			if held, ok := any(r).(pipeline.Releaser); ok {
				held.Release()
			}
			if err != nil {
				return err
			}
		}
	})
	p.Go("commit", func(s *pipeline.Stage) error {
		ticker, ctx := time.NewTicker(commitEvery), s.Context()
		defer ticker.Stop()
		for next, last := sink.Commit, false; !last; {
			_ = s.Idle(func() error {
				select {
				case <-ticker.C:
				case <-ctx.Done():
				case <-written:
					next, last = sink.Finish, true
				}
				return nil
			})
			if err := context.Cause(ctx); err != nil {
				return err
			}
			if err := next(ctx); err != nil {
				return err
			}
		}
		return nil
	})
}
