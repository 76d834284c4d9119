package cpu

import (
	"math"
	"sort"

	"github.com/sluice/sluice/execute/cpu/internal/kernel"
	"github.com/sluice/sluice/internal/device"
)

// taskValues is the least work, in values, that is worth handing to another core.
const taskValues = 8192

func planRows(p *processor, key device.Key) plan {
	chosen := plan{parts: max(1, min(4*p.threads, key.Bucket*max(key.Width, key.Depth)/taskValues))}
	if key.OutType != device.Float32 {
		chosen.scratch = key.Width // A row waits here to be rounded.
	}
	return chosen
}

func rowTasks(l *launch) int { return min(l.parts, l.Rows) }

// byRow makes an operation of a function that computes one row of the output.
func byRow(f func(l *launch, row int, out []float32)) *operation {
	return &operation{plan: planRows, rows: func(l *launch, lo, hi int, scratch []float32) {
		for row := lo; row < hi; row++ {
			if l.Out.Type == device.Float32 {
				f(l, row, l.out.Row(row, l.Out.Width))
				continue
			}
			f(l, row, scratch[:l.Out.Width])
			l.put(row, 0, scratch[:l.Out.Width])
		}
	}}
}

// planSpans plans an operation that needs its tokens' places in their sequences. These
// cost more for each value than arithmetic does.
func planSpans(p *processor, key device.Key) plan {
	return plan{parts: max(1, min(4*p.threads, max(key.Bucket/8, 4*key.Bucket*key.Depth/taskValues)))}
}

// bySpan makes an operation of a function that takes a span, or the part of one that is in a task's rows.
func bySpan(p planner, f func(l *launch, s device.Span, scratch []float32)) *operation {
	return &operation{plan: p, rows: func(l *launch, lo, hi int, scratch []float32) {
		spans := l.spans()
		first := sort.Search(len(spans), func(i int) bool { return spans[i].Row+spans[i].Count > lo })
		for _, s := range spans[first:] {
			if s.Row >= hi {
				break
			}
			skipped := max(lo-s.Row, 0)
			s.Count = min(s.Count, hi-s.Row) - skipped
			s.Row += skipped
			s.Position += skipped
			f(l, s, scratch)
		}
	}}
}

// byToken is bySpan for a function that computes one token's row. It also gets the span's Second.
func byToken(f func(l *launch, row, position, second int)) *operation {
	return bySpan(planSpans, func(l *launch, s device.Span, _ []float32) {
		for i := range s.Count {
			f(l, s.Row+i, s.Position+i, s.Second)
		}
	})
}

// spans returns the spans that the launch covers.
func (l *launch) spans() []device.Span {
	all := l.Wave.Spans
	return all[:sort.Search(len(all), func(i int) bool { return all[i].Row >= l.Rows })]
}

func embed(l *launch, row int, out []float32) {
	if l.A.Width > 0 {
		row = int(math.Float32bits(l.a.Row(row, 1)[0]))
	}
	l.set.WidenRows(kernel.Rows{Data: out}, l.weights[0].Slice(row, row+1))
}

func rmsNorm(l *launch, row int, out []float32) {
	a, gain := l.a.Row(row, len(out)), l.vectors[0]
	for first := 0; first < len(out); first += l.Group {
		group := out[first:][:l.Group]
		l.normalise(group, a[first:][:l.Group])
		if len(gain) >= len(out) {
			l.set.Mul(group, group, gain[first:])
		} else if gain != nil {
			l.set.Mul(group, group, gain)
		}
	}
}

func (l *launch) normalise(out, a []float32) {
	mean := l.set.SumSquares(a) / float32(len(a))
	l.set.Scale(out, a, float32(1/math.Sqrt(float64(mean+l.Scalar))))
}

func layerNorm(l *launch, row int, out []float32) {
	a := l.a.Row(row, len(out))
	l.set.Shift(out, a, -l.set.Sum(a)/float32(len(a)))
	l.normalise(out, out)
	l.set.Mul(out, out, l.vectors[0])
	if bias := l.vectors[1]; bias != nil {
		l.set.Add(out, out, bias)
	}
}

func position(l *launch, row, position, _ int) {
	table, width := l.vectors[0], l.Out.Width
	at := (position/max(l.Group, 1) + int(l.Scalar)) % (len(table) / width)
	copy(l.out.Row(row, width), table[at*width:])
}

func segment(l *launch, row, position, second int) {
	table := l.vectors[0]
	if second > 0 && position >= second && len(table) > l.Out.Width {
		table = table[l.Out.Width:]
	}
	copy(l.out.Row(row, l.Out.Width), table)
}

func shift(l *launch, row int, out []float32) { l.set.Shift(out, l.a.Row(row, len(out)), l.Scalar) }
func scale(l *launch, row int, out []float32) { l.set.Scale(out, l.a.Row(row, len(out)), l.Scalar) }

func add(l *launch, row int, out []float32) {
	l.set.Add(out, l.a.Row(row, len(out)), l.b.Row(row, len(out)))
}

func mul(l *launch, row int, out []float32) {
	a, b := l.a.Row(row, len(out)), l.b.Row(row, l.B.Width)
	if len(b) == len(a) {
		l.set.Mul(out, a, b)
		return
	}
	group := len(a) / len(b)
	for i, by := range b {
		l.set.Scale(out[i*group:][:group], a[i*group:], by)
	}
}

func angles(l *launch, row, position, _ int) {
	out := l.out.Row(row, l.Out.Width)
	half := l.Out.Width / 2
	for i, frequency := range l.vectors[0] {
		// transformers rounds the angle to float32, which matters at late positions.
		sin, cos := math.Sincos(float64(float32(float32(position+l.First) * frequency)))
		out[i], out[half+i] = float32(cos)*l.Scalar, float32(sin)*l.Scalar
	}
}

func rope(l *launch, row int, out []float32) {
	if a := l.a.Row(row, len(out)); &a[0] != &out[0] {
		copy(out, a)
	}
	turn := l.b.Row(row, l.B.Width)
	half := l.B.Width / 2
	for ; len(out) > 0; out = out[l.Group:] {
		l.set.Rotate(out[:half], out[half:], turn[:half], turn[half:])
	}
}
