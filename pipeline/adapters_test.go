package pipeline_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice/sluice/pipeline"
)

// These have the shapes of the interfaces of go-streams.
type (
	inlet  interface{ In() chan<- any }
	outlet interface{ Out() <-chan any }
	sink   interface {
		inlet
		AwaitCompletion()
	}
)

// pour sends as a flow does, with no context, and counts what has been taken.
func pour[T any](to inlet, taken *atomic.Int64, items ...T) {
	for _, item := range items {
		to.In() <- item
		taken.Add(1)
	}
	close(to.In())
}

func gather(from outlet) (items []any) {
	for item := range from.Out() {
		items = append(items, item)
	}
	return items
}

func TestAdaptersKeepOrderAndBackpressure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := pipeline.New()
		in, words := pipeline.NewInlet[string](p, "in")
		length := func(_ context.Context, w string) (int, error) { return len(w), nil }
		out := pipeline.NewOutlet(p, "out", pipeline.Map(p, "length", words, 2, 0, length))
		done := start(t.Context(), p)
		var taken atomic.Int64
		go pour(in, &taken, strings.Fields("a bb ccc dddd e ff ggg")...)
		synctest.Wait()
		if taken.Load() != 4 {
			t.Errorf("%d items were taken with nobody reading, and the stages have hands for 4", taken.Load())
		}
		if got, err := gather(out), done(); err != nil || !slices.Equal(got, []any{1, 2, 3, 4, 1, 2, 3}) {
			t.Errorf("got %v, %v", got, err)
		}
	})
}

func TestAwaitCompletionWaitsForTheLastStage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := pipeline.New()
		sum := 0
		in, numbers := pipeline.NewInlet[int](p, "in")
		pipeline.Sink(p, "add", numbers, func(_ context.Context, n int) error {
			time.Sleep(time.Second)
			sum += n
			return nil
		})
		var to sink = in
		done := start(t.Context(), p)
		pour(to, new(atomic.Int64), 1, 2, 3)
		to.AwaitCompletion()
		if sum != 6 || done() != nil {
			t.Errorf("the sum was %d on completion", sum)
		}
	})
}

type counted struct{ released *atomic.Int64 }

func (c counted) Release() { c.released.Add(1) }

func TestAnInletDrainsAfterACancel(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		p := pipeline.New()
		in, items := pipeline.NewInlet[counted](p, "in")
		out := pipeline.NewOutlet(p, "out", items)
		done := start(ctx, p)
		var taken, released atomic.Int64
		go pour(in, &taken, slices.Repeat([]counted{{&released}}, 100)...)
		<-out.Out()
		synctest.Wait()
		cancel()
		in.AwaitCompletion()
		synctest.Wait()
		rest := gather(out)
		err := done()
		if !errors.Is(err, context.Canceled) || len(rest) > 0 || taken.Load() != 100 || released.Load() != 99 {
			t.Errorf("%v, with %d items taken, %d released and %d more delivered",
				err, taken.Load(), released.Load(), len(rest))
		}
	})
}

func TestAnInletRefusesAnotherType(t *testing.T) {
	p := pipeline.New()
	in, words := pipeline.NewInlet[string](p, "in")
	out := pipeline.NewOutlet(p, "out", words)
	done := start(t.Context(), p)
	go pour[any](in, new(atomic.Int64), 7, "after")
	got := gather(out)
	err := done()
	if len(got) > 0 || err == nil || err.Error() != "in: got an item of type int, and takes string" {
		t.Errorf("got %v, %v", got, err)
	}
	in.AwaitCompletion()
}
