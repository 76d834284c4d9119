package kernel

import "unsafe"

// gateKernels serve recurrences, and the gates round them.
type gateKernels struct {
	decay   func(dst, src, key, value *float32, by float32, rows, n int, ahead uintptr)
	sigmoid func(dst, a *float32, n int)
	clamp   func(dst, a *float32, low, high float32, n int)
}

// Decay sets the matrix dst = by × src + keyᵀ × value. The matrices have no gaps between their
// rows, and value is whole panels. Meanwhile it fetches as much memory from the start of next.
func (s *Set) Decay(dst, src, key, value []float32, by float32, next []float32) {
	last := len(key)*len(value) - 1
	_, _ = dst[last], src[last]
	ahead := uintptr(unsafe.Pointer(&next[0]))
	s.gates.decay(&dst[0], &src[0], &key[0], &value[0], by, len(key), body(value), ahead)
}

// Sigmoid sets dst = 1 / (1 + e^-a).
func (s *Set) Sigmoid(dst, a []float32) {
	a = a[:len(dst)]
	n := body(dst)
	if n > 0 {
		s.gates.sigmoid(&dst[0], &a[0], n)
	}
	sigmoidGo(dst[n:], a[n:])
}

// Clamp sets dst to a, held between low and high. A NaN stays.
func (s *Set) Clamp(dst, a []float32, low, high float32) {
	a = a[:len(dst)]
	n := body(dst)
	if n > 0 {
		s.gates.clamp(&dst[0], &a[0], low, high, n)
	}
	clampGo(dst[n:], a[n:], low, high)
}

var plainGates = gateKernels{
	decay: func(dst, src, key, value *float32, by float32, rows, n int, _ uintptr) {
		to, from := unsafe.Slice(dst, rows*n), unsafe.Slice(src, rows*n)
		for row, k := range unsafe.Slice(key, rows) {
			for column, v := range unsafe.Slice(value, n) {
				to[row*n+column] = by*from[row*n+column] + k*v
			}
		}
	},
	sigmoid: func(dst, a *float32, n int) { sigmoidGo(unsafe.Slice(dst, n), unsafe.Slice(a, n)) },
	clamp: func(dst, a *float32, low, high float32, n int) {
		clampGo(unsafe.Slice(dst, n), unsafe.Slice(a, n), low, high)
	},
}

func sigmoidGo(dst, a []float32) {
	for i := range dst {
		dst[i] = 1 / (1 + exp(-a[i]))
	}
}

func clampGo(dst, a []float32, low, high float32) {
	for i, x := range a {
		switch {
		case x < low:
			dst[i] = low
		case x > high:
			dst[i] = high
		default:
			dst[i] = x
		}
	}
}
