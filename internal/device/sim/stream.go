package sim

import (
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/sluice/sluice/internal/device"
)

// A stream checks each command as it is queued, under the device's lock, and runs it later.
type stream struct {
	device  *Device
	id      int
	bounds  device.Bounds
	failure atomic.Pointer[error]
	ended   chan struct{}

	queue     []func()
	queued    sync.Cond
	clock     clock
	uses      []use
	launched  int // The last launch was at this tick.
	recording *recording

	// The rest belongs to the goroutine that runs the commands.
	kernels  device.Stream
	finished signal
	wave     *device.Wave
}

type signal chan error

func (s signal) Complete(err error) { s <- err }

// NewStream implements [device.Device].
func (d *Device) NewStream(b device.Bounds) (device.Stream, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if err := d.admit(&d.own, d.WaveBytes(b)); err != nil {
		return nil, err
	}
	if err := d.host.take(d.WaveBytes(b)); err != nil {
		d.own.used -= int64(d.WaveBytes(b))
		return nil, err
	}
	kernels, err := d.cpu.NewStream(b)
	if err != nil {
		return nil, err
	}
	s := &stream{
		device:   d,
		id:       d.opened,
		bounds:   b,
		ended:    make(chan struct{}),
		kernels:  kernels,
		finished: make(signal, 1),
	}
	s.queued.L = &d.mu
	d.opened++
	d.streams = append(d.streams, s)
	go s.serve()
	return s, nil
}

func (s *stream) serve() {
	defer close(s.ended)
	defer s.kernels.Close()
	for {
		s.device.mu.Lock()
		for len(s.queue) == 0 {
			s.queued.Wait()
		}
		run := s.queue[0]
		s.queue = s.queue[1:]
		s.device.mu.Unlock()
		if run == nil {
			return
		}
		run()
	}
}

// command queues the function that check returns. Nil ends the stream.
func (s *stream) command(what string, check func() func()) {
	s.device.mu.Lock()
	defer s.device.mu.Unlock()
	if s.recording != nil {
		s.device.hazard("%s during a recording", what)
	}
	s.tick()
	s.queue = append(s.queue, check())
	s.queued.Signal()
}

func (s *stream) failed() error {
	if err := s.failure.Load(); err != nil {
		return *err
	}
	return nil
}

func (s *stream) Abort(cause error) { s.failure.CompareAndSwap(nil, &cause) }

// refuse is what runs in place of a command that would crash the test.
func (s *stream) refuse() { s.Abort(fmt.Errorf("stream %d was given memory that it cannot use", s.id)) }

func (s *stream) Upload(dst device.Buffer, src []byte)   { s.copy("an upload", 0, dst, src) }
func (s *stream) Download(dst []byte, src device.Buffer) { s.copy("a download", 1, src, dst) }

func (s *stream) copy(what string, direction int, own device.Buffer, host []byte) {
	d, down := s.device, direction == 1
	own = own.Slice(0, len(host))
	s.command(what, func() func() {
		if len(host) == 0 {
			return func() {}
		}
		if !d.expose(&own, what) {
			return s.refuse
		}
		s.note(use{bytes: own.Host(), writes: !down, by: what})
		s.noteHost(use{bytes: host, writes: down, by: what})
		if !d.pinned(host) {
			d.stats.Pageable += int64(len(host))
		}
		dst, src := host, own.Host()
		if !down {
			dst, src = src, dst
			d.stats.Uploaded += int64(len(host))
		}
		d.stats.Copies++
		if d.stats.Copies == d.config.FailCopy {
			return func() { s.Abort(fmt.Errorf("%s of %d bytes: %w", what, len(host), ErrInjected)) }
		}
		return func() {
			if s.failed() == nil {
				d.transfer(direction, len(host))
				copy(dst, src)
			}
		}
	})
}

func (s *stream) SetWave(w *device.Wave) {
	s.command("a new wave", func() func() {
		if len(w.Tokens) > s.bounds.Tokens || max(len(w.Samples), len(w.Runs)) > s.bounds.Samples {
			s.device.hazard("a wave of %d tokens, %d samples and %d runs is outside the bounds %+v",
				len(w.Tokens), len(w.Samples), len(w.Runs), s.bounds)
		}
		s.checkSlots(w.Runs)
		for i := range w.Samples {
			if count := len(w.Samples[i].Adjustments); count > s.bounds.Adjustments {
				s.device.hazard("a sample with %d adjustments is outside the bounds %+v", count, s.bounds)
			}
		}
		if s.launched > s.device.known.at(s) {
			s.device.hazard("a new wave, while the one before is in use")
		}
		return func() {
			s.wave = w
			s.kernels.SetWave(w)
		}
	})
}

// checkSlots reports runs whose result would depend on their order, since a GPU takes them all at once.
func (s *stream) checkSlots(runs []device.Run) {
	users := map[int32]int{}
	for _, run := range runs {
		users[run.To]++
		if run.From != run.To {
			users[run.From]++
		}
	}
	for _, run := range runs {
		if users[run.To] > 1 {
			s.device.hazard("a run leaves its state in slot %d, which another run of its wave uses", run.To)
		}
	}
}

func (s *stream) mark() *mark {
	return &mark{stream: s, point: slices.Clone(s.clock), reached: make(chan struct{})}
}

func (s *stream) Record(e device.Event) {
	s.command("a synchronise", func() func() {
		e, m := e.(*event), s.mark()
		if last := e.last; last != nil && last.point.at(last.stream) > s.device.known.at(last.stream) {
			s.device.hazard("an event was recorded again before it was complete")
		}
		e.last = m
		return func() {
			m.failure = s.failed()
			close(m.reached)
		}
	})
}

func (s *stream) Wait(e device.Event) {
	s.command("a wait", func() func() {
		m := e.(*event).last
		if m == nil {
			s.device.hazard("a wait for an event that was never recorded")
			return func() {}
		}
		s.clock.join(m.point)
		return func() {
			<-m.reached
			if m.failure != nil {
				s.Abort(m.failure)
			}
		}
	})
}

func (s *stream) Call(c device.Callback) {
	s.command("a synchronise", func() func() {
		m := s.mark()
		return func() {
			s.device.reach(m)
			c.Complete(s.failed())
		}
	})
}

func (s *stream) Close() {
	s.command("a synchronise", func() func() { return nil })
	<-s.ended
	d := s.device
	d.mu.Lock()
	defer d.mu.Unlock()
	d.learn(s.clock)
	d.streams = slices.DeleteFunc(d.streams, func(open *stream) bool { return open == s })
	d.own.used -= int64(d.WaveBytes(s.bounds))
	d.host.used -= int64(d.WaveBytes(s.bounds))
}
