package execute

import (
	"cmp"
	"context"
	"errors"

	"github.com/sluice/sluice/capture"
	"github.com/sluice/sluice/internal/device"
)

// NewRunner allocates what [Pass.Needs] says for the shape, with the KV cache that
// the homes ask for, and reads the vectors.
func (p *Pass) NewRunner(ctx context.Context, d device.Device, s Shape, h Placement) (_ *Runner, err error) {
	if err := p.forms(s); err != nil {
		return nil, err
	}
	needs := p.Needs(s)
	r := &Runner{pass: p, shape: s, device: d}
	r.monitor.passing = make(chan struct{}, 1)
	r.dispatch, err = device.NewContext(d, p.bounds(s), needs.Workspace)
	if err != nil {
		return nil, err
	}
	if err := r.UseCache(capture.NewCache(s.Recorded)); err != nil {
		return nil, errors.Join(err, r.dispatch.Close())
	}
	defer func() {
		if err != nil {
			err = errors.Join(err, r.Close())
		}
	}()
	_, err = r.dispatch.Workspace(needs.Workspace)
	own := func(alloc func(int) (device.Buffer, error), size int) (b device.Buffer) {
		if err == nil {
			b, err = alloc(size)
			r.owned = append(r.owned, b)
		}
		return b
	}
	alloc := func(size int) device.Buffer { return own(d.Alloc, size) }
	host := func(size int) []byte { return own(d.AllocHost, size).Host() }

	blocks, arenaBytes := p.layOut(s)
	arena := alloc(arenaBytes)
	cache := alloc(h.Pages * needs.Page)
	vectors := alloc(needs.Vectors)
	candidates := alloc(candidateBytes(s))
	most := p.mixing(s)
	gathered := alloc(most.passed[0])
	inner := alloc(most.passed[1])
	results := alloc(most.passed[2])
	r.router = newRouter(most, host, alloc)
	r.input = alloc(p.inputBytes(s))
	r.gathered = host(p.inputBytes(s))
	r.choices = alloc(choiceBytes(s))
	r.chosen = device.View[device.Choice](host(choiceBytes(s)))
	r.values = device.Tensor{Width: cmp.Or(p.Values(), s.Probes), Stride: p.valueStride(s)}
	r.received = device.View[float32](host(p.valueBytes(s)))
	if p.logits != nil {
		r.values.Buffer = alloc(p.valueBytes(s))
	}
	if err != nil {
		return nil, err
	}
	placed, err := r.uploadVectors(ctx, vectors)
	if err != nil {
		return nil, err
	}

	layers, used := map[*node]device.Buffer{}, 0
	for _, n := range p.nodes {
		layers[n] = cache.Slice(used, h.Pages*n.pageBytes())
		if !p.whole {
			used += layers[n].Size
		}
	}
	tensor := func(n *node, word int) device.Buffer {
		return arena.Slice(blocks[n].offset+4*word, blocks[n].size-4*word)
	}
	if p.logits == nil {
		r.values.Buffer = tensor(p.head, 0)
	}
	r.launches, r.ops = p.launches(s, h)
	for i, at := range r.launches {
		op := &r.ops[i]
		op.Out.Buffer = tensor(at.node, 0)
		op.A.Buffer = tensor(at.in[0], 0)
		op.B.Buffer = tensor(at.in[1], 0)
		for i, v := range at.vectors {
			if v != nil {
				op.Vectors[i] = placed[v].Slice(4*at.lo, placed[v].Size-4*at.lo)
			}
		}
		switch {
		case op.Kind == device.Gather:
			op.Out.Buffer = gathered
			op.B.Stride = p.stride(device.Float32, at.in[1].width)
		case op.Kind == device.Scatter:
			op.A.Buffer = results
		case at.mixture != nil && op.Kind == device.Gated:
			op.A.Buffer, op.Out.Buffer = gathered, inner
		case at.mixture != nil:
			op.A.Buffer, op.Out.Buffer = inner, results
		case op.Kind == device.Embed:
			op.Weights[0].Buffer = r.input
			op.Weights[0].N = s.Tokens
		case op.Kind == device.Store:
			op.Cache.Buffer = layers[at.node]
		case op.Kind == device.Attend:
			op.Cache.Buffer = layers[at.store]
		case op.Kind == device.SampleLogits:
			op.A.Buffer = op.Out.Buffer
			op.Sampler.Choices = r.choices
			op.Sampler.Candidates = candidates
			op.Sampler.Probed = r.values
		case at.node != p.logits:
			op.Out.Buffer = tensor(at.node, at.operand.Words(at.lo))
		}
		if at.begins {
			r.stretches = append(r.stretches, stretch{first: i})
		}
		r.stretches[len(r.stretches)-1].end = i + 1
	}
	return r, nil
}

// forms validates the forms that waves of a shape can take.
func (p *Pass) forms(s Shape) error {
	if p.whole {
		return p.Prefill(s.Chunk)
	}
	if err := p.validate(device.Decode); err != nil {
		return err
	}
	if s.Sequences != 1 {
		if err := p.validateBatch(s.Sequences); err != nil {
			return err
		}
	}
	return p.Prefill(s.Chunk)
}
