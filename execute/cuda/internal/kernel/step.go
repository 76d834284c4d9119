package kernel

import (
	"github.com/sluice/sluice/internal/device"
)

// A Step is a kernel's launch or, if it names none, a Product.
type Step struct {
	Kernel        string
	Grid          [2]int
	Block, Shared int  // A block has this many threads, and bytes of shared memory.
	Args          Args // This is the kernel's one parameter.
	// Persistent says that the blocks take tasks in turn, so that one for each multiprocessor is enough.
	Persistent bool
	Product    Product
}

// kinds has each kind's kernel, and its number among the kinds that share that kernel.
var kinds = map[device.Kind]struct {
	kernel  string
	variant int32
}{
	device.Add:           {"arithmetic", 0},
	device.Mul:           {"arithmetic", 1},
	device.Scale:         {"arithmetic", 2},
	device.Shift:         {"arithmetic", 3},
	device.Min:           {"arithmetic", 4},
	device.Max:           {"arithmetic", 5},
	device.Softcap:       {"arithmetic", 6},
	device.Linear:        {"activate", 0},
	device.Gated:         {"activate", 0},
	device.SiLU:          {"activate", 1},
	device.GELU:          {"activate", 2},
	device.GELUTanh:      {"activate", 3},
	device.ReLU:          {"activate", 4},
	device.Tanh:          {"activate", 5},
	device.ReLU2:         {"activate", 6},
	device.Sigmoid:       {"activate", 7},
	device.Softplus:      {"activate", 8},
	device.Exp:           {"activate", 9},
	device.Sqrt:          {"activate", 10},
	device.HeadLinear:    {"head_linear", 0},
	device.HeadLinearT:   {"head_linear", 1},
	device.RMSNorm:       {"normalise", 0},
	device.LayerNorm:     {"normalise", 1},
	device.Position:      {"look_up", 0},
	device.Segment:       {"look_up", 1},
	device.Embed:         {"widen", 0},
	device.Angles:        {"angles", 0},
	device.Rope:          {"rope", 0},
	device.Unzip:         {"rearrange", 0},
	device.Columns:       {"rearrange", 1},
	device.Join:          {"rearrange", 2},
	device.Mix:           {"mix", 0},
	device.Sinkhorn:      {"sinkhorn", 0},
	device.Reduce:        {"reduce", 0},
	device.ChooseExperts: {"choose_experts", 0},
	device.Experts:       {"combine", 0},
	device.Store:         {"store", 0},
	device.Attend:        {"attend_f32", 0},
	device.Convolve:      {"convolve", 0},
	device.Recur:         {"recur", 0},
	device.DeltaRule:     {"recur", 1},
	device.Compress:      {"compress", 0},
	device.SampleLogits:  {"pick", 0},
	device.Unpack:        {"unpack", 0},
}

// These sizes are also in src, where the host build faults if they are too small.
const (
	warp         = 32
	blockThreads = 256
	teamWarps    = 4 // A block has this many warps, where each has a task of its own.
	pickShared   = teamWarps * 16 * warp * 8
	unpackShared = 6 << 10
	headSide     = 32 // A block of head_linear takes this many tokens and columns.
	headShared   = 4 * headSide * (2*headSide + 5)
	tileQueries  = 64
	widenValues  = 8   // A thread of widen has this many.
	narrowHead   = 256 // Heads up to this width have the faster kernels of attention.
	// manyBlocks fills a large card several times over. Where the work depends on the wave, each takes tasks in turn.
	manyBlocks = 4096
)

// Append adds the steps of op, which [Supports] has accepted.
func Append(steps []Step, op *device.Op, at Places) []Step {
	if op.Rows == 0 {
		return steps
	}
	s := Step{Kernel: kinds[op.Kind].kernel, Args: at.args(op)}
	a := &s.Args
	s.byItem(quads(op.Out.Width))
	switch op.Kind {
	case device.Linear, device.Gated:
		return appendProduct(steps, op, s, at)
	case device.ChooseExperts:
		return appendRouting(steps, op, s, at)
	case device.Experts:
		return appendExperts(steps, op, s, at)
	case device.Embed:
		a.weights = at.matrix(&op.Weights[0], 0, 1)
		s.byItem(ceilDiv(op.Out.Width, widenValues))
	case device.HeadLinear, device.HeadLinearT:
		heads := op.Weights[0].N / op.Group
		a.weights = at.matrix(&op.Weights[0], op.First, 1)
		a.heads = int32(heads)
		s.launch(ceilDiv(op.Rows, headSide)*heads*ceilDiv(op.Out.Width/heads, headSide), blockThreads, headShared)
	case device.Reduce:
		a.variant = int32(op.Reduction)
	case device.Mix:
		s.byItem(op.Out.Width / op.Group * quads(op.Group))
	case device.Sinkhorn:
		s.launch(ceilDiv(op.Rows, teamWarps), teamWarps*warp, 0)
	case device.Convolve, device.Compress:
		s.launch(min(ceilDiv(op.Rows*op.Out.Width, blockThreads), manyBlocks), blockThreads, 0)
	case device.Recur, device.DeltaRule:
		strip := 16 // A warp takes this many columns of a state.
		if op.State.Rows > maxStateRows/2 {
			s.Kernel, strip = "recur_wide", 8
		}
		strips := op.Rows * op.State.Heads * ceilDiv(op.State.Columns, strip)
		s.launch(min(ceilDiv(strips, teamWarps), manyBlocks), teamWarps*warp, 0)
	case device.Angles:
		s.byItem(op.Out.Width / 2)
	case device.Rope:
		s.byItem(op.Out.Width / op.Group * (quads(op.B.Width/2) + quads(op.Group-op.B.Width)))
	case device.RMSNorm, device.LayerNorm:
		// The threads fix the order of the sums, so their number follows from the group alone.
		threads := min(blockThreads, ceilDiv(quads(op.Group), warp)*warp)
		s.launch(op.Rows*(op.Out.Width/op.Group), threads, 2*4*blockThreads/warp)
	case device.Store:
		a.cache = at.cache(op.Cache)
		s.byItem(op.Cache.Heads * quads(op.Cache.HeadDim))
	case device.Attend:
		a.cache, a.summaries = at.cache(op.Cache), at.cache(op.Summaries)
		s.attend(op)
	case device.SampleLogits:
		p := &op.Sampler
		a.out = at.tensor(p.Probed)
		a.data = at.address(p.Choices)
		a.candidates = at.address(p.Candidates)
		a.first = int32(p.First)
		a.vocabulary = int32(p.Vocabulary)
		a.room = int32(p.MaxCandidates)
		s.launch(ceilDiv(op.Rows, teamWarps), teamWarps*warp, pickShared)
	case device.Unpack:
		s.launch(op.Rows, teamWarps*warp, unpackShared)
	}
	return append(steps, s)
}

func (s *Step) launch(blocks, threads, shared int) {
	s.Grid = [2]int{blocks, 1}
	s.Block = threads
	s.Shared = shared
}

// byItem launches the given number of threads for each row.
func (s *Step) byItem(items int) {
	s.Args.items = int32(items)
	s.launch(ceilDiv(int(s.Args.rows)*items, blockThreads), blockThreads, 0)
}

// quads is the number of threads that take four values each.
func quads(values int) int { return ceilDiv(values, 4) }
