package device

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/dtype"
)

// A ledger is a device that computes nothing. An operation needs as many bytes
// of workspace as its input is wide. The tests of package cpu cover completion,
// which takes a real stream.
type ledger struct {
	Device
	Stream
	plans, freed int
	allocated    []int
	lent         Buffer
	refusal      error
}

func (l *ledger) Plan(key Key) Plan {
	l.plans++
	return Plan{Workspace: key.Depth}
}

func (l *ledger) Alloc(size int) (Buffer, error) {
	if l.refusal != nil {
		return Buffer{}, l.refusal
	}
	l.allocated = append(l.allocated, size)
	return Buffer{Memory: l, Size: size}, nil
}

func (l *ledger) NewStream(Bounds) (Stream, error)       { return l, nil }
func (l *ledger) Traits() Traits                         { return Traits{} }
func (l *ledger) Launch(_ *Op, _ Plan, workspace Buffer) { l.lent = workspace }
func (l *ledger) Close()                                 {}
func (l *ledger) Host() []byte                           { return nil }

func (l *ledger) Free() error {
	l.freed++
	return nil
}

func (l *ledger) context(workspace int) *Context {
	c, _ := NewContext(l, Bounds{}, workspace)
	return c
}

// planned reports whether dispatching op made a new plan.
func (l *ledger) planned(t *testing.T, c *Context, op Op) bool {
	before := l.plans
	if err := c.Dispatch(&op); err != nil {
		t.Fatal(err)
	}
	return l.plans > before
}

func TestPlanCacheDropsTheLeastRecentlyUsed(t *testing.T) {
	l := &ledger{}
	c := l.context(0)
	planned := func(width int) bool { return l.planned(t, c, Op{Out: Tensor{Width: width}}) }
	for width := range planCacheSize {
		planned(width)
	}
	got := []bool{planned(0), planned(planCacheSize), planned(0), planned(2), planned(1)}
	if want := []bool{false, true, false, false, true}; !slices.Equal(got, want) || len(c.plans) != planCacheSize {
		t.Errorf("planned %v, want %v; %d plans are kept", got, want, len(c.plans))
	}
}

func TestWhatAPlanDependsOn(t *testing.T) {
	for name, c := range map[string]struct {
		op    Op
		fresh bool
	}{
		"rows in the same bucket": {Op{Rows: 5}, false},
		"an aligned address":      {Op{Rows: 8, Weights: [2]Matrix{{Buffer: Buffer{Offset: 4096 + 64}}}}, false},
		"the cache's address":     {Op{Rows: 8, Cache: Cache{Buffer: Buffer{Offset: 64}}}, false},
		"rows in the next bucket": {Op{Rows: 9}, true},
		"the kind":                {Op{Rows: 8, Kind: Gated}, true},
		"the input's stride":      {Op{Rows: 8, A: Tensor{Stride: 16}}, true},
		"the output's stride":     {Op{Rows: 8, Out: Tensor{Stride: 16}}, true},
		"the weights' type":       {Op{Rows: 8, Weights: [2]Matrix{{Type: dtype.F16}}}, true},
		"the cache's type":        {Op{Rows: 8, Cache: Cache{Type: dtype.F16}}, true},
		"alignment":               {Op{Rows: 8, Weights: [2]Matrix{1: {Buffer: Buffer{Offset: 8}}}}, true},
	} {
		l := &ledger{}
		dispatch := l.context(0)
		l.planned(t, dispatch, Op{Rows: 8})
		if got := l.planned(t, dispatch, c.op); got != c.fresh {
			t.Errorf("%s: planned again: %v", name, got)
		}
	}
}

func TestWorkspacesComeInClassesWithinTheBound(t *testing.T) {
	l := &ledger{}
	c := l.context(128 + 1024 + 2047)
	need := func(bytes int) error { return c.Dispatch(&Op{Kind: Linear, A: Tensor{Width: bytes}}) }
	for _, step := range [][2]int{{0, 0}, {100, 128}, {128, 128}, {513, 1024}, {1, 128}, {129, 1024}} {
		if err := need(step[0]); err != nil || l.lent.Size != step[1] {
			t.Errorf("for %d bytes: got %d (%v), want %d", step[0], l.lent.Size, err, step[1])
		}
	}
	err := need(1025)
	if err == nil || !strings.Contains(err.Error(), "linear: a workspace of 2048 bytes exceeds the 2047") {
		t.Errorf("over the bound: got %v", err)
	}
	if err := c.Close(); err != nil || !slices.Equal(l.allocated, []int{128, 1024}) || l.freed != 2 {
		t.Errorf("allocated %v and freed %d: %v", l.allocated, l.freed, err)
	}
}

func TestRefusedWorkspaceIsAnError(t *testing.T) {
	l := &ledger{refusal: errors.New("out of memory")}
	if err := l.context(64).Dispatch(&Op{A: Tensor{Width: 64}}); !errors.Is(err, l.refusal) {
		t.Errorf("got %v", err)
	}
}

func TestSliceStaysInsideItsBuffer(t *testing.T) {
	b := Buffer{Size: 100}.Slice(10, 20)
	if got := b.Slice(5, 15); got != (Buffer{Offset: 15, Size: 15}) {
		t.Errorf("got %+v", got)
	}
	for _, bad := range [][2]int{{-1, 5}, {5, -1}, {5, 16}} {
		func() {
			defer func() {
				if recover() == nil {
					t.Errorf("Slice%v did not panic", bad)
				}
			}()
			b.Slice(bad[0], bad[1])
		}()
	}
}

func TestBucketsWasteLittleAndStayInBounds(t *testing.T) {
	for _, c := range []struct{ fineness, live, most, want int }{
		{0, 0, 9, 0}, {0, 1, 9, 1}, {0, 3, 9, 4}, {0, 4, 9, 4}, {0, 5, 9, 8}, {0, 9, 9, 9}, {0, 1025, 4096, 2048},
		{3, 7, 99, 7}, {3, 16, 99, 16}, {3, 17, 99, 18}, {3, 1025, 4096, 1152}, {3, 2048, 4096, 2048},
	} {
		if got := (Traits{Fineness: c.fineness}).Bucket(c.live, c.most); got != c.want {
			t.Errorf("%+v: got %d", c, got)
		}
	}
}
