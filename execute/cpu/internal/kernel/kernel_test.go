package kernel

import (
	"encoding/binary"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/x448/float16"

	"github.com/sluice/sluice/internal/device"
)

func eachSet(t *testing.T, test func(*testing.T, *Set, *rand.Rand)) {
	for _, s := range Sets() {
		t.Run(s.Name, func(t *testing.T) { test(t, s, rand.New(rand.NewPCG(1, 2))) })
	}
}

func normal(t testing.TB, r *rand.Rand, n int, scale float64) []float32 {
	v := device.View[float32](guarded(t, 4*n))
	for i := range v {
		v[i] = float32(r.NormFloat64() * scale)
	}
	return v
}

// randomWeights returns stored weights and the values that they stand for.
func randomWeights(t testing.TB, r *rand.Rand, typ Type, n, k int) (Weights, []float32) {
	if typ.scaled() {
		return scaledWeights(t, r, typ, n, k, usualScales[typ])
	}
	if typ.quantised() {
		return recordedWeights(t, r, typ, n, k)
	}
	values := normal(t, r, n*k, 1)
	data := guarded(t, n*k*typ.Size())
	for i, x := range values {
		switch typ {
		case F32:
			binary.LittleEndian.PutUint32(data[4*i:], math.Float32bits(x))
		case F16:
			h := float16.Fromfloat32(x)
			binary.LittleEndian.PutUint16(data[2*i:], h.Bits())
			values[i] = h.Float32()
		default:
			binary.LittleEndian.PutUint16(data[2*i:], uint16(math.Float32bits(x)>>16))
			values[i] = math.Float32frombits(math.Float32bits(x) &^ 0xffff)
		}
	}
	return Weights{Data: data, Type: typ, N: n, K: k}, values
}

func TestElementwise(t *testing.T) {
	eachSet(t, func(t *testing.T, s *Set, r *rand.Rand) {
		for n := 1; n < 70; n++ {
			a, b, got := normal(t, r, n, 8), normal(t, r, n, 1), normal(t, r, n, 1)
			check := func(name string, tolerance float64, want func(a, b float64) float64) {
				t.Helper()
				for i := range got {
					w := want(float64(a[i]), float64(b[i]))
					if !(math.Abs(float64(got[i])-w) <= tolerance*math.Abs(w)) {
						t.Fatalf("%s, %d of %d: got %g, want %g", name, i, n, got[i], w)
					}
				}
			}
			s.Add(got, a, b)
			check("add", 6e-8, func(a, b float64) float64 { return a + b })
			s.Mul(got, a, b)
			check("mul", 6e-8, func(a, b float64) float64 { return a * b })
			s.Scale(got, a, 3)
			check("scale", 6e-8, func(a, _ float64) float64 { return 3 * a })
			s.Shift(got, a, 3)
			check("shift", 6e-8, func(a, _ float64) float64 { return 3 + a })
			s.Tanh(got, a)
			check("tanh", 6e-8, func(a, _ float64) float64 { return 1 - 2/(math.Exp(2*a)+1) })
			s.SiLU(got, a)
			check("silu", 3e-7, func(a, _ float64) float64 { return a / (1 + math.Exp(-a)) })
			sum := s.ExpSum(got, a, 0, 0.5)
			check("exp", 2e-7, func(a, _ float64) float64 { return math.Exp(a / 2) })

			var wantSum, wantSquares float64
			for i := range a {
				wantSum += float64(got[i])
				wantSquares += float64(a[i]) * float64(a[i])
			}
			squares := s.SumSquares(a)
			if math.Abs(float64(sum)/wantSum-1) > 5e-7 || math.Abs(float64(squares)/wantSquares-1) > 5e-7 {
				t.Fatalf("sums of %d: %g and %g, want %g and %g", n, sum, squares, wantSum, wantSquares)
			}
			if total := s.Sum(got); total != sum {
				t.Fatalf("sum of %d: %g, want %g", n, total, sum)
			}
			if m := s.Max(a); m != slices.Max(a) {
				t.Fatalf("max of %d: %g, want %g", n, m, slices.Max(a))
			}

			lo := slices.Clone(a)
			hi := slices.Clone(b)
			cos := normal(t, r, n, 1)
			sin := normal(t, r, n, 1)
			s.Rotate(lo, hi, cos, sin)
			for i := range lo {
				want := complex(float64(a[i]), float64(b[i])) * complex(float64(cos[i]), float64(sin[i]))
				distance := math.Hypot(float64(lo[i])-real(want), float64(hi[i])-imag(want))
				if distance > 3e-7*math.Hypot(real(want), imag(want)) {
					t.Fatalf("rotate, %d of %d: got (%g, %g), want %v", i, n, lo[i], hi[i], want)
				}
			}
		}
	})
}

func TestGELU(t *testing.T) {
	a := []float32{-math.MaxFloat32, -1e10, -100, 100, 1e10, math.MaxFloat32}
	for i := -12_000; i <= 12_000; i++ {
		a = append(a, float32(i)/1000)
	}
	eachSet(t, func(t *testing.T, s *Set, _ *rand.Rand) {
		check := func(name string, gelu func(dst, a []float32), erf func(x float64) float64) {
			got := slices.Clone(a)
			gelu(got, got)
			for i, x := range a {
				want := float64(x) * (1 + erf(float64(x))) / 2
				if !(math.Abs(float64(got[i])-want) <= 1e-6*(1+math.Abs(want))) {
					t.Fatalf("%s(%g) = %g, want %g", name, x, got[i], want)
				}
			}
			bad := spoilt(t, Panel+1)
			gelu(bad, bad)
			if !math.IsNaN(float64(bad[0])) || !math.IsNaN(float64(bad[Panel])) {
				t.Errorf("%s(NaN) = %v", name, bad)
			}
		}
		check("GELU", s.GELU, func(x float64) float64 { return math.Erf(x / math.Sqrt2) })
		check(
			"GELUTanh",
			s.GELUTanh,
			func(x float64) float64 { return math.Tanh(math.Sqrt(2/math.Pi) * (x + 0.044715*x*x*x)) },
		)
	})
}

// Attention relies on masked scores giving exactly zero, and row errors on NaN surviving.
func TestExpAtTheEdges(t *testing.T) {
	eachSet(t, func(t *testing.T, s *Set, _ *rand.Rand) {
		v := make([]float32, Panel)
		copy(v, []float32{float32(math.Inf(-1)), -1e30, float32(math.NaN())})
		if m := s.Max(v); m != 0 {
			t.Errorf("max = %g, want 0", m)
		}
		sum := s.ExpSum(v, v, 0, 1)
		if v[0] != 0 || v[1] != 0 || v[3] != 1 || !math.IsNaN(float64(v[2])) || !math.IsNaN(float64(sum)) {
			t.Errorf("exp(-Inf, -1e30, NaN, 0) = %v, with sum %g", v[:4], sum)
		}
	})
}

func TestHalfPrecision(t *testing.T) {
	eachSet(t, func(t *testing.T, s *Set, r *rand.Rand) {
		for n := 1; n < 70; n++ {
			a := normal(t, r, n, math.Pow(10, float64(n%13-7)))
			back := normal(t, r, n, 1)
			stored := guarded(t, 2*n)
			s.Narrow(stored, a, F16)
			s.Widen(back, stored, F16, nil)
			for i := range a {
				if want := float16.Fromfloat32(a[i]).Float32(); back[i] != want {
					t.Fatalf("%g came back as %g, want %g", a[i], back[i], want)
				}
			}
		}
	})
}

func TestVectorSetsAgreeToTheBit(t *testing.T) {
	sets := vectorSets()
	if len(sets) < 2 {
		t.Skip("this processor runs fewer than two vector sets")
	}
	results := func(s *Set) []float32 {
		r := rand.New(rand.NewPCG(3, 4))
		w, _ := randomWeights(t, r, BF16, 80, 200)
		out := linear(
			t,
			s,
			device.Float32,
			Rows{normal(t, r, 29*200, 1), 200},
			29,
			w,
			BlockFor(device.Float32, 29, 200),
		).Data
		s.SiLU(out, out)
		squares := s.SumSquares(out)
		return append(out, squares, s.ExpSum(out, out, s.Max(out), 0.25))
	}
	if !slices.Equal(results(sets[0]), results(sets[1])) {
		t.Errorf("%s and %s differ", sets[0].Name, sets[1].Name)
	}
}
