//go:build cuda && cgo

package cuda_test

import (
	"github.com/sluice/sluice"
	"github.com/sluice/sluice/execute/cpu"
	"github.com/sluice/sluice/execute/cuda/internal/kernel"
	"github.com/sluice/sluice/internal/device"
)

// onRoundingCPU rounds the input of each product to bf16 where CUDA does, whatever the processor
// has. That rounding alone moves a token's log-probability in a tiny recurrent model by 0.3, in
// transformers too, so float32 is no reference for it.
func onRoundingCPU() sluice.Options {
	return sluice.Options{On: roundingDevice{must(cpu.New("auto", 1))}, MaxContext: onGPU.MaxContext, NoCapture: true}
}

type (
	roundingDevice struct{ device.Device }
	roundingStream struct {
		device.Stream
		library device.Library
	}
	heapMemory []byte
)

func (m *heapMemory) Host() []byte { return *m }
func (m *heapMemory) Free() error  { return nil }

func onHeap(size int) device.Buffer {
	return device.Buffer{Memory: new(make(heapMemory, size)), Size: size}
}

func (d roundingDevice) NewStream(b device.Bounds) (device.Stream, error) {
	s, err := d.Device.NewStream(b)
	return roundingStream{s, d}, err
}

func (s roundingStream) Launch(op *device.Op, plan device.Plan, workspace device.Buffer) {
	product := op.Kind == device.Linear || op.Kind == device.Gated
	switch {
	case op.Kind == device.Experts:
		for steps := range op.ExpertOps() {
			for _, step := range steps {
				own := s.library.Plan(step.Key())
				s.Launch(&step, own, onHeap(own.Workspace))
			}
		}
	case product && op.A.Type == device.Float32 && kernel.Operand(op.Weights[0].Type) == device.BFloat16:
		// Other operations may read the same input, so the product gets a copy.
		changed := *op
		changed.A.Buffer = onHeap(op.A.Size)
		input, rounded := device.View[uint32](op.A.Host()), device.View[uint32](changed.A.Host())
		s.Call(callback(func(error) {
			for i, bits := range input {
				rounded[i] = (bits + 0x7fff + bits>>16&1) &^ 0xffff
			}
		}))
		s.Stream.Launch(&changed, plan, workspace)
	default:
		s.Stream.Launch(op, plan, workspace)
	}
}
