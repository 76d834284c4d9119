package execute

import (
	"iter"
	"slices"

	"github.com/sluice/sluice/internal/device"
)

// ops yields each launch of the pass at its largest, without buffers. Each slice
// of the head comes twice: its product, and then the SampleLogits that reduces it. A cap on
// the logits comes between them. A mixture comes twice too: its routing, and then its experts.
func (p *Pass) ops(s Shape) iter.Seq2[*piece, device.Op] {
	return func(yield func(*piece, device.Op) bool) {
		for i := range p.pieces {
			at := &p.pieces[i]
			op := p.op(at.node, at.lo, at.hi)
			op.Rows = at.rows(s)
			op.Out.Stride = p.stride(at.operand, p.held(at.node))
			op.Covers = device.SampleRows
			if at.everyToken {
				op.Covers = device.TokenRows
			}
			if at.height > 0 {
				op.Covers = device.AllRows
			}
			if op.Cache.Heads > 0 {
				op.Cache.Chunk = s.Chunk
			}
			if at.mixture != nil && !yield(at, p.routingOp(&op, at.node)) {
				return
			}
			if !yield(at, op) {
				return
			}
			if at.node != p.logits {
				continue
			}
			capped := device.Op{
				Kind: device.Softcap, Rows: op.Rows, Covers: op.Covers, Out: op.Out, A: op.Out, Scalar: p.logitCap,
			}
			if p.logitCap != 0 && !yield(at, capped) {
				return
			}
			sampler := device.Sampler{First: at.lo, Vocabulary: at.width, MaxCandidates: s.Candidates}
			sample := device.Op{
				Kind:    device.SampleLogits,
				Rows:    op.Rows,
				Covers:  op.Covers,
				A:       op.Out,
				Sampler: sampler,
			}
			if !yield(at, sample) {
				return
			}
		}
	}
}

// Placement says where a pass finds its state and its weights.
type Placement struct {
	// Pages is the size of the KV cache that the runner keeps. With none, all its state comes from a [Spill].
	Pages int
	// WindowPages and StateSlots are the sizes of the other pools. With no WindowPages, windows keep their pages.
	WindowPages, StateSlots int
	// Pinned reports whether a unit stays on the device, so that the runner never waits
	// for it. If it is nil, no unit does.
	Pinned func(unit int) bool
	// ResidentExperts says that every expert stays on the device. A discrete device then gets them from
	// a [ResidentBank], and runs a mixture without the host.
	ResidentExperts bool
}

// mixesAlone reports whether the device runs the pass's mixtures without the host.
func (p *Pass) mixesAlone(placement Placement) bool {
	return placement.ResidentExperts && p.traits.Discrete && len(p.experts) > 0
}

func (p Placement) entries() Entries {
	return Entries{Pages: p.Pages, WindowPages: p.WindowPages, StateSlots: p.StateSlots}
}

func (p Placement) pinned(unit int) bool { return p.Pinned != nil && p.Pinned(unit) }

// A launch is the place of an operation in a pass.
type launch struct {
	*piece
	takes, returns bool // The launch is the first to use its unit, or the last.
	// begins says that it is the first of a group of launches. A group is queued at one go, so
	// one ends wherever the host may have to wait: for a slot, a layer or a routing.
	begins bool
	banked bool       // It is an Experts whose weights come from a [Bank]. It is a group by itself.
	layers []layerUse // These are in the order of [layerBuffers].
}

// A layerUse is a launch's use of one of [StateLayout.Layers].
type layerUse struct {
	layer          int
	takes, returns bool // The launch is the first to use it, or the last.
}

// launches lists the operations of a pass, without buffers.
func (p *Pass) launches(s Shape, placement Placement) (launches []launch, ops []device.Op) {
	for range p.ops(s) {
		launches = append(launches, launch{})
	}
	ops = make([]device.Op, 0, len(launches))
	var user *launch // This is the last launch so far to use a unit.
	for at, op := range p.ops(s) {
		i := len(ops)
		l := &launches[i]
		*l = launch{piece: at, begins: i == 0}
		ops = append(ops, op)
		l.banked = op.Kind == device.Experts && !p.mixesAlone(placement)
		l.begins = l.begins || l.banked || launches[i-1].banked
		if !op.Kind.Operation().Weights {
			continue
		}
		l.takes = user == nil || user.unit != at.unit
		if l.takes {
			mayWait := !placement.pinned(at.unit) || user != nil && !placement.pinned(user.unit)
			l.begins = l.begins || mayWait
		} else {
			user.returns = false
		}
		user = l
		l.returns = true
	}
	p.addLayers(launches, placement)
	return launches, ops
}

// addLayers notes which layers each launch uses. A spilled one is in no group longer than it must be.
func (p *Pass) addLayers(launches []launch, placement Placement) {
	layout, layerOf := p.layOutState()
	latest := make([]*layerUse, len(layout.Layers))
	for i := range launches {
		l := &launches[i]
		for _, owner := range l.layerOwners() {
			l.layers = append(l.layers, layerUse{layer: layerOf[owner], returns: true})
		}
		for j := range l.layers {
			use := &l.layers[j]
			if before := latest[use.layer]; before != nil {
				before.returns = false
			} else {
				use.takes = true
			}
			latest[use.layer] = use
		}
	}
	for i := 1; i < len(launches) && placement.Pages == 0; i++ {
		takes := slices.ContainsFunc(launches[i].layers, func(use layerUse) bool { return use.takes })
		returned := slices.ContainsFunc(launches[i-1].layers, func(use layerUse) bool { return use.returns })
		launches[i].begins = launches[i].begins || takes || returned
	}
}

// Launches is the number of operations in a pass, with two for each mixture.
func (p *Pass) Launches() (n int) {
	for range p.ops(Shape{}) {
		n++
	}
	return n
}
