package sluice

import (
	"fmt"

	"github.com/sluice/sluice/execute"
	"github.com/sluice/sluice/internal/size"
	"github.com/sluice/sluice/internal/tokenizer"
)

// A model's config, tokenizer and headers are parsed before a plan can be made. This file keeps that within the budget.
const (
	// parsingRoom is the part of runtimeBytes that is free until a job starts, and keptRoom the part that stays free.
	parsingRoom = 10 * size.MiB
	keptRoom    = 2 * size.MiB
	// expertEntries is the memory that a lane counts for each expert, its tensors in the checkpoint included.
	expertEntries = 4096
)

// parsingLimit is the memory that opening a model may take. Zero is no limit.
func (s *settings) parsingLimit() int64 {
	budget, err := s.budget()
	switch {
	case err != nil: // The first call reports it.
		return 0
	case budget < runtimeBytes: // No program could keep it, so its caller is asking for the smallest.
		return modestReader
	}
	return budget - runtimeBytes + parsingRoom
}

// loadTokenizer builds the tokenizer's tables, once it knows that they fit.
func (m *Model) loadTokenizer() (err error) {
	m.tokenizerBytes, err = tokenizer.Footprint(m.small.Files(), &m.parsed)
	if err != nil {
		return err
	}
	if err := m.parsed.Take(onHeap(tokenizerUse, m.tokenizerBytes).Bytes); err != nil {
		return fmt.Errorf("its tokenizer takes %s: %w", size.Format(m.tokenizerBytes), err)
	}
	m.tokenizer, err = tokenizer.Load(m.small.Files())
	return err
}

// limitStep keeps a step file's values within what parsing has left. An ordinary step always has room.
func (m *Model) limitStep() {
	if m.step != nil && m.parsed.Limit > 0 {
		step := *m.step
		step.MemoryLimit = max(m.parsed.Limit-m.parsed.Held, parsingRoom/2)
		m.step = &step
	}
}

// parsingUse is nothing for an ordinary model. For another, it makes the smallest
// budget for a job large enough to open the model too.
func (c *call) parsingUse() execute.Use {
	parsed := c.model.parsed
	counted := onHeap(tokenizerUse, c.model.tokenizerBytes).Bytes
	if c.lane != nil {
		parsed = c.lane.Checkpoint().Parsed()
		counted += int64(len(c.lane.Experts())) * expertEntries
	}
	return execute.Use{Name: parsingUse, Bytes: max(0, max(parsed.Held-keptRoom, parsed.Peak-parsingRoom)-counted)}
}
