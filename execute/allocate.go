package execute

import (
	"cmp"
	"context"
	"errors"

	"github.com/sluice/sluice/capture"
	"github.com/sluice/sluice/internal/device"
)

// NewRunner allocates what [Pass.Needs] says for the shape, with the pools of state that the
// placement asks for, and reads the vectors. The device must be the one that the lane
// was compiled for, or one like it.
func (p *Pass) NewRunner(ctx context.Context, d Device, s Shape, placement Placement) (_ *Runner, err error) {
	if err := cmp.Or(p.validateForms(s), p.checkDevice(d), p.checkSizes(s, placement)); err != nil {
		return nil, err
	}
	needs := p.Needs(s)
	r := &Runner{pass: p, shape: s, device: d, entries: placement.entries()}
	r.state = p.State().For(r.entries)
	r.spills = placement.Pages == 0 && len(r.state.Layers) > 0
	r.layers = make([]Lease, len(r.state.Layers))
	r.slotUsers = map[int32]int{}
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
	memory, err := r.allocate(needs, p.mixesAlone(placement))
	if err != nil {
		return nil, err
	}
	r.vectors, err = r.uploadVectors(ctx, memory.vectors)
	if err != nil {
		return nil, err
	}
	if p.logits == nil {
		r.values.Buffer = memory.tensor(p.head, 0)
	}
	r.launches, r.ops = p.launches(s, placement)
	for i, at := range r.launches {
		r.bindBuffers(&r.ops[i], at, memory)
		if at.begins {
			r.groups = append(r.groups, launchGroup{first: i})
		}
		r.groups[len(r.groups)-1].end = i + 1
	}
	return r, nil
}

// fixedMemory is the buffers that a runner's operations use in every wave.
type fixedMemory struct {
	arena  device.Buffer
	blocks map[*node]block // Each node's tensor is a block of the arena.
	layers []device.Buffer // There is one for each layer of state. They are empty if it spills.

	vectors, candidates device.Buffer
	// The mixtures take turns with these.
	expertScratch        [3]device.Buffer
	visits, routes, ends device.Buffer
}

// tensor is a node's block of the arena, from one of its words on.
func (m *fixedMemory) tensor(n *node, word int) device.Buffer {
	b := m.blocks[n]
	return m.arena.Slice(b.offset+4*word, b.size-4*word)
}

// allocate makes all of the runner's buffers. Close frees them, even after a failure.
func (r *Runner) allocate(needs Needs, residentExperts bool) (*fixedMemory, error) {
	p, s := r.pass, r.shape
	_, err := r.dispatch.Workspace(needs.Workspace)
	own := func(alloc func(int) (device.Buffer, error), size int) (b device.Buffer) {
		if err == nil {
			b, err = alloc(size)
			r.owned = append(r.owned, b)
		}
		return b
	}
	alloc := func(size int) device.Buffer { return own(r.device.Alloc, size) }
	host := func(size int) []byte { return own(r.device.AllocHost, size).Host() }

	blocks, arenaBytes := p.layOut(s)
	m := &fixedMemory{arena: alloc(arenaBytes), blocks: blocks, layers: make([]device.Buffer, len(r.layers))}
	var state device.Buffer
	if !r.spills {
		state = alloc(int(r.state.Bytes(r.entries)))
	}
	m.vectors = alloc(needs.Vectors)
	m.candidates = alloc(candidateBytes(s))
	mixing := p.mixing(s, residentExperts)
	for i, size := range mixing.scratch {
		m.expertScratch[i] = alloc(size)
	}
	m.visits = alloc(mixing.visitBytes())
	m.routes = alloc(mixing.routeBytes())
	m.ends = alloc(mixing.endBytes())
	r.router = newRouter(mixing, residentExperts, host, alloc)
	r.input = alloc(p.inputBytes(s))
	r.gathered = host(p.inputBytes(s))
	r.choices = alloc(choiceBytes(s))
	r.chosen = device.View[device.Choice](host(choiceBytes(s)))
	r.values = device.Tensor{Width: cmp.Or(p.Values(), s.Probes), Stride: p.valueStride(s)}
	r.received = device.View[float32](host(p.valueBytes(s)))
	if p.unpooled {
		r.sequence = device.View[float32](host(4 * p.sequenceValues(s)))
	}
	if p.logits != nil {
		r.values.Buffer = alloc(p.valueBytes(s))
	}
	if err != nil {
		return nil, err
	}
	if r.spills {
		return m, nil
	}
	for i, used := 0, 0; i < len(m.layers); i++ {
		m.layers[i] = state.Slice(used, r.state.Layers[i].Bytes(r.entries))
		used += m.layers[i].Size
	}
	r.toucher = toucher{layers: m.layers, fresh: make([]device.Buffer, 0, len(m.layers))}
	return m, nil
}

// bindBuffers gives an operation the buffers that never change. Its weights come with each pass.
func (r *Runner) bindBuffers(op *device.Op, at launch, m *fixedMemory) {
	op.Out.Buffer = m.tensor(at.node, 0)
	for i, in := range op.Inputs() {
		in.Buffer = m.tensor(at.in[i], 0)
	}
	for i, v := range at.vectors {
		if v != nil && op.Kind == at.kind {
			op.Vectors[i] = r.vectors[v].Slice(4*at.lo, r.vectors[v].Size-4*at.lo)
		}
	}
	for i, use := range at.layers {
		*layerBuffers(op)[i] = m.layers[use.layer]
	}
	switch {
	case op.Cache.Heads > 0:
		op.Cache.Pool = r.state.Layers[at.layers[0].layer].Pool
	case at.mixture != nil:
		r.bindMixture(op, at.node, m)
	case op.Kind == device.Embed:
		op.Weights[0].Buffer = r.input.Slice(r.pass.inputOf(at.node, r.shape))
		op.Weights[0].N = r.shape.Tokens
	case at.isTable():
		op.A.Buffer = op.Vectors[0]
	case op.Kind == device.Softcap && at.node == r.pass.logits:
		op.A.Buffer = op.Out.Buffer
	case op.Kind == device.SampleLogits:
		op.A.Buffer = op.Out.Buffer
		op.Sampler.Choices = r.choices
		op.Sampler.Candidates = m.candidates
		op.Sampler.Probed = r.values
	case at.node != r.pass.logits:
		op.Out.Buffer = m.tensor(at.node, at.operand.Words(at.lo))
		op.A.Buffer = m.tensor(at.in[0], at.inputColumn(at.lo))
	}
}

// bindMixture gives either of a mixture's operations its routing, and its scores or its scratch.
func (r *Runner) bindMixture(op *device.Op, n *node, m *fixedMemory) {
	routing := n.mixture.Routing
	routing.Visits, routing.Routes, routing.Ends = m.visits, m.routes, m.ends
	op.Routing = &routing
	if op.Kind == device.ChooseExperts {
		op.A.Buffer = op.B.Buffer
		op.B.Buffer, op.Out.Buffer = device.Buffer{}, device.Buffer{}
		return
	}
	bytes := r.pass.expertScratch(n, r.shape, r.resident)
	for i, t := range []*device.Tensor{&op.B, &op.C, &op.D} {
		t.Buffer = m.expertScratch[i].Slice(0, bytes[i])
	}
}
