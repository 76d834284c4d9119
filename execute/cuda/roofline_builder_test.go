//go:build cuda && cgo

package cuda_test

import (
	"encoding/binary"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/x448/float16"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/dtype"
)

const (
	deviation  = 0.05      // Random values have this deviation, which keeps a recurrence stable.
	spanTokens = 256       // A lane's spans are this long.
	pastL2     = 256 << 20 // This is several times any card's L2 cache.
	mostCopies = 32
)

// A builder makes the operations of a case, on random data, and counts their work.
type builder struct {
	*roofline
	dispatch *device.Context
	noise    map[dtype.Type][]byte // Each is in pinned memory.
	arena    device.Buffer

	batch
	used  int // The case has this much of the arena.
	ops   []device.Op
	first int // The latest copy of the case begins at this operation.
	work
}

func newBuilder(t *testing.T, r *roofline) *builder {
	x := &builder{roofline: r, noise: map[dtype.Type][]byte{}}
	x.arena = own(t, r.device.Alloc, r.size(3<<30, 8<<20))
	for _, stored := range []dtype.Type{dtype.F32, dtype.BF16, dtype.F16, dtype.Q4K, dtype.FP8} {
		x.noise[stored] = own(t, r.device.AllocHost, r.size(8<<20, 64<<10)).Host()
		fillWithNoise(x.noise[stored], stored, deviation)
	}
	x.dispatch = must(device.NewContext(r.device, device.Bounds{Tokens: 8192, Samples: 1024, Context: 8192}, 2<<30))
	t.Cleanup(func() { check(t, x.dispatch.Close()) })
	return x
}

// fillWithNoise writes normal values of a floating type, and random codes of any other. Zeros would
// take less power, and so run at a higher clock.
func fillWithNoise(b []byte, stored dtype.Type, deviation float64) {
	random := rand.New(rand.NewPCG(1, uint64(len(b))))
	for len(b) > 0 {
		bits := math.Float32bits(float32(deviation * random.NormFloat64()))
		switch stored {
		case dtype.F32:
			binary.LittleEndian.PutUint32(b, bits)
			b = b[4:]
			continue
		case dtype.BF16:
			bits >>= 16
		case dtype.F16:
			bits = uint32(float16.Fromfloat32(math.Float32frombits(bits)).Bits())
		default:
			bits = random.Uint32() & 0xbfbf // Without this bit of its exponent, no code or scale is NaN.
		}
		binary.LittleEndian.PutUint16(b, uint16(bits))
		b = b[2:]
	}
}

// time replays several copies of a case in turn. Each has its own weights and activations, and together
// they overflow the L2 cache, unless they are so small that a pass would find them there too.
func (x *builder) time(t *testing.T, c timedCase) {
	x.batch = c.batch
	x.used = 0
	x.ops = nil
	copies := 0
	for ; copies < x.size(mostCopies, 1) && x.used < pastL2; copies++ {
		x.first = len(x.ops)
		x.work = work{}
		c.build(x)
	}
	dispatchAll := func() {
		for i := range x.ops {
			check(t, x.dispatch.Dispatch(&x.ops[i]))
		}
	}
	x.dispatch.SetWave(c.wave())
	dispatchAll()
	if err := x.dispatch.Finish(); err != nil {
		t.Fatalf("%s: %v", c.name, err)
	}
	seconds, err := x.medianReplay(x.dispatch.Stream, dispatchAll)
	if err != nil {
		t.Fatalf("%s: %v", c.name, err)
	}
	x.add(t, c.name, x.work, seconds/float64(copies))
}

// wave gives each sequence its own slot, and pages that are scattered over the cache.
func (b batch) wave() *device.Wave {
	w := &device.Wave{Tokens: make([]int32, b.rows())}
	var pages []int32
	for _, page := range rand.New(rand.NewPCG(1, 2)).Perm(b.sequences * b.pages()) {
		pages = append(pages, int32(page))
	}
	for i, pages := range slices.Collect(slices.Chunk(pages, b.pages())) {
		for done := 0; done < b.tokens; done += spanTokens {
			w.Spans = append(w.Spans, device.Span{
				Row: i*b.tokens + done, Count: min(spanTokens, b.tokens-done),
				Position: b.earlier + done, Length: b.length(), Pages: pages,
			})
		}
		run := device.Run{Position: b.earlier, From: device.NoSlot, To: int32(i)}
		run.Rows[0] = device.Range{Row: i * b.tokens, Count: b.tokens}
		if b.earlier > 0 {
			run.From = run.To
		}
		w.Runs = append(w.Runs, run)
	}
	return w
}

func (x *builder) launch(op device.Op) {
	op.Rows = x.rows()
	op.Covers = device.TokenRows
	x.ops = append(x.ops, op)
}

func (x *builder) count(o device.Operand, flops int) {
	x.operand = o
	x.flops += flops
}

// random takes a buffer from the arena, fills it, and counts it as read or written once.
func (x *builder) random(stored dtype.Type, size int) device.Buffer {
	const alignment = 256
	b := x.arena.Slice(x.used, size)
	x.used += (size + alignment - 1) / alignment * alignment
	x.bytes += size
	noise := x.noise[stored]
	for at := 0; at < size; at += len(noise) {
		n := min(len(noise), size-at)
		x.dispatch.Upload(b.Slice(at, n), noise[:n])
	}
	return b
}

func (x *builder) tensor(o device.Operand, width int) device.Tensor {
	stride := device.Pad(o.Words(width))
	return device.Tensor{Buffer: x.random(o.Stored(), 4*x.rows()*stride), Type: o, Width: width, Stride: stride}
}

func (x *builder) matrix(stored dtype.Type, n, k int) device.Matrix {
	values, bytes := stored.Block()
	m := device.Matrix{Buffer: x.random(stored, n*k/values*bytes), Type: stored, N: n, K: k}
	if stored.Scaled() {
		const block = 128
		m.Scales = device.Scales{Buffer: x.random(dtype.F32, 4*n*k/(block*block)), Type: dtype.F32}
		m.Scales.Rows, m.Scales.Columns = block, block
	}
	return m
}

// cache has just the pages of the batch.
func (x *builder) cache(l layer, causal bool) device.Cache {
	c := device.Cache{
		Type: dtype.F16, Heads: l.kvHeads, HeadDim: l.headDim, Causal: causal,
		Context: max(x.length(), spanTokens), Chunk: spanTokens,
	}
	c.Buffer = x.random(c.Type, x.sequences*x.pages()*c.Heads*c.HeadValues()*c.Type.Size())
	return c
}
