package kernel

import (
	"math"
	"unsafe"
)

// plain is the Go twin of the vector sets. They also use its functions for the
// elements past the last whole panel.
var plain = &Set{
	Name:  "go",
	tiles: []tile{{1, 1, tileGo}},
	int8:  &int8Kernels{tiles: []tile{{1, 1, tileInt8Go}}, row: quantizeRowGo, panel: quantizePanelGo},

	widenF16: func(dst *float32, src *byte, n int, _ uintptr) {
		F16.widen(unsafe.Slice(dst, n), 1, unsafe.Slice(src, 2*n), n)
	},
	narrowF16: func(dst *byte, src *float32, n int) { narrowF16(unsafe.Slice(dst, 2*n), unsafe.Slice(src, n)) },

	add:   func(dst, a, b *float32, n int) { addGo(unsafe.Slice(dst, n), unsafe.Slice(a, n), unsafe.Slice(b, n)) },
	mul:   func(dst, a, b *float32, n int) { mulGo(unsafe.Slice(dst, n), unsafe.Slice(a, n), unsafe.Slice(b, n)) },
	scale: func(dst, a *float32, by float32, n int) { scaleGo(unsafe.Slice(dst, n), unsafe.Slice(a, n), by) },
	shift: func(dst, a *float32, by float32, n int) { shiftGo(unsafe.Slice(dst, n), unsafe.Slice(a, n), by) },
	gelu: func(dst, a, p *float32, n int) {
		geluGo(unsafe.Slice(dst, n), unsafe.Slice(a, n), (*series)(unsafe.Pointer(p)))
	},
	silu: func(dst, a *float32, n int) { siluGo(unsafe.Slice(dst, n), unsafe.Slice(a, n)) },
	rotate: func(lo, hi, cos, sin *float32, n int) {
		rotateGo(unsafe.Slice(lo, n), unsafe.Slice(hi, n), unsafe.Slice(cos, n), unsafe.Slice(sin, n))
	},

	gates: plainGates,

	sum:        func(a *float32, n int) float32 { return sumGo(unsafe.Slice(a, n)) },
	sumSquares: func(a *float32, n int) float32 { return sumSquaresGo(unsafe.Slice(a, n)) },
	max:        func(a *float32, n int) float32 { return maxGo(unsafe.Slice(a, n)) },
	expSum: func(dst, a *float32, shift, by float32, n int) float32 {
		return expSumGo(unsafe.Slice(dst, n), unsafe.Slice(a, n), shift, by)
	},
}

// tileGo takes half a panel at a time, which is as many accumulators as the
// compiler keeps in registers.
func tileGo(
	a *float32, _ int, b *float32, ldb, panelStride int, c *float32, _, k, panels int,
	add bool, _ uintptr, _ int,
) {
	const half = Panel / 2
	for h := range 2 * panels {
		out := (*[half]float32)(unsafe.Add(unsafe.Pointer(c), h*half*4))
		if !add {
			clear(out[:])
		}
		c0, c1, c2, c3 := out[0], out[1], out[2], out[3]
		c4, c5, c6, c7 := out[4], out[5], out[6], out[7]
		first := unsafe.Add(unsafe.Pointer(b), h/2*panelStride+h%2*half*4)
		for i, x := range unsafe.Slice(a, k) {
			w := (*[half]float32)(unsafe.Add(first, i*ldb))
			c0, c1, c2, c3 = c0+x*w[0], c1+x*w[1], c2+x*w[2], c3+x*w[3]
			c4, c5, c6, c7 = c4+x*w[4], c5+x*w[5], c6+x*w[6], c7+x*w[7]
		}
		*out = [half]float32{c0, c1, c2, c3, c4, c5, c6, c7}
	}
}

func addGo(dst, a, b []float32) {
	for i := range dst {
		dst[i] = a[i] + b[i]
	}
}

func mulGo(dst, a, b []float32) {
	for i := range dst {
		dst[i] = a[i] * b[i]
	}
}

func scaleGo(dst, a []float32, by float32) {
	for i := range dst {
		dst[i] = a[i] * by
	}
}

func shiftGo(dst, a []float32, by float32) {
	for i := range dst {
		dst[i] = a[i] + by
	}
}

func siluGo(dst, a []float32) {
	for i := range dst {
		dst[i] = a[i] / (1 + exp(-a[i]))
	}
}

func rotateGo(lo, hi, cos, sin []float32) {
	for i := range lo {
		lo[i], hi[i] = lo[i]*cos[i]-hi[i]*sin[i], hi[i]*cos[i]+lo[i]*sin[i]
	}
}

func sumGo(a []float32) float32 {
	var lanes [Panel]float32
	for i, x := range a {
		lanes[i%Panel] += x
	}
	return fold(&lanes)
}

func sumSquaresGo(a []float32) float32 {
	var lanes [Panel]float32
	for i, x := range a {
		lanes[i%Panel] += x * x
	}
	return fold(&lanes)
}

// maxGo passes over NaN, as the vector kernels do.
func maxGo(a []float32) float32 {
	m := float32(math.Inf(-1))
	for _, x := range a {
		if x > m {
			m = x
		}
	}
	return m
}

func expSumGo(dst, a []float32, shift, by float32) float32 {
	var lanes [Panel]float32
	for i := range dst {
		dst[i] = exp((a[i] - shift) * by)
		lanes[i%Panel] += dst[i]
	}
	return fold(&lanes)
}

func fold(lanes *[Panel]float32) float32 {
	for half := Panel / 2; half > 0; half /= 2 {
		addGo(lanes[:half], lanes[:half], lanes[half:])
	}
	return lanes[0]
}

func exp(x float32) float32 { return float32(math.Exp(float64(x))) }
