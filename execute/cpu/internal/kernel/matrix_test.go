package kernel

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"unsafe"

	"github.com/sluice/sluice/internal/device"
)

func eachOperand(t *testing.T, test func(*testing.T, *Set, device.Operand, *rand.Rand)) {
	eachSet(t, func(t *testing.T, s *Set, r *rand.Rand) {
		for o := range device.Operands {
			if s.Multiplies(o) {
				t.Run(o.String(), func(t *testing.T) { test(t, s, o, r) })
			}
		}
		if s.pairs != nil {
			t.Run("emulated bf16", func(t *testing.T) { test(t, withBF16(s), device.BFloat16, r) })
		}
	})
}

// withBF16 gives a set a bf16 tile in plain Go, so that the code round those tiles is tested without AVX512-BF16.
func withBF16(s *Set) *Set {
	widen := func(word *float32, half int) float32 {
		return math.Float32frombits(math.Float32bits(*word) >> (16 * half) << 16)
	}
	run := func(
		a *float32, _ int, b *float32, ldb, stride int, c *float32, _, k, panels int, add bool, _ uintptr, _ int,
	) {
		out := unsafe.Slice(c, panels*Panel)
		if !add {
			clear(out)
		}
		for j := range out {
			for i := range 2 * k {
				weights := (*float32)(unsafe.Add(unsafe.Pointer(b), j/Panel*stride+j%Panel*4+i/2*ldb))
				out[j] += widen(&unsafe.Slice(a, k)[i/2], i%2) * widen(weights, i%2)
			}
		}
	}
	round := func(dst, src *float32, n int) {
		for i, x := range unsafe.Slice(src, n) {
			unsafe.Slice((*uint16)(unsafe.Pointer(dst)), n)[i] = roundBF16(x)
		}
	}
	emulated := *s
	emulated.bf16 = &bf16Kernels{tiles: []tile{{1, 1, run}}, pack: [types]packFunc{BF16: s.pairs.pack}, round: round}
	return &emulated
}

func spoilt(t testing.TB, n int) []float32 {
	v := device.View[float32](guarded(t, 4*n))
	for i := range v {
		v[i] = float32(math.NaN())
	}
	return v
}

func rounded(t testing.TB, s *Set, o device.Operand, a Rows, rows, k int) Rows {
	if o == device.Float32 {
		return a
	}
	to := Rows{spoilt(t, rows*o.Words(k)), o.Words(k)}
	for i := range rows {
		s.Round(to.From(i, 0).Data, a.Row(i, k), o)
	}
	return to
}

func linear(t testing.TB, s *Set, o device.Operand, a Rows, rows int, w Weights, b Block) Rows {
	c := Rows{spoilt(t, rows*device.Pad(w.N)), device.Pad(w.N)}
	s.Linear(c, rounded(t, s, o, a, rows, w.K), o, rows, w, nil, b, spoilt(t, b.Scratch(o)))
	return c
}

// nearest gives the values that an operand type has in place of v.
func nearest(o device.Operand, v []float32) (near []float64) {
	for block := range slices.Chunk(v, device.Int8Block) {
		largest := max(slices.Max(block), -slices.Min(block), 1e-30)
		for _, x := range block {
			switch fraction, exponent := math.Frexp(float64(x)); o {
			case device.BFloat16:
				near = append(near, math.Ldexp(math.RoundToEven(256*fraction), exponent-8))
			case device.Int8:
				near = append(near, math.RoundToEven(float64(x)*float64(127/largest))*float64(largest)/127)
			default:
				near = append(near, float64(x))
			}
		}
	}
	return near
}

// dot returns the sum of the products, and that of their magnitudes.
func dot(a, b []float64) (sum, size float64) {
	for i := range a {
		sum, size = sum+a[i]*b[i], size+math.Abs(a[i]*b[i])
	}
	return sum, size
}

func TestLinear(t *testing.T) {
	eachOperand(t, func(t *testing.T, s *Set, o device.Operand, r *rand.Rand) {
		for trial := range 60 {
			rows := 1 + trial%30
			n := 1 + r.IntN(120)
			k := 1 + r.IntN(300)
			stored := Type(trial / 2 % 3)
			if trial%5 == 0 {
				k = packColumns * (1 + k/packColumns) // so that a row alone takes the direct kernels
			}
			w, values := randomWeights(t, r, stored, n, k)
			a := Rows{normal(t, r, rows*k, 1), k}
			c := linear(t, s, o, a, rows, w, BlockFor(o, rows, k))
			left := make([][]float64, rows)
			for i := range left {
				left[i] = nearest(o, a.Row(i, k))
			}
			for j := range n {
				right := nearest(o, values[j*k:][:k])
				for i := range rows {
					want, size := dot(left[i], right)
					if got := float64(c.Row(i, n)[j]); !(math.Abs(got-want) <= 1e-6*size) {
						t.Fatalf("%d×%d×%d, type %d: c[%d][%d] = %g, want %g", rows, n, k, w.Type, i, j, got, want)
					}
				}
			}

			// A row alone, in other blocks, on a slice of the weights: the same bits.
			i, lo := r.IntN(rows), r.IntN(n)
			alone := linear(
				t,
				s,
				o,
				a.From(i, 0),
				1,
				w.Slice(lo, n),
				Block{16 << r.IntN(3), max(32, o.Grain()) << r.IntN(3)},
			)
			if !slices.Equal(alone.Row(0, n-lo), c.Row(i, n)[lo:]) {
				t.Fatalf("%d×%d×%d: row %d changes when it runs alone from column %d", rows, n, k, i, lo)
			}
		}
	})
}

func TestPackingInPlaceMovesNoBit(t *testing.T) {
	eachOperand(t, func(t *testing.T, s *Set, o device.Operand, r *rand.Rand) {
		changed := 0
		for trial := range 60 {
			rows := 1 + trial%30
			n := 8 * (1 + r.IntN(12))
			k := 1 + r.IntN(300)
			stored := Type(trial / 2 % 3)
			if trial%2 == 0 {
				k = device.Pad(k)
			}
			w, _ := randomWeights(t, r, stored, n, k)
			a := Rows{normal(t, r, rows*k, 1), k}
			before := slices.Clone(w.Data)
			want := linear(t, s, o, a, rows, w, BlockFor(o, rows, k))
			s.Pack(w, o)
			if !slices.Equal(w.Data, before) {
				changed++
			}
			lo := r.IntN(n) / Panel * Panel
			got := linear(
				t,
				s,
				o,
				a,
				rows,
				s.Packed(w, o).Slice(lo, n),
				Block{16 << r.IntN(3), max(32, o.Grain()) << r.IntN(3)},
			)
			for i := range rows {
				if !slices.Equal(got.Row(i, n-lo), want.Row(i, n)[lo:]) {
					t.Fatalf("%d×%d×%d, type %d: row %d changes from column %d", rows, n, k, stored, i, lo)
				}
			}
		}
		if changed == 0 {
			t.Error("no matrix was packed")
		}
	})
}

// Row errors rely on a value that is not finite surviving, and rounding must not
// make one of a row of zeros.
func TestLinearAtTheEdges(t *testing.T) {
	eachOperand(t, func(t *testing.T, s *Set, o device.Operand, r *rand.Rand) {
		const n, k = 16, 70
		w, _ := randomWeights(t, r, BF16, n, k)
		a := Rows{normal(t, r, 5*k, 1), k}
		clear(a.Row(0, k))
		nan := math.Float32frombits(0x7f800001)
		infinity := float32(math.Inf(1))
		a.Row(1, k)[3] = nan
		a.Row(2, k)[k-1] = nan
		a.Row(3, k)[3] = infinity
		a.Row(4, k)[k-1] = infinity
		c := linear(t, s, o, a, 5, w, BlockFor(o, 5, k))
		for i := range 5 {
			for _, x := range c.Row(i, n) {
				if i == 0 && x != 0 || i > 0 && math.Abs(float64(x)) <= math.MaxFloat32 {
					t.Fatalf("row %d gave %v", i, c.Row(i, n))
				}
			}
		}
	})
}
