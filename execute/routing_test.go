package execute

import (
	"math"
	"slices"
	"testing"
)

func TestRoutingChoosesAndWeighs(t *testing.T) {
	plain := routing{count: 4, top: 2, groups: 1, topGroups: 1}
	with := func(change func(*routing)) routing {
		r := plain
		change(&r)
		return r
	}
	for name, test := range map[string]struct {
		routing
		row  []float32
		want []choice
	}{
		"the first of a tie": {plain, []float32{1, 2, 2, 2}, []choice{{1, 2}, {2, 2}}},
		"shares of the chosen": {
			with(func(r *routing) { r.normalize = true }), []float32{3, 0.5, 0, 1}, []choice{{0, 0.75}, {3, 0.25}},
		},
		"scores of zero": {
			with(func(r *routing) { r.normalize = true }), []float32{0, 0, 0, 0}, []choice{{0, 0}, {1, 0}},
		},
		"shares of the softmax": {
			with(func(r *routing) { r.softmax = true }), []float32{5, 5, 5, 5}, []choice{{0, 0.25}, {1, 0.25}},
		},
		"ranks that do not weigh": {
			with(func(r *routing) { r.ranksAt = 4 }), []float32{1, 2, 3, 4, -1, -2, -3, -4}, []choice{{0, 1}, {1, 2}},
		},
		"the group with the best two": {
			with(func(r *routing) { r.groups = 2 }), []float32{9, 0, 5, 6}, []choice{{2, 5}, {3, 6}},
		},
		"given numbers, and scales": {
			with(func(r *routing) { r.chosenAt, r.scalesAt = 4, 6 }),
			[]float32{1, 2, 3, 4, 2, 0, 10, 20, 30, 40}, []choice{{0, 10}, {2, 90}},
		},
	} {
		got := make([]choice, test.top)
		test.choose(got, make([]choice, test.count), test.row)
		if !slices.Equal(got, test.want) {
			t.Errorf("%s: got %v, want %v", name, got, test.want)
		}
	}
}

func TestRoutingSpoilsARowThatIsNotSound(t *testing.T) {
	r := routing{count: 2, top: 1, groups: 1, topGroups: 1, chosenAt: 2}
	for _, row := range [][]float32{{1, float32(math.Inf(-1)), 0}, {1, 2, 2}, {1, 2, -1}} {
		got := make([]choice, 1)
		r.choose(got, make([]choice, 2), row)
		if got[0].expert != 0 || !math.IsNaN(float64(got[0].weight)) {
			t.Errorf("%v gives %v", row, got)
		}
	}
}
