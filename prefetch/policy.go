package prefetch

import (
	"cmp"
	"errors"
	"fmt"
)

const (
	// defaultSlots keeps three reads in flight behind the unit in use.
	defaultSlots = 4
	// maxSlots bounds the lookahead, the queue and the device depth.
	maxSlots = 1024
)

// A Mode is where the weights stay between passes.
type Mode string

// These are the modes. On the CPU, device memory is host memory, so Host differs from
// Resident only for a pack, whose units then stay compressed.
const (
	Auto     Mode = "auto"     // The planner chooses.
	Resident Mode = "resident" // All are on the device.
	Host     Mode = "host"     // All are in host memory, with a window on the device.
	Stream   Mode = "stream"   // They are on disk, apart from those that there is room to keep.
)

// An Eviction says which expert leaves a full bank.
type Eviction string

// These are the evictions. A wave of many tokens takes nearly every expert in turn, and LRU then never hits.
const (
	LFU Eviction = "lfu" // The expert goes that its router has chosen least often of late.
	LRU Eviction = "lru" // The expert goes that was used longest ago.
)

// A Policy constrains the planner. The zero Policy leaves everything to it.
type Policy struct {
	mode                                 Mode
	eviction                             Eviction
	hostBudget, deviceBudget             control[int64]
	lookahead, queue, deviceDepth        control[int]
	bankBudget, bankScratch, bankPrefill control[int64]
}

// A control is a setting for which zero is a value. One that is not set is left to the planner.
type control[T int | int64] struct {
	value T
	set   bool
}

func setTo[T int | int64](value T) control[T] { return control[T]{value: value, set: true} }

// or is the control's value, if it has one.
func (c control[T]) or(otherwise T) T {
	if c.set {
		return c.value
	}
	return otherwise
}

// An Option sets one control of a [Policy].
type Option func(*Policy)

// WithMode sets the mode.
func WithMode(m Mode) Option { return func(p *Policy) { p.mode = m } }

// WithHostBudget bounds the bytes of weights that stay in host memory between
// passes. Zero is direct mode: none stay anywhere, and there are only transfer buffers.
func WithHostBudget(bytes int64) Option { return func(p *Policy) { p.hostBudget = setTo(bytes) } }

// WithDeviceBudget bounds what the device holds: weights, slots, KV cache and
// arena. On the CPU these count against the job's memory budget too. A GPU's
// budget is never more than it has to spare.
func WithDeviceBudget(bytes int64) Option { return func(p *Policy) { p.deviceBudget = setTo(bytes) } }

// WithLookahead sets the number of host slots. The unit in use counts as one.
func WithLookahead(units int) Option { return func(p *Policy) { p.lookahead = setTo(units) } }

// WithQueueCapacity sets how many loaded units may wait for upload.
func WithQueueCapacity(units int) Option { return func(p *Policy) { p.queue = setTo(units) } }

// WithDeviceDepth bounds the streamed units that are on the device at once.
func WithDeviceDepth(units int) Option { return func(p *Policy) { p.deviceDepth = setTo(units) } }

// WithBankBudget bounds the memory for a mixture's experts.
func WithBankBudget(bytes int64) Option { return func(p *Policy) { p.bankBudget = setTo(bytes) } }

// WithBankEviction sets the eviction, which is otherwise LFU.
func WithBankEviction(e Eviction) Option { return func(p *Policy) { p.eviction = e } }

// WithBankScratchLimit bounds the experts that are in use or on their way at once.
func WithBankScratchLimit(bytes int64) Option {
	return func(p *Policy) { p.bankScratch = setTo(bytes) }
}

// WithBankPrefillTarget sets about how much the bank starts to read at a time. It
// takes one expert even if that is more.
func WithBankPrefillTarget(bytes int64) Option {
	return func(p *Policy) { p.bankPrefill = setTo(bytes) }
}

// NewPolicy builds a policy and checks that its controls agree.
func NewPolicy(options ...Option) (Policy, error) {
	var p Policy
	for _, set := range options {
		set(&p)
	}
	if err := cmp.Or(p.check(), p.checkBank()); err != nil {
		return Policy{}, err
	}
	return p, nil
}

func (p Policy) check() error {
	switch {
	case p.mode != "" && p.mode != Auto && p.mode != Resident && p.mode != Host && p.mode != Stream:
		return fmt.Errorf("unknown residency %q: the modes are auto, resident, host and stream", p.mode)
	case p.hostBudget.value < 0 || p.deviceBudget.value < 0:
		return errors.New("a budget cannot be negative")
	case p.direct() && (p.lookahead.set || p.queue.set):
		return ErrHostDisabledControls
	case p.lookahead.or(1) < 1:
		return ErrZeroHostLookahead
	case p.queue.or(1) < 1:
		return ErrZeroQueueCapacity
	case p.deviceDepth.or(1) < 1:
		return faultf(ZeroDeviceDepth, "pass --device-depth 1 or more")
	case max(p.lookahead.value, p.deviceDepth.value, p.queue.value) > maxSlots:
		return fmt.Errorf("the lookahead, queue and device depth can be at most %d", maxSlots)
	case p.direct() && p.keepsAll():
		return faultf(ContradictoryPlacement, "%s mode keeps every weight, and a host budget of 0 keeps none", p.mode)
	}
	return nil
}

func (p Policy) checkBank() error {
	switch {
	case p.eviction != "" && p.eviction != LFU && p.eviction != LRU:
		return fmt.Errorf("unknown eviction %q: a bank has lfu and lru", p.eviction)
	case p.bankScratch.or(1) < 1:
		return ErrZeroBankScratchLimit
	case p.bankPrefill.or(1) < 1:
		return ErrZeroBankPrefillTarget
	case p.bankScratch.set && p.bankPrefill.value > p.bankScratch.value:
		return &BankPrefillError{Target: p.bankPrefill.value, Scratch: p.bankScratch.value}
	}
	return nil
}

// Share returns the policy for one of n lanes that have its budgets between them.
func (p Policy) Share(n int) Policy {
	p.hostBudget.value /= int64(n)
	p.deviceBudget.value /= int64(n)
	p.bankBudget.value /= int64(n)
	return p
}

// direct reports whether no weight may stay in host memory.
func (p Policy) direct() bool { return p.hostBudget.or(1) == 0 }

func (p Policy) keepsAll() bool { return p.mode == Resident || p.mode == Host }

// cpuSlots is the number of streamed units in memory at once. On the CPU a host
// slot is a device slot, so both controls bound it.
func (p Policy) cpuSlots() int {
	if !p.lookahead.set && !p.deviceDepth.set {
		return defaultSlots
	}
	return min(p.lookahead.or(maxSlots), p.deviceDepth.or(maxSlots))
}
