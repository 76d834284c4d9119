package pipeline_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice/sluice/pipeline"
)

type (
	turn  = pipeline.Turn[*row]
	turns = pipeline.Chan[turn]
)

func passTurns(in *turns) *turns { return in }

// rounds returns a next function that gives every item n turns.
func rounds(n int) func(context.Context, turn) (*row, bool, error) {
	return func(_ context.Context, t turn) (*row, bool, error) { return t.Value, t.Round+1 < n, nil }
}

// rows emits n rows that have not failed.
func (l *ledger) rows(p *pipeline.Pipeline, n int) *pipeline.Chan[*row] {
	return pipeline.Map(p, "rows", l.source(p, 0, upTo(n)...), 1, 0, func(_ context.Context, it *item) (*row, error) {
		return &row{item: it}, nil
	})
}

// collectTurns adds a sink that keeps and releases each turn.
func collectTurns(p *pipeline.Pipeline, in *turns) *[]turn {
	var got []turn
	pipeline.Sink(p, "sink", in, func(_ context.Context, t turn) error {
		got = append(got, t)
		t.Release()
		return nil
	})
	return &got
}

// A loopTrial is a random loop, with random delays and at most one fault.
type loopTrial struct {
	limit     int
	lastRound []int  // Each item asks for turns up to this round.
	failRound []int  // Each item's row fails in this round, if it gets there.
	faultIn   string // This part of the pipeline has the fault, at its call number faultAt.
	faultAt   int64
	fault     func() error

	calls  atomic.Int64
	ledger ledger
}

// step takes some time, and is where the fault strikes.
func (lt *loopTrial) step(part string, index int64, round int) error {
	delays := rand.NewPCG(uint64(index)+uint64(lt.faultAt)<<8, uint64(round+len(part)<<8))
	time.Sleep(time.Duration(delays.Uint64() % 4))
	if part == lt.faultIn && lt.calls.Add(1) == lt.faultAt {
		return lt.fault()
	}
	return nil
}

func (lt *loopTrial) source(_ *pipeline.Stage, emit func(*row) error) error {
	for _, i := range upTo(len(lt.lastRound)) {
		if err := lt.step("source", i, 0); err != nil {
			return err
		}
		if err := emit(&row{item: lt.ledger.make(i)}); err != nil {
			return err
		}
	}
	return nil
}

func (lt *loopTrial) work(_ context.Context, t turn) (turn, error) {
	if t.Round == lt.failRound[t.Index] {
		t.Value.err = errBoom
	}
	return t, lt.step("body", t.Index, t.Round)
}

// next trades the item for a new one, so that the ledger follows every turn.
func (lt *loopTrial) next(_ context.Context, t turn) (*row, bool, error) {
	if err := lt.step("next", t.Index, t.Round); err != nil || t.Round == lt.lastRound[t.Index] {
		return nil, false, err
	}
	t.Release()
	return &row{item: lt.ledger.make(t.Value.index)}, true, nil
}

func runLoopTrial(t *testing.T, random *rand.Rand) {
	ctx, cancel := context.WithCancelCause(t.Context())
	defer cancel(nil)
	errFault := errors.New("the fault")
	faults := []func() error{
		func() error { return errFault },
		func() error { panic(errFault) },
		func() error {
			cancel(errFault)
			return nil
		},
	}
	lt := &loopTrial{
		limit:   1 + random.IntN(6),
		faultIn: []string{"source", "body", "next", "sink", "", ""}[random.IntN(6)],
		faultAt: 1 + random.Int64N(20),
		fault:   faults[random.IntN(len(faults))],
	}
	for range random.IntN(25) {
		lt.lastRound = append(lt.lastRound, random.IntN(5))
		lt.failRound = append(lt.failRound, random.IntN(15))
	}

	p := pipeline.New()
	body := func(in *turns) *turns {
		in = pipeline.Map(p, "work", in, 1+random.IntN(3), random.IntN(2), lt.work)
		for range random.IntN(3) {
			in = pipeline.Map(p, "pass", in, 1, 0, identity[turn])
		}
		return in
	}
	results := pipeline.Loop(p, "loop", pipeline.Source(p, "source", 0, lt.source), lt.limit, body, lt.next)
	var left int64
	pipeline.Sink(p, "sink", results, func(_ context.Context, got turn) error {
		round := min(lt.lastRound[left], lt.failRound[left])
		failed := got.Failure() != nil
		if got.Index != left || got.Value.index != left || got.Round != round ||
			failed != (round == lt.failRound[left]) {
			t.Errorf("result %d is %+v of item %d, want round %d", left, got, got.Value.index, round)
		}
		if err := lt.step("sink", left, 0); err != nil {
			return err
		}
		left++
		got.Release()
		return nil
	})

	err := p.Run(ctx)
	if lt.calls.Load() >= lt.faultAt {
		if !errors.Is(err, errFault) {
			t.Errorf("Run returned %v after a fault in the %s", err, lt.faultIn)
		}
	} else if err != nil || left != int64(len(lt.lastRound)) {
		t.Errorf("Run returned %v after %d of %d results", err, left, len(lt.lastRound))
	}
	lt.ledger.check(t)
}

// A deadlock fails these tests at once, since synctest notices it.
func TestRandomLoopsKeepOrderEndAndReleaseOnce(t *testing.T) {
	for seed := range uint64(500) {
		synctest.Test(t, func(t *testing.T) {
			runLoopTrial(t, rand.New(rand.NewPCG(seed, 0)))
			if t.Failed() {
				t.Logf("the seed is %d", seed)
			}
		})
	}
}

func TestLoopHoldsItsLimitBehindASlowItem(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const limit = 4
		var l ledger
		p := pipeline.New()
		body := func(in *turns) *turns {
			return pipeline.Map(p, "work", in, 1, 0, func(_ context.Context, t turn) (turn, error) {
				time.Sleep(time.Second)
				return t, nil
			})
		}
		next := func(_ context.Context, t turn) (*row, bool, error) {
			return t.Value, t.Index == 0 && t.Round < 100, nil
		}
		got := collectTurns(p, pipeline.Loop(p, "loop", l.rows(p, 50), limit, body, next))
		done := start(t.Context(), p)
		time.Sleep(time.Minute)
		if taken := p.Stats()[1].Items; taken != limit {
			t.Errorf("the loop took %d items while the first went round, want %d", taken, limit)
		}
		if err := done(); err != nil || len(*got) != 50 {
			t.Errorf("got %d results and %v", len(*got), err)
		}
	})
}

func TestLoopGivesResultsWhileItsSourceWaits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := pipeline.New()
		inlet, in := pipeline.NewInlet[*row](p, "in")
		outlet := pipeline.NewOutlet(p, "out", pipeline.Loop(p, "loop", in, 8, passTurns, rounds(3)))
		done := start(t.Context(), p)
		for _, i := range upTo(3) {
			inlet.In() <- &row{item: &item{}}
			if got, _ := (<-outlet.Out()).(turn); got.Index != i || got.Round != 2 {
				t.Errorf("result %d is %+v", i, got)
			}
		}
		close(inlet.In())
		if err := done(); err != nil {
			t.Error(err)
		}
	})
}

func TestLoopRefusesABodyThatDropsOrAddsItems(t *testing.T) {
	// This body gives each turn's output some number of times, and takes only so many turns.
	repeat := func(times, taken int) func(*pipeline.Pipeline, *turns) *turns {
		return func(p *pipeline.Pipeline, in *turns) *turns {
			return pipeline.Source(p, "repeat", 0, func(s *pipeline.Stage, emit func(turn) error) error {
				for range taken {
					t, ok, err := in.Recv(s)
					if !ok {
						return err
					}
					t.Release()
					for range times {
						if err := emit(turn{Value: &row{item: &item{}}, Round: t.Round}); err != nil {
							return err
						}
					}
				}
				return nil
			})
		}
	}
	filter := func(p *pipeline.Pipeline, in *turns) *turns {
		return pipeline.Filter(p, "odd", in, func(_ context.Context, t turn) (bool, error) { return t.Index != 5, nil })
	}
	for want, body := range map[string]func(*pipeline.Pipeline, *turns) *turns{
		"loop next: the body gave more outputs than it took turns": repeat(2, 1000),
		"loop next: the body ended before its turns did":           repeat(1, 4),
		`odd: dropped an item in the body of loop "loop"`:          filter,
	} {
		for limit := 1; limit < 12; limit++ {
			synctest.Test(t, func(t *testing.T) {
				var l ledger
				p := pipeline.New()
				build := func(in *turns) *turns { return body(p, in) }
				collectTurns(p, pipeline.Loop(p, "loop", l.rows(p, 8), limit, build, rounds(3)))
				if err := p.Run(t.Context()); !strings.HasPrefix(fmt.Sprint(err), want) {
					t.Errorf("with a limit of %d, got %v, want %s", limit, err, want)
				}
				l.check(t)
			})
		}
	}
}

func TestLoopsNestAndMayBeFilteredAfterwards(t *testing.T) {
	type inner = pipeline.Turn[turn]
	var l ledger
	var passes int
	p := pipeline.New()
	body := func(in *turns) *pipeline.Chan[inner] {
		pass := func(in *pipeline.Chan[inner]) *pipeline.Chan[inner] { return in }
		return pipeline.Loop(p, "inner", in, 2, pass, func(_ context.Context, t inner) (turn, bool, error) {
			passes++
			return t.Value, t.Round < 2, nil
		})
	}
	results := pipeline.Loop(p, "outer", l.rows(p, 10), 3, body, func(_ context.Context, t inner) (*row, bool, error) {
		return t.Value.Value, t.Value.Round < 1, nil
	})
	none := pipeline.Filter(p, "none", results, func(context.Context, inner) (bool, error) { return false, nil })
	pipeline.Sink(p, "sink", none, func(context.Context, inner) error { return errBoom })
	mustRun(t, p)
	if passes != 10*2*3 {
		t.Errorf("the inner body had %d turns, want 60", passes)
	}
	l.check(t)
}

func TestTurnNumbersFollowFromTheInputAndTheRound(t *testing.T) {
	const items, turnsEach = 200, 5
	// The rows have their own numbers from first on, unless that is negative.
	numbers := func(limit int, first int64) (got [items][turnsEach]int64) {
		var l ledger
		p := pipeline.New()
		in := pipeline.Map(p, "number", l.rows(p, items), 1, 0, func(_ context.Context, r *row) (*row, error) {
			r.number = first + r.index
			r.numbered = first >= 0
			return r, nil
		})
		next := func(_ context.Context, t turn) (*row, bool, error) {
			got[t.Index][t.Round], _ = pipeline.NumberOf(t)
			return &row{item: t.Value.item, number: 7, numbered: true}, t.Round+1 < turnsEach, nil
		}
		collectTurns(p, pipeline.Loop(p, "loop", in, limit, passTurns, next))
		mustRun(t, p)
		return got
	}
	byIndex := numbers(1, -1)
	own := numbers(64, 50)
	var all []int64
	for i, got := range byIndex {
		if got[0] != int64(i) || i >= 50 && own[i-50] != got {
			t.Fatalf("item %d has the numbers %v, or others when that number is its own", i, got)
		}
		all = append(all, got[:]...)
	}
	slices.Sort(all)
	if distinct := len(slices.Compact(all)); distinct != items*turnsEach || all[0] < 0 {
		t.Errorf("%d turns have %d numbers, from %d up", items*turnsEach, distinct, all[0])
	}
	// Sampled results depend on this value, so it must never change.
	if got := byIndex[1][3]; got != 0x1f0ed99bed9b2d90 {
		t.Errorf("round 3 of item 1 has the number %#x", got)
	}
}
