package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/klauspost/cpuid/v2"
	"github.com/shirou/gopsutil/v4/mem"

	"github.com/sluice/sluice/execute/cpu"
	"github.com/sluice/sluice/internal/benchrun"
	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/machine"
	"github.com/sluice/sluice/internal/size"
	"github.com/sluice/sluice/loader"
)

// Limits is the most that a machine can do in a second.
type Limits struct {
	Kernels    string             `json:"kernels"`               // This names a kernel set, or a GPU and its software.
	Arithmetic map[string]float64 `json:"operations_per_second"` // The keys are operand types: f32, bf16 and int8.
	Memory     float64            `json:"memory_bytes_per_second"`
	Disk       float64            `json:"disk_bytes_per_second"` // This is 0 if it was not measured.
}

// onGPU names the CUDA device, and its kernels.
const onGPU = "cuda"

// MeasureLimits measures for about d an instruction set, such as "avx2", or, given "cuda", the
// GPU, and then, unless model is empty, the disk that holds the model for half as long.
func MeasureLimits(ctx context.Context, model, kernels string, threads int, d time.Duration) (_ Limits, err error) {
	var m *benchrun.Model
	if model != "" {
		m, err = benchrun.Open(ctx, model)
		if err != nil {
			return Limits{}, err
		}
		defer func() { err = errors.Join(err, m.Close()) }()
	}
	return measureLimits(ctx, m, kernels, threads, d)
}

func measureLimits(
	ctx context.Context,
	m *benchrun.Model,
	kernels string,
	threads int,
	d time.Duration,
) (Limits, error) {
	processor, name, err := openDevice(kernels, threads)
	if err != nil {
		return Limits{}, err
	}
	found, err := processor.Limits(d)
	l := Limits{Kernels: name, Arithmetic: found.Arithmetic, Memory: found.Memory}
	if err == nil && m != nil {
		l.Disk, err = measureDisk(ctx, m.Checkpoint, d/2)
	}
	return l, err
}

func openDevice(kernels string, threads int) (d device.Device, name string, err error) {
	if kernels != onGPU {
		d, err = cpu.New(kernels, threads)
		return d, kernels, err
	}
	d, err = device.OpenCUDA()
	if err != nil {
		return nil, "", usagef("--device cuda: %w", err)
	}
	return d, fmt.Sprint(d), nil
}

// measureDisk reads the weights in order, past the page cache, with enough reads in flight to keep a disk busy.
func measureDisk(ctx context.Context, c *loader.Checkpoint, d time.Duration) (float64, error) {
	const readers, piece = 4, 8 * size.MiB
	var extents []loader.Extent
	largest := loader.Align
	for _, t := range c.Tensors() {
		for offset := int64(0); offset < t.Bytes; offset += piece {
			e := c.Extent(t, offset, min(piece, t.Bytes-offset))
			extents = append(extents, e)
			largest = max(largest, e.Stored)
		}
	}
	if len(extents) == 0 {
		return 0, fmt.Errorf("model %s has no weights to read", c.Name())
	}
	buffers, err := machine.Alloc(readers * largest)
	if err != nil {
		return 0, err
	}
	clear(buffers) // The reads are not to be charged for making them resident.
	var next, read atomic.Int64
	var running sync.WaitGroup
	errs := make([]error, readers)
	start := time.Now()
	for r := range readers {
		running.Go(func() {
			for {
				e := extents[int(next.Add(1)-1)%len(extents)]
				errs[r] = c.Read(ctx, e, buffers[r*largest:][:largest])
				read.Add(int64(e.Stored))
				if errs[r] != nil || time.Since(start) >= d {
					return
				}
			}
		})
	}
	running.Wait()
	seconds := max(time.Since(start), time.Microsecond).Seconds()
	return float64(read.Load()) / seconds, errors.Join(cmp.Or(errs...), machine.Free(buffers))
}

// Raise keeps the higher of each figure, since noise can only lower one.
func (l Limits) Raise(earlier Limits) Limits {
	for operands, rate := range earlier.Arithmetic {
		l.Arithmetic[operands] = max(l.Arithmetic[operands], rate)
	}
	l.Memory = max(l.Memory, earlier.Memory)
	l.Disk = max(l.Disk, earlier.Disk)
	return l
}

// String gives the figures on one line.
func (l Limits) String() string {
	var parts []string
	for _, operands := range slices.Sorted(maps.Keys(l.Arithmetic)) {
		parts = append(parts, fmt.Sprintf("%s %s GOP/s", operands, figure(l.Arithmetic[operands]/1e9)))
	}
	parts = append(parts, fmt.Sprintf("memory %s GB/s", figure(l.Memory/1e9)))
	if l.Disk > 0 {
		parts = append(parts, fmt.Sprintf("disk %s GB/s", figure(l.Disk/1e9)))
	}
	return strings.Join(parts, ", ") + " (" + l.Kernels + ")"
}

func hardware() string {
	text := fmt.Sprintf("%d × %s", runtime.NumCPU(), cmp.Or(cpuid.CPU.BrandName, "an unnamed processor"))
	if cpuid.CPU.Family > 0 {
		// A virtual machine's brand name may not say which generation it is.
		text += fmt.Sprintf(" (family %d, model %d)", cpuid.CPU.Family, cpuid.CPU.Model)
	}
	if m, err := mem.VirtualMemory(); err == nil {
		text += fmt.Sprintf(", %.0f GiB", float64(m.Total)/(1<<30))
	}
	return text + ", " + runtime.GOOS + "/" + runtime.GOARCH
}
