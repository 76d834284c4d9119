package engine

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/sluice/sluice/internal/usage"
)

// Join lets the call's rows into its lane's queue, once there is a load that suits it and the
// other calls. It calls begin, which may be nil, when nothing can refuse the call any more.
// It reports whether the lane had to be loaded. A nil error obliges the caller to [Call.Leave].
func (c *Call) Join(ctx context.Context, begin func() error) (loaded bool, err error) {
	b := c.budget()
	if err := c.model.takeTurn(ctx, b.turn); err != nil {
		return false, err
	}
	c.engine = b.engineFor(c)
	var shares []share
	suited, err := b.suits(c)
	if err == nil && !suited {
		shares, err = b.divide(c)
	}
	if err != nil && len(shares) == 1 && !c.hasCompany() {
		err = c.tryShorterContext(shares[0].demands, err)
	}
	if err == nil && begin != nil {
		err = begin()
	}
	if err != nil {
		b.turn.end()
		return false, c.blameDevice(err)
	}

	e := c.engine
	before := c.load()
	b.change(func() {
		e.calls = append(slices.Clip(e.calls), c)
		b.borrowers = without(b.borrowers, c)
	})
	e.queue.Join(c.Client)
	// A load that fails from now on tells the call so. One that has just failed must be replaced.
	if suited && !before.live() {
		suited = false
		shares, err = b.divide(c)
	}
	if suited || err != nil {
		b.turn.end()
	} else {
		err = b.reload(ctx, shares, c)
	}
	if err != nil {
		c.leave(Stopped(err))
	}
	return c.load() != before, err
}

// hasCompany reports whether any calls have joined the engine that this one is about to.
func (c *Call) hasCompany() bool {
	b := c.budget()
	b.mu.Lock()
	defer b.mu.Unlock()
	return c.engine.busy()
}

// Leave takes the call's rows out of the queue. It does not wait for a pass.
func (c *Call) Leave() { c.leave(nil) }

func (c *Call) leave(cause error) {
	c.Client.Leave(cause)
	e := c.engine
	c.budget().change(func() {
		e.calls = without(e.calls, c)
		if len(e.calls) == 0 {
			e.abandon()
		}
	})
}

// suits reports whether a newcomer can join the loads as they are. The error says why it cannot join at all.
func (b *Budget) suits(newcomer *Call) (bool, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, e := range b.engines {
		for _, running := range e.calls {
			if newcomer.Stored != nil || running.Stored != nil {
				return false, usage.Errorf("model %s is running %s, and a job with a stored plan runs alone: "+
					"wait for that, or give each a budget of its own", running.model.Text.Name, running.spec.Name)
			}
		}
	}
	e := newcomer.engine
	if !e.load.live() || newcomer.Stored != nil {
		return false, nil
	}
	spare := b.spare(b.fixed(newcomer))
	return e.load.suits(e.demands(e.callsWith(newcomer)), spare) && b.rowsHaveRoom(spare), nil
}

// rowsHaveRoom reports whether every busy load leaves its rows enough. The budget is locked.
func (b *Budget) rowsHaveRoom(spare int64) bool {
	cramped := func(e *engine) bool { return e.busy() && !e.load.hasRoomForRows(e.demands(e.calls), spare) }
	return !slices.ContainsFunc(b.engines, cramped)
}

// reload replaces every load that does not fit the new shares. It needs the turn, and ends it.
// The error is that of the newcomer's load, if there is a newcomer. Other calls may be waiting
// for the loads, so the work goes on even if ctx ends the wait.
func (b *Budget) reload(ctx context.Context, shares []share, newcomer *Call) error {
	changes := b.changesFor(shares, newcomer)
	done := make(chan error, 1)
	go func() {
		defer b.turn.end()
		var failure error
		for _, change := range changes {
			change.startDrain()
		}
		for _, change := range changes {
			change.unload()
		}
		for _, change := range changes {
			if err := change.load(); newcomer != nil && change.engine == newcomer.engine {
				failure = err
			}
		}
		b.change(func() {}) // The rows of a load that stays may have given way to one that has now gone.
		done <- failure
	}()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// A change is the replacement, or the end, of one engine's load.
type change struct {
	engine *engine
	old    *load  // It may be nil.
	drain  bool   // The rows that the old load is computing finish first, and the others wait.
	share  *share // It is nil if no load follows.

	ctx     context.Context // It ends if all the engine's calls leave.
	abandon context.CancelFunc
	err     error // It is that of freeing the old load.
}

func (b *Budget) changesFor(shares []share, newcomer *Call) (changes []*change) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, e := range b.engines {
		c := &change{engine: e, old: e.load, drain: e.load != nil && len(without(e.calls, newcomer)) > 0}
		if i := slices.IndexFunc(shares, func(s share) bool { return s.engine == e }); i >= 0 {
			if shares[i].keeps(e.load) {
				e.load.share.others = shares[i].others
				continue
			}
			if len(e.calls) > 0 && !shares[i].idle {
				c.share = &shares[i]
			}
		}
		c.ctx, c.abandon = context.WithCancel(e.model.life)
		e.abandon = c.abandon
		changes = append(changes, c)
	}
	return changes
}

func (c *change) startDrain() {
	if c.drain {
		c.old.scheduler.Drain()
	}
}

func (c *change) unload() {
	if c.drain {
		select {
		case <-c.old.freed:
		case <-c.ctx.Done():
		}
	}
	c.err = c.old.close()
}

// load starts the new load. If that fails, so do the engine's calls.
func (c *change) load() error {
	defer c.abandon()
	if c.share == nil {
		c.old.keepError(c.err)
		return nil
	}
	e := c.engine
	var l *load
	err := c.err
	if err == nil {
		l, err = e.start(c.ctx, c.share)
	}
	if err != nil {
		if cause := context.Cause(c.ctx); !errors.Is(err, cause) {
			err = cmp.Or(cause, err)
		}
		e.queue.Fail(Stopped(err))
		return err
	}
	e.model.Options.Budget.change(func() {
		e.retired = c.old.addTo(e.retired)
		e.load = l
		e.model.counters.plannedBytes = l.plan.Bytes()
	})
	return nil
}
