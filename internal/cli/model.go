package cli

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"runtime"
	"runtime/debug"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/machine"
	"github.com/sluice/sluice/loader"
	"github.com/sluice/sluice/prefetch"
)

// ModelName says which model.
type ModelName struct {
	Model string `short:"m" required:"" placeholder:"MODEL" help:"A hub name (name, name@revision or name:file.gguf), a folder, a .gguf file or a pack. The last three may be at an s3://, gs:// or azblob:// URL."`
	Step  string `placeholder:"FILE" help:"A step file, for a model family that is not built in."`
}

// ModelFlags says which model, and how it runs.
type ModelFlags struct {
	ModelName
	Adapter string `placeholder:"DIR|NAME" help:"A LoRA adapter that peft has saved, to run over the model: a folder, its URL or a hub name."`

	MaxContext Count  `group:"machine" placeholder:"N" help:"Bounds a row's prompt and output together. Default: 2048, or more if a row needs it, up to the model's limit."`
	Device     string `group:"machine" default:"auto" placeholder:"NAME" help:"auto (the default) takes a GPU if there is one that can run the job, and otherwise the CPU; cpu; or cuda."`
	Precision  string `group:"machine" default:"auto" placeholder:"NAME" help:"auto (the default) uses 16 bits where the model has them and that is faster; f32 keeps everything in float32; bf16 also rounds other weights and the KV cache where that is faster; int8 is faster and lossy."`
	Kernels    string `group:"machine" default:"auto" placeholder:"NAME" help:"auto (the default), avx512bf16, avx512, avx2, neon or go."`
	MachineFlags

	Logger *slog.Logger `kong:"-"`
}

// MachineFlags is the flags that suit a job to one machine, and cannot change a result.
type MachineFlags struct {
	Memory    *byteSize `group:"machine" placeholder:"SIZE" help:"Bounds the process's resident memory, as in 850MiB. Default: what the machine or container has to spare."`
	Threads   Count     `group:"machine" placeholder:"N" help:"Threads that compute. Default: the cores that the machine or container has."`
	Capture   string    `group:"machine" enum:"on,off" default:"on" placeholder:"on|off" help:"Record the launches of a pass, and replay them. Default: on."`
	Speculate string    `group:"machine" enum:"auto,off" default:"auto" placeholder:"auto|off" help:"While a pass waits for weights, try guesses at each row's next tokens. It changes no bit. Default: auto."`

	Residency     string    `group:"residency" default:"auto" placeholder:"MODE" help:"auto (the default), resident, host or stream. To stream every weight, pass --host-memory 0."`
	HostMemory    *byteSize `group:"residency" placeholder:"SIZE" help:"Bounds the weights that stay in memory between passes. 0 streams them all."`
	DeviceMemory  *byteSize `group:"residency" placeholder:"SIZE" help:"Bounds the weights, slots, KV cache and arena together."`
	Lookahead     *int      `group:"residency" placeholder:"N" help:"Slots for streamed weights, the one in use included. Default: 4."`
	Queue         *int      `group:"residency" placeholder:"N" help:"Loaded units that may wait for upload."`
	DeviceDepth   *int      `group:"residency" placeholder:"N" help:"Streamed units on the device at once."`
	BankMemory    *byteSize `group:"residency" placeholder:"SIZE" help:"Bounds the memory for a mixture's experts."`
	BankEviction  string    `group:"residency" placeholder:"lfu|lru" help:"Which expert leaves a full bank. Default: lfu."`
	BankScratch   *byteSize `group:"residency" placeholder:"SIZE" help:"Bounds the experts that are in use or on their way at once. Default: half a layer's, and at least 8."`
	BankPrefill   *byteSize `group:"residency" placeholder:"SIZE" help:"How much the bank starts to read at a time. Default: one expert."`
	ScratchDir    string    `group:"residency" placeholder:"DIR" help:"Lets the KV cache spill to this folder."`
	ModelCache    *byteSize `group:"residency" placeholder:"SIZE" help:"Bounds the local disk that keeps models from object stores. 0 keeps no copy. Default: half of the disk's room."`
	PrefixSharing string    `group:"residency" enum:"on,off" default:"on" placeholder:"on|off" help:"Compute common prefixes and repeated greedy rows once. Default: on."`
	ReadLimit     byteSize  `group:"residency" placeholder:"SIZE" help:"Holds reads of weights to this many bytes a second."`
}

func (f *MachineFlags) policy() (prefetch.Policy, error) {
	controls := []prefetch.Option{
		prefetch.WithMode(prefetch.Mode(f.Residency)),
		prefetch.WithBankEviction(prefetch.Eviction(f.BankEviction)),
	}
	size := func(given *byteSize, control func(int64) prefetch.Option) {
		if given != nil {
			controls = append(controls, control(int64(*given)))
		}
	}
	size(f.HostMemory, prefetch.WithHostBudget)
	size(f.DeviceMemory, prefetch.WithDeviceBudget)
	size(f.BankMemory, prefetch.WithBankBudget)
	size(f.BankScratch, prefetch.WithBankScratchLimit)
	size(f.BankPrefill, prefetch.WithBankPrefillTarget)
	if f.Lookahead != nil {
		controls = append(controls, prefetch.WithLookahead(*f.Lookahead))
	}
	if f.Queue != nil {
		controls = append(controls, prefetch.WithQueueCapacity(*f.Queue))
	}
	if f.DeviceDepth != nil {
		controls = append(controls, prefetch.WithDeviceDepth(*f.DeviceDepth))
	}
	return prefetch.NewPolicy(controls...)
}

// Check refuses, with no model at hand, residency flags that contradict each other.
func (f *MachineFlags) Check() error {
	if _, err := f.policy(); err != nil {
		return &sluice.UsageError{Err: err}
	}
	return nil
}

// With opens the model for the length of use.
func (f *ModelFlags) With(ctx context.Context, d *Display, use func(*sluice.Model) error) error {
	defer d.Clear()
	model, err := f.Open(ctx, d)
	if err != nil {
		return err
	}
	return errors.Join(use(model), model.Close())
}

// Open opens the model. It also sets up the Go runtime, which the library leaves
// to the program that it is part of.
func (f *ModelFlags) Open(ctx context.Context, d *Display) (*sluice.Model, error) {
	o := sluice.Options{
		Threads: int(f.Threads), Device: f.Device, Precision: sluice.Precision(f.Precision), Kernels: f.Kernels,
		MaxContext: int(f.MaxContext), Step: f.Step, ScratchDir: f.ScratchDir, NoSharing: f.PrefixSharing == "off",
		NoCapture: f.Capture == "off", ReadLimit: int64(f.ReadLimit), Download: d.download, HubWait: d.hubWait,
		Hashing: d.hashing, Reclaim: debug.FreeOSMemory, Logger: f.Logger, Adapter: f.Adapter,
		NoSpeculation: f.Speculate == "off",
	}
	if f.Logger == nil { // A logger is told of this too.
		o.UnusedGPU = d.unusedGPU
	}
	var err error
	o.Policy, err = f.policy()
	if err != nil {
		return nil, &sluice.UsageError{Err: err}
	}
	if f.Memory != nil {
		o.Memory = max(int64(*f.Memory), 1) // The library takes 0 for no budget.
	}
	if f.ModelCache != nil {
		o.ModelCache = cmp.Or(int64(*f.ModelCache), loader.NoModelCache)
	}
	if o.Threads == 0 {
		o.Threads = machine.Threads()
	}
	// The budget allows the heap half as much again as is live.
	debug.SetGCPercent(25)
	model, err := sluice.Open(ctx, f.Model, o)
	if err != nil {
		return nil, err
	}
	// Kernels never block, so without spare Ps a finished read would wait for its turn to start the next.
	runtime.GOMAXPROCS(o.Threads + 2)
	return model, nil
}
