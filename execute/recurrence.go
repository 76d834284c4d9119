package execute

import (
	"fmt"

	"go.starlark.net/starlark"

	"github.com/sluice/sluice/internal/device"
)

// This file has the built-ins that keep a state of fixed size for each sequence.

// maxTaps bounds the tokens that a convolution sees, and maxState the values in one head of a recurrence.
const maxTaps, maxState = 64, 1 << 20

func (r *recorder) convolution(unpack unpacker) (starlark.Value, error) {
	var x tensor
	var taps, bias weight
	if err := unpack("x", &x, "weight", &taps, "bias??", &bias); err != nil {
		return nil, err
	}
	if err := taps.fits(x.width, 0); err != nil {
		return nil, err
	}
	if err := bias.fitsIfGiven(x.width); err != nil {
		return nil, err
	}
	count := taps.shape[1]
	if count < 2 || count > maxTaps {
		return nil, fmt.Errorf("convolution: %v must have 2 to %d columns", taps, maxTaps)
	}
	return r.add(&node{
		kind: device.Convolve, in: inputs{x.node}, width: x.width, group: count,
		vectors: [2]*constant{taps.constant, bias.constant},
		state:   device.State{Heads: 1, Rows: count - 1, Columns: x.width},
	})
}

func (r *recorder) recurrence(unpack unpacker) (starlark.Value, error) {
	var q, k, v, decay, rate tensor
	var keyDim int
	var delta bool
	err := unpack("q", &q, "k", &k, "v", &v, "decay", &decay, "rate", &rate, "key_dim", &keyDim, "delta?", &delta)
	if err != nil {
		return nil, err
	}
	heads := decay.width
	if rate.width != heads || q.width != k.width || !divides(heads, v.width) || !divides(keyDim, k.width) ||
		!divides(k.width/keyDim, heads) || keyDim*(v.width/heads) > maxState {
		return nil, fmt.Errorf("recurrence: q, k, v, decay and rate of widths %d, %d, %d, %d and %d are not whole "+
			"groups of heads with keys of %d, or a head's state has over %d values",
			q.width, k.width, v.width, heads, rate.width, keyDim, maxState)
	}
	n := &node{
		kind: device.Recur, in: inputs{q.node, k.node, v.node, decay.node, rate.node}, width: v.width,
		state: device.State{Heads: heads, Rows: keyDim, Columns: v.width / heads},
	}
	if delta {
		n.kind = device.DeltaRule
	}
	return r.add(n)
}

func (r *recorder) compress(unpack unpacker) (starlark.Value, error) {
	var x, scores tensor
	var every int
	var overlap bool
	if err := unpack("x", &x, "scores", &scores, "every", &every, "overlap?", &overlap); err != nil {
		return nil, err
	}
	halves := 1
	if overlap {
		halves = 2
	}
	if scores.width != x.width || !divides(halves, x.width) || every < 1 || every > maxDimension {
		return nil, fmt.Errorf("compress: %v and %v need one width, even if blocks overlap, and every must be positive",
			x, scores)
	}
	return r.add(&node{
		kind: device.Compress, in: inputs{x.node, scores.node}, width: x.width / halves, group: every,
		state: device.State{Heads: 1, Rows: 3, Columns: x.width},
	})
}
