package cpu

import (
	"maps"
	"math"
	"testing"

	"github.com/sluice/sluice/internal/device"
)

func TestRoutingChoosesAndWeighs(t *testing.T) {
	type weights = map[int32]float32
	plain := device.Routing{Experts: 4, Top: 2, Groups: 1, TopGroups: 1}
	with := func(change func(*device.Routing)) device.Routing {
		r := plain
		change(&r)
		return r
	}
	for name, test := range map[string]struct {
		device.Routing
		row  []float32
		want weights
	}{
		"the first of a tie": {plain, []float32{1, 2, 2, 2}, weights{1: 2, 2: 2}},
		"shares of the chosen": {
			with(func(r *device.Routing) { r.Normalize = true }), []float32{3, 0.5, 0, 1}, weights{0: 0.75, 3: 0.25},
		},
		"scores of zero": {
			with(func(r *device.Routing) { r.Normalize = true }), []float32{0, 0, 0, 0}, weights{0: 0, 1: 0},
		},
		"shares of the softmax": {
			with(func(r *device.Routing) { r.Softmax = true }), []float32{5, 5, 5, 5}, weights{0: 0.25, 1: 0.25},
		},
		"ranks that do not weigh": {
			with(func(r *device.Routing) { r.RanksAt = 4 }), []float32{1, 2, 3, 4, -1, -2, -3, -4}, weights{0: 1, 1: 2},
		},
		"the group with the best two": {
			with(func(r *device.Routing) { r.Groups = 2 }), []float32{9, 0, 5, 6}, weights{2: 5, 3: 6},
		},
		"given numbers, and scales": {
			with(func(r *device.Routing) { r.ChosenAt, r.ScalesAt = 4, 6 }),
			[]float32{1, 2, 3, 4, 2, 0, 10, 20, 30, 40}, weights{0: 10, 2: 90},
		},
	} {
		got := make([]device.Visit, test.Top)
		choose(&test.Routing, got, make([]device.Visit, test.Experts), test.row)
		chosen := weights{got[0].Expert: got[0].Weight, got[1].Expert: got[1].Weight}
		if !maps.Equal(chosen, test.want) || got[0].Expert > got[1].Expert {
			t.Errorf("%s: got %v, want %v", name, got, test.want)
		}
	}
}

func TestRoutingSpoilsARowThatIsNotSound(t *testing.T) {
	r := device.Routing{Experts: 2, Top: 1, Groups: 1, TopGroups: 1, ChosenAt: 2}
	for _, row := range [][]float32{{1, float32(math.Inf(-1)), 0}, {1, 2, 2}, {1, 2, -1}} {
		got := make([]device.Visit, 1)
		choose(&r, got, make([]device.Visit, 2), row)
		if got[0].Expert != 0 || !math.IsNaN(float64(got[0].Weight)) {
			t.Errorf("%v gives %v", row, got)
		}
	}
}
