package engine

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/sluice/sluice/execute"
	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/usage"
	"github.com/sluice/sluice/prefetch"
)

// forecastProbeBytes is all the host memory that a probe has a use for. That of a store reads wider units.
const forecastProbeBytes, remoteProbeBytes = 64 << 20, 128 << 20

// alone is the call's demands, if it had the budget to itself and started now.
func (c *Call) alone() (d prefetch.Demands, err error) {
	d = c.demands
	d.Fixed = fixedUses([]*instance{c.model.instance}, d.Fixed)
	d.Budget, err = c.budget().available()
	if err == nil {
		d.DeviceSpare, err = prefetch.DeviceSpare(c.model.Options.On)
	}
	return d, err
}

// Feasible says why the call has no plan even with the budget to itself, if it has none.
func (c *Call) Feasible() error {
	d, err := c.alone()
	if err != nil {
		return err
	}
	return c.blameDevice(c.tryShorterContext(d, feasible(d, c.Stored)))
}

// tryShorterContext notes in a lack of memory whether a context for only short prompts would have a plan.
func (c *Call) tryShorterContext(d prefetch.Demands, err error) error {
	const shortPrompt = 32
	short, ok := errors.AsType[*execute.MemoryError](err)
	context := shortPrompt + max(c.spec.Method.NewTokens, 0)
	// A text that is split has more parts in a shorter context, and those take the host's memory.
	if !ok || context >= c.lane.Context() || c.Client.Splits() && short.Flag == "--memory" {
		return err
	}
	if lane, failed := c.compileWith(context); failed == nil {
		d.Lane = lane
		short.ShorterContextFits = feasible(d, nil) == nil
	}
	return err
}

// UnkeepableBudget reports whether the budget is under the size of the program itself.
func (c *Call) UnkeepableBudget() bool {
	limit := c.budget().limit
	return limit > 0 && limit < execute.Total(fixedUses([]*instance{c.model.instance}, c.spec.Needs.Memory))
}

// Forecast returns the plan that the call would have with the budget to itself, and times the device and the disk.
func (c *Call) Forecast(ctx context.Context) (*prefetch.Plan, error) {
	d, err := c.alone()
	if err != nil {
		return nil, err
	}
	plan, err := planFor(d, c.Stored)
	if err != nil {
		return nil, c.blameDevice(c.tryShorterContext(d, err))
	}
	// The model may be loaded meanwhile. Borrow adds the task's own memory.
	most := forecastProbeBytes
	if d.Lane.Checkpoint().IsRemote() {
		most = remoteProbeBytes
	}
	memory := min(probeBytes(&d, plan), most)
	probe := execute.Use{Name: "probe", Bytes: int64(memory)}
	if err := c.Borrow(ctx, append(slices.Clip(c.own), probe)...); err != nil {
		return nil, err
	}
	speeds, err := prefetch.Probe(ctx, c.model.Options.On, &d, memory, probeTime(plan, d.Rows, 0.2, 4*time.Second))
	if err != nil {
		return nil, err
	}
	d.Speeds = &speeds
	return planFor(d, c.Stored)
}

// choose makes the plan that is to run.
func (m *Model) choose(ctx context.Context, d prefetch.Demands, stored *prefetch.Plan) (*prefetch.Plan, error) {
	plan, err := planFor(d, stored)
	// Speeds matter only where there is a choice between the wave and the weights.
	if err != nil || stored != nil || plan.Mode == prefetch.Resident {
		return plan, err
	}
	duration := probeTime(plan, d.Rows, 0.01, time.Second)
	speeds, err := prefetch.Probe(ctx, m.Options.On, &d, probeBytes(&d, plan), duration)
	if errors.Is(err, device.ErrFull) {
		return plan, nil // It may fit all the same, or be made to.
	}
	if err != nil {
		return nil, err
	}
	d.Speeds = &speeds
	return planFor(d, nil)
}

// planFor adopts a stored plan or, if that is nil, chooses one.
func planFor(d prefetch.Demands, stored *prefetch.Plan) (plan *prefetch.Plan, err error) {
	if stored != nil {
		plan, err = prefetch.Adopt(stored, d)
	} else {
		plan, err = prefetch.Choose(d)
	}
	return plan, usage.Classify(err)
}

// feasible says why no plan meets some demands, if none does.
func feasible(d prefetch.Demands, stored *prefetch.Plan) (err error) {
	if stored != nil {
		_, err = prefetch.Adopt(stored, d)
	} else {
		_, err = d.Minimum()
	}
	return usage.Classify(err)
}

// probeBytes is memory that the budget has, and that the calls have yet to use.
func probeBytes(d *prefetch.Demands, plan *prefetch.Plan) int {
	room := d.Budget - d.RowBytes - int64(plan.Pass().Needs(plan.Shape).Heap) - execute.Total(d.Fixed)
	return int(min(room/2, 1<<30))
}

// probeTime is a share of the time that the rows might take, up to a limit.
func probeTime(plan *prefetch.Plan, rows prefetch.Rows, share float64, most time.Duration) time.Duration {
	const secondsPerByte = 5e-12 // A byte of weights takes this for each token, on a few cores.
	weights := 0
	for _, unit := range plan.Units {
		weights += unit.Bytes
	}
	seconds := float64(rows.Count) * (rows.Prompt + rows.Output) * secondsPerByte * float64(weights)
	if plan.Device != nil {
		seconds /= 100
	}
	return time.Duration(min(max(seconds*share, 0.01), most.Seconds()) * float64(time.Second))
}
