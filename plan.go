package sluice

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/sluice/sluice/execute"
	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/prefetch"
)

// Plan says how a job would divide its memory for a task, and how fast
// it should run. It reads the input and times the device and the disk for a few
// seconds, and writes nothing: the job needs no Output.
func (m *Model) Plan(ctx context.Context, job Job, task Task) (*prefetch.Plan, error) {
	plan, err := m.plan(ctx, job, task)
	if err != nil {
		return nil, err
	}
	return plan, nil
}

func (m *Model) plan(ctx context.Context, job Job, task Task) (plan *prefetch.Plan, err error) {
	ctx, release := m.engine.within(ctx)
	defer release(&err)
	err = m.with(ctx, job, task, true, func(j *openJob) (err error) {
		if j.recipe.task == nil {
			return usagef("%s runs no model, so it has no plan", j.recipe.name)
		}
		if err := j.bind(); err != nil {
			return err
		}
		if err := j.inspect(ctx); err != nil {
			return err
		}
		if err = m.fund(&j.demands); err == nil {
			plan, err = j.choose(ctx, j.demands, true)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	plan.ListTensors()
	// This allows nothing for compression, a token's text, id and log-probability
	// four bytes each, a second copy while a row group waits to be full, and the journal.
	rows := plan.Forecast.Rows
	plan.Disk = append(plan.Disk, execute.Use{Name: "output", Bytes: int64(float64(rows.Count) * (2*rows.Bytes + 3*(12*rows.Output+4*float64(plan.Pass().Values())) + 64))})
	return plan, nil
}

// fund gives some demands the budgets of a load that starts now.
func (m *Model) fund(job *prefetch.Demands) (err error) {
	if job.Budget, err = m.budget(); err == nil {
		job.DeviceSpare, err = prefetch.DeviceSpare(m.device)
	}
	return err
}

// feasible says why no plan meets some demands, if none does.
func (c *call) feasible(job prefetch.Demands) (err error) {
	if c.stored != nil {
		_, err = prefetch.Adopt(c.stored, job)
	} else {
		_, err = job.Minimum()
	}
	return refusal(err)
}

// choose makes a plan, or adopts the job's.
func (c *call) choose(ctx context.Context, job prefetch.Demands, forecast bool) (*prefetch.Plan, error) {
	choose := prefetch.Choose
	if c.stored != nil {
		choose = func(job prefetch.Demands) (*prefetch.Plan, error) { return prefetch.Adopt(c.stored, job) }
	}
	plan, err := choose(job)
	// Speeds matter only where there is a choice between the wave and the weights.
	if err != nil || !forecast && (c.stored != nil || plan.Mode == prefetch.Resident) {
		return plan, refusal(err)
	}
	memory := probeBytes(&job, plan)
	if forecast { // The model may be loaded meanwhile.
		memory = min(memory, forecastProbeBytes)
		probe := execute.Use{Name: "probe", Bytes: int64(memory)}
		if err := c.borrow(ctx, append(slices.Clip(job.Fixed), probe)); err != nil {
			return nil, err
		}
	}
	speeds, err := prefetch.Probe(ctx, c.model.device, &job, memory, probeTime(plan, job.Rows, forecast))
	if errors.Is(err, device.ErrFull) && !forecast {
		return plan, nil // it may fit all the same, or be made to
	} else if err != nil {
		return nil, err
	}
	job.Speeds = &speeds
	plan, err = choose(job)
	return plan, refusal(err)
}

// forecastProbeBytes is all the host memory that a probe has a use for.
const forecastProbeBytes = 64 << 20

// probeBytes is memory that the budget has, and that the job has yet to use.
func probeBytes(job *prefetch.Demands, plan *prefetch.Plan) int {
	room := job.Budget - job.RowBytes - int64(plan.Pass().Needs(plan.Shape).Heap) - execute.Total(job.Fixed)
	return int(min(room/2, 1<<30))
}

// probeTime is a small part of the time that the job might take.
func probeTime(plan *prefetch.Plan, rows prefetch.Rows, forecast bool) time.Duration {
	const secondsPerByte = 5e-12 // of weights, for each token, on a few cores
	seconds := float64(rows.Count) * (rows.Prompt + rows.Output) * secondsPerByte
	if plan.Device != nil {
		seconds /= 100
	}
	weights := 0
	for _, unit := range plan.Units {
		weights += unit.Bytes
	}
	share, most := 0.01, 1.0
	if forecast {
		share, most = 0.2, 4.0
	}
	return time.Duration(min(max(seconds*float64(weights)*share, 0.01), most) * float64(time.Second))
}
