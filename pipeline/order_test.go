package pipeline_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"runtime"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice/sluice/pipeline"
)

func TestMapKeepsOrder(t *testing.T) {
	for seed := range uint64(100) {
		synctest.Test(t, func(t *testing.T) {
			rng := rand.New(rand.NewPCG(seed, 0))
			n := int(seed % 50)
			delays := rng.Perm(n)
			var l ledger
			p := pipeline.New()
			in := l.source(p, rng.IntN(3), upTo(n)...)
			delay := func(_ context.Context, it *item) (*item, error) {
				time.Sleep(time.Duration(delays[it.index]))
				return it, nil
			}
			got := collect(p, pipeline.Map(p, "map", in, 1+rng.IntN(8), rng.IntN(3), delay))
			mustRun(t, p)
			if !slices.Equal(*got, upTo(n)) {
				t.Errorf("seed %d: got %v", seed, *got)
			}
			l.check(t)
		})
	}
}

func TestMapHoldsAtMostWorkersPlusCapacity(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const workers, capacity = 3, 2
		ctx, cancel := context.WithCancel(t.Context())
		var inputs, results ledger
		p := pipeline.New()
		trade := func(_ context.Context, it *item) (*item, error) {
			it.Release()
			return results.make(it.index), nil
		}
		pipeline.Map(p, "map", inputs.source(p, 10, upTo(100)...), workers, capacity, trade)
		wait := start(ctx, p)
		synctest.Wait()
		if got := results.made(); got != workers+capacity {
			t.Errorf("with no reader, Map made %d results, want %d", got, workers+capacity)
		}
		cancel()
		if err := wait(); !errors.Is(err, context.Canceled) {
			t.Errorf("Run = %v", err)
		}
		inputs.check(t)
		results.check(t)
	})
}

func TestReorderSortsAnyPermutation(t *testing.T) {
	for n := range 100 {
		indexes := upTo(n)
		rng := rand.New(rand.NewPCG(uint64(n), 0))
		rng.Shuffle(n, func(i, j int) { indexes[i], indexes[j] = indexes[j], indexes[i] })
		var l ledger
		p := pipeline.New()
		got := collect(p, pipeline.Reorder(p, "reorder", l.source(p, 1, indexes...), 1, indexOf))
		mustRun(t, p)
		if !slices.Equal(*got, upTo(n)) {
			t.Errorf("from %v got %v", indexes, *got)
		}
		l.check(t)
	}
}

func TestReorderRefusesGapsAndRepeats(t *testing.T) {
	for _, test := range []struct {
		indexes []int64
		want    string
	}{
		{[]int64{0, 3, 2}, "input ended without item 1 (2 later items came)"},
		{[]int64{1 << 62, 1}, "input ended without item 0 (2 later items came)"},
		{[]int64{0, 1, 0}, "item 0 came twice"},
		{[]int64{2, 2, 1, 0}, "item 2 came twice"},
		{[]int64{1, -1}, "item has the negative index -1"},
	} {
		var l ledger
		p := pipeline.New()
		collect(p, pipeline.Reorder(p, "reorder", l.source(p, 0, test.indexes...), 0, indexOf))
		if err := p.Run(t.Context()); err == nil || err.Error() != "reorder: "+test.want {
			t.Errorf("%v: Run = %v, want %q", test.indexes, err, test.want)
		}
		l.check(t)
	}
}

// A bulky item is a Releaser that an interface or a map could hold only by allocating.
type bulky struct {
	index int64
	_     [200]byte
}

func (bulky) Release() {}

func TestNoAllocationPerItem(t *testing.T) {
	const warmUp, measured = 2000, 20000
	p := pipeline.New()
	credits := pipeline.NewCredits(8) // These are few enough that Acquire waits too.
	made := pipeline.Source(p, "source", 2, func(s *pipeline.Stage, emit func(bulky) error) error {
		for i := range int64(warmUp + measured + 8) {
			if err := s.Idle(func() error { return credits.Acquire(s, 1) }); err != nil {
				return err
			}
			if err := emit(bulky{index: i ^ 3}); err != nil {
				return err
			}
		}
		return nil
	})
	mapped := pipeline.Map(p, "map", made, 4, 2, identity)
	sorted := pipeline.Reorder(p, "reorder", mapped, 2, func(b bulky) int64 { return b.index })
	var before, after runtime.MemStats
	pipeline.Sink(p, "sink", sorted, func(_ context.Context, b bulky) error {
		switch b.index {
		case warmUp:
			runtime.ReadMemStats(&before)
		case warmUp + measured:
			runtime.ReadMemStats(&after)
		}
		credits.Release(1)
		return nil
	})
	mustRun(t, p)
	// The runtime tops up its own caches of wait records now and then.
	if n := after.Mallocs - before.Mallocs; n > measured/50 {
		t.Errorf("%d allocations for %d items", n, measured)
	}
}

func BenchmarkMap(b *testing.B) {
	b.ReportAllocs()
	p := pipeline.New()
	made := pipeline.Source(p, "source", 16, func(_ *pipeline.Stage, emit func(int) error) error {
		for i := range b.N {
			if err := emit(i); err != nil {
				return err
			}
		}
		return nil
	})
	mapped := pipeline.Map(p, "map", made, 4, 16, identity)
	pipeline.Sink(p, "sink", mapped, func(context.Context, int) error { return nil })
	if err := p.Run(b.Context()); err != nil {
		b.Fatal(err)
	}
}
