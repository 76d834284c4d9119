// Package residency decides where a model's weights live, and brings them to the
// device in time.
//
// [Choose] turns a policy into a [Plan] by arithmetic alone. A [Store] holds the
// memory that a plan gives to weights, and is safe for concurrent use. After a
// cancel, what was in flight is dropped and its slot comes back.
package prefetch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/sluice/sluice/execute"
	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/machine"
	"github.com/sluice/sluice/loader"
	"github.com/sluice/sluice/pipeline"
)

// A Store holds a job's weights: those that stay, and the slots that the others
// pass through. It also holds the KV cache, if that spills.
type Store struct {
	plan   *Plan
	device device.Device
	from   *loader.Checkpoint
	units  []execute.Unit
	kept   []device.Buffer // for each unit that is not streamed

	own, host region // the device's memory, and what it can copy from
	pageable  []byte // for the embedding table
	wasSpare  int64  // of a discrete device's memory, before any of that

	credits *pipeline.Credits // one for each slot
	mu      sync.Mutex
	slots   []*slot

	bus          *bus // nil on the CPU, where a host slot is a device slot
	berthCredits *pipeline.Credits
	berths       []*berth

	gatherer
	meters
	spill *Spill
	bank  *Bank

	counts    counts
	ending    atomic.Bool // No more passes will come.
	preloaded chan struct{}
}

// A region is an allocation that is handed out in parts.
type region struct {
	device.Buffer
	used int
}

func (r *region) take(size int) device.Buffer {
	r.used += size
	return r.Slice(r.used-size, size)
}

// NewStore allocates a plan's slots and loads the units that stay.
func NewStore(ctx context.Context, d device.Device, plan *Plan) (*Store, error) {
	s := &Store{
		plan: plan, device: blaming{d}, from: plan.pass.Checkpoint(), units: plan.pass.Units, kept: make([]device.Buffer, len(plan.Units)),
		credits: pipeline.NewCredits(int64(plan.Lookahead)), berthCredits: pipeline.NewCredits(int64(plan.depth())),
	}
	err := s.allocate(ctx)
	if err == nil {
		err = cmp.Or(s.loadKept(ctx), s.preloadTable(ctx))
	}
	if err == nil && s.bank != nil {
		err = s.bank.preload(ctx)
	}
	if err != nil {
		return nil, errors.Join(err, s.Close())
	}
	s.preloaded = make(chan struct{})
	close(s.preloaded)
	return s, nil
}

func (s *Store) allocate(ctx context.Context) (err error) {
	plan := s.plan
	h, bank, buffers := plan.holding(), plan.sizer.bytes(plan.Bank), gatherers*plan.pass.RowBuffer()
	slots := plan.slotBytes(h)
	if plan.discrete() {
		if s.wasSpare, err = s.device.Spare(); err != nil {
			return err
		}
	}
	if s.own.Buffer, err = s.device.Alloc(int(h.pinned + slots.device + bank.device)); err != nil {
		return err
	}
	if s.host.Buffer, err = s.device.AllocHost(int(h.cached + slots.host + bank.host)); err != nil {
		return err
	}
	if s.pageable, err = machine.Alloc(buffers + plan.TableRows*rowBytes(plan.pass.Table())); err != nil {
		return err
	}
	if plan.discrete() {
		if s.bus, err = newBus(s.device, plan.pass.Needs(plan.Shape).Unpack, &s.meters); err != nil {
			return err
		}
	}
	for i, u := range plan.Units {
		switch u.Placement {
		case Pinned:
			s.kept[i] = s.own.take(s.units[i].Size)
		case Cached:
			s.kept[i] = s.host.take(plan.cachedBytes(&s.units[i]))
		}
	}
	for range plan.Lookahead {
		s.slots = append(s.slots, &slot{store: s, dock: s.newDock(transit{buffer: h.buffer, staging: h.staging})})
	}
	for range plan.DeviceDepth {
		s.berths = append(s.berths, newBerth(s, s.own.take(h.berth), s.own.take(h.landing)))
	}
	if plan.Bank != nil {
		s.bank = newBank(ctx, s)
	}
	s.startGatherers(s.pageable[:buffers], s.pageable[buffers:])
	if plan.Spill {
		s.spill, err = newSpill(s.device, plan, &s.meters)
	}
	return err
}

func (s *Store) newDock(t transit) dock {
	d := dock{buffer: s.host.take(t.buffer), staging: s.host.take(t.staging).Host()}
	if s.bus != nil {
		d.crossing = s.bus.newCrossing(s.own.take(t.landing))
	}
	return d
}

// Preloaded returns a channel that is closed once the weights that stay have been read.
func (s *Store) Preloaded() <-chan struct{} { return s.preloaded }

// Plan is the one that the store follows.
func (s *Store) Plan() *Plan { return s.plan }

// DeviceBytes is how much less a discrete device has free than before the store was made.
// That includes the runner and its recordings, and what other programs have taken since.
func (s *Store) DeviceBytes() int64 {
	spare, err := s.device.Spare()
	if err != nil {
		return 0
	}
	return max(0, s.wasSpare-spare)
}

// Pinned returns a unit's buffer, settled, if it stays on the device.
func (s *Store) Pinned(unit int) (device.Buffer, bool) {
	return s.kept[unit], s.plan.Units[unit].Placement == Pinned
}

// Spill returns the KV cache if the plan spills it, and otherwise nil.
func (s *Store) Spill() *Spill { return s.spill }

// Bank returns the bank of experts, or nil if the model has none.
func (s *Store) Bank() *Bank { return s.bank }

// Close frees the memory. Every ticket must have been released.
func (s *Store) Close() (err error) {
	if s.stopGatherers(); s.bank != nil {
		s.bank.close()
	}
	if s.bus != nil {
		err, s.bus = s.bus.close(), nil
	}
	if held := s.credits.Held() + s.berthCredits.Held(); held > 0 {
		// Something may still be writing to them, so leaking is the safer fault.
		return errors.Join(err, fmt.Errorf("prefetch: %d slots were never given back", held))
	}
	if s.spill != nil {
		err, s.spill = errors.Join(err, s.spill.close()), nil
	}
	return errors.Join(err, s.own.Free(), s.host.Free(), machine.Free(s.pageable))
}
