package suite

import (
	"cmp"
	"math"
	"slices"

	"github.com/sluice/sluice/execute/cpu"
	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/dtype"
)

// A format is a stored type with the layout of its plane of scales, if it has one.
type format struct {
	dtype.Type
	layout string
	scales device.Scales // Its buffer is left unset, and a size of 0 stands for the whole matrix.
}

func (f format) String() string {
	if f.layout == "" {
		return string(f.Type)
	}
	return string(f.Type) + "/" + f.layout
}

// scaledFormats has the layouts in which each scaled type is published, and one that fits no vector.
var scaledFormats = []format{
	{dtype.FP8, "blocks", device.Scales{Type: dtype.F32, Rows: 128, Columns: 128, First: 96}},
	{dtype.FP8, "powers", device.Scales{Type: dtype.E8M0, Rows: 16, Columns: 16}},
	{dtype.FP8, "channels", device.Scales{Type: dtype.BF16, Rows: 1}},
	{dtype.FP8, "tensor", device.Scales{Type: dtype.F32}},
	{dtype.FP8, "ragged", device.Scales{Type: dtype.F16, Rows: 7, Columns: 10, First: 3}},
	{dtype.FP4, "groups", device.Scales{Type: dtype.E8M0, Rows: 1, Columns: 32}},
	{dtype.Int4, "groups", device.Scales{Type: dtype.BF16, Rows: 1, Columns: 32}},
	{dtype.Int4, "long_groups", device.Scales{Type: dtype.F16, Rows: 1, Columns: 128}},
}

// formats lists every type that devices compute with, in each of its layouts or only in the first.
func formats(everyLayout bool) (list []format) {
	for _, t := range dtype.Computed {
		if !t.Scaled() {
			list = append(list, format{Type: t})
		}
		for _, f := range scaledFormats {
			if f.Type == t && (everyLayout || len(list) == 0 || list[len(list)-1].Type != t) {
				list = append(list, f)
			}
		}
	}
	return list
}

// blockScales has the place of the scales in each type's block, their type, and the sizes of
// scale that bring the block's values near one.
var blockScales = map[dtype.Type]struct {
	at    int
	typed dtype.Type
	sizes []float64
}{
	dtype.Q80:   {0, dtype.F16, []float64{1. / 64}},
	dtype.Q40:   {0, dtype.F16, []float64{1. / 4}},
	dtype.Q41:   {0, dtype.F16, []float64{1. / 8, 1}},
	dtype.Q50:   {0, dtype.F16, []float64{1. / 8}},
	dtype.Q51:   {0, dtype.F16, []float64{1. / 16, 1}},
	dtype.Q2K:   {80, dtype.F16, []float64{1. / 16, 1. / 8}},
	dtype.Q3K:   {108, dtype.F16, []float64{1. / 32}},
	dtype.Q4K:   {0, dtype.F16, []float64{1. / 256, 1. / 32}},
	dtype.Q5K:   {0, dtype.F16, []float64{1. / 512, 1. / 32}},
	dtype.Q6K:   {208, dtype.F16, []float64{1. / 1024}},
	dtype.IQ4NL: {0, dtype.F16, []float64{1. / 64}},
	dtype.IQ3S:  {0, dtype.F16, []float64{1. / 128}},
	dtype.IQ4XS: {0, dtype.F16, []float64{1. / 1024}},
	dtype.MXFP4: {0, dtype.E8M0, []float64{1. / 2}},
}

// A matrix is random weights on the host, as they are stored and as what they stand for.
type matrix struct {
	format
	n, k        int
	data, plane []byte
	values      [][]float64
}

// whole rounds a number of values up to whole blocks of t.
func whole(values int, t dtype.Type) int {
	block, _ := t.Block()
	return ceilDiv(values, block) * block
}

func ceilDiv(a, b int) int { return (a + b - 1) / b }

// weights returns n rows of k values, rounded up to whole blocks.
func (r *rig) weights(f format, n, k int) *matrix {
	m := &matrix{format: f, n: n, k: whole(k, f.Type)}
	switch blockValues, _ := f.Block(); {
	case f.Scaled():
		r.fillCodes(m)
	case blockValues > 1:
		r.fillBlocks(m)
	default:
		m.values = rounded(r.normal(n, k, 1), f.Type)
		m.data = encode(slices.Concat(m.values...), f.Type)
	}
	return m
}

// fillBlocks takes the values of random blocks from the CPU's plain kernels, which fixtures check.
func (r *rig) fillBlocks(m *matrix) {
	scales, ok := blockScales[m.Type]
	if !ok {
		fail("the suite cannot make blocks of %s: add the type to blockScales", m.Type)
	}
	blockValues, blockBytes := m.Block()
	m.data = r.bytes(m.n * m.k / blockValues * blockBytes)
	for block := range slices.Chunk(m.data, blockBytes) {
		values := each(len(scales.sizes), func(i int) float64 { return scales.sizes[i] * r.NormFloat64() })
		copy(block[scales.at:], encode(values, scales.typed))
	}
	plain, err := cpu.New("go", 1)
	must(err)
	must(check("", func(r *rig) {
		out := device.Tensor{Buffer: r.upload(poison(4 * m.n * m.k)), Width: m.k, Stride: m.k}
		r.launch(device.Op{Kind: device.Embed, Rows: m.n, Out: out, Weights: [2]device.Matrix{r.place(m, 0, m.n, 0)}})
		m.values = slices.Collect(slices.Chunk(decode(r.download(out.Buffer), dtype.F32), m.k))
	}).Run(plain))
}

// minifloat is the value of a code with a sign, an exponent and a mantissa of so many bits,
// as the OCP's formats define it.
func minifloat(code byte, exponentBits, mantissaBits int) float64 {
	steps, bias := 1<<mantissaBits, 1<<(exponentBits-1)-1
	exponent, mantissa := int(code)/steps%(1<<exponentBits), int(code)%steps
	if exponent > 0 {
		mantissa += steps
	}
	sign := 1 - 2*int(code>>(exponentBits+mantissaBits))
	return math.Ldexp(float64(sign*mantissa), max(exponent, 1)-bias-mantissaBits)
}

// codes has what each scaled type's codes are worth, and a scale that brings them near one.
var codes = map[dtype.Type]struct {
	value func(byte) float64
	scale float64
}{
	dtype.FP8:  {func(code byte) float64 { return minifloat(code, 4, 3) }, 1. / 128},
	dtype.FP4:  {func(code byte) float64 { return minifloat(code, 2, 1) }, 1. / 2},
	dtype.Int4: {func(code byte) float64 { return float64(code) - 8 }, 1. / 4},
}

func (r *rig) fillCodes(m *matrix) {
	s := &m.scales
	s.Rows = cmp.Or(s.Rows, m.n)
	s.Columns = cmp.Or(s.Columns, m.k)
	across := ceilDiv(m.k, s.Columns)
	m.plane = encode(r.normal(1, ceilDiv(s.First+m.n, s.Rows)*across, codes[m.Type].scale)[0], s.Type)
	scales := decode(m.plane, s.Type)
	perByte, _ := m.Block()
	m.data = r.bytes(m.n * m.k / perByte)
	for i, code := range m.data {
		if m.Type == dtype.FP8 && code&0x7f == 0x7f {
			m.data[i]-- // That code is NaN.
		}
	}
	m.values = each(m.n, func(row int) []float64 {
		return each(m.k, func(c int) float64 {
			code := m.data[(row*m.k+c)/perByte]
			if perByte == 2 {
				code = code >> (c % 2 * 4) & 0xf
			}
			return float64(float32(codes[m.Type].value(code) * scales[(s.First+row)/s.Rows*across+c/s.Columns]))
		})
	})
}

// place uploads the rows of m from lo up to hi, at an address that is lead bytes past an aligned
// one, as files have them.
func (r *rig) place(m *matrix, lo, hi, lead int) device.Matrix {
	upload := func(data []byte, lead int) device.Buffer {
		return r.upload(append(poison(lead), data...)).Slice(lead, len(data))
	}
	placed := device.Matrix{Type: m.Type, N: hi - lo, K: m.k, Scales: m.scales}
	if s := &placed.Scales; m.Scaled() {
		pitch := ceilDiv(m.k, s.Columns) * s.Type.Size()
		s.Buffer = upload(m.plane[(s.First+lo)/s.Rows*pitch:ceilDiv(s.First+hi, s.Rows)*pitch], lead)
		s.First = (s.First + lo) % s.Rows
	}
	if r.device.Traits().Discrete {
		lead = 0 // Uploads align a matrix, but not its scales.
	}
	pitch := len(m.data) / m.n
	placed.Buffer = upload(m.data[lo*pitch:hi*pitch], lead)
	return placed
}
