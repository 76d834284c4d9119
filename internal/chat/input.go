package chat

import (
	"bytes"
	"errors"
	"fmt"
	"slices"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/sluice/sluice/internal/excerpt"
	"github.com/sluice/sluice/internal/tokenizer"
)

// MaxValues bounds the JSON values of one conversation, or of the options. A
// message is three: itself, its role and its content.
const MaxValues = 1 << 16

// A Message is one turn of a conversation.
type Message struct {
	Role, Content string
	// Data is the parts of Content that are data, in order and none empty.
	Data []tokenizer.Span
	// Fields, if set, gives the other fields, which are all data, and the order.
	// The values that it has for "role" and "content" are not read.
	Fields []Field
	// AsParts gives the template the content as a list of one part, of the type "text".
	AsParts bool
	// Added says that the message is not one of a row's list, so that errors do not
	// count it and its role is not data.
	Added bool
}

func (m Message) hasData() bool { return len(m.Data)+len(m.Fields) > 0 }

// A Field is a name and a JSON value.
type Field struct {
	Name  string
	Value []byte
}

// roles are not data: a template may spell a control token with one, as in
// '<|' + role + '|>', and choosing among them is what a role is for.
var roles = []string{"system", "developer", "user", "assistant", "tool", "function"}

// notVariables are the names that transformers takes for itself, and does not hand to the template.
var notVariables = []string{"messages", templateKey, "continue_final_message"}

// A reader turns the input of a template into values, and measures it.
type reader struct {
	extent
	// data says that the strings that it reads are data.
	data bool
}

func (in *reader) count() {
	in.values++
	if in.values > MaxValues {
		fail("there are more than %d JSON values", MaxValues)
	}
}

func (in *reader) string(s string) string {
	in.bytes += len(s)
	if in.data {
		return asData(s)
	}
	return s
}

func (in *reader) message(m Message, number int) (d *dict, err error) {
	defer catch(&err)
	d = newDict()
	d.isMessage, d.number = true, number
	in.count()
	for _, f := range m.Fields {
		if f.Name == "role" || f.Name == "content" {
			d.put(f.Name, f.Name, nil)
		} else {
			in.member(d, jsontext.NewDecoder(bytes.NewBuffer(f.Value)), f.Name, false)
		}
	}
	in.count()
	role := m.Role
	if !m.Added && !slices.Contains(roles, role) {
		role = in.string(role)
	}
	d.put("role", "role", role)
	in.count()
	in.bytes += len(m.Content)
	var content value = traced{m.Content, m.Data}.whole()
	if m.AsParts {
		part := newDict()
		part.put("type", "type", "text")
		part.put("text", "text", content)
		content = list([]value{part})
	}
	d.put("content", "content", content)
	return d, nil
}

// aliasReasoning gives a message's reasoning the two names under which templates look for it, whichever of its
// three names it came with. The keys are in the order that transformers gives them.
func aliasReasoning(message *dict) {
	for _, name := range []string{"reasoning_content", "thinking", "reasoning"} {
		reasoning, found := message.values[name]
		if !found {
			continue
		}
		message.put("reasoning_content", "reasoning_content", reasoning)
		if _, found := message.values["thinking"]; !found {
			message.values["thinking"] = reasoning
		}
		isThinking := func(key value) bool { return trace(bracketed(key)).text == "thinking" }
		message.keys = slices.Insert(slices.DeleteFunc(message.keys, isThinking), 0, value("thinking"))
		return
	}
}

// variables reads a JSON object, if there is one, into vars, and returns its names.
func (in *reader) variables(object jsontext.Value, vars map[string]value) (names []string, err error) {
	defer catch(&err)
	if len(object) == 0 {
		return nil, nil
	}
	if object.Kind() != '{' || !object.IsValid() {
		return nil, excerpt.Add(errors.New("they are not a JSON object with each name once"), []byte(object))
	}
	args := in.value(jsontext.NewDecoder(bytes.NewBuffer(object)), true).(*dict)
	for _, key := range args.keys {
		name := trace(key.(string)).text
		if slices.Contains(notVariables, name) {
			refuse("setting %q", name)
		}
		vars[name] = args.values[name]
		names = append(names, name)
	}
	return names, nil
}

// member leaves a null out unless nulls is set, since that is how a Parquet struct
// spells a field that it lacks. In the arguments of a tool call a null is meant.
func (in *reader) member(d *dict, dec *jsontext.Decoder, key string, nulls bool) {
	if v := in.value(dec, nulls || key == "arguments"); nulls || !absent(v) {
		d.put(in.string(key), key, v)
	}
}

// value keeps the order of keys, which templates print.
func (in *reader) value(dec *jsontext.Decoder, nulls bool) value {
	in.count()
	if dec.StackDepth() > maxDepth {
		fail("values are nested more than %d deep", maxDepth)
	}
	switch t := must(dec.ReadToken()); t.Kind() {
	case 'n':
		return none{}
	case 't', 'f':
		return t.Bool()
	case '"':
		return in.string(t.String())
	case '0':
		n, ok := parseNumber(t.String())
		if !ok {
			err := fmt.Errorf("a number of more than 64 bits is not supported: %w", errors.ErrUnsupported)
			panic(failure{excerpt.Add(err, t.String())})
		}
		return n
	case '[':
		var items []value
		for dec.PeekKind() != ']' {
			items = append(items, in.value(dec, nulls))
		}
		must(dec.ReadToken())
		return list(items)
	}
	d := newDict()
	for dec.PeekKind() != '}' {
		in.member(d, dec, must(dec.ReadToken()).String(), nulls)
	}
	must(dec.ReadToken())
	return d
}
