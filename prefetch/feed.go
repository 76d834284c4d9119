package prefetch

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sluice/sluice/execute"
	"github.com/sluice/sluice/pipeline"
)

// A feed is the end of the weight path, and an [execute.Feed]. It gives units to the
// runner, which queues work far ahead of the device, and it tells a wait that the device
// can hide from one that leaves the device idle.
type feed struct {
	store      *Store
	stage      *pipeline.Stage // It is the stage "execute".
	deliveries *pipeline.Chan[delivery]
	arrived    chan struct{} // It has a token for each delivery that is sent, or about to be.
	spillStage *spillStage   // It is nil unless the KV cache spills.

	inUse    chan unitInUse // It lists the units that the device has yet to finish.
	idle     chan struct{}  // It gets a token when inUse becomes empty.
	finished time.Time      // This is when the device last finished a unit.
}

type unitInUse struct {
	delivery delivery // It is zero if the unit is pinned.
	since    time.Time
}

func newFeed(store *Store) *feed {
	return &feed{
		store:   store,
		arrived: make(chan struct{}, store.plan.DeviceDepth+1),
		inUse:   make(chan unitInUse, len(store.units)),
		idle:    make(chan struct{}, 1),
	}
}

// notify puts a token in a channel, unless that is full.
func notify(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// await takes a token from a channel, or finds it closed.
func await(ctx context.Context, c <-chan struct{}) error {
	select {
	case <-c:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// awaitIdle is await, with the stage counted as starved.
func awaitIdle(s *pipeline.Stage, c <-chan struct{}) error {
	return s.Idle(func() error { return await(s.Context(), c) })
}

// Begin holds the first pass back until preloading has ended. That wait is no stall.
func (f *feed) Begin(s *pipeline.Stage, r *execute.Runner, wave *execute.Wave) error {
	if f.stage == nil {
		if r != f.store.runner {
			return errors.New("the runner and the store are not from one call of prefetch.Start")
		}
		if err := awaitIdle(s, f.store.preloaded); err != nil {
			return err
		}
		f.stage = s
	}
	if f.spillStage == nil {
		return nil
	}
	return f.spillStage.waves.Send(s, wave)
}

func (f *feed) Gather(table int, tokens []int32, dst []byte) error {
	return f.stage.Idle(func() error { return f.store.embeddings.gather(f.stage.Context(), table, tokens, dst) })
}

func (f *feed) DeviceTable() execute.Buffer { return f.store.deviceTable }

func (f *feed) Route(experts []int) { f.store.bank.route(experts) }

func (f *feed) Expert() (execute.Lease, error) { return f.store.bank.next(f.stage) }

func (f *feed) AtHand(taken int) bool { return f.store.bank.atHand(taken) }

func (f *feed) Layer(drain func() error) (execute.Lease, error) {
	return f.spillStage.next(f.stage, drain)
}

// Waited is how long the device has been idle for want of units, experts or spilled state.
func (f *feed) Waited() time.Duration {
	counts := f.store.Counts()
	waited := counts.Stalled + counts.Uploading
	if bank := f.store.bank; bank != nil {
		waited += time.Duration(bank.Stats().StallSeconds * float64(time.Second))
	}
	return waited
}

func (f *feed) Acquire(unit int) (execute.Lease, error) {
	if buffer, pinned := f.store.pinned(unit); pinned {
		f.store.counts.hits.Add(1)
		f.inUse <- unitInUse{since: time.Now()}
		return execute.Lease{Buffer: buffer, Repacked: true, Widened: f.store.plan.Units[unit].Widened, Done: f}, nil
	}
	d, err := f.next()
	if err == nil && d.unit != unit {
		err = fmt.Errorf("%s was asked for out of turn", f.store.describe(unit))
	}
	if err == nil {
		err = d.err
	}
	if err != nil {
		d.Release()
		return execute.Lease{}, err
	}
	f.inUse <- unitInUse{delivery: d, since: time.Now()}
	lease := d.lease()
	lease.Done = f
	return lease, nil
}

// next takes the next delivery. Only a wait with the device idle is a stall, and
// counts as starving.
func (f *feed) next() (delivery, error) {
	counts := &f.store.counts
	if f.arrivesInTime() {
		counts.hits.Add(1)
	} else {
		start := time.Now()
		_ = awaitIdle(f.stage, f.arrived) // Recv reports a cancel.
		counts.stalls.Add(1)
		counts.stalled.Add(int64(time.Since(start)))
	}
	d, _, err := f.deliveries.Recv(f.stage) // The channel is closed only after End.
	return d, err
}

// arrivesInTime waits for a delivery for as long as the device has work.
func (f *feed) arrivesInTime() bool {
	for len(f.inUse) > 0 || len(f.arrived) > 0 {
		select {
		case <-f.arrived:
			return true
		case <-f.idle: // A cancel soon leads here.
		}
	}
	return false
}

// Complete is called as the device finishes each unit, in order.
func (f *feed) Complete(error) {
	used := <-f.inUse
	if d := used.delivery; d.slot != nil || d.deviceSlot != nil {
		// A discrete device waits for an upload by itself, from when it has the work and nothing before it.
		waited := min(d.lateness(used.since), d.lateness(f.finished))
		f.store.counts.uploading.Add(int64(waited))
		d.Release()
		f.store.counts.evictions.Add(1)
	}
	f.finished = time.Now()
	if len(f.inUse) == 0 {
		notify(f.idle)
	}
}

// End ends the weight path, and gives back what it read for a pass that will not come.
func (f *feed) End(s *pipeline.Stage) error {
	f.store.ending.Store(true)
	close(f.store.embeddings.requests)
	if f.store.bank != nil {
		f.store.bank.end()
	}
	if f.spillStage != nil {
		f.spillStage.waves.Close()
	}
	for {
		d, ok, err := f.deliveries.Recv(s)
		if !ok {
			return err
		}
		d.Release()
	}
}

// A brokenFeed ends a chain whose stages are out of order. It waits for the run to fail of that.
type brokenFeed struct{ execute.Feed }

func (b brokenFeed) Begin(s *pipeline.Stage, _ *execute.Runner, _ *execute.Wave) error {
	return b.End(s)
}

func (brokenFeed) End(s *pipeline.Stage) error { return awaitIdle(s, nil) }
