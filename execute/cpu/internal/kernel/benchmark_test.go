package kernel

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/machine"
)

// BenchmarkLinear walks through more weights than any cache holds, as a pass does.
func BenchmarkLinear(b *testing.B) {
	for typ := BF16; typ < types; typ++ {
		if typ != E8M0 {
			b.Run(typ.String(), func(b *testing.B) { benchmarkLinear(b, typ) })
		}
	}
}

func benchmarkLinear(b *testing.B, typ Type) {
	r := rand.New(rand.NewPCG(5, 6))
	all := manyMatrices(b, r, typ)
	for _, s := range vectorSets() {
		for o := range device.Operands {
			if !s.Multiplies(o) {
				continue
			}
			for _, rows := range []int{1, 8, 64, 256, 576, 2048} {
				b.Run(fmt.Sprintf("%s/%s/rows=%d", s.Name, o, rows), func(b *testing.B) {
					product := products(b, r, s, o, rows)
					b.SetBytes(int64(typ.Bytes(benchmarkN * benchmarkK)))
					for i := 0; b.Loop(); i++ {
						product(all, i)
					}
					rate := 2 * benchmarkN * benchmarkK * float64(rows*b.N) / float64(b.Elapsed())
					b.ReportMetric(rate, "Gop/s")
					b.ReportMetric(100*rate/peakRate(s, o), "%peak")
				})
			}
		}
	}
}

const benchmarkN, benchmarkK = 1024, 2048

// manyMatrices returns 256 MiB of weights.
func manyMatrices(b *testing.B, r *rand.Rand, typ Type) Weights {
	w, _ := randomWeights(b, r, typ, benchmarkN, benchmarkK)
	matrices := 256 << 20 / len(w.Data)
	w.Data, w.N = huge(b, slices.Repeat(w.Data, matrices)), w.N*matrices
	w.scales.data = huge(b, slices.Repeat(w.scales.data, matrices))
	return w
}

// products returns a function that multiplies some rows by one of [manyMatrices].
func products(b *testing.B, r *rand.Rand, s *Set, o device.Operand, rows int) func(all Weights, nth int) {
	const n, k = benchmarkN, benchmarkK
	stride := device.Pad(o.Words(k)) | Panel
	block := BlockFor(o, rows, k)
	a := Rows{huge(b, normal(b, r, rows*stride, 1)), stride}
	for i := 0; i < rows && o != device.Float32; i++ {
		s.Round(a.From(i, 0).Data, normal(b, r, k, 1), o)
	}
	c := Rows{huge(b, spoilt(b, rows*(n+Panel))), n + Panel}
	scratch := huge(b, spoilt(b, block.Scratch(o)))
	return func(all Weights, nth int) {
		lo := nth * n % all.N
		s.Linear(c, a, o, rows, all.Slice(lo, lo+n), all.after(lo+n, all.Data), block, scratch)
	}
}

// huge copies v to memory like a job's, which has huge pages where it can.
func huge[T any](b *testing.B, v []T) []T {
	memory, err := machine.Alloc(max(len(device.Bytes(v)), 4<<20))
	if err != nil {
		b.Fatal(err)
	}
	b.Cleanup(func() { _ = machine.Free(memory) })
	return append(device.View[T](memory)[:0], v...)
}

// peakRate is the best of many short runs, in operations a nanosecond.
func peakRate(s *Set, o device.Operand) (best float64) {
	run, operations := s.Peak(o)
	for range 50 {
		start := time.Now()
		run()
		best = max(best, float64(operations)/float64(time.Since(start)))
	}
	return best
}
