package suite

import (
	"bytes"
	"fmt"
	"math"
	"slices"

	"github.com/sluice/sluice/internal/device"
)

// A reducer is the reference of a [device.Reduction]. It gets one column of the tokens from a position on.
type reducer func(column []float64, first int) float64

func reductionChecks() (checks []Check) {
	reducers := [...]reducer{
		device.Mean:        func(c []float64, _ int) float64 { return sum(c) / float64(len(c)) },
		device.MeanSqrtLen: func(c []float64, _ int) float64 { return sum(c) / math.Sqrt(float64(len(c))) },
		device.WeightedMean: func(c []float64, first int) float64 {
			weights := each(len(c), func(i int) float64 { return float64(first + i + 1) })
			return dot(c, weights) / sum(weights)
		},
		device.Largest:  func(c []float64, _ int) float64 { return slices.Max(c) },
		device.FirstRow: func(c []float64, _ int) float64 { return c[0] },
		device.LastRow:  func(c []float64, _ int) float64 { return c[len(c)-1] },
	}
	for how, want := range reducers {
		for _, first := range []int{0, 1, 3} {
			body := func(r *rig) { reduce(r, device.Reduction(how), first, want) }
			checks = append(checks, check(fmt.Sprintf("reduce/%d/from_%d", how, first), body))
		}
	}
	return checks
}

// reduce pools the same sequences in two orders, the second time from a recording.
func reduce(r *rig, how device.Reduction, first int, reference reducer) {
	const width, rows = 37, 50
	lengths := []int{1, 2, 40}
	values := each(len(lengths), func(s int) [][]float64 { return r.normal(lengths[s], width, 1) })
	out := blank(device.Float32, width)
	ops := []device.Op{{
		Kind:      device.Reduce,
		Reduction: how,
		First:     first,
		Rows:      len(lengths) + 1,
		Covers:    device.SampleRows,
		A:         r.tensor(out, rows),
		Out:       r.tensor(out, len(lengths)+1),
	}}
	var recording device.Recording
	results := make([][]byte, len(lengths))
	for _, order := range [][]int{{0, 1, 2}, {2, 1}} {
		wave := &device.Wave{Samples: make([]device.Sample, len(order))}
		a := each(len(order), func(i int) []float64 { return values[order[i]][0] })
		for i, s := range order {
			wave.Samples[i].Others.Row = len(a)
			wave.Samples[i].Others.Count = lengths[s] - 1
			a = append(a, values[s][1:]...)
		}
		wave.Tokens = make([]int32, len(a))
		r.dispatch.SetWave(wave)
		r.dispatch.Upload(ops[0].A.Buffer, out.image(rows, filled(device.Float32, a).rows))
		r.dispatch.Upload(ops[0].Out.Buffer, poison(ops[0].Out.Size))
		if recording == nil {
			recording = r.record(ops)
		} else {
			r.dispatch.Replay(recording)
		}
		for i, row := range r.results(out, ops[0].Out.Buffer, len(order), false) {
			s, want := order[i], make([]float64, width)
			for c := 0; c < width && first < lengths[s]; c++ {
				column := each(lengths[s]-first, func(token int) float64 { return values[s][first+token][c] })
				want[c] = reference(column, first)
			}
			compare(fmt.Sprint("sequence ", s), out.values(row), want, rounding, device.Float32)
			if results[s] != nil && !bytes.Equal(row, results[s]) {
				fail("sequence %d has other bits in another wave", s)
			}
			results[s] = row
		}
	}
}
