package execute

import (
	"cmp"
	"errors"
	"fmt"
	"math"

	"go.starlark.net/starlark"

	"github.com/sluice/sluice/internal/device"
)

func (r *recorder) angles(unpack unpacker) (starlark.Value, error) {
	var frequencies *starlark.List
	gain := number(1)
	if err := unpack("tokens", new(tokens), "frequencies", &frequencies, "gain?", &gain); err != nil {
		return nil, err
	}
	c := &constant{shape: []int{frequencies.Len()}}
	for v := range frequencies.Elements() {
		var f number
		if err := f.Unpack(v); err != nil {
			return nil, fmt.Errorf("angles: %w", err)
		}
		c.literal = append(c.literal, float32(f))
	}
	if c.literal == nil {
		return nil, errors.New("angles: no frequencies")
	}
	return r.add(&node{kind: device.Angles, width: 2 * len(c.literal), vectors: [2]*constant{c}, scalar: float32(gain)})
}

func (r *recorder) rope(unpack unpacker) (starlark.Value, error) {
	var x, turn tensor
	var dim int
	var interleaved bool
	if err := unpack("x", &x, "angles", &turn, "head_dim??", &dim, "interleaved?", &interleaved); err != nil {
		return nil, err
	}
	dim = cmp.Or(dim, turn.width)
	if turn.kind != device.Angles || dim < turn.width || x.width%dim != 0 || interleaved && dim != turn.width {
		return nil, fmt.Errorf("rope: needs the result of angles, with one frequency for each pair in a head of %v", x)
	}
	if interleaved {
		halves, err := r.add(&node{kind: device.Unzip, in: [2]*node{x.node}, width: x.width, group: dim})
		if err != nil {
			return nil, err
		}
		x = halves.(tensor)
	}
	return r.add(&node{kind: device.Rope, in: [2]*node{x.node, turn.node}, width: x.width, group: dim})
}

func (r *recorder) attention(unpack unpacker) (starlark.Value, error) {
	var q, k, v tensor
	var dim, window int
	var scale number
	causal := true
	err := unpack("q", &q, "k", &k, "v", &v, "head_dim", &dim,
		"scale??", &scale, "causal?", &causal, "window??", &window)
	if err != nil {
		return nil, err
	}
	if dim < 1 || k.width != v.width || k.width%dim != 0 || q.width%k.width != 0 || scale < 0 {
		return nil, fmt.Errorf("attention: q, k and v of widths %d, %d and %d are not whole groups of heads of %d, "+
			"or the scale is negative",
			q.width, k.width, v.width, dim)
	}
	if window < 0 {
		return nil, errors.New("attention: a window must be positive")
	}
	if !causal && window > 0 {
		if window < r.context {
			return nil, unsupported("a sliding window in attention that is not causal (is_causal): "+
				"pass --max-context %d", window)
		}
		window = 0
	}
	if scale == 0 {
		scale = number(1 / math.Sqrt(float64(dim)))
	}
	cache := device.Cache{Heads: k.width / dim, HeadDim: dim, Causal: causal, Window: window}
	store := &node{kind: device.Store, in: [2]*node{k.node, v.node}, cache: cache}
	if _, err := r.add(store); err != nil {
		return nil, err
	}
	return r.add(&node{
		kind:   device.Attend,
		in:     [2]*node{q.node},
		width:  q.width,
		scalar: float32(scale),
		cache:  store.cache,
		store:  store,
	})
}
