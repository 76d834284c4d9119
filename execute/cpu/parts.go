package cpu

import (
	"math"

	"github.com/sluice/sluice/internal/device"
)

// This file has the operations that cut a row into parts, and put those together otherwise.

func unzip(l *launch, row int, out []float32) {
	half := l.Group / 2
	for a := l.a.Row(row, len(out)); len(a) > 0; a, out = a[l.Group:], out[l.Group:] {
		split(out[:half], out[half:], a)
	}
}

// split fills even and odd with the values that a has at such places.
func split(even, odd, a []float32) {
	for i := range even {
		even[i], odd[i] = a[2*i], a[2*i+1]
	}
}

func columns(l *launch, row int, out []float32) {
	count := len(out) / (l.A.Width / l.Group)
	for a := l.a.Row(row, l.A.Width); len(a) > 0; a, out = a[l.Group:], out[count:] {
		copy(out[:count], a[l.First:])
	}
}

func join(l *launch, row int, out []float32) {
	a, b := l.a.Row(row, l.A.Width), l.b.Row(row, l.B.Width)
	partOfA, partOfB := len(a)/l.Group, len(b)/l.Group
	for part := range l.Group {
		out = out[copy(out, a[part*partOfA:][:partOfA]):]
		out = out[copy(out, b[part*partOfB:][:partOfB]):]
	}
}

func planMix(p *processor, key device.Key) plan {
	chosen := planRows(p, key)
	chosen.scratch = key.Group
	return chosen
}

func mix(l *launch, lo, hi int, scratch []float32) {
	term := scratch[:l.Group]
	streams, parts := l.A.Width/l.Group, l.Out.Width/l.Group
	for row := lo; row < hi; row++ {
		weights := l.b.Row(row, l.B.Width)
		for j := range parts {
			sum := l.out.From(row, j*l.Group).Data[:l.Group]
			clear(sum)
			for i := range streams {
				l.set.Scale(term, l.a.From(row, i*l.Group).Data, weights[i*parts+j])
				l.set.Add(sum, sum, term)
			}
		}
	}
}

// sinkhorn needs no vector kernel, since its matrices are about 4 by 4.
func sinkhorn(l *launch, row int, out []float32) {
	n := l.Group
	// normalise divides each line by its sum. A line starts at a multiple of apart, and has a value at every step.
	normalise := func(apart, step int, eps float32) {
		for line := range n {
			var sum float32
			for i := range n {
				sum += out[line*apart+i*step]
			}
			for i := range n {
				out[line*apart+i*step] /= sum + eps
			}
		}
	}
	a := l.a.Row(row, len(out))
	for i, x := range a {
		out[i] = float32(math.Exp(float64(x - l.set.Max(a[i/n*n:][:n]))))
	}
	normalise(n, 1, 0)
	l.set.Shift(out, out, l.Scalar)
	for round := range l.First {
		if round > 0 {
			normalise(n, 1, l.Scalar)
		}
		normalise(1, n, l.Scalar)
	}
}
