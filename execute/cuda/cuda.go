//go:build cuda && cgo

package cuda

import (
	"errors"
	"fmt"
	"runtime"

	"gorgonia.org/cu"

	"github.com/sluice/sluice/execute/cuda/internal/kernel"
	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/dtype"
)

// The major versions of CUDA that are supported.
const oldestCUDA, newestCUDA = 12, 13

// overhead allows for the context, the compiler of PTX, and the kernels that cuBLASLt
// loads as it needs them. gpu-check measures them, and docs/cuda.md has its figures.
const overhead = 768 << 20

// A card is the device.
type card struct {
	context  cu.CUContext
	kernels  module
	chores   cu.Stream     // This stream zeroes new memory.
	grid     device.Buffer // This is a copy of [dtype.IQ3SGrid], for the kernels.
	name     string
	numerics string
	pins     pins
	products
}

// open needs the driver to have started.
func open() (device.Device, error) {
	driver := cu.Version()
	supports := fmt.Sprintf("CUDA %d.%d", driver/1000, driver%1000/10)
	if driver < 1000*oldestCUDA {
		return nil, fmt.Errorf("the NVIDIA driver is for %s, and Sluice needs %d or later: update the driver",
			supports, oldestCUDA)
	}
	found, err := identify()
	if err != nil {
		return nil, fmt.Errorf("ask about the GPU: %w", asResult(err))
	}
	if found.major < 8 {
		return nil, fmt.Errorf("%s has compute capability %d.%d, and Sluice needs 8.0 or later: use --device cpu",
			found.name, found.major, found.minor)
	}
	// This comes before the context, which would hold some of the card's memory for good.
	libraryFile, err := loadLt(driver)
	if err != nil {
		return nil, err
	}
	c := &card{}
	// cuBLASLt works through the runtime API, whose context is the primary one.
	c.context, err = found.RetainPrimaryCtx()
	if err != nil {
		return nil, fmt.Errorf("open %s, which another process may have filled or reserved: %w",
			found.name, asResult(err))
	}
	var library int
	err = c.do(func() (err error) {
		c.kernels, err = loadModule(found)
		if errors.Is(err, errNewerPTX) {
			return fmt.Errorf("the NVIDIA driver is for %s, which is too old for Sluice's kernels: update the driver",
				supports)
		}
		if err != nil {
			return fmt.Errorf("load the kernels: %w", err)
		}
		library, err = startLt()
		if err == nil {
			c.chores, err = cu.MakeStream(cu.NonBlocking)
		}
		return err
	})
	if err == nil {
		c.grid, err = c.constant(device.Bytes(dtype.IQ3SGrid[:]))
	}
	if err != nil {
		return nil, err
	}
	multiplier, err := c.startProducts(found.major, library)
	if err != nil {
		return nil, err
	}
	c.name = fmt.Sprintf("%s (sm_%d%d, driver for %s, cuBLASLt %d from %s)",
		found.name, found.major, found.minor, supports, library, libraryFile)
	// cuBLAS repeats its bits for one version, architecture and number of multiprocessors.
	c.numerics = fmt.Sprintf("sm_%d%dx%d/%s/%s",
		found.major, found.minor, found.multiprocessors, multiplier, kernel.Numerics)
	return c, nil
}

type identity struct {
	cu.Device
	name                          string
	major, minor, multiprocessors int
}

func identify() (id identity, err error) {
	id.Device, err = cu.GetDevice(0)
	if err == nil {
		id.name, err = id.Name()
	}
	for attribute, to := range map[cu.DeviceAttribute]*int{
		cu.ComputeCapabilityMajor: &id.major,
		cu.ComputeCapabilityMinor: &id.minor,
		cu.MultiprocessorCount:    &id.multiprocessors,
	} {
		if err == nil {
			*to, err = id.Attribute(attribute)
		}
	}
	return id, err
}

// do calls the driver, through f, on one thread that has the context. The Lock and
// Unlock of gorgonia.org/cu will not serve, since Unlock waits for the whole card.
func (c *card) do(f func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	err := cu.SetCurrentContext(c.context)
	if err == nil {
		err = f()
	}
	return asResult(err)
}

// String names the card and its software, for people.
func (c *card) String() string { return c.name }

func (c *card) Traits() device.Traits {
	// The driver's own callbacks hold up their stream, and are not called after a fault.
	return device.Traits{
		Name:       "cuda",
		Numerics:   c.numerics,
		Discrete:   true,
		Completion: device.ByBlocking,
		Fineness:   3,
		Overhead:   overhead,
	}
}

func (c *card) Supports(op *device.Op, form device.Form) error { return kernel.Supports(op, form) }
func (c *card) Recordable(*device.Op) bool                     { return true }
func (c *card) Operand(weights dtype.Type) device.Operand      { return kernel.Operand(weights) }
func (c *card) Arrange(device.Matrix, device.Operand)          {}
func (c *card) WaveBytes(b device.Bounds) int                  { return kernel.TableBytes(b) }
