package engine

// This file has --device auto. Such a model is opened on the CPU, and a call moves to the GPU as it is compiled.
// So the driver is not loaded for work that runs no model, or that must stay on the CPU.

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/sluice/sluice/execute"
	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/size"
	"github.com/sluice/sluice/internal/usage"
)

// GPUKernels stands for the GPU where a set of the CPU's kernels is named.
const GPUKernels = "cuda"

// A deviceChoice is made once for a model, so that all its calls give a row the same bits.
type deviceChoice struct {
	turn turn // It guards made and gpu.
	made bool
	gpu  execute.Device // It is nil if the CPU was chosen.

	told sync.Once
	// idleDriverBytes is the memory of a driver that was loaded, and then turned out to be of no use.
	idleDriverBytes atomic.Int64
}

// ChoosesDevice reports whether the model's calls may each be on the GPU or on the CPU.
func (m *Model) ChoosesDevice() bool { return m.autoDevice }

// OnChosenDevice returns the model as a call sees it that is tied to no device. It may open the weights.
func (m *Model) OnChosenDevice(ctx context.Context) (*Model, error) {
	return m.onChosenDevice(ctx, func(m *Model) (*execute.Lane, error) {
		return withAnyHead(m.Text.Options, func(o execute.Options) (*execute.Lane, error) { return m.lane(ctx, o) })
	})
}

// A trial compiles a lane for a view of a model, to see whether its device has the kernels.
type trial func(*Model) (*execute.Lane, error)

// chooseDevice moves the call to the device of its earlier rows or of its plan, or else to the model's choice.
func (c *Call) chooseDevice(ctx context.Context, o execute.Options) error {
	m := c.model
	var err error
	switch {
	case !m.autoDevice:
	case c.EarlierKernels != "":
		m = m.onSameDevice("the job's earlier rows are from", c.EarlierKernels == GPUKernels)
	case c.Stored != nil:
		m = m.onSameDevice("--plan was made for", c.Stored.Device != nil)
	default:
		m, err = m.onChosenDevice(ctx, func(m *Model) (*execute.Lane, error) { return m.lane(ctx, o) })
	}
	if err == nil {
		c.model = m
	}
	return err
}

// onSameDevice follows earlier work. If that was on a GPU that cannot be had, the caller meets a mismatch.
func (m *Model) onSameDevice(work string, onGPU bool) *Model {
	if !onGPU {
		if device.CUDADriver.Installed() {
			m.tellOfUnusedGPU(fmt.Errorf("%s the CPU", work))
		}
		return m
	}
	gpu, err := device.OpenCUDA()
	if err != nil {
		m.choice.idleDriverBytes.Store(device.CUDADriver.Resident())
		m.tellOfUnusedGPU(fmt.Errorf("%s a GPU, but %w", work, err))
		return m
	}
	return m.on(gpu, GPUKernels)
}

func (m *Model) onChosenDevice(ctx context.Context, compile trial) (_ *Model, err error) {
	if !m.autoDevice {
		return m, nil
	}
	choice := &m.choice
	if err := m.takeTurn(ctx, choice.turn); err != nil {
		return nil, err
	}
	defer choice.turn.end()
	if !choice.made {
		choice.gpu, err = m.usableGPU(compile)
		if err != nil {
			return nil, err
		}
		choice.made = true
	}
	if choice.gpu == nil {
		return m, nil
	}
	return m.on(choice.gpu, GPUKernels), nil
}

// usableGPU returns nil if there is no GPU that can run the model within its budget.
func (m *Model) usableGPU(compile trial) (execute.Device, error) {
	driver := device.CUDADriver
	budget, err := m.Options.Budget.available()
	if err != nil {
		return nil, err
	}
	// To load the driver would itself break a small budget.
	if budget < 2*driver.Overhead() {
		if driver.Installed() {
			const small = "its driver would take %s of a --memory of %s: pass --memory %s or more, or --device cuda"
			overhead := driver.Overhead()
			m.tellOfUnusedGPU(fmt.Errorf(small, size.Format(overhead), size.Format(budget), size.Flag(2*overhead)))
		}
		return nil, nil
	}
	gpu, refusal := device.OpenCUDA()
	if refusal == nil {
		lane, err := compile(m.on(gpu, GPUKernels))
		if err != nil {
			return nil, err
		}
		missing, ok := errors.AsType[*execute.NoKernelError](lane.ValidateChunk(1))
		if !ok {
			return gpu, nil
		}
		refusal = errors.New(missing.Why)
	}
	m.choice.idleDriverBytes.Store(driver.Resident())
	if !usage.Is[device.NoGPU](refusal) {
		m.tellOfUnusedGPU(refusal)
	}
	return nil, nil
}

func (m *Model) tellOfUnusedGPU(why error) {
	m.choice.told.Do(func() {
		m.Options.Logger.Warn("the GPU is not used", "model", m.Text.Name, "why", why)
		if m.Options.UnusedGPU != nil {
			m.Options.UnusedGPU(why)
		}
	})
}

// blameDevice adds to a lack of memory that the GPU was not asked for, since the CPU may need less.
func (c *Call) blameDevice(err error) error {
	if c.model.autoDevice && c.model.Options.Kernels == GPUKernels && usage.Is[*execute.MemoryError](err) {
		return fmt.Errorf("on the GPU, which --device cpu would leave out: %w", err)
	}
	return err
}
