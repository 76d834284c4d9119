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

// eagerLaunches is the most that wait to be fused, outside a recording.
const eagerLaunches = 32

type stream struct {
	queue   chan command
	ended   chan struct{}
	failure atomic.Pointer[error]

	processor *processor
	recording *recording // This is set while a recording is being made.
	touches   touches

	// These belong to the goroutine that serves the queue.
	workers workers
	wave    *device.Wave
	experts expertPass
}

// A recording is launches with their buffers, plans and kernels resolved, in the phases that they run in.
type recording struct {
	launches []launch
	phases   []phase
}

func (*recording) Free() error { return nil }

// A command is one of a launch, a replay, a new wave, a touch, a copy,
// an event to record or wait for, and a callback.
type command struct {
	op        *device.Op
	plan      *plan
	workspace device.Buffer
	replay    *recording
	wave      *device.Wave
	touches   *touches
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

func (s *stream) newLaunch(op *device.Op, p *plan, workspace device.Buffer) launch {
	l := launch{set: s.processor.set, threads: s.processor.threads}
	l.bind(op, p, workspace)
	return l
}

func (s *stream) serve() {
	defer close(s.ended)
	s.workers = s.processor.newWorkers(s.processor.threads)
	defer s.workers.close()
	eager, room := make([]launch, 0, eagerLaunches), roomForPhases(eagerLaunches)
	for c := range s.queue {
		if c.op != nil {
			eager = append(eager, s.newLaunch(c.op, c.plan, c.workspace))
			// Launches that are queued together are fused, as they would be in a recording.
			if len(s.queue) > 0 && len(eager) < eagerLaunches {
				continue
			}
		}
		s.run(fuse(room, eager))
		eager = eager[:0]
		if c.op == nil {
			s.obey(c)
		}
	}
}

// obey carries out any command but a launch.
func (s *stream) obey(c command) {
	var failure error
	if first := s.failure.Load(); first != nil {
		failure = *first
	}
	switch {
	case c.callback != nil:
		c.callback.Complete(failure)
		s.workers.yield()
	case c.record != nil:
		c.record.complete(failure)
		s.workers.yield()
	case failure != nil:
	case c.wait != nil:
		if err := c.wait.await(c.recording); err != nil {
			s.Abort(err)
		}
	case c.replay != nil:
		s.run(c.replay.phases)
	case c.wave != nil:
		s.wave = c.wave
	case c.touches != nil:
		if err := s.workers.run(c.touches, len(c.touches.buffers), 1); err != nil {
			s.Abort(err)
		}
	default:
		copy(c.dst, c.src)
	}
}

// run does phases in order, until the stream fails.
func (s *stream) run(phases []phase) {
	if s.failure.Load() != nil {
		return
	}
	for i := range phases {
		phases[i].prepare(s.wave, s.processor.threads)
	}
	for i := 0; i < len(phases) && s.failure.Load() == nil; i++ {
		if l := phases[i].chains[0].first; l.Kind == device.Experts && l.Rows > 0 {
			s.run(s.experts.bind(l))
		} else if err := s.workers.run(&phases[i], phases[i].tasks(), phases[i].batch); err != nil {
			s.Abort(err)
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
	s.recording.launches = append(s.recording.launches, s.newLaunch(op, p.Detail.(*plan), workspace))
}

func (s *stream) BeginRecording() { s.recording = &recording{} }

func (s *stream) EndRecording() (device.Recording, error) {
	r := s.recording
	s.recording = nil
	r.launches = slices.Clone(r.launches) // The clone lacks the spare room that append left.
	r.phases = fuse(roomForPhases(len(r.launches)), r.launches)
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
