//go:build cuda && cgo

package cuda

import (
	"slices"

	"gorgonia.org/cu"

	"github.com/sluice/sluice/execute/cuda/internal/kernel"
	"github.com/sluice/sluice/internal/device"
)

// launches is the steps that the driver has not been given. The last may yet be merged with the next
// operation's, so it is held back until the stream is asked for anything else. A recording holds them all.
type launches struct {
	steps   []kernel.Step
	origins []origin // There is one for each step.
	count   int      // This many operations have been launched since the last recording began.
}

// An origin is the operation that a step came from.
type origin struct {
	kind      device.Kind
	number    int
	workspace uint64 // This is the address of cuBLASLt's part.
}

func (s *stream) Launch(op *device.Op, plan device.Plan, workspace device.Buffer) {
	at := kernel.Places{Address: address, Table: address(s.table), Grid: address(s.card.grid)}
	from := origin{kind: op.Kind, number: s.count}
	if workspace.Size > 0 {
		from.workspace = address(workspace)
		library, _ := plan.Detail.(libraryPart)
		at.Workspace = from.workspace + uint64(library)
	}
	s.count++
	s.steps = kernel.Merge(kernel.Append(s.steps, op, at), len(s.origins))
	for len(s.origins) < len(s.steps) {
		s.origins = append(s.origins, from)
	}
	if !s.recording {
		s.flush(kernel.Settled(s.steps))
	}
}

// flush gives the driver the first so many steps.
func (s *stream) flush(count int) {
	for i := range count {
		s.call(string(s.origins[i].kind), func() error { return s.launch(s.handle, i) })
	}
	s.drop(count)
}

func (l *launches) drop(count int) {
	l.steps = slices.Delete(l.steps, 0, count)
	l.origins = slices.Delete(l.origins, 0, count)
}

// launch needs the context to be current.
func (s *stream) launch(on cu.Stream, i int) error {
	step := &s.steps[i]
	if step.Kernel != "" {
		return s.card.kernels.launch(on, step)
	}
	return s.card.multiply(on, &step.Product, s.origins[i].workspace)
}
