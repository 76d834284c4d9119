package prefetch

import (
	"context"
	"errors"
	"fmt"

	"github.com/sluice/sluice/execute"
	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/size"
)

// Start allocates all that a plan calls for, and loads the weights that stay. If a
// discrete device or the host's pinned memory turns out to be full, it tries smaller
// plans, unless this one was adopted: [Store.Plan] is the one that worked.
// It calls loaded after the weights are read, and before the rest is allocated.
func Start(ctx context.Context, d device.Device, plan *Plan, loaded func()) (*Store, *execute.Runner, error) {
	for {
		store, err := NewStore(ctx, d, plan)
		if err == nil {
			loaded()
			var runner *execute.Runner
			if runner, err = plan.NewRunner(ctx, store.device); err == nil {
				return store, runner, nil
			}
			err = errors.Join(err, store.Close())
		}
		if !errors.Is(err, device.ErrFull) || !plan.discrete() {
			return nil, nil, err
		}
		smaller := plan.smaller(d, err)
		if smaller == nil {
			return nil, nil, plan.explainFull(err)
		}
		plan = smaller
	}
}

// smaller returns a plan that takes less of what was full, or nil if there is none.
func (p *Plan) smaller(d device.Device, full error) *Plan {
	if p.chosenFor == nil {
		return nil
	}
	job := *p.chosenFor
	_, pinning := errors.AsType[pinError](full)
	if pinning {
		job.pinnable = max(1, p.pinnedBytes/2)
	} else if spare, err := DeviceSpare(d); err == nil {
		job.DeviceSpare = max(p.Device.Minimum, min(spare, p.Device.Bytes()/4*3))
	}
	next, err := Choose(job)
	if err != nil || pinning && next.pinnedBytes >= p.pinnedBytes || !pinning && next.Device.Bytes() >= p.Device.Bytes() {
		return nil
	}
	return next
}

func (p *Plan) explainFull(err error) error {
	which, what := "the smallest plan", fmt.Sprintf("%s on the device: free some of its memory", size.Format(p.Device.Bytes()))
	if _, pinning := errors.AsType[pinError](err); pinning {
		what = fmt.Sprintf("%s of pinned host memory: raise the limit on locked memory", size.Format(p.pinnedBytes))
	}
	if p.chosenFor == nil {
		which = "the stored plan"
	}
	return fmt.Errorf("%s needs %s, or pass a smaller --max-context: %w", which, what, err)
}

// A pinError is the failure of an allocation in the host's memory.
type pinError struct{ error }

func (e pinError) Unwrap() error { return e.error }

// A blaming device says so when it is the host's memory that an allocation failed in.
type blaming struct{ device.Device }

func (l blaming) AllocHost(size int) (device.Buffer, error) {
	b, err := l.Device.AllocHost(size)
	if err != nil {
		return b, pinError{err}
	}
	return b, nil
}
