//go:build cuda && cgo

package cuda

// This file starts the driver, and adds the device to the program.

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/machine"
)

func init() {
	driver := &nvidiaDriver{}
	device.CUDADriver = driver
	device.OpenCUDA = sync.OnceValues(driver.open)
}

// An nvidiaDriver is a [device.Driver].
type nvidiaDriver struct{ resident atomic.Int64 }

func (*nvidiaDriver) Overhead() int64   { return overhead }
func (d *nvidiaDriver) Resident() int64 { return d.resident.Load() }

// Installed looks for the file through which programs reach the kernel's part of the driver.
func (*nvidiaDriver) Installed() bool {
	_, err := os.Stat("/dev/nvidiactl")
	return err == nil
}

func (d *nvidiaDriver) open() (device.Device, error) {
	before := machine.RSS()
	if err := linkDriver(); err != nil {
		return nil, device.NoGPU(fmt.Sprintf("no NVIDIA driver: install it, start a container with --gpus all, "+
			"or use --device cpu (%v)", err))
	}
	defer func() { d.resident.Store(max(machine.RSS()-before, 0)) }()
	switch err := startDriver(); {
	case errors.Is(err, errStub):
		return nil, device.NoGPU("no NVIDIA driver: the libcuda.so.1 that was found is only the toolkit's stub, " +
			"so install the driver, and take the stubs out of LD_LIBRARY_PATH")
	case errors.Is(err, errNoCard):
		return nil, device.NoGPU("the NVIDIA driver sees no GPU: " +
			"check nvidia-smi and CUDA_VISIBLE_DEVICES, and that a container was given one")
	case err != nil:
		return nil, fmt.Errorf("the NVIDIA driver cannot start, so check nvidia-smi: %w", err)
	}
	return open()
}
