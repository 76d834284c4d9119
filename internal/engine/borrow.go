package engine

import (
	"context"
	"errors"
	"slices"

	"github.com/sluice/sluice/execute"
	"github.com/sluice/sluice/internal/usage"
)

// Borrow takes memory from the budget for work that is in no plan: opening a table, a probe,
// packing or tokenizing. It replaces what the call borrowed before. If the loads have none to
// spare, idle ones are unloaded, and busy ones loaded again in less. It lasts until
// [Call.GiveBack], or until the call joins.
func (c *Call) Borrow(ctx context.Context, uses ...execute.Use) error {
	b := c.budget()
	if err := c.model.takeTurn(ctx, b.turn); err != nil {
		return err
	}
	b.change(func() {
		c.borrowed = slices.Concat(uses, c.spec.Needs.Memory)
		b.borrowers = append(without(b.borrowers, c), c)
	})
	err := b.makeRoom(ctx, c.GiveBack)
	if err != nil {
		c.GiveBack()
	}
	return err
}

// GiveBack ends what Borrow began, if anything.
func (c *Call) GiveBack() {
	b := c.budget()
	b.change(func() { b.borrowers = without(b.borrowers, c) })
}

// enlarge gives the rows in flight at least so many bytes for as long as the call runs.
// That may load the model again, so it first asks for enough to suit larger rows too.
func (c *Call) enlarge(ctx context.Context, bytes int64) error {
	if c.demandForRows(ctx, bytes+bytes/4) == nil {
		return nil
	}
	return c.demandForRows(ctx, bytes)
}

func (c *Call) demandForRows(ctx context.Context, bytes int64) error {
	b := c.budget()
	if err := c.model.takeTurn(ctx, b.turn); err != nil {
		return Stopped(err)
	}
	before := c.demands.RowBytes
	set := func(bytes int64) { b.change(func() { c.demands.RowBytes = bytes }) }
	set(max(before, bytes))
	return b.makeRoom(ctx, func() { set(before) })
}

// makeRoom fits what has just been asked for into the budget. It needs the turn, and ends it.
// If there is no room, it calls withdraw first, so that the next to ask sees none of it.
func (b *Budget) makeRoom(ctx context.Context, withdraw func()) error {
	b.mu.Lock()
	fixed := b.fixed(nil)
	spare := b.spare(fixed)
	busy := slices.ContainsFunc(b.engines, (*engine).busy)
	fits := b.rowsHaveRoom(spare)
	b.mu.Unlock()

	var shares []share
	var err error
	if !busy {
		err = b.fitWhileIdle(fixed, spare)
	} else if !fits {
		shares, err = b.divide(nil)
	}
	if err != nil {
		withdraw()
	}
	if err != nil || !busy || fits {
		b.turn.end()
		return err
	}
	// A load that fails is the error of the calls that were running, and has left room.
	return b.reload(ctx, shares, nil)
}

// fitWhileIdle fits some uses into the budget while no call is running.
func (b *Budget) fitWhileIdle(uses []execute.Use, spare int64) (err error) {
	loads := b.loads(func(*engine) bool { return true })
	for _, l := range loads {
		if l.live() {
			spare += l.plan.RowBytes // It has no rows.
		}
	}
	if spare >= 0 {
		return nil
	}
	for _, l := range loads {
		err = errors.Join(err, l.close())
	}
	if err != nil {
		return err
	}
	budget, err := b.available()
	needed := execute.Total(uses)
	if err != nil || needed <= budget {
		return err
	}
	return &usage.Error{Err: &execute.MemoryError{Needed: needed, Budget: budget, Uses: uses, Flag: "--memory"}}
}
