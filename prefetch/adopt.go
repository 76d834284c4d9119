package prefetch

import (
	"cmp"
	"errors"
	"math"
	"slices"

	"github.com/sluice/sluice/capture"
	"github.com/sluice/sluice/execute"
	"github.com/sluice/sluice/internal/size"
)

// Adopt checks a stored plan against some demands, and returns a copy that is ready to run.
func Adopt(stored *Plan, demands Demands) (*Plan, error) {
	if err := demands.complete(); err != nil {
		return nil, err
	}
	p := *stored
	p.chosenFor = nil
	p.Units = slices.Clone(p.Units)
	for i, u := range p.Units {
		p.Units[i].Widened = u.Widened && u.Placement == Pinned
	}
	if p.Version != planVersion {
		return nil, faultf(UnknownVersion, "it is %d, and this build reads version %d", p.Version, planVersion)
	}
	if p.discrete() != demands.discrete() {
		return nil, faultf(Mismatch, "it is for another kind of device")
	}
	p.pass = cut(demands.Lane, p.UnitBytes, p.Grouped)
	p.sizer = demands.sizer
	p.state = demands.state.For(p.Entries())
	if demands.Eager {
		p.Shape.Recorded = 0
	}
	if !demands.Guessing {
		p.Guesses = Guesses{}
	}
	// A plan that was made without adjustments still serves, if the budgets have room for them.
	p.Shape.Adjustments = demands.Shape.Adjustments
	if err := cmp.Or(p.checkUnits(), p.sizer.check(p.Bank, Auto), p.checkSettings(&demands)); err != nil {
		return nil, err
	}
	if err := demands.Lane.ValidateChunk(p.Shape.Chunk); err != nil {
		return nil, err
	}
	if d := stored.Device; d != nil && !stored.Grouped && d.Bytes() <= demands.deviceBudget() {
		p.trimDevice(&demands)
	}
	if stored.Bytes() <= demands.Budget {
		p.trim(&demands)
	}
	err := p.checkBudgets(&demands)
	if e, ok := errors.AsType[*execute.MemoryError](err); ok {
		return nil, faultf(BudgetExceeded, "the plan needs %s %s, and has %s",
			cmp.Or(e.Flag, "a device with"), size.Flag(e.Needed), size.Format(e.Budget))
	}
	if err != nil {
		return nil, err
	}
	p.finish(&demands)
	return &p, nil
}

// trim makes room in a plan that filled its budget when it was stored. It would not otherwise survive a byte more
// in any account, as a later release may count. It gives up pages, then pinned units, and last of all recordings.
func (p *Plan) trim(demands *Demands) {
	const mostTrimmed = 16 * size.MiB // A plan that is over by more was made for another job.
	over := func(p *Plan) int64 { return -p.account(demands, p.pass.Needs(p.Shape)).host }
	for _, shrink := range []func(*Plan){(*Plan).dropPages, (*Plan).streamOneMore} {
		for over(p) > 0 && over(p) <= mostTrimmed {
			smaller := *p
			shrink(&smaller)
			if !smaller.suits(demands) || over(&smaller) >= over(p) {
				break
			}
			*p = smaller
		}
	}
	if bytes := over(p); bytes > 0 {
		p.Shape.Recorded -= int(min(1+bytes/capture.OpHeap, int64(p.Shape.Recorded)))
	}
}

// trimDevice makes room in a plan that fitted a discrete device under an earlier release, which did not group units,
// and needed less scratch for a wave. The wave and its pages shrink together, so that the one still fills the other.
func (p *Plan) trimDevice(demands *Demands) {
	for shrunk := true; shrunk && p.account(demands, p.pass.Needs(p.Shape)).device < 0; {
		shrunk = false
		for _, shrink := range []func(*Plan){(*Plan).narrowWave, (*Plan).dropPages} {
			smaller := *p
			shrink(&smaller)
			if smaller.inRange() && smaller.suits(demands) {
				*p = smaller
				shrunk = true
			}
		}
	}
}

// trimSteps is the share, as one part in so many, by which a wave or its pages shrink at a time.
const trimSteps = 256

func (p *Plan) narrowWave() {
	p.Shape.Tokens -= p.Shape.Tokens/trimSteps + 1
	p.Shape.Sequences = min(p.Shape.Sequences, p.Shape.Tokens)
}

func (p *Plan) dropPages() { p.Pages -= p.Pages/trimSteps + 1 }

func (p *Plan) streamOneMore() {
	first := slices.IndexFunc(p.Units, func(u Unit) bool { return u.Placement != Streamed })
	if first >= 0 && p.Mode == Stream {
		p.Units = slices.Clone(p.Units)
		p.Units[first].Placement = Streamed
		p.Units[first].Widened = false
	}
}

func (p *Plan) checkSettings(demands *Demands) error {
	placements := demands.kvPlacements()
	switch {
	case p.Lookahead < 1 || p.DeviceDepth < 0:
		return faultf(ZeroDeviceDepth, "its lookahead or device depth is less than 1")
	case !p.follows(demands.Policy):
		return faultf(Mismatch, "it has another mode, lookahead or queue than was asked for")
	case p.SpillToHost && (!p.Spill || !slices.Contains(placements, inHost)):
		return faultf(Mismatch, "it spills the KV cache to host memory, which is only for a GPU")
	case !slices.Contains(placements, p.kvPlacement()):
		return faultf(Mismatch, "it spills the KV cache, which needs --scratch-dir")
	case p.QueueCapacity < 1:
		return ErrZeroQueueCapacity
	case !p.inRange():
		return faultf(Mismatch, "its wave, pages, lookahead or queue are out of range")
	case demands.Rows.Scored && p.Shape.Sequences < p.Shape.Tokens:
		return faultf(Mismatch, "it has no room for every token's logits; run sluice plan --task score")
	case !p.suits(demands):
		return faultf(Mismatch, "it does not suit this context, sampling or size of row; run sluice plan again")
	}
	return nil
}

func (p *Plan) follows(policy Policy) bool {
	return policy.lookahead.or(p.Lookahead) == p.Lookahead &&
		policy.queue.or(p.QueueCapacity) == p.QueueCapacity &&
		policy.deviceDepth.or(maxSlots) >= p.depth() &&
		(!policy.keepsAll() || p.Mode != Stream)
}

func (p *Plan) inRange() bool {
	s := p.Shape
	return max(p.Lookahead, p.DeviceDepth, p.QueueCapacity) <= maxSlots &&
		1 <= s.Sequences && s.Sequences <= s.Tokens && s.Tokens <= maxWave &&
		max(p.Pages, p.WindowPages, p.StateSlots) <= math.MaxInt32 &&
		0 <= s.Recorded && s.Recorded <= math.MaxInt32 &&
		p.Guesses.inRange() && 0 <= p.TableRows && p.TableRows <= p.pass.Vocabulary()
}

func (p *Plan) suits(demands *Demands) bool {
	s := p.Shape
	entries := p.Entries()
	for pool, least := range p.state.Held(demands.Lane.Context(), 1) {
		if entries[pool] < least || least == 0 && entries[pool] != 0 {
			return false
		}
	}
	return s.Candidates == demands.Shape.Candidates && s.Probes == demands.Shape.Probes &&
		s.Tokens >= demands.shortestWave() &&
		demands.RowBytes <= p.RowBytes && p.RowBytes <= demands.Budget
}

func (p *Plan) checkUnits() error {
	if len(p.Units) != len(p.pass.Units) {
		return faultf(Mismatch, "it has %d units, and the model has %d", len(p.Units), len(p.pass.Units))
	}
	seen := map[string]bool{}
	for i, u := range p.Units {
		var fault Fault
		switch actual := &p.pass.Units[i]; {
		case u.Name == "":
			fault = EmptyUnit
		case seen[u.Name]:
			fault = DuplicateUnit
		case u.Bytes <= 0:
			fault = ZeroSizedUnit
		case u.Name != actual.String() || u.Bytes != actual.Size:
			fault = Mismatch
		case !p.allows(u.Placement, actual), u.Widened && actual.Widening.Size == 0:
			fault = ContradictoryPlacement
		default:
			seen[u.Name] = true
			continue
		}
		return faultf(fault, "unit %d (%s, %s, in %s mode)", i, u.Name, u.Placement, p.Mode)
	}
	return nil
}

// allows reports whether a unit can have a placement, in the plan's mode and on its device.
func (p *Plan) allows(placement Placement, u *execute.Unit) bool {
	switch placement {
	case Cached:
		return (u.Packed() || p.discrete()) && p.Mode != Resident
	case Streamed:
		return p.Mode == Stream
	}
	return placement == Pinned
}
