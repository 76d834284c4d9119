package engine

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"slices"
	"time"

	"github.com/sluice/sluice/execute"
	"github.com/sluice/sluice/execute/cpu"
	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/machine"
	"github.com/sluice/sluice/prefetch"
)

const maxThreads = 1024

// Options says how a model runs. The zero value suits most uses. Of all these,
// only Step, Adapter, Device, On, Precision and Kernels can change the bits of a result.
type Options struct {
	// Memory bounds the resident bytes of the model and all its calls, with the Go runtime's,
	// but not those of the rest of the program. Zero is what the machine or container has to spare.
	Memory int64
	// Budget, in place of Memory, is a bound that the model shares with others.
	Budget *Budget
	// Threads is how many cores compute. Zero follows the container's limits.
	Threads int
	// Device is "auto", "cpu" or, in a program that imports execute/cuda, "cuda". Auto is the GPU
	// if the program has that device and the machine a card that can run the model, and otherwise the CPU.
	Device string
	// Kernels is "auto", or the CPU's instruction set, as for --kernels: "go", "avx2" and so on.
	Kernels string
	// On, in place of Device and Kernels, is a device that the program has opened.
	On execute.Device
	// Precision is [execute.Auto] if it is empty.
	Precision execute.Precision
	// MaxContext bounds a row's prompt and output together, in tokens. Zero is 2,048, or the model's
	// limit if that is less, and for a job grows to what its rows ask for, up to that limit.
	MaxContext int
	// Step is the path of a step file, for a model family that is not built in.
	Step string
	// Adapter is a LoRA adapter that peft has saved: its folder or URL, or its name on the hub.
	Adapter string
	// FS, if set, has the model and any adapter, whose names are then paths in it. Its files must be [io.ReaderAt]s.
	FS fs.FS

	// Policy constrains where the weights stay.
	Policy prefetch.Policy
	// ScratchDir, if set, is a folder to which the KV cache may spill.
	ScratchDir string
	// ModelCache bounds the bytes of the local disk that keep weights from object stores, those of all
	// models together. Zero is half of the room there, and loader.NoModelCache is none.
	ModelCache int64
	// NoCapture launches every operation eagerly, and replays none.
	NoCapture bool
	// NoSharing computes common prefixes and repeated rows every time, to measure what sharing gains.
	NoSharing bool
	// NoSpeculation puts no guesses in a pass, so that a row gains one token in each.
	NoSpeculation bool
	// ReadLimit holds reads of weights to this many bytes a second. Zero is no limit.
	ReadLimit int64

	// Download, if set, is called as each of the model's files downloads. The
	// total is -1 while it is unknown.
	Download func(file string, done, total int64)
	// HubWait, if set, is called before each wait for a hub that has failed or asked for one.
	HubWait func(wait time.Duration, cause error)
	// Hashing, if set, is called as the weights are read for their hash, which is once for a file that does not change.
	Hashing func(done, total int64)
	// UnusedGPU, if set, is told once why Device "auto" has taken the CPU on a machine with a GPU.
	UnusedGPU func(why error)
	// Stats, if set, is called several times a second while calls run, and as each
	// ends. It is called by one goroutine at a time, and the passes do not wait for it.
	Stats func(Stats)
	// Logger, if set, is told of loads, jobs and failures, and never of a row's text.
	Logger *slog.Logger
	// Reclaim, if set, is called before the weights, the KV cache or a large buffer for the input take their memory.
	// Pass [runtime/debug.FreeOSMemory] where the process has little room beyond the budget.
	Reclaim func()
}

// withDefaults checks the options, and fills in those that are not set.
func (o Options) withDefaults() (Options, error) {
	o.Threads = cmp.Or(o.Threads, machine.Threads())
	o.Precision = cmp.Or(o.Precision, execute.Auto)
	o.Logger = cmp.Or(o.Logger, slog.New(slog.DiscardHandler))
	if o.Reclaim == nil {
		o.Reclaim = func() {}
	}
	switch {
	case o.Budget == nil:
		o.Budget = NewBudget(o.Memory)
	case o.Memory != 0:
		return o, errors.New("Options.Budget takes the place of Memory: set one of the two")
	case o.Budget.turn == nil:
		return o, errors.New("Options.Budget must come from NewBudget")
	}
	o.Memory = o.Budget.limit
	switch {
	case o.Memory < 0 || o.ReadLimit < 0 || o.MaxContext < 0:
		return o, errors.New("--memory, --read-limit and --max-context cannot be negative")
	case o.Threads < 1 || o.Threads > maxThreads:
		return o, fmt.Errorf("--threads %d: the range is 1 to %d", o.Threads, maxThreads)
	case !slices.Contains(execute.Precisions, o.Precision):
		return o, fmt.Errorf("--precision %s is not supported: the precisions are auto, f32, bf16 and int8",
			o.Precision)
	}
	return o, checkScratchDir(o.ScratchDir)
}

func checkScratchDir(dir string) error {
	if dir == "" {
		return nil
	}
	trial, err := machine.NewScratch(dir, 0)
	if err == nil {
		err = trial.Close()
	}
	if err != nil {
		return fmt.Errorf("--scratch-dir must be a folder that can be written to: %w", err)
	}
	return nil
}

// readStep returns nil for no path.
func readStep(path string) (*execute.Step, error) {
	if path == "" {
		return nil, nil
	}
	step := &execute.Step{Name: path}
	f, err := os.Open(path)
	if err == nil {
		step.Source, err = io.ReadAll(io.LimitReader(f, execute.MaxStepBytes+1)) // Compile refuses that many.
		err = errors.Join(err, f.Close())
	}
	if err != nil {
		return nil, fmt.Errorf("--step: %w", err)
	}
	return step, nil
}

// openDevice sets On to the device that the options name, and Kernels to what that runs.
// It reports whether the kernels were left to it.
func (o *Options) openDevice() (autoKernels bool, err error) {
	auto := o.Kernels == "" || o.Kernels == "auto"
	if o.On != nil {
		if !auto || o.Device != "" {
			return false, errors.New("Options.On takes the place of Device and Kernels: leave those empty")
		}
		o.Kernels = o.On.Traits().Name
		return false, nil
	}
	switch o.Device {
	case "", "auto", "cpu":
		if auto {
			o.Kernels = cpu.KernelSets()[0]
		}
		o.On, err = cpu.New(o.Kernels, o.Threads)
		if err != nil {
			return false, fmt.Errorf("--kernels: %w", err)
		}
		return auto, nil
	case "cuda":
		if !auto || o.Precision == execute.Int8 {
			return false, errors.New("--kernels and --precision int8 are for the CPU, and not for --device cuda")
		}
		o.Kernels = GPUKernels
		o.On, err = device.OpenCUDA()
		if err != nil {
			return false, fmt.Errorf("--device cuda: %w", err)
		}
		return false, nil
	}
	return false, fmt.Errorf("--device %s is not supported: the devices are auto, cpu and cuda", o.Device)
}
