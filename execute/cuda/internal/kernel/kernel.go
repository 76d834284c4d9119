// Package kernel holds Sluice's CUDA kernels, and turns an operation into the steps
// that run it. It computes with integers alone and calls no driver, so it builds
// everywhere. All of it is safe for concurrent use.
//
// Steps depend on nothing but their operation, so they can be recorded. Whatever
// changes from wave to wave is in a table on the device: see [Encode].
//
// The kernels' source is in src, and `make ptx` compiles it. The folder host builds
// the same source for the processor, so that it can be tested without a GPU.
package kernel

import (
	_ "embed"
	"errors"
	"fmt"
	"strings"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/dtype"
)

// PTX is the kernels, for compute capability 8.0 and later.
//
//go:embed kernels.ptx
var PTX string

// HopperPTX is faster twins of some of them, for compute capability 9.0 alone. Each has its twin's name
// and then [HopperSuffix], and takes its place.
//
//go:embed hopper.ptx
var HopperPTX string

// HopperSuffix ends the name of each kernel in [HopperPTX].
const HopperSuffix = "_hopper"

// Names lists the kernels of some PTX.
func Names(ptx string) (names []string) {
	for _, entry := range strings.Split(ptx, "\n.visible .entry ")[1:] {
		name, _, _ := strings.Cut(entry, "(")
		names = append(names, name)
	}
	return names
}

const (
	// MaxShared bounds a step's shared memory, all of which is dynamic. It is the
	// most that a block can have at compute capability 8.6.
	MaxShared = 99 << 10
	// Numerics must change with anything here that can alter a bit of a result.
	Numerics = "kernels4"

	// These bound the values in a key and in a value of attention, and in a key of a recurrence.
	maxKey, maxValue, maxStateRows = 576, 512, 256
)

// Supports says why op cannot run in the given form, or returns nil.
func Supports(op *device.Op, form device.Form) error {
	switch {
	case kinds[op.Kind].kernel == "":
		return errors.New("CUDA has no such kernel")
	case op.A.Type == device.Int8 || op.Out.Type == device.Int8:
		return errors.New("CUDA has no int8 kernels: use --precision auto, or --device cpu")
	case op.Cache.Type == dtype.BF16:
		return errors.New("CUDA has no kernels for a bf16 cache")
	case op.Cache.HeadDim > maxKey || valueWidth(op.Cache) > maxValue:
		return fmt.Errorf("CUDA's attention takes keys of up to %d values and values of up to %d, "+
			"and these have %d and %d: use --device cpu", maxKey, maxValue, op.Cache.HeadDim, valueWidth(op.Cache))
	case kinds[op.Kind].kernel == "recur" && op.State.Rows > maxStateRows:
		return fmt.Errorf("CUDA's recurrence takes keys of up to %d values, and these have %d: use --device cpu",
			maxStateRows, op.State.Rows)
	case op.Routing != nil && op.Routing.Experts > maxExperts:
		return fmt.Errorf("CUDA routes among up to %d experts, and this mixture has %d: use --device cpu",
			maxExperts, op.Routing.Experts)
	case op.Kind == device.Attend && op.Group > 0:
		return errors.New("CUDA's attention has no relative positions, which MPNet and DeBERTa need: use --device cpu")
	case op.Kind == device.Attend && !op.Cache.Causal && form != device.Prefill:
		return errors.New("attention that is not causal needs whole sequences")
	}
	return nil
}

// Operand is the fastest type in which weights can be multiplied. Float16 is not
// multiplied as bf16, which would drop three bits of every weight.
func Operand(weights dtype.Type) device.Operand {
	switch weights {
	case dtype.F32:
		return device.Float32
	case dtype.F16:
		return device.Float16
	}
	return device.BFloat16
}

func ceilDiv(a, b int) int { return (a + b - 1) / b }
