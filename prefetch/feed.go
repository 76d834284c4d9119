package prefetch

import (
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/execute"
	"github.com/sluice/sluice/pipeline"
)

// A feed is the end of the weight path. It gives units to the runner, which
// queues work far ahead of the device, and it tells a wait that the device can
// hide from one that leaves the device idle.
type feed struct {
	store   *Store
	stage   *pipeline.Stage // execute
	counts  *counts
	tickets *pipeline.Chan[Ticket]
	arrived chan struct{} // has a token for each ticket that is sent, or about to be
	cache   *lender       // nil unless the KV cache spills

	inUse    chan use      // the units that the device has yet to finish
	idle     chan struct{} // gets a token when inUse becomes empty
	finished time.Time     // when the device last finished one
}

type use struct {
	ticket Ticket // zero if the unit is pinned
	since  time.Time
}

func newFeed(store *Store) *feed {
	return &feed{
		store: store, counts: &store.counts, arrived: make(chan struct{}, store.plan.DeviceDepth+1),
		inUse: make(chan use, len(store.units)), idle: make(chan struct{}, 1),
	}
}

// Begin implements [execute.Feed].
func (f *feed) Begin(s *pipeline.Stage, r *execute.Runner, wave *execute.Wave) error {
	f.stage = s
	if f.store.bank != nil {
		r.Bank = f.store.bank
	}
	if f.cache == nil {
		return nil
	}
	f.cache.stage = s
	r.Spill = f.cache
	return f.cache.waves.Send(s, wave)
}

// Counts is how well the weights have kept ahead of the device.
type Counts struct {
	Hits      int64 // These units were there when the device needed them.
	Stalls    int64 // It waited for these.
	Evictions int64 // These left a slot.
	// Stalled is the length of the stalls, waits for a spilled KV cache included.
	Stalled time.Duration
	// Uploading is how much longer a discrete device waited for units that were on the bus.
	Uploading time.Duration
}

type counts struct{ Hits, Stalls, Evictions, Stalled, Uploading atomic.Int64 }

// Counts may be called at any time.
func (s *Store) Counts() Counts {
	c := &s.counts
	return Counts{
		Hits: c.Hits.Load(), Stalls: c.Stalls.Load(), Evictions: c.Evictions.Load(),
		Stalled: time.Duration(c.Stalled.Load()), Uploading: time.Duration(c.Uploading.Load()),
	}
}

func notify(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

func (f *feed) Gather(tokens []int32, dst []byte) error {
	return f.stage.Idle(func() error { return f.store.Gather(f.stage.Context(), tokens, dst) })
}

func (f *feed) Acquire(unit int) (lease execute.Lease, err error) {
	var ticket Ticket
	if lease.Buffer, lease.Repacked = f.store.Pinned(unit); lease.Repacked {
		f.counts.Hits.Add(1)
	} else {
		if ticket, err = f.await(); err != nil {
			return lease, err
		}
		if lease, err = ticket.Demand(); err != nil {
			return lease, err
		}
	}
	f.inUse <- use{ticket, time.Now()}
	lease.Done = f
	return lease, nil
}

// await takes the next ticket. Only a wait with the device idle is a stall, and
// counts as starving.
func (f *feed) await() (Ticket, error) {
	if f.arrivesInTime() {
		f.counts.Hits.Add(1)
	} else {
		start := time.Now()
		_ = f.stage.Idle(func() error { // Recv reports a cancel
			select {
			case <-f.arrived:
			case <-f.stage.Context().Done():
			}
			return nil
		})
		f.counts.Stalls.Add(1)
		f.counts.Stalled.Add(int64(time.Since(start)))
	}
	ticket, _, err := f.tickets.Recv(f.stage) // only close lets it end
	return ticket, err
}

// arrivesInTime waits for a ticket for as long as the device has work.
func (f *feed) arrivesInTime() bool {
	for len(f.inUse) > 0 || len(f.arrived) > 0 {
		select {
		case <-f.arrived:
			return true
		case <-f.idle: // a cancel soon leads here
		}
	}
	return false
}

// Complete is called as the device finishes each unit, in order.
func (f *feed) Complete(error) {
	if u := <-f.inUse; u.ticket != (Ticket{}) {
		// A discrete device waits for an upload by itself, from when it has the work and nothing before it.
		f.counts.Uploading.Add(int64(min(u.ticket.Late(u.since), u.ticket.Late(f.finished))))
		u.ticket.Release()
		f.counts.Evictions.Add(1)
	}
	if f.finished = time.Now(); len(f.inUse) == 0 {
		notify(f.idle)
	}
}

// End ends the weight path, and gives back what it read for a pass that will not come.
func (f *feed) End(s *pipeline.Stage) error {
	if f.cache != nil {
		f.cache.waves.Close()
	}
	f.store.ending.Store(true)
	for {
		ticket, ok, err := f.tickets.Recv(s)
		if !ok {
			return err
		}
		ticket.Release()
	}
}
