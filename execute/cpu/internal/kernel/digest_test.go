package kernel

import (
	"hash/crc32"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/sluice/sluice/internal/device"
)

// digests is what the AVX2 kernels give. No one processor runs every vector
// set, so they are compared through it. A change here is a change of numerics.
var digests = map[string]uint32{
	"F16":                  0x815f73fe,
	"add":                  0x4cd42242,
	"exp":                  0xfd4a2036,
	"expSum":               0x94214356,
	"gelu":                 0x478074ab,
	"geluTanh":             0x4e625962,
	"max":                  0x3a9d821b,
	"mul":                  0x6e9ede3e,
	"packBF16":             0x571c4f41,
	"packF16":              0x847412de,
	"packF32":              0xfbff601f,
	"quantizePanel":        0xf2047f49,
	"quantizeRow":          0x5ac8fd16,
	"rescale":              0x12c31114,
	"rescale from Q4_1 on": 0x780301f9,
	"rotate":               0x3a4c1fca,
	"scale":                0x9c0b77c4,
	"shift":                0x0ad77555,
	"silu":                 0xb8cf816c,
	"sum":                  0x9d1fb8a3,
	"sumSquares":           0xb59cadff,
	"tile":                 0x40f91119,
	"tileInt8":             0x36d6d544,
}

// scattered makes values of either sign and below 2^top from bits alone, since
// Go's own floating-point arithmetic differs between processors.
func scattered(t *testing.T, seed uint64, n int, top, binades uint32) []float32 {
	r := rand.New(rand.NewPCG(seed, 0))
	v := device.View[float32](guarded(t, 4*n))
	for i := range v {
		v[i] = math.Float32frombits(r.Uint32()&0x807fffff | (126+top-r.Uint32N(binades))<<23)
	}
	return v
}

func TestVectorSetsGiveTheRecordedBits(t *testing.T) {
	for _, s := range vectorSets() {
		t.Run(s.Name, func(t *testing.T) {
			digestMatrices(t, s)
			digestInt8(t, s.int8)
			digestRescaling(t, s)
			digestVectors(t, s)
		})
	}
}

func checkDigest(t *testing.T, name string, results ...[]float32) {
	t.Helper()
	all := slices.Concat(results...)
	for i, x := range all {
		if math.IsNaN(float64(x)) { // processors differ in a NaN's sign and payload
			all[i] = math.Float32frombits(0x7fc00000)
		}
	}
	checkBytes(t, name, all)
}

// checkBytes is for words that may only look like a NaN.
func checkBytes(t *testing.T, name string, words []float32) {
	t.Helper()
	if got := crc32.ChecksumIEEE(device.Bytes(words)); got != digests[name] {
		t.Errorf("%q: %#08x, want %#08x", name, got, digests[name])
	}
}

func digestMatrices(t *testing.T, s *Set) {
	// Every height divides the rows, and k and the panels leave each loop a remainder.
	const rows, k, panels, width = 120, 23, 3, 3 * Panel
	a, b := scattered(t, 1, rows*k, 2, 8), scattered(t, 2, k*width, 2, 8)
	for _, tile := range s.tiles {
		set, added := scattered(t, 3, rows*width, 2, 8), scattered(t, 3, rows*width, 2, 8)
		for row := 0; row+tile.height <= rows; row += tile.height {
			tile.run(&a[row*k], 4*k, &b[0], 4*width, 4*Panel, &set[row*width], 4*width, k, panels, false, 0, 64)
			tile.run(&a[row*k], 4*k, &b[0], 4*Panel, 4*k*Panel, &added[row*width], 4*width, k, panels, true, 0, 64)
		}
		checkDigest(t, "tile", set, added)
	}

	const depth, stride = 2 * packColumns, 2*packColumns + 3
	stored := device.Bytes(scattered(t, 4, Panel*stride, 100, 200))
	for typ, name := range map[Type]string{F32: "packF32", F16: "packF16", BF16: "packBF16"} {
		packed := scattered(t, 5, depth*Panel, 0, 1)
		s.pack[typ](
			&packed[0],
			&stored[len(stored)-((Panel-1)*stride+depth)*typ.Size()],
			stride*typ.Size(),
			depth,
			0,
			64,
		)
		checkDigest(t, name, packed)
	}
}

func digestInt8(t *testing.T, kernels *int8Kernels) {
	const rows, blocks, panels, width = 120, 3, 3, 3 * Panel
	const k = blocks * blockValues
	lda := device.Int8.Words(k)
	panelSize := panelRows(device.Int8, k) * Panel
	x, w := scattered(t, 11, rows*k, 2, 4), scattered(t, 12, k*width, 2, 4)
	edges := []func(i int) float32{
		func(int) float32 { return 0 },
		func(int) float32 { return 3 }, // with the next, the largest sums of either sign
		func(int) float32 { return -3 },
		func(i int) float32 { return float32(254-7*i) / 2 },                  // a scale of one, and ties
		func(i int) float32 { return math.Float32frombits(uint32(i) << 22) }, // below the least scale
	}
	for e, edge := range edges {
		for i := range blockValues {
			x[e*k+i] = edge(i)
			w[i*Panel+e] = edge(i)
		}
	}
	a, b := scattered(t, 13, rows*lda, 0, 1), scattered(t, 14, panels*panelSize, 0, 1)
	kernels.row(&a[0], &x[0], rows*blocks)
	checkBytes(t, "quantizeRow", a)
	kernels.panel(&b[0], &w[0], panels*blocks)
	checkBytes(t, "quantizePanel", b)

	for _, tile := range kernels.tiles {
		set, added := scattered(t, 15, rows*width, 2, 8), scattered(t, 15, rows*width, 2, 8)
		for row := 0; row+tile.height <= rows; row += tile.height {
			tile.run(
				&a[row*lda],
				4*lda,
				&b[0],
				4*Panel,
				4*panelSize,
				&set[row*width],
				4*width,
				blocks,
				panels,
				false,
				0,
				64,
			)
			tile.run(
				&a[row*lda],
				4*lda,
				&b[0],
				4*Panel,
				4*panelSize,
				&added[row*width],
				4*width,
				blocks-1,
				panels,
				true,
				0,
				64,
			)
		}
		checkDigest(t, "tileInt8", set, added)
	}

	// Processors differ in the bytes of a block that is not finite, but its scale must show it.
	for _, bad := range []float32{float32(math.NaN()), float32(math.Inf(-1))} {
		for i := range blockValues {
			x, w := slices.Clone(x[:blockValues]), slices.Clone(w[:blockValues*Panel])
			x[i] = bad
			w[i*Panel+i%Panel] = bad
			kernels.row(&a[0], &x[0], 1)
			kernels.panel(&b[0], &w[0], 1)
			if row, column := a[blockWords], b[blockWords*Panel+i%Panel]; row <= math.MaxFloat32 ||
				column <= math.MaxFloat32 {
				t.Errorf("%v at %d: the scales are %v and %v", bad, i, row, column)
			}
		}
	}
}

func digestRescaling(t *testing.T, s *Set) {
	r := rand.New(rand.NewPCG(16, 0))
	var panels [][]float32
	for typ := Q80; typ.integral(); typ++ {
		w, _ := recordedWeights(t, r, typ, Panel, longestBlock)
		panel := spoilt(t, panelRows(device.Int8, w.K)*Panel)
		s.int8.pack[typ](&panel[0], &w.Data[0], typ.Bytes(w.K), w.K, 0, 64)
		panels = append(panels, panel)
	}
	checkBytes(t, "rescale", slices.Concat(panels[:Q41-Q80]...))
	checkBytes(t, "rescale from Q4_1 on", slices.Concat(panels[Q41-Q80:]...))
}

func digestVectors(t *testing.T, s *Set) {
	const n = 64 * Panel
	inf := float32(math.Inf(1))
	edges := []float32{
		0,
		math.Float32frombits(1 << 31),
		inf,
		-inf,
		math.Float32frombits(0x7f800001),
		1e-40,
		88,
		-88,
		-87.4,
		65520,
		1 + 1.0/2048,
	}
	a := scattered(t, 6, n, 7, 32)
	b := scattered(t, 7, n, 2, 4)
	out := scattered(t, 8, n, 0, 1)
	copy(a, edges)

	s.add(&out[0], &a[0], &b[0], n)
	checkDigest(t, "add", out)
	s.mul(&out[0], &a[0], &b[0], n)
	checkDigest(t, "mul", out)
	s.scale(&out[0], &a[0], 0.3, n)
	checkDigest(t, "scale", out)
	s.shift(&out[0], &a[0], 0.3, n)
	checkDigest(t, "shift", out)
	s.GELU(out, a)
	checkDigest(t, "gelu", out)
	s.GELUTanh(out, a)
	checkDigest(t, "geluTanh", out)
	s.silu(&out[0], &a[0], n)
	checkDigest(t, "silu", out)
	s.expSum(&out[0], &a[0], 0.7, 1.1, n)
	checkDigest(t, "exp", out)
	halves := guarded(t, 2*n)
	s.narrowF16(&halves[0], &a[0], n)
	s.widenF16(&out[0], &halves[0], n, 0)
	checkDigest(t, "F16", out)

	// One sum could hide a wrong order, so there is one for every length.
	var totals, squares, sums, greatest []float32
	for length := 0; length <= n; length += Panel {
		totals = append(totals, s.sum(&b[0], length))
		squares = append(squares, s.sumSquares(&b[0], length))
		sums = append(sums, s.expSum(&out[0], &b[0], 0.7, 0.3, length))
		greatest = append(greatest, s.max(&b[0], length), s.max(&a[3+length/2], Panel))
	}
	checkDigest(t, "sum", totals)
	checkDigest(t, "sumSquares", squares)
	checkDigest(t, "expSum", sums)
	checkDigest(t, "max", greatest)

	cos, sin := scattered(t, 9, n, 0, 4), scattered(t, 10, n, 0, 4)
	s.rotate(&a[0], &b[0], &cos[0], &sin[0], n)
	checkDigest(t, "rotate", a, b)
}
