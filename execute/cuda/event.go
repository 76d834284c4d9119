//go:build cuda && cgo

package cuda

import (
	"cmp"
	"errors"
	"fmt"
	"runtime"
	"sync"

	"gorgonia.org/cu"

	"github.com/sluice/sluice/internal/device"
)

// An event gets its handle when it is first recorded, since only a stream can report
// that there is none to be had, and gives it back when it is collected.
type event struct {
	card *card
	mu   sync.Mutex
	mark
}

// A mark is an event's latest recording.
type mark struct {
	handle  cu.Event
	made    bool
	failure error // The stream had this failure at that time.
}

func (c *card) NewEvent() device.Event { return &event{card: c} }

func (e *event) latest() mark {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.mark
}

// Record also serves a failed stream, whose earlier work may still be running.
func (s *stream) Record(marked device.Event) {
	s.flush(len(s.steps))
	e, c := marked.(*event), s.card
	e.mu.Lock()
	defer e.mu.Unlock()
	err := c.do(func() (err error) {
		if !e.made {
			// Without the first flag, a wait spins on a core that could be tokenising or unpacking.
			e.handle, err = cu.MakeEvent(cu.BlockingSyncEvent | cu.DisableTiming)
			if err != nil {
				return err
			}
			e.made = true
			runtime.AddCleanup(e, func(h cu.Event) { _ = c.do(func() error { return cu.DestroyEvent(&h) }) }, e.handle)
		}
		return e.handle.Record(s.handle)
	})
	if err != nil {
		s.Abort(fmt.Errorf("record an event on the GPU: %w", err))
		_ = c.do(s.handle.Synchronize) // the event will seem complete, so the work must be
	}
	e.failure = s.failed()
}

// Wait is for the latest recording, whatever becomes of the event later. A failed
// stream waits too, so that its own events still mean that a buffer is out of use.
func (s *stream) Wait(e device.Event) {
	defer runtime.KeepAlive(e)
	s.flush(len(s.steps))
	m := e.(*event).latest()
	if m.failure != nil {
		s.Abort(m.failure)
	}
	if !m.made {
		return
	}
	if err := s.card.do(func() error { return s.handle.Wait(m.handle, 0) }); err != nil {
		s.Abort(fmt.Errorf("wait on the GPU: %w", err))
	}
}

func (e *event) Done() bool {
	defer runtime.KeepAlive(e)
	m := e.latest()
	return !m.made || !errors.Is(e.card.do(m.handle.Query), errNotReady)
}

func (e *event) Sync() (err error) {
	defer runtime.KeepAlive(e)
	m := e.latest()
	if m.made {
		err = e.card.do(m.handle.Synchronize)
		if err != nil {
			err = fmt.Errorf("the GPU failed: %w", err)
		}
	}
	return cmp.Or(m.failure, err)
}
