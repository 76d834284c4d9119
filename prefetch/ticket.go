package prefetch

import (
	"context"
	"errors"
	"fmt"

	"github.com/sluice/sluice/execute"
)

// A Ticket is a unit on its way from [Request] to [Upload]. It holds one of the store's slots.
//
// A stage of your own may stand anywhere between those two, and look at each ticket while
// it has it. It must pass every one on, once and in order, or the run fails.
type Ticket struct {
	slot   *slot
	number int64 // It counts from 0, through all passes.
	unit   int
	step   step // It is the last that this copy of the ticket has been through.
	merged bool // An earlier ticket, which is still held, fills the slot with this unit.
}

const ticketRule = "a stage between Request and Upload must pass every ticket on, once and in order"

// Unit is the unit's index in [Plan.Units].
func (t Ticket) Unit() int { return t.unit }

// Name says which rows of which tensors the unit has.
func (t Ticket) Name() string { return t.slot.store.plan.Units[t.unit].Name }

// Err is why the unit could not be read or unpacked. Pass such a ticket on like any other.
func (t Ticket) Err() error {
	t.slot.store.mu.Lock()
	defer t.slot.store.mu.Unlock()
	return t.slot.err
}

// Bytes is the unit in host memory: as it is stored after [Load], and unpacked after
// [Decompress], unless a GPU is to unpack it. The parts of the unit in [Plan.Pass] say
// where each tensor's rows are. Bytes is nil before Load, or if Err is not.
//
// The bytes must not be changed, nor used once the ticket has been passed on.
func (t Ticket) Bytes() []byte {
	if t.step < loaded || t.Err() != nil {
		return nil
	}
	u := t.layout()
	if t.step == loaded && !t.cachedUnpacked() || u.Blocks > 0 {
		return t.stored()[:u.Stored]
	}
	return t.unpacked()[:u.Size]
}

// Release gives the slot back. The pipeline calls it for a ticket that it drops. If no stage
// has failed, the run then fails for lack of the unit. A second call does nothing.
func (t Ticket) Release() {
	if t.slot == nil {
		return
	}
	s := t.slot.store
	s.mu.Lock()
	_, held := s.tickets[t.number]
	delete(s.tickets, t.number)
	s.mu.Unlock()
	if held {
		s.dropped.Store(true)
		t.slot.release()
	}
}

func (t Ticket) layout() *execute.Unit { return &t.slot.store.units[t.unit] }

func (t Ticket) cached() bool { return t.slot.store.plan.Units[t.unit].Placement == Cached }

// cachedUnpacked reports whether the host keeps the unit's rows, ready to be uploaded.
func (t Ticket) cachedUnpacked() bool {
	return t.cached() && t.slot.store.plan.discrete() && t.layout().Blocks == 0
}

// stored is the buffer for the unit as the checkpoint has it.
func (t Ticket) stored() []byte {
	switch {
	case t.cached():
		return t.slot.store.kept[t.unit].Host()
	case t.layout().Packed():
		return t.slot.staging
	}
	return t.slot.buffer.Host()
}

// unpacked is the buffer for the unit's rows.
func (t Ticket) unpacked() []byte {
	if t.cachedUnpacked() {
		return t.slot.store.kept[t.unit].Host()
	}
	return t.slot.buffer.Host()
}

func (t Ticket) load(ctx context.Context) error {
	if t.merged || t.cached() {
		return nil
	}
	s := t.slot.store
	return s.read(ctx, s.units, t.unit, t.stored(), &s.transfers.reads)
}

// decompress unpacks a packed unit, or only verifies it if the device will do that.
func (t Ticket) decompress() error {
	s, u := t.slot.store, t.layout()
	switch {
	case t.merged || !u.Packed() || t.cached() && s.plan.discrete() || t.Err() != nil:
		return nil //nolint:nilerr // The read's error stays in the slot, for the pass that needs the unit.
	case u.Blocks > 0:
		return s.verify(s.units, t.unit, t.stored())
	}
	return s.unpack(s.units, t.unit, t.stored(), t.unpacked())
}

// fail keeps an error for the pass that needs the unit, since the run may end before then.
func (t Ticket) fail(err error) {
	if err != nil {
		t.slot.store.mu.Lock()
		defer t.slot.store.mu.Unlock()
		t.slot.err = err
	}
}

// unitOf is the unit that the ticket with the given number is for.
func (s *Store) unitOf(number int64) int { return s.streamed[number%int64(len(s.streamed))] }

func (s *Store) describe(unit int) string { return describeUnit(s.units, unit) }

// newTicket gives a ticket a slot, for which the caller has acquired a credit.
func (s *Store) newTicket(number int64) Ticket {
	t := Ticket{number: number, unit: s.unitOf(number), step: requested}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, candidate := range s.slots {
		if candidate.holders == 0 {
			t.slot = candidate
		} else if candidate.unit == t.unit {
			t.slot = candidate
			t.merged = true
			break
		}
	}
	if !t.merged {
		t.slot.unit = t.unit
		t.slot.err = nil
	}
	t.slot.holders++
	s.tickets[number] = requested
	return t
}

// advance lets a ticket into the stage of the next step, if it has come straight from the
// one before and no copy of it has been here. After Upload, no copy holds the slot.
func (s *Store) advance(t Ticket, next step) (Ticket, error) {
	if t.slot == nil || t.slot.store != s {
		return t, errors.New("a ticket came that is not from this store's prefetch.Request")
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case t.step < next-1:
		return t, fmt.Errorf("the ticket for %s has not been through prefetch.%v", s.describe(t.unit), t.step+1)
	case t.step != next-1 || s.tickets[t.number] != t.step:
		return t, fmt.Errorf("the ticket for %s came twice, or after its release: %s", s.describe(t.unit), ticketRule)
	case next == uploaded:
		delete(s.tickets, t.number)
	default:
		s.tickets[t.number] = next
	}
	t.step = next
	return t, nil
}

// accept takes a ticket's slot over for Upload, if the ticket has the number that is due.
func (s *Store) accept(t Ticket, due int64) error {
	if t.slot != nil && t.slot.store == s && t.number > due {
		return fmt.Errorf("ticket %d, for %s, came in place of ticket %d, for %s: %s",
			t.number, s.describe(t.unit), due, s.describe(s.unitOf(due)), ticketRule)
	}
	_, err := s.advance(t, uploaded)
	return err
}
