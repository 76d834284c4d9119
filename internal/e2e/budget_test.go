package e2e

import (
	"errors"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/sluice/sluice"
)

// streamMinimum is the smallest budget for a stream.
func streamMinimum(t *testing.T, g sluice.Generation) int64 {
	_, err := callerOf(g)(t.Context(), open(t, tiny, sluice.Options{Memory: 1}), slices.Values([][]int32{{1}}))
	return needed(t, err)
}

// otherWork is what takes memory on a model without running rows through it.
func otherWork(t *testing.T, m *sluice.Model) map[string]func() error {
	return map[string]func() error{
		"Plan": func() error {
			_, err := m.Plan(t.Context(), jobOf(t, "a"), sluice.Generation{MaxTokens: 2})
			return err
		},
		"Pack": func() error { return m.Pack(t.Context(), filepath.Join(t.TempDir(), "pack"), sluice.PackOptions{}) },
		"Tokenization": func() error {
			job := jobOf(t, "a")
			job.Output = filepath.Join(t.TempDir(), "out.parquet")
			_, err := m.Run(t.Context(), job, sluice.Tokenization{})
			return err
		},
	}
}

func TestOtherWorkIsRefusedWhereARunningCallLeavesNoRoom(t *testing.T) {
	g := sluice.Generation{MaxTokens: 2}
	m := open(t, tiny, sluice.Options{Memory: streamMinimum(t, g)})
	var taken atomic.Int64
	left := int64(-1)
	for r, err := range sluice.Stream(t.Context(), m, g, endless(&taken), tokens) {
		check(t, errors.Join(err, r.Err))
		if left < 0 {
			for _, work := range otherWork(t, m) {
				wantUsage(t, work(), "too small")
			}
			left = taken.Load() + 1 // So some rows are computed after the refusals.
		}
		left--
		if left == 0 {
			break
		}
	}
}

func TestOtherWorkHasTheModelLoadedAgainInLess(t *testing.T) {
	g := sluice.Generation{MaxTokens: 2}
	budget := streamMinimum(t, g) + 8<<20
	prompts := randomPrompts(200, 523)
	want := must(callerOf(g)(t.Context(), open(t, tiny, sluice.Options{}), slices.Values(prompts)))
	for _, running := range []bool{false, true} {
		m := watch(t, tiny, sluice.Options{Memory: budget})
		work := otherWork(t, m.Model)["Tokenization"] // Its Parquet writer takes over 5 MiB.
		source := func(yield func([]int32) bool) {
			for i, ids := range prompts {
				if i == len(prompts)/2 && running {
					if err := work(); err != nil {
						t.Error(err)
					}
				}
				if !yield(ids) {
					return
				}
			}
		}
		if !running {
			stream(t, m.Model, g)
			check(t, work())
		}
		got := must(callerOf(g)(t.Context(), m.Model, source))
		if !slices.EqualFunc(
			got,
			want,
			func(a, b any) bool { return a.(sluice.Completion).Text == b.(sluice.Completion).Text },
		) {
			t.Errorf("running %v: the results differ", running)
		}
		if s := m.stats.Load(); s.Loads < 2 {
			t.Errorf("running %v: %+v", running, s)
		}
	}
}

// Other work takes the rows' room for a moment, before it is refused or the model is loaded again.
func TestOtherWorkFailsNoRowOfAStream(t *testing.T) {
	g := sluice.Generation{MaxTokens: 2}
	for _, spare := range []int64{0, 8 << 20} {
		m := open(t, tiny, sluice.Options{Memory: streamMinimum(t, g) + spare})
		work := otherWork(t, m)["Tokenization"]
		answered := make(chan struct{}, 1)
		// A stream that holds another row would wait for room, so this one holds none.
		oneByOne := func(yield func([]int32) bool) {
			for yield([]int32{1, 2, 3}) {
				select {
				case <-answered:
				case <-t.Context().Done():
				}
			}
		}
		var others sync.WaitGroup
		var done atomic.Bool
		start := sync.OnceFunc(func() {
			others.Go(func() {
				defer done.Store(true)
				for range 20 {
					_ = work() // The tests above say when it is refused.
				}
			})
		})
		for r, err := range sluice.Stream(t.Context(), m, g, oneByOne, tokens) {
			if err := errors.Join(err, r.Err); err != nil {
				t.Errorf("with %d bytes to spare: %v", spare, err)
				break
			}
			start()
			if done.Load() {
				break
			}
			answered <- struct{}{}
		}
		others.Wait()
	}
}

func TestOtherWorkLeavesALoadThatHasRoom(t *testing.T) {
	m := watch(t, tiny, sluice.Options{})
	g := sluice.Generation{MaxTokens: 2}
	stream(t, m.Model, g)
	for _, work := range otherWork(t, m.Model) {
		check(t, work())
	}
	stream(t, m.Model, g, sluice.Text("a"))
	if s := m.stats.Load(); s.Loads != 1 {
		t.Errorf("%+v", s)
	}
}

func TestAStreamsRowThatIsOverTheBudgetIsAnErrorRow(t *testing.T) {
	g := sluice.Generation{MaxTokens: 2}
	long := sluice.Prompt{Text: strings.Repeat("the gate ", 500_000), Truncate: true}
	got := stream(
		t,
		open(t, tiny, sluice.Options{Memory: streamMinimum(t, g)}),
		g,
		sluice.Text("a"),
		long,
		sluice.Text("a"),
	)
	if got[0].Err != nil || got[2].Err != nil || got[1].Err == nil ||
		!strings.Contains(got[1].Err.Error(), "raise --memory") {
		t.Errorf("got %v, %v and %v", got[0].Err, got[1].Err, got[2].Err)
	}
	// At the smallest of these the KV cache has taken the room, and must give it back.
	for _, budget := range []int64{100 << 20, 256 << 20, 1 << 30} {
		got := stream(t, open(t, tiny, sluice.Options{Memory: budget}), g, sluice.Text("a"), long, sluice.Text("a"))
		if err := errors.Join(got[0].Err, got[1].Err, got[2].Err); err != nil || !got[1].Truncated {
			t.Errorf("in %d bytes: %v", budget, err)
		}
	}
}
