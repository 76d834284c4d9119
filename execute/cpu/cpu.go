package cpu

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/sluice/sluice/execute"
	"github.com/sluice/sluice/execute/cpu/internal/kernel"
	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/dtype"
	"github.com/sluice/sluice/internal/machine"
)

// KernelSets names the kernel sets that this processor can run, fastest first.
func KernelSets() []string {
	var names []string
	for _, s := range kernel.Sets() {
		names = append(names, s.Name)
	}
	return names
}

// New returns a device that runs one of [KernelSets] on the given number of threads.
// With "" or "auto" it takes the fastest set, and with 0 threads one for each core
// that the process may use.
func New(kernels string, threads int) (execute.Device, error) {
	if threads < 0 {
		return nil, fmt.Errorf("%d threads: the CPU device needs at least one", threads)
	}
	threads = cmp.Or(threads, machine.Threads())
	for _, s := range kernel.Sets() {
		if s.Name == kernels || kernels == "" || kernels == "auto" {
			return &processor{s, threads, newPool}, nil
		}
	}
	return nil, fmt.Errorf("no kernel set %q for this processor: it runs %s", kernels, strings.Join(KernelSets(), ", "))
}

type processor struct {
	set        *kernel.Set
	threads    int
	newWorkers func(threads int) workers
}

// An operation is how one kind is planned and run.
type operation struct {
	// plan sizes each worker's scratch and divides the work.
	plan planner

	// An operation has one of these three forms. A product computes a piece, and prefetches next after it.
	product func(l *launch, p piece, next []byte, scratch []float32)
	// rows computes some rows from the same rows of the inputs.
	rows func(l *launch, lo, hi int, scratch []float32)
	// tasks counts the tasks of any other launch, and run does one of them.
	tasks func(l *launch) int
	run   func(l *launch, task int, scratch []float32)
}

type planner = func(p *processor, key device.Key) plan

func byTask(p planner, tasks func(*launch) int, run func(*launch, int, []float32)) *operation {
	return &operation{plan: p, tasks: tasks, run: run}
}

type plan struct {
	scratch int // Each worker has this many float32 values.
	block   kernel.Block
	parts   int // The work is in this many parts, unless it is a product.
	wide    int // A piece of a product has at most this many strips.
	// An expert's two products, and its gather and scatter, have these plans, by the logarithm of their rows.
	steps [][3]plan
}

var operations = map[device.Kind]*operation{
	device.Embed:         byRow(embed),
	device.RMSNorm:       byRow(rmsNorm),
	device.LayerNorm:     byRow(layerNorm),
	device.Shift:         byRow(shift),
	device.Min:           byRow(atMost),
	device.Max:           byRow(atLeast),
	device.Softcap:       byRow(softcap),
	device.Unzip:         byRow(unzip),
	device.Columns:       byRow(columns),
	device.Join:          byRow(join),
	device.Sinkhorn:      byRow(sinkhorn),
	device.Mix:           {plan: planMix, rows: mix},
	device.ChooseExperts: byTask(planRouting, func(*launch) int { return 1 }, chooseExperts),
	device.Experts:       {plan: planExperts}, // A stream runs it in phases.
	device.Gather:        byTask(planRows, rowTasks, gather),
	device.Scatter:       byTask(planRows, rowTasks, scatterRows),
	device.Reduce:        byTask(planReduce, rowTasks, reduce),
	device.Position:      byToken(position),
	device.Segment:       byToken(segment),
	device.Add:           byRow(add),
	device.Mul:           byRow(mul),
	device.Scale:         byRow(scale),
	device.Rope:          byRow(rope),
	device.Linear:        {plan: planProduct, product: linear},
	device.Gated:         {plan: planProduct, product: gated},
	device.HeadLinear:    byTask(planHeadProduct, headProductTasks, headProduct),
	device.HeadLinearT:   byTask(planHeadProduct, headProductTasks, headProduct),
	device.Convolve:      byTask(planConvolution, func(l *launch) int { return l.parts }, convolve),
	device.Recur:         byTask(planRecurrence, recurrenceTasks, recur),
	device.DeltaRule:     byTask(planRecurrence, recurrenceTasks, recur),
	device.Compress:      byTask(planCompression, func(l *launch) int { return len(l.Wave.Runs) }, compress),
	device.Angles:        byToken(angles),
	device.Store:         bySpan(planStore, store),
	device.Attend:        byTask(planAttention, attentionTasks, attend),
	device.SampleLogits:  byTask(planSampling, rowTasks, sampleLogits),
	device.Unpack:        byTask(planRows, func(l *launch) int { return l.Rows }, unpack),
}

func (p *processor) Traits() device.Traits {
	kernels := "vector" // these sets differ only in the operands that they take
	if p.set.Name == "go" {
		kernels = "go"
	}
	return device.Traits{Name: "cpu", Numerics: Architecture + "/" + kernels}
}

func (p *processor) Recordable(*device.Op) bool { return true }

// WaveBytes is zero, since kernels read a wave where the scheduler has it.
func (p *processor) WaveBytes(device.Bounds) int { return 0 }

func (p *processor) Supports(op *device.Op, form device.Form) error {
	switch {
	case operations[op.Kind] == nil:
		return errors.New("the CPU has no such kernel")
	case op.Kind == device.Attend && !op.Cache.Causal && form != device.Prefill:
		return errors.New("attention that is not causal needs whole sequences")
	case op.Cache.Type == dtype.BF16 && p.Operand(dtype.BF16) != device.BFloat16:
		return errors.New("a bf16 cache needs kernels that multiply bf16")
	case op.Cache.Type == dtype.BF16 && (op.Cache.Latent > 0 || op.Cache.HeadDim%2 != 0):
		return errors.New("a bf16 cache cannot be latent, or have keys of an odd length")
	}
	return nil
}

func (p *processor) Operand(weights dtype.Type) device.Operand {
	return p.set.Operand(kernel.TypeOf(weights))
}

func (p *processor) Arrange(m device.Matrix, o device.Operand) { p.set.Pack(kernel.WeightsOf(m), o) }

func (p *processor) Plan(key device.Key) device.Plan {
	chosen := operations[key.Kind].plan(p, key)
	chosen.scratch = device.Pad(chosen.scratch)
	return device.Plan{Workspace: 4 * chosen.scratch * p.threads, Detail: &chosen}
}

func (p *processor) Alloc(size int) (device.Buffer, error) {
	if size == 0 {
		return device.Buffer{}, nil
	}
	b, err := machine.Alloc(size)
	if err != nil {
		return device.Buffer{}, err
	}
	return device.Buffer{Memory: &memory{b}, Size: size}, nil
}

func (p *processor) AllocHost(size int) (device.Buffer, error) { return p.Alloc(size) }

func (p *processor) Spare() (int64, error) { return machine.SpareMemory() }

type memory struct{ bytes []byte }

func (m *memory) Host() []byte { return m.bytes }

func (m *memory) Free() error {
	b := m.bytes
	m.bytes = nil
	return machine.Free(b)
}
