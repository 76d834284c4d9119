package execute

import (
	"iter"

	"github.com/sluice/sluice/internal/device"
)

// ops yields each launch of the pass at its largest, without buffers. Each slice
// of the head comes twice: its product, and then the SampleLogits that reduces it. A cap on
// the logits comes between them.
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
			if at.mixture != nil {
				op.Covers = device.AllRows
			}
			if op.Cache.Heads > 0 {
				op.Cache.Chunk = s.Chunk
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
	// Pages is the size of the KV cache that the runner keeps. With none, the cache comes from a [Spill].
	Pages int
	// Pinned reports whether a unit stays on the device, so that the runner never waits
	// for it. If it is nil, no unit does.
	Pinned func(unit int) bool
}

func (p Placement) pinned(unit int) bool { return p.Pinned != nil && p.Pinned(unit) }

// A launch is the place of an operation in a pass.
type launch struct {
	*piece
	takes, returns bool // The launch is the first to use its unit, or the last.
	// begins says that it is the first of a group of launches. A group is queued at one go, so
	// one ends wherever the host may have to wait: for a slot, a layer or a router.
	begins bool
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
		if i > 0 {
			spilled := placement.Pages == 0 && (op.Kind == device.Store || ops[i-1].Kind == device.Attend)
			l.begins = spilled || at.mixture != launches[i-1].mixture
		}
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
	return launches, ops
}

// Launches is the number of operations in a pass, with one for each mixture.
func (p *Pass) Launches() (n int) {
	for range p.ops(Shape{}) {
		n++
	}
	return n
}
