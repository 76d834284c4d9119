package sluice

import (
	"context"
	"errors"
	"slices"

	"github.com/sluice/sluice/execute"
	"github.com/sluice/sluice/internal/size"
	"github.com/sluice/sluice/sinks"
)

// borrow takes memory from the model's budget for work that is in no plan: opening a
// table, a probe, packing or tokenizing. It replaces what the call borrowed before.
// If the loaded model has none to spare, it is unloaded, or loaded again in less for
// the calls that are running. The lease ends with giveBack, or when the call joins.
func (c *call) borrow(ctx context.Context, uses []execute.Use) error {
	e := c.model.engine
	if err := e.takeTurn(ctx); err != nil {
		return err
	}
	e.change(func() {
		c.borrowed = uses
		if !slices.Contains(e.borrowers, c) {
			e.borrowers = append(e.borrowers, c)
		}
	})
	err := e.makeRoom(ctx, c, c.giveBack)
	if err != nil {
		c.giveBack()
	}
	return err
}

func (c *call) giveBack() {
	e := c.model.engine
	e.change(func() { e.borrowers = without(e.borrowers, c) })
}

// enlarge gives the rows in flight at least so many bytes for as long as the call runs.
// That may load the model again, so it first asks for enough to suit larger rows too.
func (c *call) enlarge(ctx context.Context, bytes int64) error {
	if c.demandForRows(ctx, bytes+bytes/4) == nil {
		return nil
	}
	return c.demandForRows(ctx, bytes)
}

func (c *call) demandForRows(ctx context.Context, bytes int64) error {
	e := c.model.engine
	if err := e.takeTurn(ctx); err != nil {
		return err
	}
	before := c.demands.RowBytes
	set := func(bytes int64) { e.change(func() { c.demands.RowBytes = bytes }) }
	set(max(before, bytes))
	return e.makeRoom(ctx, c, func() { set(before) })
}

// makeRoom fits what a call has just asked for into the budget. It needs the turn, and ends it.
// If the running calls leave no room, it calls withdraw first, so that the next to ask sees none of it.
func (e *engine) makeRoom(ctx context.Context, borrower *call, withdraw func()) error {
	e.mu.Lock()
	l := e.load
	running := slices.Clone(e.calls)
	all := e.jointDemands(running)
	e.mu.Unlock()
	if l == nil || l.ended.Load() || len(running) == 0 {
		defer e.endTurn()
		return borrower.model.fitAlone(l, all.Fixed)
	}
	all.Budget = l.planned.Budget
	all.DeviceSpare = l.planned.DeviceSpare
	all.Shape = jointShape(all.Shape, l.planned.Shape)
	if l.rowBytes(all) >= max(all.RowBytes, l.plan.RowBytes/tolerated) {
		e.endTurn()
		return nil
	}
	if err := running[0].feasible(all); err != nil {
		withdraw()
		e.endTurn()
		return err
	}
	// A load that fails is the error of the calls that were running, and has left room.
	_ = e.reloadInTurn(ctx, running[0], borrower, all)
	return context.Cause(ctx)
}

// fitAlone fits some uses into the budget while no call is running. l may be nil.
func (m *Model) fitAlone(l *load, uses []execute.Use) error {
	needed := execute.Total(uses)
	if l != nil && !l.ended.Load() {
		idle := l.plan.Bytes() - execute.Total(l.planned.Fixed) - l.plan.RowBytes
		if idle+needed <= l.plan.Budget {
			return nil
		}
	}
	if err := l.close(); err != nil {
		return err
	}
	budget, err := m.budget()
	if err != nil || needed <= budget {
		return err
	}
	return &UsageError{&execute.MemoryError{Needed: needed, Budget: budget, Uses: uses, Flag: "--memory"}}
}

// modestReader is the largest reader that is run under a budget that nothing could keep.
const modestReader = 64 * size.MiB

// borrowForReading makes room for a reader, and for the writer if its columns are known,
// before a row is read. If there is none, the error is about all that the job needs.
func (j *openJob) borrowForReading(ctx context.Context, footprint int64) error {
	// Whoever passes a budget under the program's own size is asking for the smallest, and
	// only the rows can tell that exactly.
	if budget := j.model.options.Memory; budget > 0 && budget < execute.Total(j.fixedUses(1)) && footprint <= modestReader {
		return nil
	}
	reader := onHeap("reader", footprint)
	uses := j.fixedUses(1, reader)
	if j.input.Reader != nil {
		uses = j.uses()
	}
	err := j.borrow(ctx, uses)
	if short, ok := errors.AsType[*execute.MemoryError](err); !ok || short.Flag != "--memory" {
		return err
	}
	// The advice must work, so it allows for the columns and rows that have not been seen.
	unseen := execute.Use{Name: "input not yet read", Bytes: 8*size.MiB + footprint/8}
	if j.input.Reader == nil && sinks.IsFolder(j.Output) {
		unseen.Bytes += reader.Bytes // The writer of parts has a reader of its own.
	}
	if whole := j.refuseWith(ctx, append(uses, unseen)); whole != nil {
		return whole
	}
	return err
}

// refuseWith returns the error of a job that has the given fixed uses and ordinary rows.
func (j *openJob) refuseWith(ctx context.Context, uses []execute.Use) error {
	if j.recipe.task == nil {
		rows := execute.Use{Name: "rows", Bytes: j.input.Guess(1).RowBytes}
		return j.borrow(ctx, append(uses, rows))
	}
	if err := j.compile(ctx); err != nil {
		return err
	}
	j.found = j.input.Guess(1)
	j.demand(uses)
	if err := j.model.fund(&j.demands); err != nil {
		return err
	}
	return j.feasible(j.demands)
}
