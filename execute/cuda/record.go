//go:build cuda && cgo

package cuda

import (
	"gorgonia.org/cu"

	"github.com/sluice/sluice/internal/device"
)

// A recorder keeps launches until their recording ends, and then captures them all
// in one call of the driver's thread, so that no capture is ever left open.
type recorder struct {
	recording bool
	// aside takes the captures. Other goroutines wait for the stream's own events
	// meanwhile, and a capture that fails leaves its work alone.
	aside cu.Stream
}

type recording struct {
	card  *card
	graph graph
}

func (s *stream) BeginRecording() {
	s.flush(len(s.steps))
	s.recording = true
	s.count = 0
}

func (s *stream) EndRecording() (device.Recording, error) {
	r := &recording{card: s.card}
	culprit := -1
	s.recording = false
	defer s.drop(len(s.steps))
	err := s.card.do(func() (err error) {
		if s.aside == cu.NoStream {
			s.aside, err = cu.MakeStream(cu.NonBlocking)
			if err != nil {
				s.aside = cu.NoStream
				return err
			}
		}
		for i := range s.steps {
			if step := &s.steps[i]; step.Kernel == "" {
				// Choosing may allocate and wait, which a capture may not.
				if _, err := s.card.algorithmFor(&step.Product); err != nil {
					return err
				}
			}
		}
		r.graph, err = captureGraph(s.aside, func() error {
			for i := range s.steps {
				if err := s.launch(s.aside, i); err != nil {
					culprit = s.origins[i].number
					return err
				}
			}
			return nil
		})
		return err
	})
	if err != nil {
		return nil, &device.RecordingError{Launch: culprit, Cause: err}
	}
	return r, nil
}

func (s *stream) Replay(r device.Recording) {
	s.queue("replay", func() error { return r.(*recording).graph.launch(s.handle) })
}

func (r *recording) Free() error { return r.card.do(r.graph.destroy) }
