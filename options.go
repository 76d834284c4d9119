package sluice

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"time"

	"github.com/sluice/sluice/execute"
	"github.com/sluice/sluice/execute/cpu"
	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/machine"
	"github.com/sluice/sluice/prefetch"
)

// A Precision is the arithmetic that a model runs in.
type Precision = execute.Precision

// The precisions.
const (
	Auto    = execute.Auto    // 16 bits where the checkpoint has them and that is faster
	Float32 = execute.Float32 // everything is float32
	Int8    = execute.Int8    // lossy: both sides of each product are rounded to 8 bits
)

const maxThreads = 1024

// Options says how a model runs. The zero value suits most uses. Of all these,
// only Step, Device, Precision and Kernels can change the bits of a result.
type Options struct {
	// Memory bounds the resident bytes of the model and all its calls, with the Go runtime's,
	// but not those of the rest of the program. Zero is what the machine or container has to spare.
	// [Model.Plan], [Model.Pack] and a [Tokenization] take their memory beside that of weights that are loaded.
	Memory int64
	// Threads is how many cores compute. Zero follows the container's limits.
	Threads int
	// Device is "auto", "cpu" or, in a program that imports execute/cuda, "cuda". Auto is the CPU.
	Device string
	// Precision is [Auto] if it is empty.
	Precision Precision
	// Kernels is "auto", or the CPU's instruction set, as for --kernels: "go", "avx2" and so on.
	Kernels string
	// MaxContext bounds a row's prompt and output together, in tokens. Zero is
	// 2,048, or the model's limit if that is less.
	MaxContext int
	// Step is the path of a step file, for a model family that is not built in.
	Step string

	// Policy constrains where the weights stay.
	Policy prefetch.Policy
	// ScratchDir, if set, is a folder to which the KV cache may spill.
	ScratchDir string
	// NoCapture launches every operation eagerly, and replays none.
	NoCapture bool
	// NoSharing computes common prefixes and repeated rows every time, to measure what sharing gains.
	NoSharing bool
	// ReadLimit holds reads of weights to this many bytes a second. Zero is no limit.
	ReadLimit int64

	// Download, if set, is called as each of the model's files downloads. The
	// total is -1 while it is unknown.
	Download func(file string, done, total int64)
	// HubWait, if set, is called before each wait for a hub that has failed or asked for one.
	HubWait func(wait time.Duration, cause error)
	// Hashing, if set, is called as the weights are read for their hash, which is once for a file that does not change.
	Hashing func(done, total int64)
	// Stats, if set, is called several times a second while calls run, and as each
	// ends. It is called by one goroutine at a time, and the passes do not wait for it.
	Stats func(Stats)
	// Logger, if set, is told of loads, jobs and failures, and never of a row's text.
	Logger *slog.Logger
	// Reclaim, if set, is called before the weights, the KV cache or a large buffer for the input take their memory.
	// Pass [runtime/debug.FreeOSMemory] where the process has little room beyond the budget.
	Reclaim func()
}

// settings is Options, checked and with its defaults filled in.
type settings struct {
	options     Options
	device      device.Device
	step        *execute.Step
	autoKernels bool
	engine      *engine
	// legacy is set while a job with a record of version 1 is continued. Such a job
	// keeps the defaults that it began with.
	legacy bool
}

func (o Options) resolve() (s settings, err error) {
	o.Threads, o.Precision = cmp.Or(o.Threads, machine.Threads()), cmp.Or(o.Precision, Auto)
	switch {
	case o.Memory < 0 || o.ReadLimit < 0 || o.MaxContext < 0:
		return s, errors.New("--memory, --read-limit and --max-context cannot be negative")
	case o.Threads < 1 || o.Threads > maxThreads:
		return s, fmt.Errorf("--threads %d: the range is 1 to %d", o.Threads, maxThreads)
	case o.Precision != Auto && o.Precision != Float32 && o.Precision != Int8:
		return s, fmt.Errorf("--precision %s is not supported: the precisions are auto, f32 and int8", o.Precision)
	}
	if o.ScratchDir != "" {
		trial, err := machine.NewScratch(o.ScratchDir, 0)
		if err == nil {
			err = trial.Close()
		}
		if err != nil {
			return s, fmt.Errorf("--scratch-dir must be a folder that can be written to: %w", err)
		}
	}
	if o.Step != "" {
		s.step = &execute.Step{Name: o.Step}
		f, err := os.Open(o.Step)
		if err == nil {
			s.step.Source, err = io.ReadAll(io.LimitReader(f, execute.MaxStepBytes+1)) // Compile refuses that many
			err = errors.Join(err, f.Close())
		}
		if err != nil {
			return s, fmt.Errorf("--step: %w", err)
		}
	}
	if o.Logger = cmp.Or(o.Logger, slog.New(slog.DiscardHandler)); o.Reclaim == nil {
		o.Reclaim = func() {}
	}
	s.options = o
	return s, s.openDevice()
}

func (s *settings) openDevice() (err error) {
	auto := s.options.Kernels == "" || s.options.Kernels == "auto"
	switch s.options.Device {
	case "", "auto", "cpu":
		if s.autoKernels = auto; auto {
			s.options.Kernels = cpu.KernelSets()[0]
		}
		if s.device, err = cpu.New(s.options.Kernels, s.options.Threads); err != nil {
			return fmt.Errorf("--kernels: %w", err)
		}
	case "cuda":
		if !auto || s.options.Precision == Int8 {
			return errors.New("--kernels and --precision int8 are for the CPU, and not for --device cuda")
		}
		s.options.Kernels = "cuda"
		if s.device, err = device.OpenCUDA(); err != nil {
			return fmt.Errorf("--device cuda: %w", err)
		}
	default:
		return fmt.Errorf("--device %s is not supported: the devices are auto, cpu and cuda", s.options.Device)
	}
	return nil
}

// budget is the memory for a load that starts now.
func (s *settings) budget() (int64, error) {
	if s.options.Memory > 0 {
		return s.options.Memory, nil
	}
	spare, err := machine.SpareMemory()
	if err != nil {
		return 0, fmt.Errorf("cannot tell how much memory is free, so pass --memory: %w", err)
	}
	// The kernel needs some for page tables and for the files that the job writes.
	return spare - spare/10, nil
}
