package cpu

import (
	"sync/atomic"

	"github.com/sluice/sluice/internal/device"
)

// touchWords are in the smallest page that a system has.
const touchWords = 1024

// touches is a task for each buffer, which makes it resident.
type touches struct{ buffers []device.Buffer }

func (t *touches) do(task, end, _ int) {
	for _, b := range t.buffers[task:end] {
		words := device.View[uint32](b.Host())
		for i := 0; i < len(words); i += touchWords {
			atomic.AddUint32(&words[i], 0) // A plain read would map only the system's page of zeros.
		}
	}
}

func (s *stream) Touch(buffers []device.Buffer) {
	s.touches.buffers = buffers
	s.queue <- command{touches: &s.touches}
}
