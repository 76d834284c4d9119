package prompt

import (
	"github.com/sluice/sluice/internal/chat"
	"github.com/sluice/sluice/internal/tokenizer"
)

// A turn is a message that is made of a template and its cells.
type turn struct {
	role     string
	template *Template
}

// A cellRow is the cells of a prompt, in the order of [Encoder.Columns].
type cellRow []string

func (r cellRow) count() int { return len(r) }

func (r cellRow) capped(most caps) []string {
	cells := make([]string, len(r))
	for i, cell := range r {
		cells[i] = shorten(cell, most(i))
	}
	return cells
}

func (r cellRow) size(e *Encoder, most caps) int { return turnsSize(e.turns(), r.capped(most)) }

func (r cellRow) render(e *Encoder, most caps) (string, []tokenizer.Span, error) {
	if e.chat == nil {
		text, spans := e.template.fill(r.capped(most))
		return text, spans, nil
	}
	return e.chat.Render(e.fillTurns(e.turns(), r.capped(most)), nil)
}

func turnsSize(turns []turn, cells []string) (bytes int) {
	for _, t := range turns {
		bytes += t.template.size(cells)
		cells = cells[len(t.template.columns):]
	}
	return bytes
}

// fillTurns leaves out a system message that comes to nothing, as when there is no --system.
func (e *Encoder) fillTurns(turns []turn, cells []string) (messages []chat.Message) {
	for _, t := range turns {
		text, spans := t.template.fill(cells)
		cells = cells[len(t.template.columns):]
		if text == "" && t.role == "system" {
			continue
		}
		messages = append(messages, chat.Message{
			Role: t.role, Content: text, Data: spans, AsParts: e.options.Sentence.Parts, Added: true,
		})
	}
	return messages
}
