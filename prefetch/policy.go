// Package prefetch says where a model's weights stay, and how they reach the device in time.
//
// A [Policy] holds a program's wishes. From those and a job, package sluice makes a
// [Plan], which can be read, stored as JSON, and given to a later job.
package prefetch

import (
	"errors"
	"fmt"

	"github.com/sluice/sluice/internal/controls"
)

// A Mode is where the weights stay between passes.
type Mode string

// The modes. On the CPU, device memory is host memory, so Host differs from
// Resident only for a pack, whose units then stay compressed.
const (
	Auto     Mode = "auto"     // the planner chooses
	Resident Mode = "resident" // all on the device
	Host     Mode = "host"     // all in host memory, with a window on the device
	Stream   Mode = "stream"   // on disk, apart from those that there is room to keep
)

// The errors of [NewPolicy].
var (
	ErrZeroHostLookahead    = errors.New("a lookahead of 0 protects no unit while it is in use: pass --lookahead 1 or more")
	ErrZeroQueueCapacity    = errors.New("a prefetch queue of capacity 0 can hold no loaded unit: pass --queue 1 or more")
	ErrHostDisabledControls = errors.New("a host budget of 0 streams directly, with no host lookahead or queue: use --device-depth instead")
)

// A Fault is what is wrong with a plan.
type Fault string

// The faults of an [OffloadError].
const (
	EmptyUnit              Fault = "a unit has no name"
	DuplicateUnit          Fault = "a unit is listed twice"
	ZeroSizedUnit          Fault = "a unit has no bytes"
	BudgetExceeded         Fault = "a budget is exceeded"
	ContradictoryPlacement Fault = "a placement is contradictory"
	ZeroDeviceDepth        Fault = "the device holds no streamed unit"
	UnknownVersion         Fault = "the plan's version is unknown"
	Mismatch               Fault = "the plan is for another model or other settings"
)

// An OffloadError reports a policy or a stored plan that cannot be carried out.
type OffloadError struct {
	Fault  Fault
	Detail string
}

func (e *OffloadError) Error() string { return fmt.Sprintf("%s: %s", e.Fault, e.Detail) }

// A Policy constrains the planner. The zero Policy leaves everything to it.
type Policy controls.Sealed

func (p *Policy) open() *controls.Set { return controls.Open((*controls.Sealed)(p)) }

// An Option sets one control of a [Policy].
type Option func(*Policy)

// WithMode sets the mode.
func WithMode(m Mode) Option { return func(p *Policy) { p.open().Mode = string(m) } }

// WithHostBudget bounds the bytes of weights that stay in host memory between
// passes. Zero is direct mode: none stay anywhere, and there are only transfer buffers.
func WithHostBudget(bytes int64) Option { return func(p *Policy) { p.open().HostBudget = &bytes } }

// WithDeviceBudget bounds what the device holds: weights, slots, KV cache and
// arena. On the CPU these count against the job's memory budget too. A GPU's
// budget is never more than it has to spare.
func WithDeviceBudget(bytes int64) Option { return func(p *Policy) { p.open().DeviceBudget = &bytes } }

// WithLookahead sets the number of host slots. The unit in use counts as one.
func WithLookahead(units int) Option { return func(p *Policy) { p.open().Lookahead = &units } }

// WithQueueCapacity sets how many loaded units may wait for upload.
func WithQueueCapacity(units int) Option { return func(p *Policy) { p.open().Queue = &units } }

// WithDeviceDepth bounds the streamed units that are on the device at once.
func WithDeviceDepth(units int) Option { return func(p *Policy) { p.open().DeviceDepth = &units } }

// Share returns the policy for one of n lanes that have its budgets between them.
func (p Policy) Share(n int) Policy {
	c := p.open()
	for _, budget := range []**int64{&c.HostBudget, &c.DeviceBudget, &c.BankBudget} {
		if *budget != nil {
			*budget = new(**budget / int64(n))
		}
	}
	return p
}

// NewPolicy builds a policy and checks that its controls agree.
func NewPolicy(options ...Option) (Policy, error) {
	var p Policy
	for _, set := range options {
		set(&p)
	}
	c := p.open()
	switch mode := Mode(c.Mode); {
	case mode != "" && mode != Auto && mode != Resident && mode != Host && mode != Stream:
		return Policy{}, fmt.Errorf("unknown residency %q: the modes are auto, resident, host and stream", mode)
	case controls.Or(c.HostBudget, 0) < 0 || controls.Or(c.DeviceBudget, 0) < 0:
		return Policy{}, errors.New("a budget cannot be negative")
	case c.Direct() && (c.Lookahead != nil || c.Queue != nil):
		return Policy{}, ErrHostDisabledControls
	case controls.Or(c.Lookahead, 1) < 1:
		return Policy{}, ErrZeroHostLookahead
	case controls.Or(c.Queue, 1) < 1:
		return Policy{}, ErrZeroQueueCapacity
	case controls.Or(c.DeviceDepth, 1) < 1:
		return Policy{}, &OffloadError{ZeroDeviceDepth, "pass --device-depth 1 or more"}
	case max(controls.Or(c.Lookahead, 1), controls.Or(c.DeviceDepth, 1), controls.Or(c.Queue, 1)) > controls.MaxSlots:
		return Policy{}, fmt.Errorf("the lookahead, queue and device depth can be at most %d", controls.MaxSlots)
	case c.Direct() && (mode == Resident || mode == Host):
		return Policy{}, &OffloadError{ContradictoryPlacement, fmt.Sprintf("%s mode keeps every weight, and a host budget of 0 keeps none", mode)}
	}
	if err := checkBank(c); err != nil {
		return Policy{}, err
	}
	return p, nil
}
