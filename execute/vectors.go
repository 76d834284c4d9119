package execute

import (
	"context"
	"errors"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/machine"
)

// uploadVectors widens the norm weights, biases and tables of positions into one
// buffer, and returns the place of each. They are too little to stream.
func (r *Runner) uploadVectors(ctx context.Context, to device.Buffer) (map[*constant]device.Buffer, error) {
	placed := map[*constant]device.Buffer{}
	used := 0
	for _, n := range r.pass.nodes {
		for _, v := range n.allVectors() {
			if _, done := placed[v]; done {
				continue
			}
			placed[v] = to.Slice(used, 4*v.values())
			used += v.vectorBytes()
			if v.literal != nil {
				r.dispatch.Upload(placed[v], device.Bytes(v.literal))
			} else if err := r.uploadVector(ctx, placed[v], v); err != nil {
				return nil, err
			}
		}
	}
	return placed, r.dispatch.Finish()
}

// uploadVector widens a vector on the device, as an embedding of one row.
func (r *Runner) uploadVector(ctx context.Context, to device.Buffer, v *constant) (err error) {
	from := r.pass.checkpoint
	e := v.extent(from, 0, v.shape[0])
	bytes := v.shape[0] * v.rowBytes()
	buf, err := machine.Alloc(e.Size + e.Staging())
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, machine.Free(buf)) }()
	stored, err := r.device.Alloc(bytes)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, stored.Free()) }()
	data, err := from.Fetch(ctx, e, buf)
	if err != nil {
		return &IOError{Cause: err}
	}
	r.dispatch.Upload(stored, data[:bytes])
	n := v.values()
	out := device.Tensor{Buffer: to, Width: n, Stride: n}
	err = r.dispatch.Dispatch(&device.Op{
		Kind: device.Embed, Rows: 1, Out: out,
		Weights: [2]device.Matrix{{Buffer: stored, Type: v.tensor.Type, N: 1, K: n}},
	})
	if err == nil && v.offset != 0 {
		err = r.dispatch.Dispatch(&device.Op{Kind: device.Shift, Rows: 1, Out: out, A: out, Scalar: v.offset})
	}
	return errors.Join(err, r.dispatch.Finish())
}
