package pipeline_test

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice/sluice/pipeline"
)

const sec = time.Second

func checkStats(t *testing.T, p *pipeline.Pipeline, want ...pipeline.Stats) {
	t.Helper()
	if got := p.Stats(); !slices.Equal(got, want) {
		t.Errorf("Stats:\n got %+v\nwant %+v", got, want)
	}
}

func TestStatsBehindASlowSink(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var l ledger
		p := pipeline.New()
		pipeline.Sink(p, "sink", l.source(p, 2, upTo(5)...), func(context.Context, *item) error {
			time.Sleep(10 * sec)
			return nil
		})
		time.Sleep(time.Hour)
		checkStats(t, p, pipeline.Stats{Name: "source"}, pipeline.Stats{Name: "sink"})

		wait := start(t.Context(), p)
		time.Sleep(4 * sec)
		checkStats(t, p,
			pipeline.Stats{Name: "source", Items: 3, Blocked: 4 * sec, PeakQueue: 2},
			pipeline.Stats{Name: "sink", Items: 1, Busy: 4 * sec})

		if err := wait(); err != nil {
			t.Fatal(err)
		}
		time.Sleep(time.Hour)
		checkStats(t, p,
			pipeline.Stats{Name: "source", Items: 5, Blocked: 20 * sec, PeakQueue: 2},
			pipeline.Stats{Name: "sink", Items: 5, Busy: 50 * sec})
	})
}

func TestStatsOfMapAreAveragedOverWorkers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		// Four workers for 8s: one is busy throughout, one is busy for 4s and then
		// waits its turn, and two never get an item.
		var l ledger
		p := pipeline.New()
		collect(p, pipeline.Map(p, "map", l.source(p, 0, 8, 4), 4, 0, func(_ context.Context, it *item) (*item, error) {
			time.Sleep(time.Duration(it.index) * sec)
			return it, nil
		}))
		mustRun(t, p)
		checkStats(t, p,
			pipeline.Stats{Name: "source", Items: 2},
			pipeline.Stats{Name: "map", Items: 2, Busy: 3 * sec, Starved: 4 * sec, Blocked: 1 * sec},
			pipeline.Stats{Name: "sink", Items: 2, Starved: 8 * sec})
	})
}

func TestIdleCountsOverlappingWaitsOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := pipeline.New()
		p.Go("stage", func(s *pipeline.Stage) error {
			var wg sync.WaitGroup
			for range 3 {
				wg.Go(func() {
					if err := s.Idle(func() error { time.Sleep(5 * sec); return errBoom }); !errors.Is(err, errBoom) {
						t.Errorf("Idle = %v, want the wait's result", err)
					}
				})
			}
			wg.Wait()
			time.Sleep(2 * sec)
			return nil
		})
		mustRun(t, p)
		checkStats(t, p, pipeline.Stats{Name: "stage", Busy: 2 * sec, Starved: 5 * sec})
	})
}

func TestStatsNeverFallDuringARun(t *testing.T) {
	const n = 2000
	var l ledger
	p := pipeline.New()
	collect(p, pipeline.Map(p, "map", l.source(p, 2, upTo(n)...), 3, 2, identity))
	last := p.Stats()
	wait := start(t.Context(), p)
	for last[2].Items < n && !t.Failed() {
		now := p.Stats()
		for i, s := range now {
			was := last[i]
			if s.Items < was.Items || s.Busy < was.Busy || s.Starved < was.Starved || s.Blocked < was.Blocked {
				t.Errorf("%+v came after %+v", s, was)
			}
		}
		last = now
	}
	if err := wait(); err != nil {
		t.Fatal(err)
	}
}
