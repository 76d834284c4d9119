package sim

import (
	"fmt"
	"slices"

	"github.com/sluice/sluice/internal/device"
)

// matrixAlignment is what cuBLASLt needs for its tensor cores.
const matrixAlignment = 16

// A launch is an operation as it was queued or recorded.
type launch struct {
	given     *device.Op
	op        device.Op
	experts   []device.Expert // This is a copy of the operation's list.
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
	l := launch{given: op, op: *op, plan: plan, workspace: workspace}
	if op.Experts != nil {
		l.experts = slices.Clone(*op.Experts)
	}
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
		sound = sound && s.expose(&l)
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
			if launches[i].changed() {
				d.mu.Lock()
				d.hazard("a %s operation was changed before it had run", launches[i].op.Kind)
				d.mu.Unlock()
			}
			s.run(&ready[i])
		}
	}
}

func (l *launch) changed() bool {
	return *l.given != l.op || l.op.Experts != nil && !slices.Equal(*l.op.Experts, l.experts)
}

// expose notes what l uses, and gives it buffers that the CPU's kernels can address. It
// reports whether all of them were the device's.
func (s *stream) expose(l *launch) bool {
	op := &l.op
	by := "a launch of " + string(op.Kind)
	sound := true
	uses := func(writes bool, buffers ...*device.Buffer) {
		for _, b := range buffers {
			sound = sound && s.device.expose(b, by)
			if sound {
				s.note(use{bytes: b.Host(), writes: writes, by: by})
			}
		}
	}
	multiplies := func(matrices []device.Matrix, vectors []device.Buffer) {
		for i := range matrices {
			m := &matrices[i]
			if m.Offset%matrixAlignment != 0 || m.Arranged {
				s.device.hazard("%s has a matrix that is not aligned, or is arranged for the CPU", by)
			}
			uses(false, &m.Buffer, &m.Scales.Buffer, &vectors[i])
		}
	}
	multiplies(op.Weights[:], op.Vectors[:])
	if op.Experts != nil {
		experts := slices.Clone(l.experts)
		for i := range experts {
			multiplies(experts[i].Weights[:], experts[i].Biases[:])
		}
		op.Experts = &experts
	}
	if op.Routing != nil {
		op.Routing = new(*op.Routing)
		uses(op.Kind == device.ChooseExperts, &op.Routing.Visits, &op.Routing.Routes, &op.Routing.Ends)
	}
	uses(false, &op.A.Buffer, &op.E.Buffer, &op.Summaries.Buffer, &op.Table)
	uses(op.Kind == device.Experts, &op.B.Buffer, &op.C.Buffer, &op.D.Buffer)
	uses(op.Kind == device.Store, &op.Cache.Buffer)
	uses(true, &op.Out.Buffer, &op.State.Buffer, &l.workspace)
	uses(true, &op.Sampler.Choices, &op.Sampler.Candidates, &op.Sampler.Probed.Buffer)
	return sound
}

func (s *stream) run(l *launch) {
	op := &l.op
	if op.Kind == device.Experts {
		s.runExperts(l)
		return
	}
	s.runKernel(l)
	if !op.Kind.Operation().Weights {
		return
	}
	// A library's product computes the whole bucket, from whatever its input holds.
	for row := op.Live(s.wave); row < op.Rows; row++ {
		dead := device.View[int32](op.Out.Host())[row*op.Out.Stride:][:op.Out.Type.Words(op.Out.Width)]
		for i := range dead {
			dead[i] = -1 // NaN in every type
		}
	}
	s.multiply(op.Rows, op.Weights[:])
}

func (s *stream) runKernel(l *launch) {
	s.kernels.Launch(&l.op, l.plan, l.workspace)
	s.kernels.Call(s.finished)
	if err := <-s.finished; err != nil {
		s.Abort(err)
	}
}

// runExperts checks the table, which only a GPU reads. It gives the CPU's kernels the scratch that a GPU does without.
func (s *stream) runExperts(l *launch) {
	op := &l.op
	table := device.View[device.ExpertEntry](op.Table.Host())
	describes := func(entry device.ExpertEntry, e device.Expert) bool { return entry == e.Entry() }
	if !slices.EqualFunc(table, l.experts, describes) {
		s.device.mu.Lock()
		s.device.hazard("the table of a launch does not describe its experts")
		s.device.mu.Unlock()
	}
	routes := op.D.Size / (4 * op.D.Stride)
	gathered, err := s.device.cpu.Alloc(4 * routes * op.B.Stride)
	if err != nil {
		s.Abort(err)
		return
	}
	defer func() { _ = gathered.Free() }()
	op.B.Buffer = gathered
	s.runKernel(l)
	if s.failed() != nil {
		return
	}
	for steps := range op.ExpertOps() {
		s.multiply(steps[1].Rows, steps[1].Weights[:])
		s.multiply(steps[2].Rows, steps[2].Weights[:])
	}
}

// multiply takes the time of some rows' products with some matrices.
func (s *stream) multiply(rows int, matrices []device.Matrix) {
	work := 0
	for _, m := range matrices {
		work += 2 * rows * m.N * m.K
	}
	s.device.compute(timeFor(work, s.device.config.Arithmetic))
}
