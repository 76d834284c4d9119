package prefetch

import (
	"errors"
	"fmt"

	"github.com/sluice/sluice/internal/size"
)

// These are errors of [NewPolicy].
var (
	ErrZeroHostLookahead = errors.New(
		"a lookahead of 0 protects no unit while it is in use: pass --lookahead 1 or more")
	ErrZeroQueueCapacity = errors.New(
		"a prefetch queue of capacity 0 can hold no loaded unit: pass --queue 1 or more")
	ErrHostDisabledControls = errors.New(
		"a host budget of 0 streams directly, with no host lookahead or queue: use --device-depth instead")
	ErrZeroBankScratchLimit  = errors.New("a bank's scratch limit of 0 holds no expert: raise --bank-scratch")
	ErrZeroBankPrefillTarget = errors.New("a bank's prefill target of 0 takes no expert: raise --bank-prefill")
)

// A BankPrefillError reports a prefill target that exceeds the scratch limit.
type BankPrefillError struct{ Target, Scratch int64 }

func (e *BankPrefillError) Error() string {
	return fmt.Sprintf("--bank-prefill %s is over --bank-scratch %s", size.Format(e.Target), size.Format(e.Scratch))
}

// A Fault is what is wrong with a plan.
type Fault string

// These are the faults of an [OffloadError].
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

func faultf(fault Fault, format string, args ...any) error {
	return &OffloadError{Fault: fault, Detail: fmt.Sprintf(format, args...)}
}
