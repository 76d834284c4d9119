package cpu

import (
	"runtime"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/execute"
	"github.com/sluice/sluice/execute/cpu/internal/kernel"
	"github.com/sluice/sluice/internal/device"
)

// barrier is what the model charges for starting a phase and waiting for its end. It is assumed: about
// a hundred cache lines cross between cores, one after another.
const barrier = 10 * time.Microsecond

// A Cost is the time that some tasks took in all, and the length of their critical path.
type Cost struct{ Work, Path time.Duration }

// A PoolModel stands in for a pool of any size. It runs every task on one thread, in the batches and the
// order that the pool's own rules give, and charges its time to the worker that would have taken it.
type PoolModel struct {
	// Costs is by the kind of wave, and then by the operations of a phase.
	Costs map[string]map[string]Cost

	pool    pool
	touched Cost // This is charged once the next phase has shown the kind of its wave.
	wave    string
	idle    time.Time // The last phase ended then.
}

// NewModelled returns a device whose streams run on a model of so many workers.
func NewModelled(threads int) (execute.Device, *PoolModel) {
	m := &PoolModel{Costs: map[string]map[string]Cost{"prefill": {}, "decode": {}}}
	m.pool.workers = make([]worker, threads)
	return &processor{kernel.Sets()[0], threads, func(int) workers { return m }}, m
}

func (m *PoolModel) run(w work, tasks, batch int) error {
	p, ok := w.(*phase)
	if !ok {
		start := time.Now()
		m.touched = m.schedule(w, tasks, batch)
		if !m.idle.IsZero() {
			m.idle = m.idle.Add(time.Since(start))
		}
		return nil
	}
	wave := p.chains[0].first.Wave
	if wave == nil { // The lane's vectors are being loaded.
		w.do(0, tasks, 0)
		return nil
	}
	if !m.idle.IsZero() {
		serial := time.Since(m.idle)
		m.charge("between phases", Cost{serial, serial})
	}
	m.wave = kindOf(wave)
	if m.touched != (Cost{}) {
		m.charge("first touch", m.touched)
		m.touched = Cost{}
	}
	if tasks > 0 {
		names := strings.Fields(describe([]phase{*p}))
		m.charge(strings.Join(slices.Compact(names), " "), m.schedule(w, tasks, batch))
	}
	m.idle = time.Now()
	return nil
}

func kindOf(wave *device.Wave) string {
	if len(wave.Tokens) > len(wave.Samples) {
		return "prefill"
	}
	return "decode"
}

func (m *PoolModel) schedule(w work, tasks, batch int) (cost Cost) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	all := m.pool.workers
	clocks := make([]time.Duration, m.pool.assign(w, tasks, batch))
	for done := 0; done < tasks; {
		id := slices.Index(clocks, slices.Min(clocks))
		task, end := 0, 0
		for i := id; task == end; i++ {
			task, end = m.pool.claim(&all[i%len(all)])
		}
		start := threadTime()
		w.do(task, end, id)
		took := threadTime() - start
		clocks[id] += took
		cost.Work += took
		done += end - task
	}
	cost.Path = slices.Max(clocks)
	if len(clocks) > 1 {
		cost.Path += barrier
	}
	return cost
}

func threadTime() time.Duration {
	var t unix.Timespec
	if err := unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &t); err != nil {
		panic(err)
	}
	return time.Duration(t.Nano())
}

func (m *PoolModel) charge(name string, c Cost) {
	before := m.Costs[m.wave][name]
	m.Costs[m.wave][name] = Cost{before.Work + c.Work, before.Path + c.Path}
}

func (m *PoolModel) yield() {}
func (m *PoolModel) close() {}
