package pipeline_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice/sluice/pipeline"
)

func TestCreditsAreGrantedInOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		// Request i is made at second i and held for 10 seconds. The huge one
		// must pass alone, and those after it must not overtake though they fit.
		sizes := []int64{2, 1000, 1, 3, 1}
		want := []int{0, 10, 20, 20, 30}

		credits := pipeline.NewCredits(4)
		p := pipeline.New()
		began := time.Now()
		got := make([]int, len(sizes))
		for i, n := range sizes {
			p.Go("user", func(s *pipeline.Stage) error {
				time.Sleep(time.Duration(i) * time.Second)
				if err := credits.Acquire(s, n); err != nil {
					return err
				}
				got[i] = int(time.Since(began) / time.Second)
				if held := credits.Held(); held < min(n, 4) || held > 4 {
					t.Errorf("%d held after acquiring %d of 4", held, n)
				}
				time.Sleep(10 * time.Second)
				credits.Release(n)
				return nil
			})
		}
		mustRun(t, p)
		if !slices.Equal(got, want) || credits.Held() != 0 {
			t.Errorf("granted at %v with %d left held, want %v and 0", got, credits.Held(), want)
		}
		if got := p.Stats()[1].Blocked; got != 9*time.Second {
			t.Errorf("the huge request was blocked for %v, want 9s", got)
		}
	})
}

func acquirer(credits *pipeline.Credits, n int64) *pipeline.Pipeline {
	p := pipeline.New()
	p.Go("acquire", func(s *pipeline.Stage) error { return credits.Acquire(s, n) })
	return p
}

func TestCancelledRequestMakesWayForTheNext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		credits := pipeline.NewCredits(2)
		mustRun(t, acquirer(credits, 1))
		ctx, cancel := context.WithCancel(t.Context())
		large := start(ctx, acquirer(credits, 2))
		synctest.Wait()
		small := start(t.Context(), acquirer(credits, 1))
		synctest.Wait()
		cancel()
		if err := large(); !errors.Is(err, context.Canceled) {
			t.Errorf("the cancelled request gave %v", err)
		}
		if err := small(); err != nil || credits.Held() != 2 {
			t.Errorf("the next request gave %v with %d held, want nil and 2", err, credits.Held())
		}
	})
}

func TestGrantThatCrossesACancelIsNotLost(t *testing.T) {
	for range 200 {
		synctest.Test(t, func(t *testing.T) {
			credits := pipeline.NewCredits(1)
			mustRun(t, acquirer(credits, 1))
			ctx, cancel := context.WithCancel(t.Context())
			wait := start(ctx, acquirer(credits, 1))
			synctest.Wait()
			cancel()
			credits.Release(1)
			if err := wait(); !errors.Is(err, context.Canceled) || credits.Held() != 0 {
				t.Errorf("Run = %v with %d held, want a cancellation and 0", err, credits.Held())
			}
		})
	}
}
