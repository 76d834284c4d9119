package prefetch

import (
	"context"
	"sync"

	"github.com/sluice/sluice/pipeline"
)

// inParallel calls f once for each worker, on a goroutine of its own. The first
// error cancels the others, and is the result.
func inParallel(ctx context.Context, workers int, f func(ctx context.Context, worker int) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	var running sync.WaitGroup
	for worker := range workers {
		running.Go(func() {
			if err := f(ctx, worker); err != nil {
				cancel(err)
			}
		})
	}
	running.Wait()
	return context.Cause(ctx)
}

// addReaders adds a stage whose workers serve requests, in any order, until the channel is
// closed. It is a plain channel because the device's callbacks, which are in no stage, send
// to it too. The stage's items are the requests, and it is busy while any worker is.
func addReaders[T any](
	p *pipeline.Pipeline, name string, workers int, requests <-chan T,
	read func(ctx context.Context, worker int, request T) error,
) {
	started := pipeline.NewChan[struct{}](p, workers)
	finished := make(chan struct{}, workers+1) // It has room for every request that has started.
	p.Go(name, func(s *pipeline.Stage) error {
		serve := func(ctx context.Context, worker int) error {
			for {
				select {
				case <-ctx.Done():
					return nil
				case request, ok := <-requests:
					if !ok {
						return nil
					}
					if err := started.Send(s, struct{}{}); err != nil {
						return err
					}
					err := read(ctx, worker, request)
					finished <- struct{}{}
					if err != nil {
						return err
					}
				}
			}
		}
		result := make(chan error)
		go func() {
			err := inParallel(s.Context(), workers, serve)
			started.Close()
			result <- err
		}()
		// This loop keeps the stage's clock: it is starved only when all that started have finished.
		for {
			if _, ok, _ := started.Recv(s); !ok {
				return <-result
			}
			<-finished
		}
	})
}
