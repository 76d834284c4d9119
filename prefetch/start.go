package prefetch

import (
	"context"
	"errors"
	"fmt"

	"github.com/sluice/sluice/execute"
	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/size"
)

// Start allocates all that a plan calls for, on the device that its lane was compiled for.
// It reads only the small vectors, such as norms: the stages read the rest. If a discrete
// device or the host's pinned memory turns out to be full, it tries smaller plans, unless
// this one was adopted. [Store.Plan] is the one that worked.
//
// The stage "preload" calls loaded, which may be nil, after it has read the weights that
// stay, and before the first pass touches the KV cache. That is the moment to give garbage
// back to the system. Close the runner and the store once the pipeline's run has returned.
func Start(ctx context.Context, d execute.Device, plan *Plan, loaded func()) (*Store, *execute.Runner, error) {
	if plan == nil || plan.pass == nil {
		return nil, nil, errors.New("prefetch: the plan is not bound to a lane: get it from Choose or Adopt")
	}
	for {
		store, err := newStore(d, plan)
		if err == nil {
			store.onLoaded = loaded
			store.runner, err = plan.pass.NewRunner(ctx, store.device, plan.Shape, plan.placement())
			if err == nil {
				return store, store.runner, nil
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
	demands := *p.chosenFor
	taken := func(p *Plan) int64 { return p.Device.Bytes() }
	if _, pinning := errors.AsType[pinError](full); pinning {
		demands.pinnable = max(1, p.pinnedBytes/2)
		taken = func(p *Plan) int64 { return p.pinnedBytes }
	} else if spare, err := DeviceSpare(d); err == nil {
		demands.DeviceSpare = max(p.Device.Minimum, min(spare, p.Device.Bytes()/4*3))
	}
	next, err := Choose(demands)
	if err != nil || taken(next) >= taken(p) {
		return nil
	}
	return next
}

func (p *Plan) explainFull(err error) error {
	which := "the smallest plan"
	if p.chosenFor == nil {
		which = "the stored plan"
	}
	what := size.Format(p.Device.Bytes()) + " on the device: free some of its memory"
	if _, pinning := errors.AsType[pinError](err); pinning {
		what = size.Format(p.pinnedBytes) + " of pinned host memory: raise the limit on locked memory"
	}
	return fmt.Errorf("%s needs %s, or pass a smaller --max-context: %w", which, what, err)
}

// A pinError is the failure of an allocation in the host's memory.
type pinError struct{ error }

func (e pinError) Unwrap() error { return e.error }

// A pinErrorDevice returns a pinError when it is the host's memory that an allocation failed in.
type pinErrorDevice struct{ device.Device }

func (d pinErrorDevice) AllocHost(size int) (device.Buffer, error) {
	b, err := d.Device.AllocHost(size)
	if err != nil {
		return b, pinError{err}
	}
	return b, nil
}
