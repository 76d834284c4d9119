package cpu

import (
	"fmt"
	"runtime"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"
)

// spinTime is how long an idle worker stays awake. Most gaps between operations
// are shorter than putting a thread to sleep and waking it; a longer wait is for
// the disk or for rows, and must leave the core to those stages.
const spinTime = 200 * time.Microsecond

// spinShare lets a worker stay awake for that part of the time that it has just
// worked, since the others may be a whole task behind it.
const spinShare = 4

// A pool runs the numbered tasks of one operation at a time. The goroutine that
// calls run is worker 0.
//
// Each worker starts on a range of its own, so that what it prefetches at the
// end of one task is what it reads in the next, and then takes from the far end
// of the others' ranges.
type pool struct {
	do      func(task, worker int)
	workers []worker
	round   atomic.Uint64
	pending atomic.Int64
	failure atomic.Pointer[error]
	closed  atomic.Bool
	ended   sync.WaitGroup
	crowded bool // The runtime has no processor besides the workers'.
}

type worker struct {
	tasks  atomic.Uint64 // The low half is the first unclaimed task, and the high half is the end.
	asleep atomic.Bool
	alarm  chan struct{}
	_      [104]byte // This keeps workers out of each other's cache lines.
}

func newPool(threads int, do func(task, worker int)) *pool {
	p := &pool{do: do, workers: make([]worker, threads), crowded: runtime.GOMAXPROCS(0) <= threads}
	for id := range p.workers {
		p.workers[id].alarm = make(chan struct{}, 1)
	}
	for id := 1; id < threads; id++ {
		p.ended.Go(func() {
			var worked time.Duration
			for seen := uint64(0); !p.closed.Load(); {
				p.await(id, worked, func() bool { return p.round.Load() != seen })
				seen = p.round.Load()
				worked = p.work(id)
			}
		})
	}
	return p
}

// run does the tasks and returns when all are done. A panic becomes an error.
func (p *pool) run(tasks int) error {
	p.pending.Store(int64(tasks))
	active := min(tasks, len(p.workers))
	for id := range active {
		lo, hi := share(tasks, active, id)
		p.workers[id].tasks.Store(uint64(hi)<<32 | uint64(lo))
	}
	if active > 1 {
		p.rouse(active)
	}
	p.await(0, p.work(0), func() bool { return p.pending.Load() == 0 })
	if err := p.failure.Swap(nil); err != nil {
		return *err
	}
	return nil
}

func (p *pool) rouse(workers int) {
	p.round.Add(1)
	for id := 1; id < workers; id++ {
		p.workers[id].wake()
	}
}

// work does tasks until none is left, and returns how long that took.
func (p *pool) work(id int) time.Duration {
	done, start := int64(0), time.Now()
	for i := range p.workers {
		from := &p.workers[(id+i)%len(p.workers)]
		for task, ok := from.claim(i == 0); ok; task, ok = from.claim(i == 0) {
			p.guarded(task, id)
			done++
		}
	}
	if done > 0 && p.pending.Add(-done) == 0 {
		p.workers[0].wake()
	}
	return time.Since(start)
}

func (p *pool) guarded(task, id int) {
	defer func() {
		if v := recover(); v != nil {
			err := fmt.Errorf("a CPU kernel panicked: %v\n%s", v, debug.Stack())
			p.failure.CompareAndSwap(nil, &err)
		}
	}()
	p.do(task, id)
}

func (p *pool) close() {
	p.closed.Store(true)
	p.rouse(len(p.workers))
	p.ended.Wait()
}

// claim takes the first or the last of w's unclaimed tasks.
func (w *worker) claim(first bool) (task int, ok bool) {
	for {
		tasks := w.tasks.Load()
		lo, hi := int(uint32(tasks)), int(tasks>>32)
		switch {
		case lo >= hi:
			return 0, false
		case first && w.tasks.CompareAndSwap(tasks, tasks+1):
			return lo, true
		case !first && w.tasks.CompareAndSwap(tasks, tasks-1<<32):
			return hi - 1, true
		}
	}
}

// yield lets other goroutines run, if they have nowhere else to. Otherwise it would
// only move a worker to another thread, and leave its core idle meanwhile.
func (p *pool) yield() {
	if p.crowded {
		runtime.Gosched()
	}
}

// await returns once ready is true. Whoever makes it true must then call wake.
func (p *pool) await(id int, worked time.Duration, ready func() bool) {
	w := &p.workers[id]
	for start := time.Now(); time.Since(start) < max(spinTime, worked/spinShare); p.yield() {
		for range 4096 {
			if ready() {
				return
			}
		}
	}
	for w.asleep.Store(true); !ready(); {
		<-w.alarm
	}
	w.asleep.Store(false)
}

func (w *worker) wake() {
	if w.asleep.Load() {
		select {
		case w.alarm <- struct{}{}:
		default:
		}
	}
}
