package kernel

import (
	"cmp"
	"structs"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/dtype"
)

// Args has the layout of its namesake in src/args.cuh, which describes it.
type Args struct {
	_                              structs.HostLayout
	out, a, b, c, d, e             tensor
	weights, up                    matrix
	routing                        routing
	grouping                       grouping
	cache, summaries               cache
	state                          state
	activation                     activation
	vectors                        [2]uint64
	table, data, candidates        uint64
	rows, cover, items             int32
	variant, group                 int32
	scalar                         float32
	heads, first, vocabulary, room int32
}

// The parts of Args.
type (
	tensor struct {
		_                      structs.HostLayout
		address                uint64
		width, stride, rounded int32
	}
	matrix struct {
		_                                              structs.HostLayout
		address, scales, grid                          uint64
		stored, depth, first, step                     int32
		scaleType, scaleRows, scaleColumns, scaleFirst int32
	}
	routing struct {
		_                                structs.HostLayout
		visits, routes, ends             uint64
		experts, top, softmax, normalize int32
		groups, topGroups                int32
		ranksAt, chosenAt, scalesAt      int32
	}
	grouping struct {
		_                             structs.HostLayout
		table, tiling                 uint64
		experts, part, loading, pitch int32
	}
	activation struct {
		_                   structs.HostLayout
		slope, shift, limit float32
		biasStep            int32
	}
	cache struct {
		_                                       structs.HostLayout
		address                                 uint64
		stored, heads, dim, width               int32
		latent, every, causal, window, windowed int32
	}
	state struct {
		_                    structs.HostLayout
		address              uint64
		heads, rows, columns int32
	}
)

// storedTypes numbers the types as src/args.cuh does.
var storedTypes = map[dtype.Type]int32{
	dtype.F32: 0, dtype.F16: 1, dtype.BF16: 2,
	dtype.Q80: 3, dtype.Q40: 4, dtype.Q50: 5, dtype.Q4K: 6, dtype.Q5K: 7, dtype.Q6K: 8,
	dtype.Q41: 9, dtype.Q51: 10, dtype.Q2K: 11, dtype.Q3K: 12, dtype.IQ4NL: 13, dtype.IQ4XS: 14, dtype.MXFP4: 15,
	dtype.FP8: 16, dtype.FP4: 17, dtype.Int4: 18, dtype.E8M0: 19, dtype.IQ3S: 20,
}

// Places says where things are on the device.
type Places struct {
	Address          func(device.Buffer) uint64 // It is never given an empty buffer.
	Table, Workspace uint64
	Grid             uint64 // A copy of [dtype.IQ3SGrid] is here.
}

// args has what most kernels are told of op.
func (at Places) args(op *device.Op) Args {
	s := &op.State
	return Args{
		out: at.tensor(op.Out),
		a:   at.tensor(op.A), b: at.tensor(op.B), c: at.tensor(op.C), d: at.tensor(op.D), e: at.tensor(op.E),
		state: state{
			address: at.address(s.Buffer), heads: int32(s.Heads), rows: int32(s.Rows), columns: int32(s.Columns),
		},
		vectors: [2]uint64{at.address(op.Vectors[0]), at.address(op.Vectors[1])},
		table:   at.Table,
		rows:    int32(op.Rows),
		cover:   int32(op.Covers),
		variant: kinds[op.Kind].variant,
		group:   int32(op.Group),
		scalar:  op.Scalar,
		first:   int32(op.First),
		room:    int32(op.Vectors[0].Size / 4),
	}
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
		rounded: storedTypes[t.Type.Stored()],
	}
}

// matrix gives a kernel every step-th row of m, from first on.
func (at Places) matrix(m *device.Matrix, first, step int) matrix {
	return matrix{
		address:      at.address(m.Buffer),
		scales:       at.address(m.Scales.Buffer),
		grid:         at.Grid,
		stored:       storedTypes[m.Type],
		depth:        int32(m.K),
		first:        int32(first),
		step:         int32(step),
		scaleType:    storedTypes[m.Scales.Type],
		scaleRows:    int32(m.Scales.Rows),
		scaleColumns: int32(m.Scales.Columns),
		scaleFirst:   int32(m.Scales.First),
	}
}

func (at Places) routing(r *device.Routing) routing {
	return routing{
		visits: at.address(r.Visits), routes: at.address(r.Routes), ends: at.address(r.Ends),
		experts: int32(r.Experts), top: int32(r.Top), softmax: flag(r.Softmax), normalize: flag(r.Normalize),
		groups: int32(r.Groups), topGroups: int32(r.TopGroups),
		ranksAt: int32(r.RanksAt), chosenAt: int32(r.ChosenAt), scalesAt: int32(r.ScalesAt),
	}
}

func (at Places) cache(c device.Cache) cache {
	return cache{
		address:  at.address(c.Buffer),
		stored:   storedTypes[c.Type],
		heads:    int32(c.Heads),
		dim:      int32(c.HeadDim),
		width:    int32(valueWidth(c)),
		latent:   flag(c.Latent > 0),
		every:    int32(max(c.Every, 1)),
		causal:   flag(c.Causal),
		window:   int32(c.Window),
		windowed: flag(c.Pool == device.WindowPages),
	}
}

func valueWidth(c device.Cache) int { return cmp.Or(c.Latent, c.HeadDim) }

func flag(b bool) int32 {
	if b {
		return 1
	}
	return 0
}
