package execute

import (
	"cmp"
	"errors"
	"fmt"
	"math"

	"go.starlark.net/starlark"

	"github.com/sluice/sluice/internal/device"
)

// This file has the built-ins that treat a row as several parts.

// divides reports whether a whole is made of parts of the given size, which a step file may have made negative.
func divides(part, whole int) bool { return part > 0 && whole%part == 0 }

func (r *recorder) columns(unpack unpacker) (starlark.Value, error) {
	var x tensor
	var first, count, group int
	if err := unpack("x", &x, "first", &first, "count", &count, "group??", &group); err != nil {
		return nil, err
	}
	group = cmp.Or(group, x.width)
	if !divides(group, x.width) || first < 0 || count < 1 || count > group-first {
		return nil, fmt.Errorf("columns: %v has no %d values from column %d in each %d", x, count, first, group)
	}
	if count == group {
		return x, nil
	}
	width := x.width / group * count
	return r.add(&node{kind: device.Columns, in: inputs{x.node}, width: width, group: group, first: first})
}

func (r *recorder) join(unpack unpacker) (starlark.Value, error) {
	var x, y tensor
	parts := 1
	if err := unpack("x", &x, "y", &y, "parts?", &parts); err != nil {
		return nil, err
	}
	if !divides(parts, x.width) || !divides(parts, y.width) {
		return nil, fmt.Errorf("join: %v and %v are not %d equal parts each", x, y, parts)
	}
	return r.add(&node{kind: device.Join, in: inputs{x.node, y.node}, width: x.width + y.width, group: parts})
}

func (r *recorder) mix(unpack unpacker) (starlark.Value, error) {
	var x, weights tensor
	var streams int
	if err := unpack("x", &x, "weights", &weights, "streams", &streams); err != nil {
		return nil, err
	}
	if !divides(streams, x.width) || !divides(streams, weights.width) {
		return nil, fmt.Errorf("mix: %v and %v are not %d equal parts each", x, weights, streams)
	}
	group := x.width / streams
	width := weights.width / streams * group
	return r.add(&node{kind: device.Mix, in: inputs{x.node, weights.node}, width: width, group: group})
}

func (r *recorder) sinkhorn(unpack unpacker) (starlark.Value, error) {
	const mostRows, mostRounds = 16, 1000
	var x tensor
	var rounds int
	var eps number
	if err := unpack("x", &x, "rounds", &rounds, "eps", &eps); err != nil {
		return nil, err
	}
	rows := int(math.Sqrt(float64(x.width)))
	if rows*rows != x.width || rows > mostRows || rounds < 1 || rounds > mostRounds {
		return nil, fmt.Errorf("sinkhorn: needs a square of at most %d rows, and 1 to %d rounds", mostRows, mostRounds)
	}
	return r.add(&node{
		kind: device.Sinkhorn, in: inputs{x.node}, width: x.width, group: rows, first: rounds, scalar: float32(eps),
	})
}

func (r *recorder) headLinear(unpack unpacker) (starlark.Value, error) {
	var x tensor
	var w weight
	var heads, first, count int
	var transposed bool
	err := unpack("x", &x, "weight", &w, "heads", &heads,
		"first?", &first, "count??", &count, "transposed?", &transposed)
	if err != nil {
		return nil, err
	}
	if err := w.fits(0, 0); err != nil {
		return nil, err
	}
	if !divides(heads, w.shape[0]) {
		return nil, errors.New("head_linear: the heads do not share the weight's rows equally")
	}
	group := w.shape[0] / heads
	count = cmp.Or(count, group-first)
	kind, depth, width := device.HeadLinear, w.shape[1], count
	if transposed {
		kind, depth, width = device.HeadLinearT, count, w.shape[1]
	}
	if first < 0 || count < 1 || count > group-first || x.width != heads*depth {
		return nil, fmt.Errorf("head_linear: %d heads of %v do not fit %d rows from row %d of each head of %v",
			heads, x, count, first, w)
	}
	return r.add(&node{
		kind: kind, in: inputs{x.node}, width: heads * width, group: group, first: first,
		weights: [2]*constant{w.constant},
	})
}
