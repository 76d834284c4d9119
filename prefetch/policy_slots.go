package prefetch

import (
	"github.com/sluice/sluice/internal/controls"
)

// defaultSlots keeps three reads in flight behind the unit in use.
const defaultSlots = 4

// A policy is a [Policy], opened.
type policy struct{ *controls.Set }

func (j *Demands) policy() policy { return policy{controls.Open((*controls.Sealed)(&j.Policy))} }

func (p policy) mode() Mode     { return Mode(p.Mode) }
func (p policy) keepsAll() bool { return p.mode() == Resident || p.mode() == Host }

// slots is the number of streamed units in memory at once. On the CPU a host
// slot is a device slot, so both controls bound it.
func (p policy) slots() int {
	if p.Lookahead == nil && p.DeviceDepth == nil {
		return defaultSlots
	}
	return min(controls.Or(p.Lookahead, controls.MaxSlots), controls.Or(p.DeviceDepth, controls.MaxSlots))
}
