package prefetch

import (
	"slices"
	"time"

	"github.com/sluice/sluice/execute"
	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/pipeline"
)

// hostBuffers is the memory that one unit at a time passes through on the host.
type hostBuffers struct {
	buffer  device.Buffer // It holds the unit's rows.
	staging []byte        // It holds what has yet to be unpacked.
	upload  *upload       // It is nil on the CPU.
}

// A slot holds one streamed unit at a time in host memory.
type slot struct {
	store *Store
	hostBuffers

	// These are under the store's lock.
	unit    int
	holders int   // Each has one of the store's slot credits.
	err     error // It says why the unit could not be read or unpacked.
}

func (l *slot) release() {
	l.store.mu.Lock()
	l.holders--
	l.store.mu.Unlock()
	l.store.slotCredits.Release(1)
}

// A deviceSlot holds one streamed unit at a time on a discrete device.
type deviceSlot struct {
	store  *Store
	buffer device.Buffer
	upload *upload
	source *slot // The upload reads from it.

	// These are under the store's lock.
	holders int       // The upload and the delivery hold the slot.
	arrived time.Time // It is zero until the upload is known to be done.
}

// Complete is called when the upload is done. A failure reaches whoever waits for its event.
func (d *deviceSlot) Complete(error) {
	d.source.release()
	d.store.mu.Lock()
	d.arrived = time.Now()
	d.store.mu.Unlock()
	d.release()
}

func (d *deviceSlot) release() {
	d.store.mu.Lock()
	d.holders--
	free := d.holders == 0
	d.store.mu.Unlock()
	if free {
		d.store.deviceCredits.Release(1)
	}
}

// A delivery is a unit that has left the stage "upload". It holds a slot on a discrete
// device or else one on the host. The zero delivery holds nothing.
type delivery struct {
	unit       int
	slot       *slot
	deviceSlot *deviceSlot
	err        error // It says why the unit could not be read or unpacked.
}

// deliver waits for a slot on a discrete device, and queues the copy of a ticket's unit to
// it. The host's slot is free once that is done, or after an error. On the CPU there is
// nothing to copy.
func (s *Store) deliver(stage *pipeline.Stage, t Ticket) (delivery, error) {
	hostSide := delivery{unit: t.unit, slot: t.slot, err: t.Err()}
	if !s.plan.discrete() || hostSide.err != nil {
		return hostSide, nil //nolint:nilerr // The pass that needs the unit reports it.
	}
	if err := s.deviceCredits.Acquire(stage, 1); err != nil {
		hostSide.Release()
		return delivery{}, err
	}
	s.mu.Lock()
	free := slices.IndexFunc(s.deviceSlots, func(d *deviceSlot) bool { return d.holders == 0 })
	to := s.deviceSlots[free]
	to.source = t.slot
	to.holders = 2
	to.arrived = time.Time{}
	s.mu.Unlock()

	from := payload{bytes: t.unpacked()}
	if t.layout().Blocks > 0 {
		from = payload{bytes: t.stored(), packed: true}
	}
	to.upload.start(t.layout(), from, to.buffer, to)
	return delivery{unit: t.unit, deviceSlot: to}, nil
}

// lease lends the unit until the delivery is released.
func (d delivery) lease() execute.Lease {
	if d.deviceSlot != nil {
		return execute.Lease{Buffer: d.deviceSlot.buffer, Repacked: true, Ready: d.deviceSlot.upload.ready}
	}
	return execute.Lease{Buffer: d.slot.buffer}
}

// lateness is how long after the given time the unit was still on its way to a discrete device.
func (d delivery) lateness(needed time.Time) time.Duration {
	if d.deviceSlot == nil {
		return 0
	}
	d.deviceSlot.store.mu.Lock()
	defer d.deviceSlot.store.mu.Unlock()
	return max(0, d.deviceSlot.arrived.Sub(needed))
}

// Release implements [pipeline.Releaser].
func (d delivery) Release() {
	if d.deviceSlot != nil {
		d.deviceSlot.release()
	} else if d.slot != nil {
		d.slot.release()
	}
}
