package pipeline_test

import (
	"context"
	"errors"
	"slices"
	"testing"

	"github.com/sluice/sluice/pipeline"
)

// A row is an item that may have failed, and may have a number.
type row struct {
	*item
	err      error
	number   int64
	numbered bool
}

func (r *row) Failure() error            { return r.err }
func (r *row) ItemNumber() (int64, bool) { return r.number, r.numbered }

func TestItemsAreAskedOnlyWhatTheyCanAnswer(t *testing.T) {
	r := &row{item: &item{}, err: errBoom, number: 7, numbered: true}
	pipeline.Release(r)
	number, ok := pipeline.NumberOf(r)
	err := pipeline.FailureOf(r)
	if number != 7 || !ok || !errors.Is(err, errBoom) || r.released.Load() != 1 {
		t.Errorf("got number %d (%v), failure %v and %d releases", number, ok, err, r.released.Load())
	}

	for _, v := range []any{nil, 3, (*row)(nil), &row{item: &item{}}} {
		pipeline.Release(v)
		_, ok := pipeline.NumberOf(v)
		if err := pipeline.FailureOf(v); ok || err != nil {
			t.Errorf("%#v: numbered is %v and the failure is %v, want neither", v, ok, err)
		}
	}
}

func TestFilter(t *testing.T) {
	for _, failAt := range []int64{-1, 5} {
		var l ledger
		p := pipeline.New()
		even := pipeline.Filter(p, "even", l.source(p, 2, upTo(9)...), func(_ context.Context, it *item) (bool, error) {
			if it.index == failAt {
				return true, errBoom
			}
			return it.index%2 == 0, nil
		})
		got := collect(p, even)
		err := p.Run(t.Context())
		l.check(t)
		if failAt >= 0 && !errors.Is(err, errBoom) {
			t.Errorf("Run returned %v, want the error of keep", err)
		}
		if failAt < 0 && (err != nil || !slices.Equal(*got, []int64{0, 2, 4, 6, 8})) {
			t.Errorf("got %v and %v, want the even items in order", *got, err)
		}
	}
}
