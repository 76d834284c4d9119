package stages

import (
	"github.com/sluice/sluice/execute"
	"github.com/sluice/sluice/internal/grammar"
	"github.com/sluice/sluice/internal/reasoning"
	"github.com/sluice/sluice/sinks"
)

// reasoningFormat returns how the model marks its thinking, or nil if tasks are to take no notice of any.
func (m *Model) reasoningFormat() *reasoning.Format {
	if m.tokenizer == nil || m.InlineReasoning || m.Options.Legacy {
		return nil
	}
	return m.detectReasoning()
}

// Thinks reports whether tasks tell the model's thinking from its answers.
func (m *Model) Thinks() bool { return m.reasoningFormat() != nil }

// DiffersUnderInlineReasoning reports whether [Model.InlineReasoning] could change a task's columns or results.
func (m *Model) DiffersUnderInlineReasoning(spec *Spec) bool {
	replies := spec.Method.Start != nil && !spec.Text.Bare && spec.Needs.lane(execute.Options{}).Head == ""
	return replies && m.tokenizer != nil && !m.Options.Legacy && m.detectReasoning() != nil
}

var reasoningColumn = ColumnOf("reasoning", sinks.String, func(c Completion) any {
	if c.Reasoning == "" {
		return nil
	}
	return c.Reasoning
})

// replyMasks has the tokens of each choice that comes before an answer which a schema holds.
type replyMasks [reasoning.Choices][]uint64

func newReplyMasks(f *reasoning.Format, guide *grammar.Guide) *replyMasks {
	var masks replyMasks
	for choice := reasoning.Thought; choice < reasoning.Choices; choice++ {
		mask := guide.Start().Mask()
		if choice == reasoning.Thought {
			mask = guide.AllButStops()
		}
		masks[choice] = grammar.MaskWith(mask, f.Besides(choice))
	}
	return &masks
}

// footprint is 0 for nil.
func (m *replyMasks) footprint() (bytes int64) {
	if m != nil {
		for _, mask := range m {
			bytes += 8 * int64(cap(mask))
		}
	}
	return bytes
}

// mask has the tokens that may come next in a row with a schema.
func (g *generator) mask() []uint64 {
	if g.followsGrammar() {
		return g.state.Mask()
	}
	return g.replyMasks[g.reply.Choice()]
}

// followsGrammar reports whether the row has a schema, which alone decides what may come next.
func (g *generator) followsGrammar() bool {
	return g.guide != nil && (g.reply == nil || g.reply.Choice() == reasoning.Answer)
}
