package kernel

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
)

// These digests are what the AVX2 kernels give, and the device suite checks their values.
func init() {
	digests["decay"] = 0xa60e37bd
	digests["sigmoid"] = 0xb4ddff03
	digests["clamp"] = 0xae86966c
}

func TestVectorSetsGiveTheRecordedGates(t *testing.T) {
	const rows, columns = 5, 3 * Panel
	inf := float32(math.Inf(1))
	for _, s := range vectorSets() {
		a, out := scattered(t, 1, rows*columns, 7, 12), scattered(t, 2, rows*columns, 0, 1)
		s.Decay(out, a, scattered(t, 3, rows, 2, 4), scattered(t, 4, columns, 2, 4), 0.9, a)
		checkDigest(t, "decay", out)
		copy(a, []float32{0, math.Float32frombits(1 << 31), inf, -inf, inf - inf, 88, -87})
		s.Sigmoid(out, a)
		checkDigest(t, "sigmoid", out)
		s.Clamp(out, a, 0, 7)
		checkDigest(t, "clamp", out)
	}
}

func TestClampKeepsANaN(t *testing.T) {
	eachSet(t, func(t *testing.T, s *Set, _ *rand.Rand) {
		a := slices.Repeat([]float32{-3, 0.5, float32(math.NaN()), 9}, 5)
		s.Clamp(a, a, -1, 2)
		for four := range slices.Chunk(a, 4) {
			if four[0] != -1 || four[1] != 0.5 || !math.IsNaN(float64(four[2])) || four[3] != 2 {
				t.Errorf("got %v", four)
			}
		}
	})
}
