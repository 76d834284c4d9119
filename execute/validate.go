package execute

import (
	"fmt"
	"math/bits"

	"github.com/sluice/sluice/internal/device"
)

// validateForms validates the forms that waves of a shape can take.
func (p *Pass) validateForms(s Shape) error {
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

// validateBatch validates the form that takes one token each of several sequences.
func (l *Lane) validateBatch(sequences int) error {
	if sequences < 2 {
		return &BatchError{Batch: sequences}
	}
	return l.validate(device.Batch)
}

// Prefill validates the form that takes prompts in chunks of at most rows tokens.
func (l *Lane) Prefill(rows int) error {
	if rows < 1 || bits.OnesCount(uint(rows)) != 1 || rows > min(maxChunk, l.context) {
		return &ChunkError{Rows: rows, Most: maxChunk, Context: l.context}
	}
	return l.validate(device.Prefill)
}

func (l *Lane) validate(form device.Form) error {
	for i, n := range l.nodes {
		op := l.op(n, 0, n.width)
		if err := l.library.Supports(&op, form); err != nil {
			why := fmt.Sprintf("in the %s form, %v", form, err)
			return &NoKernelError{Op: i, Kind: string(n.kind), Output: n.name(), Why: why}
		}
	}
	return nil
}

// checkDevice refuses a device on which the lane's choice of types and layouts would not hold.
func (l *Lane) checkDevice(d Device) error {
	traits, stored := d.Traits(), l.last.weights[0].tensor.Type
	if traits.Discrete != l.traits.Discrete || d.Operand(stored) != l.library.Operand(stored) {
		return fmt.Errorf("the lane was compiled for another device or kernel set than this %s: compile it again",
			traits.Name)
	}
	return nil
}

func checkSizes(s Shape, placement Placement) error {
	if s.Tokens < 1 || min(s.Sequences, s.Candidates, s.Probes, s.Recorded, s.Adjustments, placement.Pages) < 0 {
		return fmt.Errorf("a runner needs a shape with at least one token, and no negative size: got %+v, and %d pages",
			s, placement.Pages)
	}
	return nil
}
