package e2e

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/fstest"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/execute"
	"github.com/sluice/sluice/pipeline"
	"github.com/sluice/sluice/stages"
)

// A scripted task lets a test say what a row asks of the model. It gives the positions that it was shown.
type scripted struct {
	needs stages.Needs
	start func(*stages.Sequence)
	take  func(*stages.Sequence, stages.Outcome) bool
}

type scriptedRow struct {
	scripted
	positions []int
}

func (scripted) OutputOf(row *stages.Row) []int { return row.Output.([]int) }

func (s scripted) Prepare(*stages.Model) (*stages.Spec, error) {
	start := func(_ *stages.Row, q *stages.Sequence) (stages.Computation, error) {
		if s.start != nil {
			s.start(q)
		}
		return &scriptedRow{scripted: s}, nil
	}
	return &stages.Spec{Name: "scripted", Needs: s.needs, Method: stages.Method{NewTokens: 3, Start: start}}, nil
}

func (r *scriptedRow) Take(q *stages.Sequence, o stages.Outcome) (bool, error) {
	r.positions = append(r.positions, o.Position)
	return r.take(q, o), nil
}

func (r *scriptedRow) Output(*stages.Row) (any, error) { return r.positions, nil }

func TestATasksMistakeFailsItsRowAndNotTheModel(t *testing.T) {
	m := watch(t, tiny, sluice.Options{})
	appending := func(token int32) func(*stages.Sequence, stages.Outcome) bool {
		return func(q *stages.Sequence, _ stages.Outcome) bool {
			q.Tokens = append(q.Tokens, token)
			return false
		}
	}
	for want, task := range map[string]scripted{
		"panic":            {take: nil},
		"must end the row": {take: func(*stages.Sequence, stages.Outcome) bool { return false }},
		"at most 3":        {take: appending(1)},
		"vocabulary":       {take: appending(1 << 20)},
		"more probes":      {start: func(q *stages.Sequence) { q.Sample.Probes = []int32{1} }},
		"all tokens":       {start: func(q *stages.Sequence) { q.Targets = []int32{1, 2} }},
		"no tokens":        {start: func(q *stages.Sequence) { q.Tokens = nil }},
	} {
		if err := stream(t, m.Model, task, tokens([]int32{5, 6}))[0].Err; !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	if loads := m.stats.Load().Loads; loads != 1 {
		t.Errorf("the model was loaded %d times", loads)
	}
	unknown := scripted{needs: stages.Needs{Head: execute.Hidden, Tokens: stages.All}}
	_, err := gather(sluice.Stream(t.Context(), m.Model, unknown, slices.Values([][]int32{{1}}), tokens))
	wantUsage(t, err, "hidden states")
}

func TestATaskMayEndARowBeforeItsLastTarget(t *testing.T) {
	task := scripted{
		needs: stages.Needs{Tokens: stages.All},
		start: func(q *stages.Sequence) { q.Targets = q.Tokens },
		take:  func(_ *stages.Sequence, o stages.Outcome) bool { return o.Position == 2 },
	}
	row := tokens([]int32{5, 6, 7, 8, 9})
	for _, r := range stream(t, open(t, tiny, sluice.Options{}), task, row, row, row) {
		if r.Err != nil || !slices.Equal(r.Output, []int{1, 2}) {
			t.Errorf("got %+v", r)
		}
	}
}

func TestAJobReadsItsTableAndItsModelFromFileSystems(t *testing.T) {
	g := sluice.Generation{MaxTokens: 4, Temperature: 1}
	job := jobOf(t, "one", "two", "three")
	generate(t, open(t, tiny, sluice.Options{}), job, g)
	want := must(os.ReadFile(job.Output))

	job.FS = fstest.MapFS{"rows/in.jsonl": {Data: must(os.ReadFile(job.Inputs[0]))}}
	job.Inputs = []string{"rows"}
	job.Overwrite = false
	m := open(t, "gqa", sluice.Options{FS: os.DirFS("testdata/models")})
	if _, report := generate(t, m, job, g); !report.AlreadyFinished {
		t.Error("the same bytes from elsewhere made another job")
	}
	job.Overwrite = true
	generate(t, m, job, g)
	if got := must(os.ReadFile(job.Output)); string(got) != string(want) {
		t.Errorf("got\n%s\nand from the disk\n%s", got, want)
	}
}

// A panicking task fails as its output is taken.
type panicking struct{ sluice.Generation }

func (panicking) OutputOf(*stages.Row) int { panic("no output") }

func TestAPanicInOutputOfIsTheErrorOfTheRun(t *testing.T) {
	// A slow listener gives the other stages time to fail first.
	m := open(t, tiny, sluice.Options{Memory: 48 << 20, Stats: func(sluice.Stats) { time.Sleep(20 * time.Millisecond) }})
	for range 3 {
		var taken atomic.Int64
		_, err := callerOf[int](panicking{sluice.Generation{MaxTokens: 1}})(t.Context(), m, endless(&taken))
		if _, ok := errors.AsType[*pipeline.PanicError](err); !ok {
			t.Fatalf("got %v, want the panic", err)
		}
	}
}
