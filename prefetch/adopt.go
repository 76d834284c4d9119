package prefetch

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/sluice/sluice/execute"
	"github.com/sluice/sluice/internal/controls"
	"github.com/sluice/sluice/internal/size"
)

// Adopt checks a stored plan against a job, and returns it ready to run.
func Adopt(stored *Plan, job Demands) (*Plan, error) {
	p := *stored
	p.chosenFor = nil
	p.Units = slices.Clone(p.Units)
	if p.Version != planVersion {
		return nil, &OffloadError{Fault: UnknownVersion, Detail: fmt.Sprintf("it is %d, and this build reads version %d", p.Version, planVersion)}
	}
	if p.discrete() != job.discrete() {
		return nil, &OffloadError{Fault: Mismatch, Detail: "it is for another kind of device"}
	}
	p.pass, p.sizer = job.Lane.Cut(p.UnitBytes), job.bankSizer()
	if err := cmp.Or(p.checkUnits(), p.sizer.check(p.Bank, Auto)); err != nil {
		return nil, err
	}
	if job.Eager {
		p.Shape.Recorded = 0
	}
	// A plan that was made without adjustments still serves, if the budgets have room for them.
	p.Shape.Adjustments = job.Shape.Adjustments
	s := p.Shape
	switch {
	case p.Lookahead < 1 || p.DeviceDepth < 0:
		return nil, &OffloadError{Fault: ZeroDeviceDepth, Detail: "its lookahead or device depth is less than 1"}
	case controls.Or(job.policy().Lookahead, p.Lookahead) != p.Lookahead || controls.Or(job.policy().Queue, p.QueueCapacity) != p.QueueCapacity ||
		controls.Or(job.policy().DeviceDepth, controls.MaxSlots) < p.depth() || job.policy().keepsAll() && p.Mode == Stream:
		return nil, &OffloadError{Fault: Mismatch, Detail: "it has another mode, lookahead or queue than was asked for"}
	case p.SpillToHost && (!p.Spill || !slices.Contains(job.cacheHomes(), inHost)):
		return nil, &OffloadError{Fault: Mismatch, Detail: "it spills the KV cache to host memory, which is only for a GPU"}
	case !slices.Contains(job.cacheHomes(), p.cacheHome()):
		return nil, &OffloadError{Fault: Mismatch, Detail: "it spills the KV cache, which needs --scratch-dir"}
	case p.QueueCapacity < 1:
		return nil, ErrZeroQueueCapacity
	case max(p.Lookahead, p.DeviceDepth, p.QueueCapacity) > controls.MaxSlots || s.Sequences < 1 || s.Tokens < s.Sequences || s.Tokens > MaxWave || p.Pages > math.MaxInt32 ||
		s.Recorded < 0 || s.Recorded > math.MaxInt32 || p.TableRows < 0 || p.TableRows > job.Lane.Vocabulary():
		return nil, &OffloadError{Fault: Mismatch, Detail: "its wave, pages, lookahead or queue are out of range"}
	case job.Rows.Scored && s.Sequences < s.Tokens:
		return nil, &OffloadError{Fault: Mismatch, Detail: "it has no room for every token's logits; run sluice plan --task score"}
	case p.Pages < job.contextPages() || s.Candidates != job.Shape.Candidates || s.Probes != job.Shape.Probes || s.Tokens < job.shortestWave() ||
		p.RowBytes < job.RowBytes || p.RowBytes > job.Budget:
		return nil, &OffloadError{Fault: Mismatch, Detail: "it does not suit this context, sampling or size of row; run sluice plan again"}
	}
	if err := job.Lane.Prefill(s.Chunk); err != nil {
		return nil, err
	}
	if err := p.checkBudgets(&job); err != nil {
		if e, ok := errors.AsType[*execute.MemoryError](err); ok {
			err = &OffloadError{Fault: BudgetExceeded, Detail: fmt.Sprintf("the plan needs %s %s, and has %s", cmp.Or(e.Flag, "a device with"), size.Flag(e.Needed), size.Format(e.Budget))}
		}
		return nil, err
	}
	job.Rows.Output = max(job.Rows.Output, 1)
	p.finish(&job)
	return &p, nil
}

func (p *Plan) checkUnits() error {
	if len(p.Units) != len(p.pass.Units) {
		return &OffloadError{Fault: Mismatch, Detail: fmt.Sprintf("it has %d units, and the model has %d", len(p.Units), len(p.pass.Units))}
	}
	seen := map[string]bool{}
	for i, u := range p.Units {
		var fault Fault
		switch is := &p.pass.Units[i]; {
		case u.Name == "":
			fault = EmptyUnit
		case seen[u.Name]:
			fault = DuplicateUnit
		case u.Bytes <= 0:
			fault = ZeroSizedUnit
		case u.Name != is.String() || u.Bytes != is.Size:
			fault = Mismatch
		case u.Placement == Pinned, u.Placement == Cached && (is.Packed() || p.discrete()) && p.Mode != Resident, u.Placement == Streamed && p.Mode == Stream:
			seen[u.Name] = true
			continue
		default:
			fault = ContradictoryPlacement
		}
		return &OffloadError{Fault: fault, Detail: fmt.Sprintf("unit %d (%s, %s, in %s mode)", i, u.Name, u.Placement, p.Mode)}
	}
	return nil
}
