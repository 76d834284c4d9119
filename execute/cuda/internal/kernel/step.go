package kernel

import (
	"math/bits"
	"structs"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/dtype"
)

// A Step is a kernel's launch or, if it names none, a Product.
type Step struct {
	Kernel        string
	Grid          [2]int
	Block, Shared int  // A block has this many threads, and bytes of shared memory.
	Args          Args // This is the kernel's one parameter.
	Product       Product
}

// Places says where things are on the device.
type Places struct {
	Address          func(device.Buffer) uint64 // It is never given an empty buffer.
	Table, Workspace uint64
}

// Args has the layout of its namesake in src/args.cuh, which describes it.
type Args struct {
	_                          structs.HostLayout
	out, a, b                  tensor
	vectors                    [2]uint64
	table, data, candidates    uint64
	rows, cover, items         int32
	variant, group             int32
	scalar                     float32
	heads, dim, causal, window int32
	first, vocabulary, room    int32
}

type tensor struct {
	_                      structs.HostLayout
	address                uint64
	width, stride, rounded int32
}

// kinds has each kind's kernel, and its number among the kinds that share that kernel.
var kinds = map[device.Kind]struct {
	kernel  string
	variant int32
}{
	device.Add:          {"arithmetic", 0},
	device.Mul:          {"arithmetic", 1},
	device.Scale:        {"arithmetic", 2},
	device.Shift:        {"arithmetic", 3},
	device.Linear:       {"activate", 0},
	device.Gated:        {"activate", 0},
	device.SiLU:         {"activate", 1},
	device.GELU:         {"activate", 2},
	device.GELUTanh:     {"activate", 3},
	device.ReLU:         {"activate", 4},
	device.Tanh:         {"activate", 5},
	device.RMSNorm:      {"normalise", 0},
	device.LayerNorm:    {"normalise", 1},
	device.Position:     {"look_up", 0},
	device.Segment:      {"look_up", 1},
	device.Embed:        {"widen", 0},
	device.Angles:       {"angles", 0},
	device.Rope:         {"rope", 0},
	device.Unzip:        {"unzip", 0},
	device.Mean:         {"mean", 0},
	device.Gather:       {"gather", 0},
	device.Scatter:      {"scatter", 0},
	device.Store:        {"store", 0},
	device.Attend:       {"attend_f32", 0},
	device.SampleLogits: {"pick", 0},
	device.Unpack:       {"unpack", 0},
}

// storedTypes numbers the types as src/args.cuh does.
var storedTypes = map[dtype.Type]int32{
	dtype.F32:  0,
	dtype.F16:  1,
	dtype.BF16: 2,
	dtype.Q80:  3,
	dtype.Q40:  4,
	dtype.Q50:  5,
	dtype.Q4K:  6,
	dtype.Q5K:  7,
	dtype.Q6K:  8,
}

// These sizes are also in src, where the host build faults if they are too small.
const (
	warp         = 32
	blockThreads = 256
	teamWarps    = 4 // A block of attention, SampleLogits or Unpack has this many warps.
	pickShared   = teamWarps * 16 * warp * 8
	unpackShared = 6 << 10
	// attentionBlocks fills a large card several times over. Each takes tiles in turn.
	attentionBlocks = 4096
)

// Append adds the steps of op, which [Supports] has accepted.
func Append(steps []Step, op *device.Op, at Places) []Step {
	if op.Rows == 0 {
		return steps
	}
	s := Step{Kernel: kinds[op.Kind].kernel, Args: Args{
		out:     at.tensor(op.Out),
		a:       at.tensor(op.A),
		b:       at.tensor(op.B),
		table:   at.Table,
		vectors: [2]uint64{at.address(op.Vectors[0]), at.address(op.Vectors[1])},
		rows:    int32(op.Rows),
		cover:   int32(op.Covers),
		variant: kinds[op.Kind].variant,
		group:   int32(op.Group),
		scalar:  op.Scalar,
	}}
	a := &s.Args
	s.byItem(quads(op.Out.Width))
	switch op.Kind {
	case device.Linear, device.Gated:
		return appendProduct(steps, op, s, at)
	case device.Embed:
		a.data = at.address(op.Weights[0].Buffer)
		a.variant = storedTypes[op.Weights[0].Type]
	case device.Segment:
		a.room = int32(op.Vectors[0].Size / 4 / op.Out.Width)
	case device.Angles:
		s.byItem(op.Out.Width / 2)
	case device.Rope:
		s.byItem(op.Out.Width / op.Group * (quads(op.B.Width/2) + quads(op.Group-op.B.Width)))
	case device.Gather:
		words := op.Out.Type.Words(op.Out.Width)
		a.data = at.address(op.Routes)
		a.out.width = int32(words)
		a.out.rounded = 0
		s.byItem(quads(words))
	case device.Scatter:
		a.data = at.address(op.Routes)
	case device.RMSNorm, device.LayerNorm:
		// The threads fix the order of the sums, so their number follows from the group alone.
		threads := min(blockThreads, ceilDiv(quads(op.Group), warp)*warp)
		s.launch(op.Rows*(op.Out.Width/op.Group), threads, 2*4*blockThreads/warp)
	case device.Store:
		a.setCache(op.Cache, at)
		a.items = int32(op.Cache.Heads * quads(op.Cache.HeadDim))
		wholePages := ceilDiv(op.Rows, device.PageTokens) * device.PageTokens
		s.launch(ceilDiv(wholePages*int(a.items), blockThreads), blockThreads, 0)
	case device.Attend:
		a.setCache(op.Cache, at)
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

func (s *Step) attend(op *device.Op) {
	c := &op.Cache
	s.Args.group = int32(op.A.Width / (c.Heads * c.HeadDim))
	shared := teamWarps * (maxHeadDim + warp) * 16
	if c.Type == dtype.F16 {
		size := bits.Len(uint(c.HeadDim-1) / 64)
		dim := 64 << size
		// 64 rows each of keys, values and queries, the last two with 16 bytes between rows.
		s.Kernel = [...]string{"attend_64", "attend_128", "attend_256"}[size]
		shared = 64 * (3*2*dim + 2*16)
	}
	s.launch(min(op.Rows*c.Heads, attentionBlocks), teamWarps*warp, shared)
}

func (a *Args) setCache(c device.Cache, at Places) {
	a.data = at.address(c.Buffer)
	a.variant = storedTypes[c.Type]
	a.heads = int32(c.Heads)
	a.dim = int32(c.HeadDim)
	a.causal = flag(c.Causal)
	a.window = int32(c.Window)
}

func (at Places) address(b device.Buffer) uint64 {
	if b.Size == 0 {
		return 0
	}
	return at.Address(b)
}

func (at Places) tensor(t device.Tensor) tensor {
	return tensor{
		address: at.address(t.Buffer),
		width:   int32(t.Width),
		stride:  int32(t.Stride),
		rounded: flag(t.Type == device.BFloat16),
	}
}

func flag(b bool) int32 {
	if b {
		return 1
	}
	return 0
}
