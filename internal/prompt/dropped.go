package prompt

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/sluice/sluice/internal/chat"
	"github.com/sluice/sluice/internal/excerpt"
)

// A chat template skips, without a word, a message whose role it has no branch for.
// This file finds that out by rendering markers in place of the contents. A marker
// is digits, so no filter respells it, and it holds no reasoning to be stripped.

const markerEnd = "904718"

// marker is different for each message, and all have one length.
func marker(message int) string { return strconv.Itoa(1_000_000+message) + markerEnd }

// markersIn returns the markers that came through into a rendered text.
func markersIn(text string) map[string]bool {
	markers := map[string]bool{}
	digits := len(marker(0)) - len(markerEnd)
	for before := range strings.SplitSeq(text, markerEnd) {
		markers[before[max(len(before)-digits, 0):]+markerEnd] = true
	}
	return markers
}

// tryChat renders a row of harmless cells.
func (e *Encoder) tryChat() error {
	messages := e.fillTurns(e.turns(), slices.Repeat([]string{"text"}, len(e.Columns())))
	for i := range messages {
		messages[i].Data = nil // With no data in it, an error is told in full.
	}
	with, _, err := e.chat.Render(messages, nil)
	if e.options.System != nil && len(messages) > 1 {
		without, _, errWithout := e.chat.Render(messages[1:], nil)
		switch {
		case err != nil && errWithout == nil:
			return fmt.Errorf("the model takes no system message, so move the text of --system into --prompt: %w", err)
		case err == nil && with == without && !strings.Contains(without, strings.TrimSpace(messages[0].Content)):
			return errors.New("the model's chat template ignores system messages: " +
				"move the text of --system into --prompt")
		}
	}
	if err != nil || e.options.Legacy {
		return err
	}
	// A message counts if the prompt changes with it, even where the template does not write it out.
	for i, m := range messages {
		changed := slices.Clone(messages)
		changed[i].Content = marker(i)
		other, _, err := e.chat.Render(changed, nil)
		if err == nil && other == with && m.Role != "system" {
			e.textErr = fmt.Errorf("the model's chat template leaves out a message of the role %q, "+
				"and so the row's text: pass --raw to feed it the text as it is", m.Role)
		}
	}
	return nil
}

// TakesText returns an error if the chat template would leave out the cells that Render is given.
func (e *Encoder) TakesText() error { return e.textErr }

// checkNothingDropped refuses a conversation with a message or an argument that would leave no trace in the prompt.
func (e *Encoder) checkNothingDropped(c *conversation) error {
	if e.options.Legacy {
		return nil
	}
	if err := e.chat.CheckArgs(c.args); err != nil {
		return err
	}
	messages := e.fillTurns(e.lead, c.cells.capped(least))
	for i, m := range c.messages {
		probe := chat.Message{Role: m.role, Fields: m.fields}
		if m.mustShow() {
			probe.Content = marker(i)
		}
		messages = append(messages, probe)
	}
	text, _, err := e.chat.Render(messages, c.args)
	if err != nil {
		return nil //nolint:nilerr // If the markers are not the cause, the row itself gives the error.
	}
	shown := markersIn(text)
	for i, m := range c.messages {
		if m.mustShow() && !shown[marker(i)] {
			err := fmt.Errorf("message %d: the chat template has no place there for its role, and would leave it out: "+
				"drop the message, or correct the role", i+1)
			return excerpt.Add(err, m.role)
		}
	}
	caller := slices.IndexFunc(c.messages, func(m message) bool { return m.calls })
	if caller >= 0 && e.ignoresCalls(messages, c.args, text) {
		return fmt.Errorf("message %d: the chat template has no place for tool calls, and would leave them out: "+
			"write them in the content, or use a model that takes tools", caller+1)
	}
	return nil
}

// ignoresCalls reports whether messages still render as text once their tool calls are taken out.
func (e *Encoder) ignoresCalls(messages []chat.Message, args []byte, text string) bool {
	isCalls := func(f chat.Field) bool { return f.Name == "tool_calls" }
	for i, m := range messages {
		messages[i].Fields = slices.DeleteFunc(slices.Clone(m.Fields), isCalls)
	}
	without, _, err := e.chat.Render(messages, args)
	return err == nil && without == text
}

// mustShow is false for a message with nothing to lose, and for an assistant's
// with tool calls, which many templates write in place of the content.
func (m message) mustShow() bool {
	if m.calls {
		return m.role != "assistant"
	}
	return len(m.parts) > 0
}
