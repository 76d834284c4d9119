package sim

import (
	"fmt"

	"github.com/sluice/sluice/internal/device"
)

// matrixAlignment is what cuBLASLt needs for its tensor cores.
const matrixAlignment = 16

// A launch is an operation as it was queued or recorded.
type launch struct {
	given     *device.Op
	op        device.Op
	plan      device.Plan
	workspace device.Buffer
}

type recording struct {
	stream   *stream
	launches []launch
	failure  *device.RecordingError
	replayed int // The last replay was at this tick.
	freed    bool
}

func (s *stream) Launch(op *device.Op, plan device.Plan, workspace device.Buffer) {
	l := launch{op, *op, plan, workspace}
	d := s.device
	r := s.recording // only this goroutine changes it
	if r == nil {
		s.command("a launch", func() func() {
			d.stats.Launches++
			return s.check([]launch{l})
		})
		return
	}
	if r.failure == nil && (op.Kind == d.config.Aborts || op.Kind == d.config.Unrecordable) {
		r.failure = &device.RecordingError{Launch: len(r.launches), Cause: fmt.Errorf("%s: %w", op.Kind, ErrInjected)}
		if d.config.Blameless {
			r.failure.Launch = -1
		}
	}
	r.launches = append(r.launches, l)
}

func (s *stream) BeginRecording() {
	s.device.mu.Lock()
	defer s.device.mu.Unlock()
	if s.recording != nil {
		s.device.hazard("a second recording during a recording")
	}
	s.recording = &recording{stream: s}
}

func (s *stream) EndRecording() (device.Recording, error) {
	s.device.mu.Lock()
	defer s.device.mu.Unlock()
	r := s.recording
	s.recording = nil
	if r.failure != nil {
		return nil, r.failure
	}
	s.device.recordings++
	return r, nil
}

func (s *stream) Replay(recorded device.Recording) {
	s.command("a replay", func() func() {
		r := recorded.(*recording)
		if r.freed || r.stream != s {
			s.device.hazard("a replay of a recording that was freed, or is another stream's")
		}
		s.device.stats.Replays++
		r.replayed = s.clock.at(s)
		return s.check(r.launches)
	})
}

func (r *recording) Free() error {
	d := r.stream.device
	d.mu.Lock()
	defer d.mu.Unlock()
	if r.freed || r.replayed > d.known.at(r.stream) {
		d.hazard("a recording was freed while in use, or twice")
	}
	r.freed = true
	d.recordings--
	return nil
}

// check notes what launches use, and returns the function that runs them.
func (s *stream) check(launches []launch) func() {
	d := s.device
	ready := make([]launch, len(launches))
	sound := true
	s.launched = s.clock.at(s)
	for i, l := range launches {
		op := &l.op
		by := "a launch of " + string(l.op.Kind)
		aligned := (op.Weights[0].Offset|op.Weights[1].Offset)%matrixAlignment == 0
		if !aligned || op.Weights[0].Arranged || op.Weights[1].Arranged {
			d.hazard("%s has a matrix that is not aligned, or is arranged for the CPU", by)
		}
		uses := func(writes bool, buffers ...*device.Buffer) {
			for _, b := range buffers {
				sound = sound && d.expose(b, by)
				if sound {
					s.note(use{bytes: b.Host(), writes: writes, by: by})
				}
			}
		}
		uses(false, &op.B.Buffer, &op.Weights[0].Buffer, &op.Weights[1].Buffer, &op.Ahead.Buffer)
		uses(false, &op.Vectors[0], &op.Vectors[1], &op.Routes)
		uses(op.Kind == device.Scatter, &op.A.Buffer)
		uses(op.Kind == device.Store, &op.Cache.Buffer)
		uses(true, &op.Out.Buffer, &op.Sampler.Choices, &op.Sampler.Candidates, &op.Sampler.Probed.Buffer, &l.workspace)
		ready[i] = l
	}
	if !sound {
		return s.refuse
	}
	return func() {
		if s.failed() == nil {
			d.compute(d.config.Launch)
		}
		for i := 0; i < len(ready) && s.failed() == nil; i++ {
			if *launches[i].given != launches[i].op {
				d.mu.Lock()
				d.hazard("a %s operation was changed before it had run", launches[i].op.Kind)
				d.mu.Unlock()
			}
			s.run(&ready[i])
		}
	}
}

func (s *stream) run(l *launch) {
	op := &l.op
	s.kernels.Launch(op, l.plan, l.workspace)
	s.kernels.Call(s.finished)
	if err := <-s.finished; err != nil {
		s.Abort(err)
	}
	if op.Kind != device.Linear && op.Kind != device.Gated {
		return
	}
	// A library's product computes the whole bucket, from whatever its input holds.
	for row := op.Live(s.wave); row < op.Rows; row++ {
		dead := device.View[int32](op.Out.Host())[row*op.Out.Stride:][:op.Out.Type.Words(op.Out.Width)]
		for i := range dead {
			dead[i] = -1 // NaN in every type
		}
	}
	s.device.compute(timeFor(2*op.Rows*op.Weights[0].K*(op.Weights[0].N+op.Weights[1].N), s.device.config.Arithmetic))
}
