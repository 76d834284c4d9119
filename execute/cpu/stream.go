package cpu

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/sluice/sluice/internal/device"
)

// queueDepth lets a whole pass wait in the queue. If the launching goroutine
// had to be woken for each operation, it would take a core from the workers.
const queueDepth = 2048

type stream struct {
	queue   chan command
	ended   chan struct{}
	failure atomic.Pointer[error]

	processor *processor
	recording *recording // This is set while a recording is being made.
}

// A recording is launches with their buffers, plans and kernels resolved.
type recording struct{ launches []launch }

func (*recording) Free() error { return nil }

// A command is one of a launch, a replay, a new wave, a copy, an event to record or wait for, and a callback.
type command struct {
	op        *device.Op
	plan      *plan
	workspace device.Buffer
	replay    *recording
	wave      *device.Wave
	dst, src  []byte
	record    *event
	wait      *event
	recording uint64 // A wait is for this recording of its event.
	callback  device.Callback
}

func (p *processor) NewStream(device.Bounds) (device.Stream, error) {
	s := &stream{queue: make(chan command, queueDepth), ended: make(chan struct{}), processor: p}
	go s.serve()
	return s, nil
}

func (s *stream) newLaunch() launch {
	return launch{set: s.processor.set, threads: s.processor.threads}
}

func (s *stream) serve() {
	defer close(s.ended)
	var wave *device.Wave
	var running interface{ do(task, worker int) }
	var phases expertPhases
	eager := s.newLaunch()
	workers := newPool(s.processor.threads, func(task, worker int) { running.do(task, worker) })
	defer workers.close()
	run := func(l *launch) error {
		running = l
		l.Wave = wave
		l.Rows = l.Live(wave)
		if l.Kind != device.Experts {
			return workers.run(l.kind.tasks(l))
		}
		phases.prepare(l)
		for i := 0; i < len(phases) && l.Rows > 0; i++ {
			running = &phases[i]
			if err := workers.run(phases[i].ends[len(phases[i].ends)-1]); err != nil {
				return err
			}
		}
		return nil
	}
	for c := range s.queue {
		var failure error
		if first := s.failure.Load(); first != nil {
			failure = *first
		}
		switch {
		case c.callback != nil:
			c.callback.Complete(failure)
			workers.yield()
		case c.record != nil:
			c.record.complete(failure)
			workers.yield()
		case failure != nil:
		case c.wait != nil:
			failure = c.wait.await(c.recording)
		case c.op != nil:
			eager.bind(c.op, c.plan, c.workspace)
			failure = run(&eager)
		case c.replay != nil:
			for i := 0; i < len(c.replay.launches) && failure == nil && s.failure.Load() == nil; i++ {
				failure = run(&c.replay.launches[i])
			}
		case c.wave != nil:
			wave = c.wave
		default:
			copy(c.dst, c.src)
		}
		if failure != nil {
			s.Abort(failure)
		}
	}
}

func (s *stream) Upload(dst device.Buffer, src []byte) {
	s.queue <- command{dst: dst.Slice(0, len(src)).Host(), src: src}
}

func (s *stream) Download(dst []byte, src device.Buffer) {
	s.queue <- command{dst: dst, src: src.Slice(0, len(dst)).Host()}
}

func (s *stream) SetWave(w *device.Wave) { s.queue <- command{wave: w} }

func (s *stream) Launch(op *device.Op, p device.Plan, workspace device.Buffer) {
	if s.recording == nil {
		s.queue <- command{op: op, plan: p.Detail.(*plan), workspace: workspace}
		return
	}
	l := s.newLaunch()
	l.bind(op, p.Detail.(*plan), workspace)
	s.recording.launches = append(s.recording.launches, l)
}

func (s *stream) BeginRecording() { s.recording = &recording{} }

func (s *stream) EndRecording() (device.Recording, error) {
	r := s.recording
	s.recording = nil
	r.launches = slices.Clone(r.launches) // The clone lacks the spare room that append left.
	return r, nil
}

func (s *stream) Replay(r device.Recording) { s.queue <- command{replay: r.(*recording)} }

func (s *stream) Record(e device.Event) {
	e.(*event).recorded.Add(1)
	s.queue <- command{record: e.(*event)}
}

func (s *stream) Wait(e device.Event) {
	s.queue <- command{wait: e.(*event), recording: e.(*event).recorded.Load()}
}

func (s *stream) Call(c device.Callback) { s.queue <- command{callback: c} }

func (s *stream) Abort(cause error) { s.failure.CompareAndSwap(nil, new(cause)) }

func (s *stream) Close() {
	close(s.queue)
	<-s.ended
}

// An event counts its recordings, so that a wait is for the one that came
// before it, even if the event has been recorded again since.
type event struct {
	mu                  sync.Mutex
	changed             sync.Cond
	recorded, completed atomic.Uint64
	result              error
}

func (p *processor) NewEvent() device.Event {
	e := &event{}
	e.changed.L = &e.mu
	return e
}

func (e *event) complete(err error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.result = err
	e.completed.Add(1)
	e.changed.Broadcast()
}

func (e *event) await(recording uint64) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	for e.completed.Load() < recording {
		e.changed.Wait()
	}
	return e.result
}

func (e *event) Done() bool  { return e.completed.Load() == e.recorded.Load() }
func (e *event) Sync() error { return e.await(e.recorded.Load()) }
