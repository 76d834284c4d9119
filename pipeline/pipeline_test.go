package pipeline_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice/sluice/pipeline"
)

func TestRunReturnsTheFirstErrorAfterEveryStageHasEnded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := pipeline.New()
		p.Go("open", func(*pipeline.Stage) error {
			return &fs.PathError{Op: "read", Path: "x", Err: errBoom}
		})
		ended := false
		p.Go("slow", func(s *pipeline.Stage) error {
			<-s.Context().Done()
			time.Sleep(time.Hour)
			ended = true
			return errors.New("a later error")
		})
		err := p.Run(t.Context())
		_, ok := errors.AsType[*fs.PathError](err)
		if !ok || !errors.Is(err, errBoom) || err.Error() != "open: read x: boom" {
			t.Errorf("Run = %v, want the first stage's error under its name", err)
		}
		if !ended {
			t.Error("Run returned before the slow stage ended")
		}
	})
}

func TestRunReturnsTheContextsCause(t *testing.T) {
	for _, stageSays := range []error{nil, context.Canceled} {
		ctx, cancel := context.WithCancelCause(t.Context())
		p := pipeline.New()
		p.Go("stage", func(s *pipeline.Stage) error {
			cancel(errBoom)
			<-s.Context().Done()
			return stageSays
		})
		if err := p.Run(ctx); !errors.Is(err, errBoom) {
			t.Errorf("stage returned %v: Run = %v, want the cause itself", stageSays, err)
		}
	}
}

func explode(*pipeline.Stage) error { panic(errBoom) }

func TestPanicBecomesAnError(t *testing.T) {
	p := pipeline.New()
	p.Go("fragile", explode)
	err := p.Run(t.Context())
	pe, ok := errors.AsType[*pipeline.PanicError](err)
	if !ok || pe.Stage != "fragile" || !errors.Is(pe.Value.(error), errBoom) || !errors.Is(err, errBoom) {
		t.Fatalf("Run = %#v, want a PanicError of stage fragile that wraps errBoom", err)
	}
	if !bytes.Contains(pe.Stack, []byte("pipeline_test.explode")) {
		t.Errorf("the stack does not show where the panic was:\n%s", pe.Stack)
	}
}

func TestMisuseIsReported(t *testing.T) {
	tests := map[string]func(*pipeline.Pipeline, *pipeline.Stage) error{
		"Run called twice": func(p *pipeline.Pipeline, s *pipeline.Stage) error { return p.Run(s.Context()) },
		"added after Run": func(p *pipeline.Pipeline, _ *pipeline.Stage) error {
			p.Go("late", explode)
			return nil
		},
		"has 0 workers": func(p *pipeline.Pipeline, _ *pipeline.Stage) error {
			pipeline.Map(p, "idle", pipeline.NewChan[int](p, 0), 0, 0, identity)
			return nil
		},
		"pool of 0": func(*pipeline.Pipeline, *pipeline.Stage) error {
			pipeline.NewCredits(0)
			return nil
		},
		"only 0 are held": func(*pipeline.Pipeline, *pipeline.Stage) error {
			pipeline.NewCredits(1).Release(1)
			return nil
		},
		"negative": func(_ *pipeline.Pipeline, s *pipeline.Stage) error {
			return pipeline.NewCredits(1).Acquire(s, -1)
		},
	}
	for want, misuse := range tests {
		p := pipeline.New()
		p.Go("stage", func(s *pipeline.Stage) error { return misuse(p, s) })
		if err := p.Run(t.Context()); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("Run = %v, want an error with %q", err, want)
		}
	}
}

// A stage that commits at the end of its input must never see a cut stream end.
func TestFailedSourceIsNotACleanEnd(t *testing.T) {
	for i := range 2000 {
		p := pipeline.New()
		in := pipeline.Source(p, "source", 0, func(*pipeline.Stage, func(int) error) error { return errBoom })
		p.Go("commit", func(s *pipeline.Stage) error {
			for i%2 == 0 && s.Context().Err() == nil {
				if _, _, closed := in.TryRecv(s); closed {
					t.Error("TryRecv reported a clean end")
				}
				runtime.Gosched()
			}
			_, _, err := in.Recv(s)
			if !errors.Is(err, errBoom) {
				t.Errorf("Recv gave %v, want the source's error", err)
			}
			return err
		})
		if err := p.Run(t.Context()); !errors.Is(err, errBoom) {
			t.Fatalf("Run = %v", err)
		}
	}
}

// Each stage in turn fails in each way, at random points under random timing.
// The bubble fails the test if a goroutine is left behind.
func TestAnyFailureReleasesEveryItemOnce(t *testing.T) {
	failures := map[string]func(context.CancelCauseFunc) error{
		"error": func(context.CancelCauseFunc) error { return errBoom },
		"panic": func(context.CancelCauseFunc) error { panic(errBoom) },
		"Goexit": func(context.CancelCauseFunc) error {
			runtime.Goexit()
			return nil
		},
		"cancel": func(cancel context.CancelCauseFunc) error {
			cancel(errBoom)
			return nil
		},
	}
	for _, stage := range []string{"source", "map", "reorder", "sink"} {
		for how, fail := range failures {
			t.Run(stage+"/"+how, func(t *testing.T) {
				for seed := range uint64(30) {
					synctest.Test(t, func(t *testing.T) {
						err := runToFailure(t, rand.New(rand.NewPCG(seed, 0)), stage, fail)
						if !errors.Is(err, errBoom) && !strings.Contains(fmt.Sprint(err), "Goexit") {
							t.Errorf("seed %d: Run = %v, want the failure", seed, err)
						}
					})
				}
			})
		}
	}
}

func runToFailure(t *testing.T, rng *rand.Rand, failing string, fail func(context.CancelCauseFunc) error) error {
	const n = 40
	ctx, cancel := context.WithCancelCause(t.Context())
	defer cancel(nil)
	failAt := rng.Int64N(n)
	delays := rng.Perm(n)
	visit := func(stage string, index int64) error {
		time.Sleep(time.Duration(delays[(int(index)+len(stage))%n] % 4))
		if stage == failing && index == failAt {
			return fail(cancel)
		}
		return nil
	}

	var l ledger
	p := pipeline.New()
	order := rng.Perm(n)
	made := pipeline.Source(p, "source", rng.IntN(4), func(_ *pipeline.Stage, emit func(*item) error) error {
		for _, i := range order {
			if err := visit("source", int64(i)); err != nil {
				return err
			}
			if err := emit(l.make(int64(i))); err != nil {
				return err
			}
		}
		return nil
	})
	trade := func(_ context.Context, it *item) (*item, error) {
		if err := visit("map", it.index); err != nil {
			return it, err // The pipeline must not release it as a result too.
		}
		it.Release()
		return l.make(it.index), nil
	}
	mapped := pipeline.Map(p, "map", made, 1+rng.IntN(5), rng.IntN(4), trade)
	sorted := pipeline.Reorder(p, "reorder", mapped, rng.IntN(4), func(it *item) int64 {
		if err := visit("reorder", it.index); err != nil {
			panic(err)
		}
		return it.index
	})
	var got []int64
	pipeline.Sink(p, "sink", sorted, func(_ context.Context, it *item) error {
		if err := visit("sink", it.index); err != nil {
			return err
		}
		got = append(got, it.index)
		it.Release()
		return nil
	})
	err := p.Run(ctx)
	l.check(t)
	if !slices.Equal(got, upTo(len(got))) {
		t.Errorf("the sink got %v, want an unbroken run from 0", got)
	}
	return err
}
