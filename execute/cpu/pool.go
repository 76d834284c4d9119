package cpu

import (
	"fmt"
	"runtime"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/execute/cpu/internal/kernel"
	"github.com/sluice/sluice/internal/machine"
)

// spinTime is how long an idle worker stays awake. Most gaps between operations
// are shorter than putting a thread to sleep and waking it; a longer wait is for
// the disk or for rows, and must leave the core to those stages.
const spinTime = 200 * time.Microsecond

// spinShare lets a worker stay awake for that part of the time that it has just
// worked, since the others may be a whole task behind it.
const spinShare = 4

// A work is numbered tasks that share no output.
type work interface {
	// do runs the tasks from one up to another.
	do(task, end, worker int)
}

// workers is a pool or, for a calculation, a model of a larger one.
type workers interface {
	// run does the tasks, up to batch of them at a time, and returns when all are done. A panic becomes an error.
	run(w work, tasks, batch int) error
	// yield lets other goroutines run, if they have nowhere else to.
	yield()
	close()
}

// A pool runs one work at a time. The goroutine that calls run is worker 0.
//
// Each worker starts on a range of its own, so that what it prefetches at the end of
// one task is what it reads in the next, and then helps with the others' ranges.
// Batches shrink towards the end of a range, so that the workers finish together.
type pool struct {
	work    work
	batch   atomic.Int64
	workers []worker
	round   atomic.Uint64
	pending atomic.Int64
	failure atomic.Pointer[error]
	closed  atomic.Bool
	ended   sync.WaitGroup
	crowded bool // The runtime has no processor besides the workers'.
	spins   bool // Each worker has a core, so one that waits keeps no other from running.
}

type worker struct {
	tasks  atomic.Uint64 // The low half is the first unclaimed task, and the high half is the end.
	asleep atomic.Bool
	alarm  chan struct{}
	_      [104]byte // This keeps workers out of each other's cache lines.
}

func newPool(threads int) workers {
	p := &pool{
		workers: make([]worker, threads),
		crowded: runtime.GOMAXPROCS(0) <= threads,
		spins:   threads <= machine.Threads(),
	}
	for id := range p.workers {
		p.workers[id].alarm = make(chan struct{}, 1)
	}
	for id := 1; id < threads; id++ {
		p.ended.Go(func() {
			var worked time.Duration
			for seen := uint64(0); !p.closed.Load(); {
				p.await(id, worked, func() bool { return p.round.Load() != seen })
				seen = p.round.Load()
				worked = p.drain(id)
			}
		})
	}
	return p
}

// rangeOf returns the tasks that a worker starts with.
func rangeOf(tasks, threads, worker int) (lo, hi int) {
	if worker >= tasks {
		return tasks, tasks
	}
	return share(tasks, min(tasks, threads), worker)
}

// assign gives out the ranges, and returns the number of workers that have one.
func (p *pool) assign(w work, tasks, batch int) (active int) {
	p.work = w
	p.batch.Store(int64(batch))
	p.pending.Store(int64(tasks))
	active = min(tasks, len(p.workers))
	for id := range active {
		lo, hi := rangeOf(tasks, len(p.workers), id)
		p.workers[id].tasks.Store(uint64(hi)<<32 | uint64(lo))
	}
	return active
}

func (p *pool) run(w work, tasks, batch int) error {
	active := p.assign(w, tasks, batch)
	if active > 1 {
		p.rouse(active)
	}
	p.await(0, p.drain(0), func() bool { return p.pending.Load() == 0 })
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

// drain does tasks until none is left, and returns how long that took.
func (p *pool) drain(id int) time.Duration {
	done, start := int64(0), time.Now()
	for i := range p.workers {
		from := &p.workers[(id+i)%len(p.workers)]
		for task, end := p.claim(from); task < end; task, end = p.claim(from) {
			p.guarded(task, end, id)
			done += int64(end - task)
		}
	}
	if done > 0 && p.pending.Add(-done) == 0 {
		p.workers[0].wake()
	}
	return time.Since(start)
}

func (p *pool) guarded(task, end, id int) {
	defer func() {
		if v := recover(); v != nil {
			err := fmt.Errorf("a CPU kernel panicked: %v\n%s", v, debug.Stack())
			p.failure.CompareAndSwap(nil, &err)
		}
	}()
	p.work.do(task, end, id)
}

func (p *pool) close() {
	p.closed.Store(true)
	p.rouse(len(p.workers))
	p.ended.Wait()
}

// claim takes a batch from the start of a worker's range, which may be empty.
func (p *pool) claim(w *worker) (task, end int) {
	for {
		tasks := w.tasks.Load()
		lo, hi := int(uint32(tasks)), int(tasks>>32)
		if lo >= hi {
			return 0, 0
		}
		n := min(int(p.batch.Load()), ceilDiv(hi-lo, 2))
		if w.tasks.CompareAndSwap(tasks, tasks+uint64(n)) {
			return lo, lo + n
		}
	}
}

// With a processor to spare, a yield would only move a worker to another thread, and leave its core idle meanwhile.
func (p *pool) yield() {
	if p.crowded {
		runtime.Gosched()
	}
}

// await returns once ready is true. Whoever makes it true must then call wake.
func (p *pool) await(id int, worked time.Duration, ready func() bool) {
	w := &p.workers[id]
	for start := time.Now(); p.spins && time.Since(start) < max(spinTime, worked/spinShare); p.yield() {
		for range 256 {
			if ready() {
				return
			}
			kernel.Pause()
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
