package kernel

import (
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"testing"

	"github.com/sluice/sluice/internal/device"
)

func (t Type) String() string { return string(formats[t].name) }

// recordedWeights draws blocks from those that the gguf package has unpacked, by
// scripts/fixtures/quantised.py.
func recordedWeights(t testing.TB, r *rand.Rand, typ Type, n, k int) (Weights, []float32) {
	file, err := os.ReadFile("testdata/" + typ.String() + ".bin")
	if err != nil {
		t.Fatal(err)
	}
	block := formats[typ].values
	recorded := len(file) / (typ.Bytes(block) + 4*block) * block
	if len(file) != typ.Bytes(recorded)+4*recorded {
		t.Fatalf("the %v fixture has %d bytes, which are not whole blocks with their values", typ, len(file))
	}
	unpacked := device.View[float32](slices.Clone(file[typ.Bytes(recorded):]))
	data := guarded(t, typ.Bytes(n*k))
	values := make([]float32, n*k)
	for i := 0; i < n*k; i += block {
		from := r.IntN(recorded/block) * block
		copy(data[typ.Bytes(i):], file[typ.Bytes(from):typ.Bytes(from+block)])
		copy(values[i:], unpacked[from:from+block])
	}
	return Weights{Data: data, Type: typ, N: n, K: k}, values
}

func eachQuantised(t *testing.T, test func(*testing.T, *Set, device.Operand, Type, *rand.Rand)) {
	eachOperand(t, func(t *testing.T, s *Set, o device.Operand, r *rand.Rand) {
		for typ := Q80; typ <= MXFP4; typ++ {
			t.Run(typ.String(), func(t *testing.T) { test(t, s, o, typ, r) })
		}
	})
}

// multiplied returns the values that a product of some type has in place of w's.
func multiplied(t testing.TB, s *Set, o device.Operand, w Weights) []float64 {
	b := s.packBlock(spoilt(t, Block{device.Pad(w.N), w.K}.Scratch(o)), s.productOf(o, w.Type), w, 0, w.K, &stream{})
	values := make([]float64, w.N*w.K)
	for i := range values {
		panel := b.Data[i/w.K/Panel*b.PanelStride:]
		lane := i / w.K % Panel
		k := i % w.K
		switch o {
		case device.Int8:
			block := &device.View[panelBlock](device.Bytes(panel))[k/blockValues]
			values[i] = (float64(block.values[k%blockValues/4][lane][k%4]) - 128) * float64(block.scales[lane])
		case device.BFloat16:
			values[i] = float64(math.Float32frombits(math.Float32bits(panel[k/2*Panel+lane]) >> (k % 2 * 16) << 16))
		default:
			values[i] = float64(panel[k*Panel+lane])
		}
	}
	return values
}

// flushed is the magnitude below which an operand's instructions may take a value for zero.
func flushed(o device.Operand) float64 {
	if o == device.BFloat16 {
		return 0x1p-126
	}
	return 0
}

func TestWidenGivesTheValuesOfGGUF(t *testing.T) {
	eachSet(t, func(t *testing.T, s *Set, r *rand.Rand) {
		for typ := Q80; typ <= MXFP4; typ++ {
			w, want := recordedWeights(t, r, typ, 1, 301*formats[typ].values)
			got := spoilt(t, w.K)
			s.Widen(got, w.Data, typ, nil)
			if !slices.Equal(got, want) {
				t.Errorf("%v differs", typ)
			}
		}
	})
}

func TestPanelsHoldTheValuesOfGGUF(t *testing.T) {
	eachQuantised(t, func(t *testing.T, s *Set, o device.Operand, typ Type, r *rand.Rand) {
		w, values := recordedWeights(t, r, typ, 2*Panel+3, max(2*formats[typ].values, blockValues*3))
		w.Data = append(make([]byte, 1, 1+len(w.Data)), w.Data...)[1:] // at an odd address
		got := multiplied(t, s, o, w)
		want := nearest(o, values)
		if o != device.Int8 {
			same := func(x, y float64) bool { return x == y || max(x, -x, y, -y) < flushed(o) }
			if !slices.EqualFunc(got, want, same) {
				t.Fatal("the values differ")
			}
			return
		}
		if !slices.Equal(got, multiplied(t, plain, o, w)) {
			t.Fatal("the values differ from those of the plain set")
		}
		// The step comes from the scales, so it can be coarser than the values need.
		var ours, best float64
		for i, x := range values {
			ours += math.Pow(got[i]-float64(x), 2)
			best += math.Pow(want[i]-float64(x), 2)
		}
		if ratio := math.Sqrt(ours / best); !(ratio <= 1.05) {
			t.Errorf("%.3f times the error of rounding the unpacked values", ratio)
		}
	})
}

func TestQuantisedLinear(t *testing.T) {
	eachQuantised(t, func(t *testing.T, s *Set, o device.Operand, typ Type, r *rand.Rand) {
		for trial, rows := range []int{1, 2, 7, 13} {
			n, k := 2*Panel+trial%2*r.IntN(Panel), formats[typ].values*(1+trial)
			if k < longestBlock {
				k += trial / 2 * longestBlock
			}
			w, _ := recordedWeights(t, r, typ, n, k)
			a := Rows{normal(t, r, rows*k, 1), k}
			c := linear(t, s, o, a, rows, w, BlockFor(o, rows, k))
			right := multiplied(t, s, o, w)
			for i := range rows {
				left := nearest(o, a.Row(i, k))
				// Each term may lose a subnormal weight, and each sum a subnormal result.
				lost := float64(k) * (1 + max(slices.Max(left), -slices.Min(left))) * flushed(o)
				for j, got := range c.Row(i, n) {
					want, size := dot(left, right[j*k:])
					if !(math.Abs(float64(got)-want) <= 1e-6*size+lost) {
						t.Fatalf("%d×%d×%d: c[%d][%d] = %g, want %g", rows, n, k, i, j, got, want)
					}
				}
			}

			// A slice moves rows between the vector kernels and their twin.
			i, lo := r.IntN(rows), r.IntN(n)
			alone := linear(
				t,
				s,
				o,
				a.From(i, 0),
				1,
				w.Slice(lo, n),
				Block{16 << r.IntN(3), max(32, o.Grain()) << r.IntN(4)},
			)
			if !slices.Equal(alone.Row(0, n-lo), c.Row(i, n)[lo:]) {
				t.Fatalf("%d×%d×%d: row %d changes when it runs alone from column %d", rows, n, k, i, lo)
			}
		}
	})
}

func TestPackingQuantisedWeightsMovesNoBit(t *testing.T) {
	eachQuantised(t, func(t *testing.T, s *Set, o device.Operand, typ Type, r *rand.Rand) {
		const n, k = 2 * Panel, longestBlock
		w, _ := recordedWeights(t, r, typ, n, k)
		a := Rows{normal(t, r, k, 1), k}
		before := slices.Clone(w.Data)
		want := linear(t, s, o, a, 1, w, BlockFor(o, 1, k))
		s.Pack(w, o)
		if changed, fits := !slices.Equal(w.Data, before), typ == Q80 && o == device.Int8; changed != fits {
			t.Errorf("packed: %v, want %v", changed, fits)
		}
		if got := linear(t, s, o, a, 1, s.Packed(w, o), BlockFor(o, 1, k)); !slices.Equal(got.Data, want.Data) {
			t.Error("the product changed")
		}
	})
}

// A damaged file must give row errors, and not plausible numbers.
func TestScalesThatAreNotFiniteSurvive(t *testing.T) {
	scales := [types][]int{
		Q80: {0, 34}, Q40: {0, 18}, Q50: {0, 22}, Q4K: {0, 2}, Q5K: {0, 2}, Q6K: {208},
		Q41: {0, 2, 20, 22}, Q51: {0, 2, 24, 26}, Q2K: {80, 82}, Q3K: {108}, IQ4NL: {0, 18}, IQ4XS: {0}, IQ3S: {0},
	}
	eachQuantised(t, func(t *testing.T, s *Set, o device.Operand, typ Type, r *rand.Rand) {
		const k = longestBlock
		w, _ := recordedWeights(t, r, typ, Panel, k)
		bad := 0
		if typ == MXFP4 {
			w.Slice(0, 1).Data[0], w.Slice(1, 2).Data[17] = 0xff, 0xff
			bad = 2
		}
		for _, at := range scales[typ] {
			for _, upper := range []byte{0x7c, 0xfc, 0x7e} {
				copy(w.Slice(bad, bad+1).Data[at:], []byte{0, upper})
				bad++
			}
		}
		c := linear(t, s, o, Rows{normal(t, r, k, 1), k}, 1, w, BlockFor(o, 1, k))
		for j, x := range c.Data {
			if finite := math.Abs(float64(x)) <= math.MaxFloat32; finite != (j >= bad) {
				t.Errorf("output %d is %g", j, x)
			}
		}
	})
}
