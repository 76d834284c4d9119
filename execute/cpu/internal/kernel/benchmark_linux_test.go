package kernel

import (
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// BenchmarkAgainstBF16 gives each quantised type's rate as a share of BF16's, with the kernels and
// the operand that a job takes by default. The two take turns and their median times on the processor
// are compared, so that other work on the machine matters little.
func BenchmarkAgainstBF16(b *testing.B) {
	s, r := Sets()[0], rand.New(rand.NewPCG(5, 6))
	reference := manyMatrices(b, r, BF16)
	for typ := Q80; typ < types; typ++ {
		b.Run(typ.String(), func(b *testing.B) {
			both := []Weights{manyMatrices(b, r, typ), reference}
			for _, rows := range []int{1, 8, 32, 256} {
				b.Run(fmt.Sprint("rows=", rows), func(b *testing.B) {
					runtime.LockOSThread()
					defer runtime.UnlockOSThread()
					product := products(b, r, s, s.Operand(typ), rows)
					var times [2][]time.Duration
					for i := 0; b.Loop(); i++ {
						for which, all := range both {
							start := threadTime(b)
							product(all, i)
							times[which] = append(times[which], threadTime(b)-start)
						}
					}
					ours := float64(slices.Sorted(slices.Values(times[0]))[b.N/2])
					b.ReportMetric(ours, "ns/op")
					b.ReportMetric(2*benchmarkN*benchmarkK*float64(rows)/ours, "Gop/s")
					b.ReportMetric(100*float64(slices.Sorted(slices.Values(times[1]))[b.N/2])/ours, "%bf16")
				})
			}
		})
	}
}

func threadTime(b *testing.B) time.Duration {
	var t unix.Timespec
	if err := unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &t); err != nil {
		b.Fatal(err)
	}
	return time.Duration(t.Nano())
}
