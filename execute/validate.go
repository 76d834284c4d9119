package execute

import (
	"errors"
	"fmt"
	"math/bits"
	"slices"

	"github.com/sluice/sluice/internal/device"
)

// validateForms validates the forms that waves of a shape can take.
func (p *Pass) validateForms(s Shape) error {
	if p.whole {
		return p.ValidateChunk(s.Chunk)
	}
	if err := p.validate(device.Decode); err != nil {
		return err
	}
	if s.Sequences != 1 {
		if err := p.validateBatch(s.Sequences); err != nil {
			return err
		}
	}
	return p.ValidateChunk(s.Chunk)
}

// validateBatch validates the form that takes one token each of several sequences.
func (l *Lane) validateBatch(sequences int) error {
	if sequences < 2 {
		return &BatchError{Batch: sequences}
	}
	return l.validate(device.Batch)
}

// ValidateChunk says why the lane cannot take prompts in spans of at most rows tokens,
// or returns nil. [Pass.NewRunner] asks this of [Shape.Chunk].
func (l *Lane) ValidateChunk(rows int) error {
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

func (l *Lane) checkSizes(s Shape, placement Placement) error {
	pages, windows, slots := placement.Pages, placement.WindowPages, placement.StateSlots
	switch {
	case s.Tokens < 1,
		min(s.Sequences, s.Candidates, s.Probes, s.Recorded, s.Adjustments, pages, windows, slots) < 0:
		return fmt.Errorf("a runner needs a shape with at least one token, and no negative size: "+
			"got %+v, %d pages, %d window pages and %d slots", s, pages, windows, slots)
	case slots == 0 && l.State().Has(StateSlots):
		return errors.New("the lane has a recurrence or a convolution, so its placement needs StateSlots")
	}
	return nil
}

// checkWave refuses a wave that would take a kernel outside the runner's memory.
func (r *Runner) checkWave(wave *Wave) error {
	if r.closed {
		return errors.New("the runner was closed before its last wave")
	}
	if len(wave.Tokens) > r.shape.Tokens || len(wave.Samples) > r.shape.Sequences {
		return fmt.Errorf("a wave has %d tokens and %d samples, and the runner's shape has room for %d and %d",
			len(wave.Tokens), len(wave.Samples), r.shape.Tokens, r.shape.Sequences)
	}
	vocabulary := r.pass.Vocabulary()
	for _, token := range wave.Tokens {
		if token < 0 || int(token) >= vocabulary {
			return fmt.Errorf("a wave has the token %d, which is not in the vocabulary of %d", token, vocabulary)
		}
	}
	row := 0
	for i := range wave.Spans {
		if err := r.checkSpan(&wave.Spans[i], row, len(wave.Samples)); err != nil {
			return fmt.Errorf("span %d of a wave %w", i, err)
		}
		row += wave.Spans[i].Count
	}
	if row != len(wave.Tokens) || row < len(wave.Samples) {
		return fmt.Errorf("a wave has %d tokens and %d samples, and its spans have %d tokens",
			len(wave.Tokens), len(wave.Samples), row)
	}
	for i := range wave.Samples {
		if err := r.checkSample(&wave.Samples[i], len(wave.Tokens)); err != nil {
			return fmt.Errorf("sample %d of a wave %w", i, err)
		}
	}
	if r.state.Has(StateSlots) {
		return r.checkRuns(wave)
	}
	return nil
}

// checkSpan takes the row at which a span must begin, and the number of rows that need logits.
func (r *Runner) checkSpan(s *Span, row, sampled int) error {
	end := s.Position + s.Count
	if r.pass.whole {
		end = max(end, s.Length)
	}
	pages := ceilDiv(end, PageTokens)
	switch {
	case s.Row != row:
		return fmt.Errorf("begins at row %d, and those before it end at row %d", s.Row, row)
	case s.Count < 1 || s.Count > r.shape.Chunk:
		return fmt.Errorf("has %d tokens, and the shape's Chunk allows 1 to %d", s.Count, r.shape.Chunk)
	case row < sampled && row+s.Count > sampled:
		return errors.New("has both tokens that need logits and tokens that do not")
	case s.Position < 0 || end > r.pass.context:
		return fmt.Errorf("has positions %d to %d, outside the context of %d", s.Position, end-1, r.pass.context)
	}
	if err := r.checkPages(Pages, s.Pages, 0, pages); err != nil || r.state.Window == 0 {
		return err
	}
	return r.checkPages(WindowPages, s.WindowPages, r.state.FirstSeen(s.Position), pages)
}

// checkPages checks the part of a span's list of pages that kernels use.
func (r *Runner) checkPages(pool Pool, list []int32, first, end int) error {
	name := [...]string{Pages: "page", WindowPages: "window page"}[pool]
	if len(list) < end {
		return fmt.Errorf("has %d %ss, and its sequence needs %d", len(list), name, end)
	}
	for _, page := range list[first:end] {
		if size := r.entries[pool]; page < 0 || size > 0 && int(page) >= size {
			return fmt.Errorf("has %s %d, and the KV cache has %d %ss", name, page, size, name)
		}
	}
	return nil
}

// checkRuns also refuses runs whose result would depend on their order.
func (r *Runner) checkRuns(wave *Wave) error {
	clear(r.slotUsers)
	tokens := 0
	for _, run := range wave.Runs {
		tokens += run.Count()
		r.slotUsers[run.To]++
		if run.From != run.To {
			r.slotUsers[run.From]++
		}
	}
	if tokens != len(wave.Tokens) || len(wave.Runs) > r.shape.Sequences {
		return fmt.Errorf("a wave of %d tokens has %d in %d Runs: this lane needs a run for each sequence, "+
			"and the shape has room for %d", len(wave.Tokens), tokens, len(wave.Runs), r.shape.Sequences)
	}
	outside := func(rows device.Range) bool { return min(rows.Row, rows.Count) < 0 || rows.Row+rows.Count > tokens }
	for i, run := range wave.Runs {
		switch slots := r.entries[StateSlots]; {
		case run.Count() == 0 || slices.ContainsFunc(run.Rows[:], outside):
			return fmt.Errorf("run %d of a wave has the rows %v, which must be some of its %d", i, run.Rows, tokens)
		case run.From < NoSlot || run.To < 0 || int(max(run.From, run.To)) >= slots:
			return fmt.Errorf("run %d of a wave goes from slot %d to %d, and there are %d", i, run.From, run.To, slots)
		case run.Position < 0 || (run.From == NoSlot) != (run.Position == 0):
			return fmt.Errorf("run %d of a wave has position %d and goes on from slot %d: only position 0 has NoSlot",
				i, run.Position, run.From)
		case r.slotUsers[run.To] > 1:
			return fmt.Errorf("run %d of a wave writes slot %d, which another run uses", i, run.To)
		}
	}
	return nil
}

func (r *Runner) checkSample(s *Sample, tokens int) error {
	if rest := s.Others; min(rest.Row, rest.Count) < 0 || rest.Row+rest.Count > tokens {
		return fmt.Errorf("has %d other tokens from row %d, and the wave has %d tokens", rest.Count, rest.Row, tokens)
	}
	if r.pass.logits == nil {
		return nil
	}
	switch candidates := s.MaxCandidates(r.pass.logits.width); {
	case candidates > r.shape.Candidates:
		return fmt.Errorf("needs %d candidates, and the shape has room for %d", candidates, r.shape.Candidates)
	case s.Likeliest < 0 || s.Values() > r.shape.Probes:
		return fmt.Errorf("has %d probes, and the shape has room for %d", s.Values(), r.shape.Probes)
	case len(s.Adjustments) > r.shape.Adjustments && r.pass.traits.Discrete:
		return fmt.Errorf("has %d adjustments, and the shape has room for %d", len(s.Adjustments), r.shape.Adjustments)
	}
	return nil
}

func (r *Runner) checkWeights(weights Weights) error {
	if _, ok := weights.(ResidentBank); !ok && r.resident {
		return fmt.Errorf("the experts are resident, and the weights (%T) are not an execute.ResidentBank", weights)
	}
	if _, ok := weights.(Bank); !ok && !r.resident && len(r.pass.experts) > 0 {
		return fmt.Errorf("the lane has experts, and the weights (%T) are not an execute.Bank", weights)
	}
	if _, ok := weights.(Spill); !ok && r.spills {
		return fmt.Errorf("the runner has no pages of KV cache, and the weights (%T) are not an execute.Spill", weights)
	}
	return nil
}
