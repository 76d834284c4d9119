package kernel

import (
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/dtype"
)

// What the kernels compute is checked by the device suite, in the tests of package cuda.

func TestThePTXHasTheKernelsAndTheirParameter(t *testing.T) {
	entries := regexp.MustCompile(`\.entry (\w+)\(\s*\.param \.align 8 \.b8 \w+\[(\d+)\]\s*\)`)
	for _, ptx := range []string{PTX, HopperPTX} {
		var names []string
		for _, entry := range entries.FindAllStringSubmatch(ptx, -1) {
			names = append(names, entry[1])
			if entry[2] != fmt.Sprint(device.SizeOf[Args]()) {
				t.Errorf("%s takes %s bytes, and Args has %d", entry[1], entry[2], device.SizeOf[Args]())
			}
		}
		if len(names) == 0 || !slices.Equal(names, Names(ptx)) {
			t.Errorf("the PTX has %v, want %v", names, Names(ptx))
		}
	}
}

func TestEachHopperKernelHasATwin(t *testing.T) {
	for _, name := range Names(HopperPTX) {
		if twin, ok := strings.CutSuffix(name, HopperSuffix); !ok || !slices.Contains(Names(PTX), twin) {
			t.Errorf("%s takes no kernel's place", name)
		}
	}
}

// This much of the suite's coverage needs no driver, so it is checked in every build.
func TestEveryKindAndStoredTypeHasAKernel(t *testing.T) {
	for _, o := range device.Operations {
		if !slices.Contains(Names(PTX), kinds[o.Kind].kernel) {
			t.Errorf("%s has no kernel", o.Kind)
		}
	}
	for _, stored := range dtype.Computed {
		if _, ok := storedTypes[stored]; !ok {
			t.Errorf("%s cannot be widened", stored)
		}
	}
}

func TestRefusalsSayWhy(t *testing.T) {
	for why, op := range map[string]device.Op{
		"no such kernel":   {Kind: "fourier"},
		"--precision auto": {Kind: device.Linear, A: device.Tensor{Type: device.Int8}},
		"no int8":          {Kind: device.RMSNorm, Out: device.Tensor{Type: device.Int8}},
		"have 576 and 576": {Kind: device.Attend, Cache: device.Cache{HeadDim: 576, Causal: true}},
		"have 640 and 512": {Kind: device.Attend, Cache: device.Cache{HeadDim: 640, Latent: 512, Causal: true}},
		"these have 512":   {Kind: device.DeltaRule, State: device.State{Rows: 512}},
		"relative":         {Kind: device.Attend, Group: 32, Cache: device.Cache{HeadDim: 64, Causal: true}},
		"has 4096":         {Kind: device.Experts, Routing: &device.Routing{Experts: 4096}},
		"whole sequences":  {Kind: device.Attend, Cache: device.Cache{HeadDim: 64}},
	} {
		if err := Supports(&op, device.Decode); err == nil || !strings.Contains(err.Error(), why) {
			t.Errorf("got %v, want an error with %q", err, why)
		}
	}
}

func newDice() func(lo, hi int) int {
	r := rand.New(rand.NewPCG(1, 2))
	return func(lo, hi int) int { return lo + r.IntN(hi-lo+1) }
}

func TestTheFullestWaveFitsItsTable(t *testing.T) {
	between := newDice()
	for range 200 {
		b := device.Bounds{
			Samples:    between(1, 600),
			Context:    between(4, 300),
			Vocabulary: between(1, 999),
			Probes:     between(0, 5),
		}
		b.Tokens = b.Samples * between(1, 4)
		b.Adjustments = between(0, 30)
		w := device.Wave{Tokens: make([]int32, b.Tokens)}
		var sequences [][]int32
		for row := range b.Samples {
			d := device.Sample{Probes: make([]int32, b.Probes), Adjustments: make([]device.Adjustment, b.Adjustments)}
			d.Mask = make([]uint64, ceilDiv(b.Vocabulary, 64))
			sequences = append(sequences, make([]int32, ceilDiv(b.Context, device.PageTokens)))
			w.Runs = append(w.Runs, device.Run{})
			w.Samples = append(w.Samples, d)
			w.Spans = append(w.Spans, device.Span{Row: row, Count: 1, Position: b.Context - 1, Pages: sequences[row]})
		}
		for row, each := b.Samples, b.Tokens/b.Samples-1; row < b.Tokens; row++ {
			w.Spans = append(
				w.Spans,
				device.Span{
					Row:      row,
					Count:    1,
					Position: (row - b.Samples) % each,
					Pages:    sequences[(row-b.Samples)/each],
				},
			)
		}
		for i := range w.Spans {
			w.Spans[i].WindowPages = w.Spans[i].Pages
		}
		if used, room := Encode(make([]byte, 1<<20), &w), TableBytes(b); used > room || used < room/2 {
			t.Fatalf("the wave takes %d bytes of %d", used, room)
		}
	}
}

// Products of real sizes are too slow to emulate, so this checks where their steps reach.
func TestProductsCoverTheirColumnsWithinTheirWorkspace(t *testing.T) {
	const weightsAt, workspaceAt = 1 << 40, 2 << 40
	between := newDice()
	for range 200 {
		n := between(1, 2000) << between(0, 4)
		k := between(1, 2000) << between(0, 4)
		o := device.Operand(between(0, 1))
		op := device.Op{
			Kind: []device.Kind{device.Linear, device.Gated}[between(0, 1)],
			Rows: between(1, 70000),
			A: device.Tensor{
				Type:   o,
				Width:  k,
				Stride: device.Pad(o.Words(k)),
			},
			Out: device.Tensor{Width: n, Stride: device.Pad(n)},
		}
		op.Weights[0] = device.Matrix{
			Buffer: device.Buffer{Offset: 8 * between(0, 2), Size: 2 * n * k},
			Type:   dtype.BF16,
			N:      n,
			K:      k,
		}
		if op.Kind == device.Gated {
			op.Weights[1] = op.Weights[0]
		}
		want := device.Pad(n) + device.Pad(op.Weights[1].N)
		if op.Kind == device.Gated && between(0, 1) == 1 {
			op.Activation.Interleaved = true
			op.Weights[0].N *= 2
			op.Weights[0].Size *= 2
			op.Weights[1] = device.Matrix{}
		}
		end := uint64(workspaceAt + Workspace(op.Key()))
		results := 0
		address := func(b device.Buffer) uint64 { return weightsAt + uint64(b.Offset) }
		for _, s := range Merge(Append(nil, &op, Places{Address: address, Workspace: workspaceAt}), 0) {
			p, size := s.Product, 4/o.PerWord()
			if s.Kernel != "" {
				continue
			}
			weightsEnd := p.Weights + uint64(((p.N-1)*p.WeightStride+p.K)*size)
			results += p.N * p.M
			switch {
			case (p.Out|p.Weights|uint64(4*p.OutStride|size*p.AStride|size*p.WeightStride|p.N))%16 != 0:
				t.Fatalf("%+v is not aligned", p)
			case p.N > p.OutStride || p.Out+uint64(4*((p.M-1)*p.OutStride+p.N)) > end || weightsEnd > end:
				t.Fatalf("%+v passes its rows, or the workspace's end at %d", p, end)
			case p.Weights < workspaceAt && weightsEnd > weightsAt+uint64(op.Weights[0].Offset+op.Weights[0].Size) ||
				p.Out >= workspaceAt && p.Out < weightsEnd:
				t.Fatalf("%+v reads past its weights, or writes over them", p)
			}
		}
		if results != want*op.Rows {
			t.Fatalf("the products have %d results, want %d", results, want*op.Rows)
		}
	}
}

// The most tiles come of experts whose last tile has one route.
func TestTheWorkspaceOfExpertsHoldsTheirTiles(t *testing.T) {
	between := newDice()
	for range 200 {
		routing := device.Routing{Experts: between(8, maxExperts), Top: between(1, 8)}
		op := device.Op{Kind: device.Experts, Rows: 1 << between(0, 17), Routing: &routing}
		routes := op.Rows * routing.Top
		used := min(routes, routing.Experts)
		tiles := used + (routes-used)/tileRows
		if need, has := tilingBytes+tiles*tileBytes, Workspace(op.Key()); need > has {
			t.Fatalf("%+v needs %d bytes, and has %d", op.Key(), need, has)
		}
	}
}

func TestTheWorkspaceOfALargeModelStaysInItsClass(t *testing.T) {
	for _, depth := range []int{576, 2048, 4096, 8192} {
		for rows := 1; rows <= 1<<16; rows *= 2 {
			key := device.Key{
				Kind:   device.Gated,
				Bucket: rows,
				Depth:  depth,
				Width:  7 * depth / 2,
				InType: device.BFloat16,
			}
			if class := device.WorkspaceClass(MaxLibraryWorkspace + Workspace(key)); class > 256<<20 {
				t.Errorf("%d rows of depth %d take %d MiB", rows, depth, class>>20)
			}
		}
	}
}
