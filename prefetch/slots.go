package prefetch

import (
	"context"
	"slices"
	"time"

	"github.com/sluice/sluice/execute"
	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/pipeline"
)

// A slot is a fixed buffer in host memory that holds one unit at a time.
type slot struct {
	store *Store
	dock

	unit    int
	tickets int   // under the store's lock
	err     error // of loading the unit
}

// A berth is a slot on a discrete device.
type berth struct {
	store    *Store
	buffer   device.Buffer
	crossing *crossing
	source   *slot // of its upload

	// These are under the store's lock. Its upload and its ticket hold it.
	holders int
	landed  time.Time // zero until the upload is known to be done
}

func newBerth(s *Store, buffer, landing device.Buffer) *berth {
	return &berth{store: s, buffer: buffer, crossing: s.bus.newCrossing(landing)}
}

// A Ticket is a request for a unit, on its way through the stages in order. It
// holds one of the store's slot credits until it is released.
type Ticket struct {
	slot  *slot
	berth *berth // that has taken the slot's place, once the unit is on its way there
	// merged says that an earlier ticket, still held, fills the slot with this unit.
	merged bool
}

// Request waits for a slot. That wait is the backpressure of the whole weight
// path: no more units are ever in host memory than the plan's lookahead.
func (s *Store) Request(stage *pipeline.Stage, unit int) (Ticket, error) {
	if err := s.credits.Acquire(stage, 1); err != nil {
		return Ticket{}, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	var free *slot
	for _, l := range s.slots {
		if l.tickets == 0 {
			free = l
		} else if l.unit == unit {
			l.tickets++
			return Ticket{slot: l, merged: true}, nil
		}
	}
	free.unit, free.tickets, free.err = unit, 1, nil
	return Ticket{slot: free}, nil
}

func (l *slot) cached() bool { return l.store.plan.Units[l.unit].Placement == Cached }

// Load reads the ticket's unit. A failure is kept for [Ticket.Demand], because
// the job may end before it needs the unit again.
func (t Ticket) Load(ctx context.Context) {
	l, s := t.slot, t.slot.store
	switch {
	case t.merged || l.cached():
	case s.units[l.unit].Packed():
		l.err = s.read(ctx, s.units, l.unit, l.staging, &s.reads)
	default:
		l.err = s.read(ctx, s.units, l.unit, l.buffer.Host(), &s.reads)
	}
}

// Decompress unpacks what Load read, if the checkpoint is a pack, or only
// verifies it if the device will do that.
func (t Ticket) Decompress() {
	l, s := t.slot, t.slot.store
	switch u := &s.units[l.unit]; {
	case t.merged || l.err != nil || !u.Packed() || l.cached() && s.plan.discrete():
	case l.cached():
		l.err = s.unpack(s.units, l.unit, s.kept[l.unit].Host(), l.buffer.Host())
	case u.Blocks > 0:
		l.err = s.verify(s.units, l.unit, l.staging)
	default:
		l.err = s.unpack(s.units, l.unit, l.staging, l.buffer.Host())
	}
}

// Upload waits for a slot on a discrete device, and queues the unit's copy to it. The
// host's slot is free once that is done. On the CPU there is nothing to copy. The
// ticket that it returns takes the place of t, which after an error has been released.
func (t Ticket) Upload(stage *pipeline.Stage) (Ticket, error) {
	l, s := t.slot, t.slot.store
	if !s.plan.discrete() || l.err != nil {
		return t, nil //nolint:nilerr // Demand reports it
	}
	if err := s.berthCredits.Acquire(stage, 1); err != nil {
		t.Release()
		return Ticket{}, err
	}
	s.mu.Lock()
	b := s.berths[slices.IndexFunc(s.berths, func(b *berth) bool { return b.holders == 0 })]
	b.source, b.holders, b.landed = l, 2, time.Time{}
	s.mu.Unlock()
	u := &s.units[l.unit]
	from := image{l.buffer.Host(), u.Blocks > 0}
	if l.cached() {
		from.bytes = s.kept[l.unit].Host()
	} else if from.packed {
		from.bytes = l.staging
	}
	b.crossing.send(u, from, b.buffer, b)
	return Ticket{berth: b}, nil
}

// Complete is called when the upload is done. A failure reaches whoever waits for its event.
func (b *berth) Complete(error) {
	b.source.release()
	b.store.mu.Lock()
	b.landed = time.Now()
	b.store.mu.Unlock()
	b.release()
}

// Demand lends the unit, until the ticket is released. If the unit could not be
// loaded, it releases the ticket and says why.
func (t Ticket) Demand() (execute.Lease, error) {
	if t.berth != nil {
		return execute.Lease{Buffer: t.berth.buffer, Repacked: true, Ready: t.berth.crossing.ready}, nil
	}
	if err := t.slot.err; err != nil {
		t.Release()
		return execute.Lease{}, err
	}
	return execute.Lease{Buffer: t.slot.buffer}, nil
}

// Late is how long after the given time the unit was still on its way to a discrete device.
func (t Ticket) Late(needed time.Time) time.Duration {
	if t.berth == nil {
		return 0
	}
	t.berth.store.mu.Lock()
	defer t.berth.store.mu.Unlock()
	return max(0, t.berth.landed.Sub(needed))
}

// Release gives the ticket's credit back, and the slot if nothing else has it.
func (t Ticket) Release() {
	if t.berth != nil {
		t.berth.release()
	} else {
		t.slot.release()
	}
}

func (l *slot) release() {
	l.store.mu.Lock()
	l.tickets--
	l.store.mu.Unlock()
	l.store.credits.Release(1)
}

func (b *berth) release() {
	b.store.mu.Lock()
	b.holders--
	free := b.holders == 0
	b.store.mu.Unlock()
	if free {
		b.store.berthCredits.Release(1)
	}
}
