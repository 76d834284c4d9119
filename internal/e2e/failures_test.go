package e2e

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/execute"
	"github.com/sluice/sluice/pipeline"
)

func sourceOf[T any](p *pipeline.Pipeline, items ...T) *pipeline.Chan[T] {
	return pipeline.Source(p, "source", 0, func(_ *pipeline.Stage, emit func(T) error) error {
		for _, item := range items {
			if err := emit(item); err != nil {
				return err
			}
		}
		return nil
	})
}

func collected[T any](p *pipeline.Pipeline, items *pipeline.Chan[T]) *[]T {
	all := new([]T)
	pipeline.Sink(p, "collect", items, func(_ context.Context, item T) error {
		*all = append(*all, item)
		return nil
	})
	return all
}

func TestAFailedRowStaysFailedThroughAChain(t *testing.T) {
	errMine := errors.New("not this one")
	prompts := []sluice.Prompt{
		sluice.Text("fine"), sluice.Text(strings.Repeat("zq ", 100)), sluice.Text("\xff"),
		sluice.Fail(errMine), sluice.Skip(), sluice.Text("fine too"),
	}
	kinds := []error{nil, sluice.ErrTooLong, sluice.ErrBadPrompt, sluice.ErrRejected, sluice.ErrSkipped, nil}
	type first = sluice.Result[sluice.Prompt, sluice.Completion]
	m := watch(t, tiny, sluice.Options{MaxContext: 64})
	g := sluice.Generation{MaxTokens: 3}
	asked := 0

	p := pipeline.New()
	answers := sluice.Stage(p, m.Model, g, sourceOf(p, prompts...), itself)
	got := collected(p, sluice.Stage(p, m.Model, g, answers, func(r first) sluice.Prompt {
		asked++
		return sluice.Text(r.Output.Text)
	}))
	check(t, p.Run(t.Context()))

	if len(*got) != len(prompts) || asked != 2 || !errors.Is((*got)[3].Err, errMine) {
		t.Fatalf("the second prompt function was called %d times, for %+v", asked, *got)
	}
	for i, r := range *got {
		_, typed := errors.AsType[*sluice.RowError](r.Err)
		failed := kinds[i] != nil
		if !errors.Is(r.Err, kinds[i]) || typed != failed || (len(r.Output.Tokens) == 0) != failed {
			t.Errorf("row %d is %+v, and should have the error %v", i, r, kinds[i])
		}
	}
	if s := m.stats.Load(); s.Rows != 12 || s.RowErrors != 6 {
		t.Errorf("a skipped row is no error, and the counts are %+v", s)
	}
}

// A parcel is an input that counts its releases.
type parcel struct {
	number   int
	releases atomic.Int32
}

func (p *parcel) Release() { p.releases.Add(1) }

func (p *parcel) prompt() sluice.Prompt { return tokens([]int32{int32(p.number % 500), 7}) }

// A parcelSource makes parcels without end, and remembers them.
type parcelSource struct {
	mu   sync.Mutex
	made []*parcel
}

func (s *parcelSource) all(yield func(*parcel) bool) {
	for {
		s.mu.Lock()
		next := &parcel{number: len(s.made)}
		s.made = append(s.made, next)
		s.mu.Unlock()
		if !yield(next) {
			return
		}
	}
}

// wantReleased checks that the parcels from the given one on were each released once, and the others never.
func (s *parcelSource) wantReleased(t *testing.T, from int) {
	t.Helper()
	s.mu.Lock()
	defer s.mu.Unlock()
	for i, p := range s.made {
		if got := p.releases.Load(); got > 1 || (got == 1) != (i >= from) {
			t.Fatalf("parcel %d of %d was released %d times, and %d were answered", i, len(s.made), got, from)
		}
	}
}

func TestAStreamThatStopsEarlyNamesAndReleasesWhatItTook(t *testing.T) {
	for _, how := range []string{"break", "cancel", "close"} {
		m := open(t, tiny, sluice.Options{Memory: 48 << 20})
		ctx, cancel := context.WithCancel(t.Context())
		var source parcelSource
		var accounted []*parcel
		note := sluice.OnUnanswered(func(p *parcel) { accounted = append(accounted, p) })
		answered := 0
		for r, err := range sluice.Stream(ctx, m, sluice.Generation{MaxTokens: 2}, source.all, (*parcel).prompt, note) {
			if err != nil {
				break
			}
			accounted = append(accounted, r.Input)
			answered++
			if answered == 5 && how == "break" {
				break
			} else if answered == 5 && how == "cancel" {
				cancel()
			} else if answered == 5 {
				check(t, m.Close())
			}
		}
		cancel()
		source.wantReleased(t, answered)
		if !slices.Equal(accounted, source.made) || answered == len(accounted) {
			t.Errorf("%s: of %d inputs, %d were answered and %d named",
				how, len(source.made), answered, len(accounted)-answered)
		}
	}
}

func TestAStageThatIsStoppedReleasesEveryInputOnce(t *testing.T) {
	errEnough := errors.New("enough")
	m := open(t, tiny, sluice.Options{Memory: 48 << 20})
	g := sluice.Generation{MaxTokens: 2}
	type first = sluice.Result[*parcel, sluice.Completion]
	for _, c := range []struct{ kept, panicAt int }{{0, -1}, {3, -1}, {70, -1}, {-1, 0}, {-1, 90}} {
		var source parcelSource
		p := pipeline.New()
		parcels := pipeline.Source(p, "parcels", 2, func(_ *pipeline.Stage, emit func(*parcel) error) (err error) {
			source.all(func(next *parcel) bool {
				err = emit(next)
				return err == nil
			})
			return err
		})
		answers := sluice.Stage(p, m, g, parcels, (*parcel).prompt)
		again := sluice.Stage(p, m, g, answers, func(r first) sluice.Prompt {
			if r.Input.number == c.panicAt {
				panic(errEnough)
			}
			return r.Input.prompt()
		})
		kept := 0
		pipeline.Sink(p, "keep", again, func(context.Context, sluice.Result[first, sluice.Completion]) error {
			if kept == c.kept {
				return errEnough
			}
			kept++
			return nil
		})
		if err := p.Run(t.Context()); !errors.Is(err, errEnough) {
			t.Fatal(err)
		}
		source.wantReleased(t, kept)
	}
}

func TestAStageThatWaitsForRoomStopsWhenAnotherRunsOutOfMemory(t *testing.T) {
	var taken atomic.Int64
	p := pipeline.New()
	rows := pipeline.Source(p, "rows", 0, func(_ *pipeline.Stage, emit func([]int32) error) error {
		for ids := range endless(&taken) {
			if err := emit(ids); err != nil {
				return err
			}
		}
		return nil
	})
	m := open(t, tiny, sluice.Options{Memory: 34 << 20, Threads: 1, MaxContext: 64})
	results := sluice.Stage(p, m, sluice.Generation{MaxTokens: 1}, rows, tokens)
	short := &execute.MemoryError{Needed: 2, Budget: 1}
	p.Go("another", func(s *pipeline.Stage) error {
		if _, ok, err := results.Recv(s); !ok {
			return err
		}
		for p.Stats()[1].Blocked < 20*time.Millisecond { // That is the stage which admits the rows.
			time.Sleep(time.Millisecond)
		}
		return short
	})
	if err := p.Run(t.Context()); !errors.Is(err, short) {
		t.Error(err)
	}
}
