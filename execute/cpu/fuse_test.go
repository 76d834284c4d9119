package cpu

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/dtype"
)

// describe writes phases apart by " | ", chains by " " and the launches of a chain by ">".
func describe(phases []phase) string {
	var all []string
	for _, p := range phases {
		var chains []string
		for _, c := range p.chains {
			var kinds []string
			for l := c.first; l != nil; l = l.follower {
				kinds = append(kinds, string(l.Kind))
			}
			chains = append(chains, strings.Join(kinds, ">"))
		}
		all = append(all, strings.Join(chains, " "))
	}
	return strings.Join(all, " | ")
}

func TestALayerIsFused(t *testing.T) {
	r := newRig(t, "go", 1, device.ByCallback)
	tensor := func() device.Tensor { return device.Tensor{Buffer: r.alloc(4 * 8 * 64), Width: 64, Stride: 64} }
	x, normed, q, k, v, mixed := tensor(), tensor(), tensor(), tensor(), tensor(), tensor()
	left, right := mixed, mixed.From(0, 32)
	left.Width, right.Width = 32, 32
	cache := device.Cache{Buffer: r.alloc(64)}
	ops := []device.Op{
		{Kind: device.Linear, A: normed, Out: q},
		{Kind: device.Rope, A: q, Out: q},
		{Kind: device.Linear, A: normed, Out: k},
		{Kind: device.Rope, A: k, Out: k},
		{Kind: device.Linear, A: normed, Out: v},
		{Kind: device.Store, A: k, B: v, Cache: cache},
		{Kind: device.Attend, A: q, Out: normed, Cache: cache},
		{Kind: device.Linear, A: normed, Out: left},
		{Kind: device.Linear, A: normed, Out: right},
		{Kind: device.Add, A: x, B: mixed, Out: x},
		{Kind: device.RMSNorm, A: x, Out: mixed},
	}
	s := &stream{processor: r.device.(*processor)}
	var launches []launch
	for i := range ops {
		launches = append(launches, s.newLaunch(&ops[i], &plan{}, device.Buffer{}))
	}
	const want = "linear linear linear | rope>rope>store | attend | linear linear | add>rms_norm"
	if got := describe(fuse(roomForPhases(len(ops)), launches)); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

// randomProgram returns operations whose tensors overlap in every way that an arena's can.
func randomProgram(r *rand.Rand, arena, weights device.Buffer, rows int) []device.Op {
	const width = 64
	tensor := func() device.Tensor {
		stride := []int{80, 80, 80, 144}[r.IntN(4)]
		offset := r.IntN(5) * rows * 144
		offset += []int{0, 0, 0, width, stride}[r.IntN(5)]
		return device.Tensor{Buffer: arena.Slice(4*offset, 4*rows*stride), Width: width, Stride: stride}
	}
	var ops []device.Op
	for len(ops) < 24 {
		op := device.Op{Rows: rows >> (r.IntN(8) / 7), A: tensor(), Out: tensor()}
		switch r.IntN(3) {
		case 0:
			op.Kind = device.Linear
			op.Weights[0] = device.Matrix{Buffer: weights, Type: dtype.F32, N: width, K: width}
		case 1:
			op.Kind, op.B = device.Add, tensor()
		default:
			op.Kind, op.Group, op.Scalar = device.RMSNorm, width, 1e-3
		}
		allowed := func(in device.Tensor) bool {
			return !overlap(in.Buffer, op.Out.Buffer) || in == op.Out && op.Kind.Operation().InPlace
		}
		if allowed(op.A) && allowed(op.B) {
			ops = append(ops, op)
		}
	}
	return ops
}

func TestFusingChangesNoBit(t *testing.T) {
	const rows = 300
	random := rand.New(rand.NewPCG(1, 2))
	r := newRig(t, KernelSets()[0], 3, device.ByCallback)
	arena, weights := r.alloc(4*6*rows*144), r.alloc(4*64*64)
	for _, b := range []device.Buffer{arena, weights} {
		for i := range floats(b) {
			floats(b)[i] = float32(random.NormFloat64()) / 8
		}
	}
	start := slices.Clone(arena.Host())
	launches, phases := 0, 0
	for trial := range 30 {
		ops := randomProgram(random, arena, weights, rows)
		copy(arena.Host(), start)
		for i := range ops {
			check(t, r.Dispatch(&ops[i]))
			check(t, r.Finish())
		}
		want := slices.Clone(arena.Host())

		copy(arena.Host(), start)
		r.BeginRecording()
		for i := range ops {
			check(t, r.Dispatch(&ops[i]))
		}
		recorded, err := r.EndRecording()
		check(t, err)
		r.Replay(recorded)
		check(t, r.Finish())
		fused := recorded.(*recording).phases
		if !slices.Equal(arena.Host(), want) {
			t.Fatalf("trial %d: the result changed in %s", trial, describe(fused))
		}
		launches += len(ops)
		phases += len(fused)
	}
	if phases > launches*9/10 {
		t.Errorf("%d launches took %d phases, so few were fused", launches, phases)
	}
}

func TestPiecesCoverAProductOnce(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	d, err := New("", 1)
	check(t, err)
	for range 500 {
		op := device.Op{Kind: device.Linear, Rows: 1 + random.IntN(1<<random.IntN(12))}
		op.A.Width, op.Out.Width = 64, 1+random.IntN(1<<random.IntN(10))
		l := launch{Op: &op, Rows: op.Rows, set: d.(*processor).set, threads: 1 << random.IntN(7)}
		l.plan = d.Plan(op.Key()).Detail.(*plan)
		covered := make([]int, op.Rows*op.Out.Width)
		for task := range l.divide() {
			p := l.piece(task, 1)
			widest := l.wide * narrowestStrip(device.Float32)
			if p.rows < 1 || p.rows > storedBands.most || p.columns < 1 || p.columns > widest {
				t.Fatalf("%d × %d on %d threads has the piece %+v", op.Rows, op.Out.Width, l.threads, p)
			}
			for i := range p.rows * p.columns {
				covered[(p.row+i/p.columns)*op.Out.Width+p.column+i%p.columns]++
			}
		}
		if slices.Min(covered) != 1 || slices.Max(covered) != 1 {
			t.Fatalf("%d × %d on %d threads is not covered once by %+v", op.Rows, op.Out.Width, l.threads, l.division)
		}
	}
}
