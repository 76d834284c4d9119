package kernel

import (
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/dtype"
)

type hostMemory []byte

func (m hostMemory) Host() []byte { return m }
func (hostMemory) Free() error    { return nil }

// bufferOf copies data to where a read past its end faults.
func bufferOf(t testing.TB, data []byte) device.Buffer {
	return device.Buffer{Memory: hostMemory(append(guarded(t, len(data))[:0], data...)), Size: len(data)}
}

// recordedMatrix reads a file that scripts/fixtures/scaled.py wrote.
func recordedMatrix(t *testing.T, path string) (Weights, []float32) {
	var m device.Matrix
	name := strings.ReplaceAll(filepath.Base(path), "-", " ")
	_, err := fmt.Sscanf(name, "%s %dx%d %s %dx%d", &m.Type, &m.N, &m.K, &m.Scales.Type, &m.Scales.Rows,
		&m.Scales.Columns)
	if err != nil {
		t.Fatal(err)
	}
	file, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	codes, values := TypeOf(m.Type).Bytes(m.N*m.K), len(file)-4*m.N*m.K
	m.Buffer, m.Scales.Buffer = bufferOf(t, file[:codes]), bufferOf(t, file[codes:values])
	return WeightsOf(m), device.View[float32](slices.Clone(file[values:]))
}

// usualScales is how published models store each type's scales.
var usualScales = [types]device.Scales{
	FP8:  {Type: dtype.F32, Rows: 128, Columns: 128},
	FP4:  {Type: dtype.E8M0, Rows: 1, Columns: 32},
	Int4: {Type: dtype.BF16, Rows: 1, Columns: 32},
}

// scaledWeights returns finite random codes and scales, and their values as [device.Scales] defines them.
func scaledWeights(t testing.TB, r *rand.Rand, typ Type, n, k int, s device.Scales) (Weights, []float32) {
	codes := make([]byte, typ.Bytes(n*k))
	for i := range codes {
		codes[i] = byte(r.IntN(256))
		if typ == FP8 && codes[i]&0x7f == 0x7f {
			codes[i]--
		}
	}
	across := ceilDiv(k, s.Columns)
	scales := make([]float32, ceilDiv(s.First+n, s.Rows)*across)
	if s.Type == dtype.E8M0 {
		exponents := make([]byte, len(scales))
		for i := range scales {
			exponents[i] = byte(120 + r.IntN(8))
			scales[i] = float32(math.Ldexp(1, int(exponents[i])-127))
		}
		s.Buffer = bufferOf(t, exponents)
	} else {
		var plane Weights
		plane, scales = randomWeights(t, r, TypeOf(s.Type), 1, len(scales))
		s.Buffer = bufferOf(t, plane.Data)
	}
	values := make([]float32, n*k)
	typ.widen(values, 1, codes, n*k)
	for i := range values {
		values[i] *= scales[(s.First+i/k)/s.Rows*across+i%k/s.Columns]
	}
	return WeightsOf(device.Matrix{Buffer: bufferOf(t, codes), Type: formats[typ].name, N: n, K: k, Scales: s}), values
}

func sameValues(a, b []float32) bool {
	return slices.EqualFunc(a, b, func(x, y float32) bool {
		return x == y || math.IsNaN(float64(x)) && math.IsNaN(float64(y))
	})
}

// checkValues holds w to its values: when widened, and in a product, which must have the bits
// that it has with those values as its weights.
func checkValues(t *testing.T, s *Set, o device.Operand, r *rand.Rand, w Weights, values []float32, block Block) {
	t.Helper()
	got := Rows{spoilt(t, w.N*(w.K+1)), w.K + 1}
	s.WidenRows(got, w)
	for row := range w.N {
		if !sameValues(got.Row(row, w.K), values[row*w.K:][:w.K]) {
			t.Fatalf("%v, %d×%d: row %d is widened to %v", w.Type, w.N, w.K, row, got.Row(row, w.K))
		}
	}
	rows := 1 + r.IntN(7)
	a := Rows{normal(t, r, rows*w.K, 1), w.K}
	want := linear(t, s, o, a, rows, Weights{Data: device.Bytes(values), N: w.N, K: w.K}, block)
	s.Pack(w, o)
	if c := linear(t, s, o, a, rows, s.Packed(w, o), block); !sameValues(c.Data, want.Data) {
		t.Fatalf("%v, %d×%d in blocks of %d×%d: the product differs", w.Type, w.N, w.K, w.scales.rows, w.scales.columns)
	}
}

func TestScaledTypesGiveTheValuesOfTheirPackages(t *testing.T) {
	paths, err := filepath.Glob("testdata/scaled/*.bin")
	if len(paths) == 0 {
		t.Fatal("there are no fixtures:", err)
	}
	eachOperand(t, func(t *testing.T, s *Set, o device.Operand, r *rand.Rand) {
		for _, path := range paths {
			w, values := recordedMatrix(t, path)
			checkValues(t, s, o, r, w, values, BlockFor(o, 1, w.K))
		}
	})
}

func TestScalesOfAnyShape(t *testing.T) {
	eachOperand(t, func(t *testing.T, s *Set, o device.Operand, r *rand.Rand) {
		for trial := range 84 {
			typ := FP8 + Type(trial%3)
			n, k := Panel+r.IntN(40), formats[typ].values*(1+r.IntN(200))
			scales := device.Scales{
				Type:    []dtype.Type{dtype.F32, dtype.F16, dtype.BF16, dtype.E8M0}[trial%4],
				Rows:    []int{1, 1, 5, 16, 128}[r.IntN(5)],
				Columns: []int{7, 16, 32, 64, 96, 128, k}[trial%7],
			}
			scales.First = r.IntN(scales.Rows)
			w, values := scaledWeights(t, r, typ, n, k, scales)
			lo := r.IntN(n - Panel + 1)
			checkValues(t, s, o, r, w.Slice(lo, n), values[lo*k:], Block{16 << r.IntN(2), blockValues << r.IntN(3)})
		}
	})
}

// The kernels of FP8 move a large power of two from the codes to the scale.
func TestExtremeScales(t *testing.T) {
	eachOperand(t, func(t *testing.T, s *Set, o device.Operand, r *rand.Rand) {
		for typ := FP8; typ < types; typ++ {
			for _, scale := range []float32{0, 3e-45, 1e-39, 1e-30, fp8ScaleLimit - 0.25, -fp8ScaleLimit, 1e30} {
				const k = blockValues
				w, values := scaledWeights(t, r, typ, Panel, k, device.Scales{Type: dtype.F32, Rows: 1, Columns: k})
				const row = Panel - 3
				device.View[float32](w.scales.data)[row] = scale
				typ.widen(values[row*k:], 1, w.from(row, 0), k)
				scaleGo(values[row*k:][:k], values[row*k:], scale)
				checkValues(t, s, o, r, w, values, BlockFor(o, 1, k))
			}
		}
	})
}

// A damaged file must give row errors, and not plausible numbers.
func TestNaNSpoilsItsOwnOutput(t *testing.T) {
	eachOperand(t, func(t *testing.T, s *Set, o device.Operand, r *rand.Rand) {
		const k = 2 * blockValues
		check := func(w Weights, bad int) {
			t.Helper()
			for j, x := range linear(t, s, o, Rows{normal(t, r, k, 1), k}, 1, w, BlockFor(o, 1, k)).Data {
				if math.IsNaN(float64(x)) != (j == bad) {
					t.Fatalf("%v with a NaN in row %d: output %d is %g", w.Type, bad, j, x)
				}
			}
		}
		for column := range k {
			w, _ := scaledWeights(t, r, FP8, Panel, k, usualScales[FP8])
			row := r.IntN(Panel)
			w.Data[row*k+column] = 0x7f | byte(r.IntN(2)<<7)
			check(w, row)
		}
		for typ := FP8; typ < types; typ++ {
			w, _ := scaledWeights(t, r, typ, Panel, k, usualScales[FP4])
			w.scales.row(9)[2] = 0xff
			check(w, 9)
		}
	})
}

func TestTypesWithoutAPlaneKeepTheirValues(t *testing.T) {
	eachSet(t, func(t *testing.T, s *Set, r *rand.Rand) {
		for typ := range FP8 {
			if block := formats[typ].values; typ != E8M0 {
				w, values := randomWeights(t, r, typ, Panel+1, block*ceilDiv(75, block))
				checkValues(t, s, device.Float32, r, w, values, BlockFor(device.Float32, 1, w.K))
			}
		}
	})
}

// Without a kernel of its own a type would still be right, but many times slower.
func TestVectorSetsUnpackEveryType(t *testing.T) {
	for _, name := range dtype.Computed {
		typ := TypeOf(name)
		if formats[typ].name != name {
			t.Errorf("the kernels do not know %s", name)
		}
		for _, s := range vectorSets() {
			for o := range device.Operands {
				needed := o == device.Float32 || typ.integral() || o == device.BFloat16 && typ.quantised()
				if s.Multiplies(o) && needed && s.productOf(o, typ).pack == nil {
					t.Errorf("%s does not unpack %s to %v", s.Name, name, o)
				}
			}
		}
	}
}
