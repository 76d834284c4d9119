package kernel

import "math"

// body is the length of the part of v that whole panels cover.
func body(v []float32) int { return len(v) &^ (Panel - 1) }

// Add sets dst = a + b. Here and below, dst may be one of the operands.
func (s *Set) Add(dst, a, b []float32) { pairwise(s.add, addGo, dst, a, b) }

// Mul sets dst = a × b, element by element.
func (s *Set) Mul(dst, a, b []float32) { pairwise(s.mul, mulGo, dst, a, b) }

func pairwise(panels func(dst, a, b *float32, n int), rest func(dst, a, b []float32), dst, a, b []float32) {
	a, b = a[:len(dst)], b[:len(dst)]
	n := body(dst)
	if n > 0 {
		panels(&dst[0], &a[0], &b[0], n)
	}
	rest(dst[n:], a[n:], b[n:])
}

// Scale sets dst = a × by.
func (s *Set) Scale(dst, a []float32, by float32) {
	a = a[:len(dst)]
	n := body(dst)
	if n > 0 {
		s.scale(&dst[0], &a[0], by, n)
	}
	scaleGo(dst[n:], a[n:], by)
}

// Shift sets dst = a + by.
func (s *Set) Shift(dst, a []float32, by float32) {
	a = a[:len(dst)]
	n := body(dst)
	if n > 0 {
		s.shift(&dst[0], &a[0], by, n)
	}
	shiftGo(dst[n:], a[n:], by)
}

// Tanh sets dst = tanh(a). It has no vector kernel.
func (s *Set) Tanh(dst, a []float32) {
	for i := range dst {
		dst[i] = float32(math.Tanh(float64(a[i])))
	}
}

// SiLU sets dst = a / (1 + e^-a).
func (s *Set) SiLU(dst, a []float32) {
	a = a[:len(dst)]
	n := body(dst)
	if n > 0 {
		s.silu(&dst[0], &a[0], n)
	}
	siluGo(dst[n:], a[n:])
}

// Rotate turns each pair (lo[i], hi[i]) by the angle with the given cosine and sine.
func (s *Set) Rotate(lo, hi, cos, sin []float32) {
	hi, cos, sin = hi[:len(lo)], cos[:len(lo)], sin[:len(lo)]
	n := body(lo)
	if n > 0 {
		s.rotate(&lo[0], &hi[0], &cos[0], &sin[0], n)
	}
	rotateGo(lo[n:], hi[n:], cos[n:], sin[n:])
}

// Sum returns the sum of a, which must not be empty.
func (s *Set) Sum(a []float32) float32 {
	n := body(a)
	if n == len(a) {
		return s.sum(&a[0], n)
	}
	return s.sum(&a[0], n) + sumGo(a[n:])
}

// SumSquares returns the sum of the squares of a.
func (s *Set) SumSquares(a []float32) float32 {
	n := body(a)
	if n == len(a) {
		return s.sumSquares(&a[0], n)
	}
	return s.sumSquares(&a[0], n) + sumSquaresGo(a[n:])
}

// Max returns the largest element of a, which must not be empty, passing over NaN.
func (s *Set) Max(a []float32) float32 {
	n := body(a)
	return max(s.max(&a[0], n), maxGo(a[n:]))
}

// ExpSum sets dst = e^((a - shift) × by) and returns its sum.
func (s *Set) ExpSum(dst, a []float32, shift, by float32) float32 {
	a = a[:len(dst)]
	n := body(dst)
	if n == len(dst) {
		return s.expSum(&dst[0], &a[0], shift, by, n)
	}
	return s.expSum(&dst[0], &a[0], shift, by, n) + expSumGo(dst[n:], a[n:], shift, by)
}
