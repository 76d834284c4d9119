package execute

import (
	"cmp"
	"fmt"

	starmath "go.starlark.net/lib/math"
	"go.starlark.net/starlark"

	"github.com/sluice/sluice/internal/device"
)

// Limits on what a step file, or the config that drives it, may ask for.
const (
	maxNodes     = 20_000
	maxDimension = 1 << 24
)

// A recorder adds a node to its graph for each operation that a step file calls.
type recorder struct {
	graph       *graph
	thread      *starlark.Thread
	predeclared starlark.StringDict
	quota       quota
	context     int // A sequence has at most this many positions.
	expertCount int
	branch      *GraphError // This is set if the file asked whether a tensor is true.
}

// unpacker reads a built-in's arguments, as starlark.UnpackArgs does.
type unpacker func(namesAndPlaces ...any) error

// A builtinCall is one call of a built-in by a step file.
type builtinCall struct {
	thread *starlark.Thread
	args   starlark.Tuple
	kwargs []starlark.Tuple
}

func newBuiltin(name string, f func(builtinCall) (starlark.Value, error)) *starlark.Builtin {
	return starlark.NewBuiltin(name, func(
		thread *starlark.Thread, _ *starlark.Builtin, args starlark.Tuple, kwargs []starlark.Tuple,
	) (starlark.Value, error) {
		return f(builtinCall{thread, args, kwargs})
	})
}

func (r *recorder) builtins() starlark.StringDict {
	all := r.quota.hooks()
	all["math"] = starmath.Module
	for name, v := range starlark.Universe {
		// Left to the resolver, set is refused as not part of this dialect.
		if b, ok := v.(*starlark.Builtin); ok && name != "set" {
			all[name] = r.quota.wrap(b)
		}
	}
	own := map[string]func(unpacker) (starlark.Value, error){
		"weight": declare, "rows": sliceRows, "not_yet": notYet,
		"embed": r.embed, "positions": r.positions, "segments": r.segments,
		"linear": r.linear, "rms_norm": r.rmsNorm, "layer_norm": r.layerNorm,
		"angles": r.angles, "rope": r.rope, "attention": r.attention, "pool": r.pool, "experts": r.experts,
	}
	for _, kind := range device.Activations {
		own[string(kind)] = r.activation(kind)
	}
	for name, f := range own {
		all[name] = r.quota.wrap(newBuiltin(name, func(c builtinCall) (starlark.Value, error) {
			return f(func(pairs ...any) error { return starlark.UnpackArgs(name, c.args, c.kwargs, pairs...) })
		}))
	}
	return all
}

func (r *recorder) add(n *node) (starlark.Value, error) {
	if len(r.graph.nodes) == maxNodes {
		return nil, fmt.Errorf("the step has more than %d operations", maxNodes)
	}
	for i, in := range n.in {
		switch {
		case in == nil:
		case in.pooling != "" && (n.kind == device.Mean || n.cache.Heads > 0), i > 0 && in.pooling != n.in[0].pooling:
			return nil, fmt.Errorf("%s: a pooled tensor has a row for each sequence, "+
				"so it cannot meet one that has a row for each token", n.kind)
		case n.pooling == "":
			n.pooling = in.pooling
		}
	}
	n.position = innermost(r.thread.CallStack())
	r.graph.nodes = append(r.graph.nodes, n)
	return tensor{node: n, recorder: r}, nil
}

func notYet(unpack unpacker) (starlark.Value, error) {
	e := &NotYetError{}
	if err := unpack("feature", &e.Feature); err != nil {
		return nil, err
	}
	return nil, e
}

func (r *recorder) embed(unpack unpacker) (starlark.Value, error) {
	var table weight
	if err := unpack("tokens", new(tokens), "table", &table); err != nil {
		return nil, err
	}
	if len(table.shape) != 2 || table.transposed || table.shape[0] != table.whole[0] {
		return nil, fmt.Errorf("embed: %v is not a matrix, whole and as it is stored", table)
	}
	return r.add(&node{kind: device.Embed, width: table.shape[1], weights: [2]*constant{table.constant}})
}

func (r *recorder) positions(unpack unpacker) (starlark.Value, error) {
	var table weight
	var offset int
	padding := noPadding
	if err := unpack("tokens", new(tokens), "table", &table, "offset?", &offset, "padding??", &padding); err != nil {
		return nil, err
	}
	places, err := r.lookUp(device.Position, table, offset)
	return withPadding(places, padding), err
}

func (r *recorder) segments(unpack unpacker) (starlark.Value, error) {
	var table weight
	if err := unpack("tokens", new(tokens), "table", &table); err != nil {
		return nil, err
	}
	return r.lookUp(device.Segment, table, 0)
}

func (r *recorder) lookUp(kind device.Kind, table weight, offset int) (starlark.Value, error) {
	if len(table.shape) != 2 || offset < 0 || offset >= table.shape[0] {
		return nil, fmt.Errorf("%ss: %v is not a matrix of more than %d rows", kind, table, offset)
	}
	return r.add(&node{
		kind:    kind,
		width:   table.shape[1],
		vectors: [2]*constant{table.constant},
		scalar:  float32(offset),
	})
}

func (r *recorder) linear(unpack unpacker) (starlark.Value, error) {
	var x tensor
	var w, bias weight
	if err := unpack("x", &x, "weight", &w, "bias??", &bias); err != nil {
		return nil, err
	}
	err := w.fits(0, x.width)
	if err == nil && bias.constant != nil {
		err = bias.fits(w.shape[0])
	}
	if err != nil {
		return nil, err
	}
	return r.add(&node{
		kind: device.Linear, in: [2]*node{x.node}, width: w.shape[0],
		weights: [2]*constant{w.constant}, vectors: [2]*constant{bias.constant},
	})
}

func (r *recorder) rmsNorm(unpack unpacker) (starlark.Value, error) {
	var x tensor
	var gain weight
	var eps, offset number
	if err := unpack("x", &x, "weight", &gain, "eps", &eps, "offset?", &offset); err != nil {
		return nil, err
	}
	if len(gain.shape) != 1 || x.width%gain.shape[0] != 0 {
		return nil, gain.fits(x.width)
	}
	if offset != 0 {
		shifted := *gain.constant
		shifted.offset = float32(offset)
		gain.constant = &shifted
	}
	return r.norm(device.RMSNorm, x, eps, gain.constant, nil)
}

func (r *recorder) layerNorm(unpack unpacker) (starlark.Value, error) {
	var x tensor
	var gain, bias weight
	var eps number
	if err := unpack("x", &x, "weight", &gain, "bias", &bias, "eps", &eps); err != nil {
		return nil, err
	}
	if err := cmp.Or(gain.fits(x.width), bias.fits(x.width)); err != nil {
		return nil, err
	}
	return r.norm(device.LayerNorm, x, eps, gain.constant, bias.constant)
}

func (r *recorder) norm(kind device.Kind, x tensor, eps number, gain, bias *constant) (starlark.Value, error) {
	if eps < 0 {
		return nil, fmt.Errorf("%s: eps is %v, and cannot be negative", kind, eps)
	}
	return r.add(&node{
		kind:    kind,
		in:      [2]*node{x.node},
		width:   x.width,
		group:   gain.shape[0],
		vectors: [2]*constant{gain, bias},
		scalar:  float32(eps),
	})
}

func (r *recorder) activation(kind device.Kind) func(unpacker) (starlark.Value, error) {
	return func(unpack unpacker) (starlark.Value, error) {
		var x tensor
		if err := unpack("x", &x); err != nil {
			return nil, err
		}
		return r.add(&node{kind: kind, in: [2]*node{x.node}, width: x.width})
	}
}

func (r *recorder) pool(unpack unpacker) (starlark.Value, error) {
	var x tensor
	var how string
	padding := noPadding
	if err := unpack("x", &x, "how", &how, "padding??", &padding); err != nil {
		return nil, err
	}
	if padding != noPadding && Pooling(how) != Last {
		return nil, fmt.Errorf("pool: only %q passes over padding", Last)
	}
	pooled, err := r.pooled(x.node, Pooling(how))
	return withPadding(pooled, padding), err
}

// The first or the last token is the one that is sampled, so taking it is a copy of the rows that are left.
func (r *recorder) pooled(x *node, how Pooling) (starlark.Value, error) {
	n := &node{kind: device.Scale, in: [2]*node{x}, width: x.width, scalar: 1, pooling: how}
	switch {
	case x.pooling != "" || how != First && how != Last && how != Mean:
		return nil, fmt.Errorf("pool: needs a tensor that is not pooled, and %q, %q or %q", First, Last, Mean)
	case how == Mean:
		n.kind = device.Mean
	}
	return r.add(n)
}
