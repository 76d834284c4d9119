package execute

import (
	"iter"

	"github.com/sluice/sluice/capture"
	"github.com/sluice/sluice/internal/device"
)

// ops yields each launch of the pass at its largest, without buffers. Each slice
// of the head comes twice: its product, and then the SampleLogits that reduces it. A
// mixture gives the operations of one expert.
func (p *Pass) ops(s Shape) iter.Seq2[*piece, device.Op] {
	return func(yield func(*piece, device.Op) bool) {
		for i := range p.pieces {
			at := &p.pieces[i]
			if at.mixture != nil {
				for _, op := range p.expertOps(at.node, at.rows(s)) {
					if !yield(at, op) {
						return
					}
				}
				continue
			}
			op := p.op(at.node, at.lo, at.hi)
			op.Rows, op.Out.Stride = at.rows(s), p.stride(at.operand, p.held(at.node))
			if op.Covers = device.DrawRows; at.everyToken {
				op.Covers = device.TokenRows
			}
			if op.Cache.Heads > 0 {
				op.Cache.Chunk = s.Chunk
			}
			picker := device.Sampler{First: at.lo, Vocabulary: at.width, MaxCandidates: s.Candidates}
			if !yield(at, op) || at.node == p.logits && !yield(at, device.Op{Kind: device.SampleLogits, Rows: op.Rows, Covers: op.Covers, A: op.Out, Sampler: picker}) {
				return
			}
		}
	}
}

// Placement says where a pass finds its state and its weights.
type Placement struct {
	Pages  int                 // of the KV cache that the runner keeps; with none, it is a [Spill]
	Pinned func(unit int) bool // whether a unit stays on the device
}

// A launch is the place of an operation in a pass.
type launch struct {
	*piece
	takes, returns bool // it is the first to use its unit, or the last
	// begins says that a stretch begins with it. A stretch is queued at one go, so
	// one ends wherever the host may have to wait: for a slot, a layer or a router.
	begins bool
}

// launches lists the operations of a pass, without buffers.
func (p *Pass) launches(s Shape, h Placement) (launches []launch, ops []device.Op) {
	for range p.ops(s) {
		launches = append(launches, launch{})
	}
	ops = make([]device.Op, 0, len(launches))
	var user *launch // the last so far to use a unit
	for at, op := range p.ops(s) {
		i := len(ops)
		l := &launches[i]
		*l, ops = launch{piece: at, begins: i == 0}, append(ops, op)
		if i > 0 {
			spilled := h.Pages == 0 && (op.Kind == device.Store || ops[i-1].Kind == device.Attend)
			l.begins = spilled || at.mixture != launches[i-1].mixture
		}
		if at.unit < 0 || op.Kind == device.SampleLogits {
			continue
		}
		if l.takes = user == nil || user.unit != at.unit; l.takes {
			l.begins = l.begins || !h.Pinned(at.unit) || user != nil && !h.Pinned(user.unit)
		} else {
			user.returns = false
		}
		user, l.returns = l, true
	}
	return launches, ops
}

// Launches is the number of operations in a pass, with one expert's for each mixture.
func (p *Pass) Launches() (n int) {
	for range p.ops(Shape{}) {
		n++
	}
	return n
}

// Regions lists the segments and seams of a pass that is warm, or nothing if the shape records none.
func (p *Pass) Regions(s Shape, h Placement) []capture.Region {
	if s.Recorded == 0 {
		return nil
	}
	launches, ops := p.launches(s, h)
	return regions(launches, ops, func(op *device.Op) capture.Reason { return capture.OptOut(p.library, op) })
}

func regions(launches []launch, ops []device.Op, reason func(*device.Op) capture.Reason) (list []capture.Region) {
	for i, l := range launches {
		name, why := l.name(), reason(&ops[i])
		if ops[i].Kind == device.SampleLogits {
			name = string(device.SampleLogits)
		}
		if m := l.mixture; m != nil {
			of := "(" + m.patterns[0].names[0] + ")"
			if name, why = string(ops[i].Kind)+of, expertSeam(&ops[i]); l.begins {
				list = capture.Extend(list, "route"+of, capture.HostControlFlowOrSequence, true)
			}
		}
		list = capture.Extend(list, name, why, l.begins)
	}
	return list
}

// expertSeam is why an expert's operation cannot be recorded: its rows are those that were routed to it.
func expertSeam(op *device.Op) capture.Reason {
	if op.Kind == device.Gather {
		return capture.UnresolvedOutputShape
	}
	return capture.UnresolvedInputShape
}
