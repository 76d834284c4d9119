package cpu

import (
	"sync"
	"time"

	"github.com/sluice/sluice/execute/cpu/internal/kernel"
	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/machine"
)

// limitBytes is more than a socket's caches hold.
const limitBytes = 1 << 30

func (p *processor) Limits(d time.Duration) (device.Limits, error) {
	set := p.set
	threads := p.threads
	limits := device.Limits{Arithmetic: map[string]float64{}}
	d /= time.Duration(device.Operands + 1)
	for o := range device.Operands {
		if set.Multiplies(o) {
			limits.Arithmetic[o.String()] = bestRate(threads, d, func(int) (func(), int) { return set.Peak(o) })
		}
	}
	size := limitBytes
	if spare, err := machine.SpareMemory(); err == nil {
		size = int(min(limitBytes, spare/2))
	}
	memory, err := machine.Alloc(size)
	if err != nil {
		return device.Limits{}, err
	}
	clear(memory) // Untouched pages are all one page of zeros.
	limits.Memory = bestRate(threads, d, func(thread int) (func(), int) {
		return reader(set, memory[size/threads*thread&^63:][:size/threads])
	})
	return limits, machine.Free(memory)
}

// reader reads the next part of memory at each call, in one stream, which a
// core's prefetcher follows best.
func reader(set *kernel.Set, memory []byte) (run func(), bytes int) {
	bytes = min(len(memory), 1<<20)
	at := 0
	return func() {
		set.Max(device.View[float32](memory[at:][:bytes]))
		at += bytes
		if at+bytes > len(memory) {
			at = 0
		}
	}, bytes
}

// bestRate is the highest rate that the threads reach together in any of several
// rounds. Other programs can only lower one.
func bestRate(threads int, d time.Duration, prepare func(thread int) (run func(), work int)) (best float64) {
	const rounds = 5
	runs, work := make([]func(), threads), 0
	for i := range runs {
		runs[i], work = prepare(i)
	}
	for range rounds {
		calls := make([]int, threads)
		start := time.Now()
		var running sync.WaitGroup
		for i, run := range runs {
			running.Go(func() {
				n := 0
				for ; n == 0 || time.Since(start) <= d/rounds; n++ {
					run()
				}
				calls[i] = n
			})
		}
		running.Wait()
		total := 0
		for _, n := range calls {
			total += n
		}
		best = max(best, float64(total)*float64(work)/time.Since(start).Seconds())
	}
	return best
}
