package cpu

import (
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/machine"
)

type callback func(error)

func (c callback) Complete(err error) { c(err) }

// hold stops a stream until the function that it returns is called.
func hold(s *rig) (release func()) {
	gate := make(chan struct{})
	s.Call(callback(func(error) { <-gate }))
	return func() { close(gate) }
}

func eachCompletion(t *testing.T, f func(*testing.T, *rig)) {
	for name, c := range map[string]device.Completion{
		"callback": device.ByCallback,
		"polling":  device.ByPolling,
		"blocking": device.ByBlocking,
	} {
		t.Run(name, func(t *testing.T) { f(t, newRig(t, KernelSets()[0], 3, c)) })
	}
}

// doubling returns an operation that doubles a tensor of ones, in many tasks.
func (r *rig) doubling() *device.Op {
	const rows, width = 16, 4096
	x := device.Tensor{Buffer: r.alloc(4 * rows * width), Width: width, Stride: width}
	r.Upload(x.Buffer, device.Bytes(slices.Repeat([]float32{1}, rows*width)))
	return &device.Op{Kind: device.Scale, Rows: rows, Out: x, A: x, Scalar: 2}
}

func TestWorkAndCallbacksRunInOrder(t *testing.T) {
	eachCompletion(t, func(t *testing.T, r *rig) {
		op := r.doubling()
		last := op.Out.Slice(op.Out.Size-4, 4)
		var got, want []float32
		// There are more callbacks than a context has events.
		for i, power := 0, float32(2); i < 100; i, power = i+1, 2*power {
			value := make([]float32, 1)
			check(t, r.Dispatch(op))
			r.Download(device.Bytes(value), last)
			r.Then(callback(func(error) { got = append(got, value[0]) }))
			want = append(want, power)
		}
		check(t, r.Finish())
		if !slices.Equal(got, want) {
			t.Errorf("got %v, want %v", got, want)
		}
	})
}

func TestAbortDropsWorkAndTellsEveryCallback(t *testing.T) {
	eachCompletion(t, func(t *testing.T, r *rig) {
		op := r.doubling()
		cause := errors.New("first")
		check(t, r.Finish())
		release := hold(r)
		check(t, r.Dispatch(op))
		r.Upload(op.Out.Buffer, make([]byte, 4))
		var told error
		r.Then(callback(func(err error) { told = err }))
		r.Abort(cause)
		r.Abort(errors.New("second"))
		release()
		if err := r.Finish(); !errors.Is(err, cause) || !errors.Is(told, cause) {
			t.Errorf("Finish gave %v and the callback %v, want the first cause", err, told)
		}
		if x := floats(op.Out.Buffer)[0]; x != 1 {
			t.Errorf("work ran after the abort, and left %v", x)
		}
	})
}

func TestKernelPanicIsAnError(t *testing.T) {
	eachCompletion(t, func(t *testing.T, r *rig) {
		op := r.doubling()
		op.Rows *= 2
		check(t, r.Dispatch(op))
		for range 2 {
			if err := r.Finish(); err == nil || !strings.Contains(err.Error(), "kernel panicked") {
				t.Errorf("got %v", err)
			}
		}
	})
}

func TestCloseWaitsForCallbacks(t *testing.T) {
	d, err := New("go", 2)
	check(t, err)
	for _, completion := range []device.Completion{device.ByCallback, device.ByPolling, device.ByBlocking} {
		c, calls := newContext(t, d, completion), 0
		for range 10 {
			c.Then(callback(func(error) { calls++ }))
		}
		check(t, c.Close())
		if calls != 10 {
			t.Errorf("strategy %d: %d of 10 callbacks ran", completion, calls)
		}
	}
}

func TestEventOrdersTwoStreams(t *testing.T) {
	a, b := newRig(t, "go", 1, device.ByCallback), newRig(t, "go", 1, device.ByCallback)
	e := a.device.NewEvent()
	shared := a.alloc(1)
	got := []byte{0}
	if !e.Done() || e.Sync() != nil {
		t.Error("a new event is not complete")
	}
	release := hold(a)
	a.Upload(shared, []byte{7})
	a.Record(e)
	b.Wait(e)
	b.Download(got, shared)
	time.Sleep(5 * time.Millisecond) // for b to run ahead, if it can
	if e.Done() {
		t.Error("the event completed before its work")
	}
	release()
	check(t, b.Finish())
	if got[0] != 7 || !e.Done() {
		t.Errorf("read %d; event done: %v", got[0], e.Done())
	}

	cause := errors.New("stop")
	a.Abort(cause)
	a.Record(e)
	b.Wait(e)
	if err := b.Finish(); !errors.Is(err, cause) || !errors.Is(e.Sync(), cause) {
		t.Errorf("the failure did not cross the event: got %v and %v", err, e.Sync())
	}
}

func TestWaitIsForTheRecordingBeforeIt(t *testing.T) {
	r := newRig(t, "go", 1, device.ByCallback)
	e := r.device.NewEvent()
	r.Record(e)
	check(t, e.Sync())
	release := hold(r)
	r.Wait(e)
	r.Record(e)
	release()
	check(t, r.Finish()) // hangs if the wait is for the second
}

type eachTask func(task, worker int)

func (f eachTask) do(task, end, worker int) {
	for ; task < end; task++ {
		f(task, worker)
	}
}

func TestPoolDoesEachTaskOnce(t *testing.T) {
	for threads := 1; threads <= 5; threads++ {
		var counts [40]int
		busy := make([]atomic.Bool, threads)
		p := newPool(threads)
		count := eachTask(func(task, worker int) {
			if busy[worker].Swap(true) {
				panic("two tasks share a worker's scratch")
			}
			counts[task]++
			busy[worker].Store(false)
		})
		for round := range 1000 {
			if round%100 == 0 {
				time.Sleep(2 * spinTime) // so that the workers must be woken
			}
			tasks := round % len(counts)
			check(t, p.run(count, tasks, 1+round%7))
			if want := slices.Repeat([]int{1}, tasks); !slices.Equal(counts[:tasks+1], append(want, 0)) {
				t.Fatalf("%d threads, %d tasks: counts %v", threads, tasks, counts)
			}
			clear(counts[:])
		}
		p.close()
	}
}

func TestPoolWakesEveryWorker(t *testing.T) {
	const threads = 3
	var arrived atomic.Int64
	p := newPool(threads)
	meet := eachTask(func(int, int) {
		arrived.Add(1)
		for deadline := time.Now().Add(time.Minute); arrived.Load() < threads; time.Sleep(spinTime) {
			if time.Now().After(deadline) {
				panic("the tasks do not run at once")
			}
		}
	})
	defer p.close()
	time.Sleep(20 * spinTime)
	check(t, p.run(meet, threads, 1))
}

func TestNewSaysWhatItAccepts(t *testing.T) {
	if _, err := New("mmx", 1); err == nil || !strings.Contains(err.Error(), strings.Join(KernelSets(), ", ")) {
		t.Errorf("an unknown kernel set gave %v", err)
	}
	if _, err := New("go", -1); err == nil {
		t.Error("a negative number of threads was accepted")
	}
}

func TestNewHasDefaults(t *testing.T) {
	for _, kernels := range []string{"", "auto"} {
		d, err := New(kernels, 0)
		check(t, err)
		if p := d.(*processor); p.set.Name != KernelSets()[0] || p.threads != machine.Threads() {
			t.Errorf("%q gave %s on %d threads", kernels, p.set.Name, p.threads)
		}
	}
}
