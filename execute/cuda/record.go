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
	kept      []launch
	// aside takes the captures. Other goroutines wait for the stream's own events
	// meanwhile, and a capture that fails leaves its work alone.
	aside cu.Stream
}

type recording struct {
	card  *card
	graph graph
}

func (s *stream) BeginRecording() { s.recording = true }

func (s *stream) EndRecording() (device.Recording, error) {
	launches := s.kept
	r := &recording{card: s.card}
	culprit := -1
	s.recording = false
	s.kept = s.kept[:0]
	defer clear(launches)
	err := s.card.do(func() (err error) {
		if s.aside == cu.NoStream {
			s.aside, err = cu.MakeStream(cu.NonBlocking)
			if err != nil {
				s.aside = cu.NoStream
				return err
			}
		}
		r.graph, err = captureGraph(s.aside, func() error {
			for i, l := range launches {
				if err := s.launch(s.aside, l); err != nil {
					culprit = i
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
