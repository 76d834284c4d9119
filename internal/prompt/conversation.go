package prompt

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/sluice/sluice/internal/chat"
	"github.com/sluice/sluice/internal/excerpt"
	"github.com/sluice/sluice/internal/tokenizer"
)

// maxEscape is the most bytes of JSON that spell one byte of text, as \u0041 does.
const maxEscape = 6

// A conversation is a row of chat messages, whose cells are their contents. It
// points into the row's JSON, so that a huge one is not copied.
type conversation struct {
	messages []message
	cells    cellRow // These fill the system message that goes before the others.
	args     []byte
}

type message struct {
	role   string
	parts  []jsontext.Value // The content is made of these JSON strings, none of them empty.
	size   int              // The content has at least this many bytes.
	fields []chat.Field
	calls  bool // The message has tool calls.
}

// shareGPTRoles has the role of each speaker that a ShareGPT turn may be "from".
var shareGPTRoles = map[string]string{
	"human": "user", "gpt": "assistant", "user": "user", "assistant": "assistant", "system": "system", "tool": "tool",
}

var errSpeaker = errors.New(`its "from" is none of human, gpt, system, user, assistant and tool: ` +
	"if the column is no conversation, name it in --prompt")

// readMessages checks a JSON array of messages. If hasSystem, none may be a system message.
func (e *Encoder) readMessages(list jsontext.Value, hasSystem bool) (messages []message, err error) {
	switch kind := list.Kind(); {
	case kind == 'n' || len(list) == 0:
		return nil, errors.New("the list of messages is null")
	case kind != '[':
		return nil, excerpt.Add(errors.New("the messages are not a list"), []byte(list))
	}
	values := 0
	count := func() error {
		values++
		if values > chat.MaxValues {
			return fmt.Errorf("there are more than %d JSON values", chat.MaxValues)
		}
		return nil
	}
	err = each(list, func(_ string, object jsontext.Value) error {
		m, err := readMessage(object, !e.options.Legacy, count)
		if m.role == "developer" && !e.options.Legacy && !e.chat.Has(m.role) {
			m.role = "system" // That is what OpenAI called it before.
		}
		if err == nil && hasSystem && m.role == "system" {
			err = errors.New("it is a system message, and so is --system: drop one of them")
		}
		if err == nil {
			messages = append(messages, m)
		}
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("message %d: %w", len(messages)+1, err)
	}
	if len(messages) == 0 {
		return nil, errors.New("the list of messages is empty")
	}
	return messages, nil
}

func readMessage(object jsontext.Value, shareGPT bool, count func() error) (m message, err error) {
	if object.Kind() != '{' {
		return m, excerpt.Add(errors.New("it is not an object with a role and a content"), []byte(object))
	}
	var role, content, from, value jsontext.Value
	err = each(object, func(name string, v jsontext.Value) error {
		m.fields = append(m.fields, chat.Field{Name: name, Value: v})
		switch {
		case v.Kind() == 'n':
		case name == "role":
			role = v
		case name == "content":
			content = v
		case name == "from":
			from = v
		case name == "value":
			value = v
		case name == "tool_calls":
			m.calls = len(bytes.Trim(v, "[] \t\r\n")) > 0
		}
		return count()
	})
	shareGPT = shareGPT && role == nil && content == nil && from != nil
	if shareGPT {
		role = from
		content = value
	}
	switch {
	case err != nil:
		return m, err
	case role == nil || string(role) == `""`:
		return m, errors.New(`it has no "role"`)
	case role.Kind() != '"':
		return m, excerpt.Add(errors.New("its role is not a string"), []byte(role))
	}
	m.role = unquote(role, math.MaxInt)
	if shareGPT {
		speaker := m.role
		m.role = shareGPTRoles[speaker]
		if m.role == "" {
			return m, excerpt.Add(errSpeaker, speaker)
		}
	}
	add := func(_ string, part jsontext.Value) (err error) {
		part, err = textOf(part)
		if len(part) > len(`""`) {
			m.parts = append(m.parts, part)
			n := len(part) - len(`""`)
			m.size += max(n/maxEscape, n-(maxEscape-1)*bytes.Count(part, []byte(`\`)))
		}
		return cmp.Or(err, count())
	}
	switch {
	case content == nil && m.calls: // OpenAI's format allows this, and vLLM gives the template "".
		return m, nil
	case content == nil:
		return m, errors.New(`it has no "content"`)
	case content.Kind() == '"':
		err = add("", content)
	case content.Kind() == '[':
		err = each(content, add)
	default:
		err = excerpt.Add(errors.New("its content is neither a string nor a list of parts"), []byte(content))
	}
	return m, err
}

// textOf returns the JSON string that a part of a content is, or holds.
func textOf(part jsontext.Value) (text jsontext.Value, err error) {
	var kind jsontext.Value
	switch part.Kind() {
	case '"':
		return part, nil
	case '{':
		err = each(part, func(name string, v jsontext.Value) error {
			switch name {
			case "type":
				kind = v
			case "text":
				text = v
			}
			return nil
		})
	}
	switch {
	case err != nil:
		return nil, err
	case kind.Kind() != '"':
		return nil, errors.New(`a part of its content has no "type"`)
	case unquote(kind, len("text")+1) != "text":
		err := errors.New(`a part of its content has a type other than "text", which is not supported`)
		return nil, excerpt.Add(err, unquote(kind, 100))
	case text.Kind() != '"':
		return nil, errors.New(`a part of its content has no "text" string`)
	}
	return text, nil
}

// each calls visit with the members of an object, or the items of an array, as parts of it.
func each(container jsontext.Value, visit func(name string, v jsontext.Value) error) error {
	dec := jsontext.NewDecoder(bytes.NewBuffer(container)) // The decoder reads a Buffer in place.
	if _, err := dec.ReadToken(); err != nil {
		return notJSON(err)
	}
	for next := dec.PeekKind(); next != ']' && next != '}'; next = dec.PeekKind() {
		var name string
		if container.Kind() == '{' {
			t, err := dec.ReadToken()
			if err != nil {
				return notJSON(err)
			}
			name = t.String()
		}
		v, err := dec.ReadValue()
		if err != nil {
			return notJSON(err)
		}
		end := int(dec.InputOffset())
		if err := visit(name, container[end-len(v):end:end]); err != nil {
			return err
		}
	}
	if _, err := dec.ReadToken(); err != nil {
		return notJSON(err)
	}
	if rest := bytes.Trim(container[dec.InputOffset():], " \t\r\n"); len(rest) > 0 {
		return excerpt.Add(errors.New("text follows the end of the list"), rest)
	}
	return nil
}

// notJSON keeps the decoder's message apart, since it quotes names and characters.
func notJSON(err error) error { return excerpt.Add(errors.New("it is not valid JSON"), err.Error()) }

// unquote returns the text of a valid JSON string: all of it, or a start of at
// least most bytes, after which there may be rubbish.
func unquote(quoted jsontext.Value, most int) string {
	if most < len(quoted)/maxEscape-16 {
		quoted = quoted[:(most+16)*maxEscape]
	}
	if !bytes.Contains(quoted, []byte(`\`)) {
		return string(bytes.Trim(quoted, `"`))
	}
	text, _ := jsontext.AppendUnquote(nil, quoted) // Despite its error, it returns what comes before the cut.
	return string(text)
}

// content joins the parts as vLLM does, and shortens the result.
func (m message) content(most int) string {
	var parts []string
	for size := 0; len(parts) < len(m.parts) && size-1 <= most; size += len(parts[len(parts)-1]) + 1 {
		parts = append(parts, unquote(m.parts[len(parts)], most))
	}
	return shorten(strings.Join(parts, "\n"), most)
}

// count takes the system message's cells first, and then the contents.
func (c *conversation) count() int { return len(c.cells) + len(c.messages) }

func (c *conversation) size(e *Encoder, most caps) int {
	bytes := turnsSize(e.lead, c.cells.capped(most))
	for i, m := range c.messages {
		bytes += min(m.size, most(len(c.cells)+i))
	}
	return bytes
}

func (c *conversation) render(e *Encoder, most caps) (string, []tokenizer.Span, error) {
	messages := slices.Grow(e.fillTurns(e.lead, c.cells.capped(most)), len(c.messages))
	for i, m := range c.messages {
		shown := chat.Message{Role: m.role, Content: m.content(most(len(c.cells) + i)), Fields: m.fields}
		if shown.Content != "" {
			shown.Data = []tokenizer.Span{{End: len(shown.Content)}}
		}
		messages = append(messages, shown)
	}
	return e.chat.Render(messages, c.args)
}
