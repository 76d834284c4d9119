//go:build cuda && cgo

package cuda

import (
	"errors"

	"gorgonia.org/cu"

	"github.com/sluice/sluice/internal/device"
)

// TimeReplays replays a recording count times in a row, and returns the seconds that each took by the
// card's own clock. One more replay comes first, to keep the card busy while the host queues the others.
func TimeReplays(on device.Stream, r device.Recording, count int) (seconds []float64, err error) {
	s := on.(*stream)
	events := make([]event, count+1)
	for i := range events {
		e := &events[i]
		e.card = s.card
		// The device's own events do not keep the time.
		err := s.card.do(func() (err error) {
			e.handle, err = cu.MakeEvent(cu.DefaultEvent)
			return err
		})
		if err != nil {
			return nil, err
		}
		e.made = true
	}
	for i := range events {
		s.Replay(r)
		s.Record(&events[i])
	}
	if err := events[count].Sync(); err != nil {
		return nil, err
	}
	err = s.card.do(func() error {
		for i := range count {
			milliseconds, err := events[i].handle.Elapsed(events[i+1].handle)
			if err := errors.Join(err, cu.DestroyEvent(&events[i].handle)); err != nil {
				return err
			}
			seconds = append(seconds, milliseconds/1000)
		}
		return cu.DestroyEvent(&events[count].handle)
	})
	return seconds, err
}
