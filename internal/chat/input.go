package chat

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/ardanlabs/jinja"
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
var notVariables = []string{"messages", "chat_template", "continue_final_message"}

// A reader turns the input of a template into the engine's values.
type reader struct {
	extent
	data bool // its strings are data
}

func (in *reader) count() {
	if in.values++; in.values > MaxValues {
		fail("there are more than %d JSON values", MaxValues)
	}
}

func (in *reader) string(s string) string {
	if in.bytes += len(s); in.data {
		return asData(s)
	}
	return s
}

func (in *reader) message(m Message) (v value, err error) {
	defer catch(&err)
	v = jinja.NewDict()
	d := v.AsDict()
	in.count()
	for _, f := range m.Fields {
		if f.Name == "role" || f.Name == "content" {
			d.Set(f.Name, value{})
		} else {
			in.member(d, jsontext.NewDecoder(bytes.NewBuffer(f.Value)), f.Name, false)
		}
	}
	in.count()
	if m.Added || slices.Contains(roles, m.Role) {
		d.Set("role", jinja.NewString(m.Role))
	} else {
		d.Set("role", jinja.NewString(in.string(m.Role)))
	}
	in.count()
	in.bytes += len(m.Content)
	content := jinja.NewString(traced{m.Content, m.Data}.whole())
	if m.AsParts {
		part := jinja.NewDict()
		part.AsDict().Set("type", jinja.NewString("text"))
		part.AsDict().Set("text", content)
		content = jinja.NewList([]value{part})
	}
	d.Set("content", content)
	return v, nil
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
	args := in.value(jsontext.NewDecoder(bytes.NewBuffer(object)), true).AsDict()
	for _, key := range args.Keys {
		name := trace(key).text
		if slices.Contains(notVariables, name) {
			refuse("setting %q", name)
		}
		vars[variable(name)], names = args.Data[name], append(names, name)
	}
	return names, nil
}

// member leaves a null out unless nulls is set, since that is how a Parquet struct
// spells a field that it lacks. In the arguments of a tool call a null is meant.
func (in *reader) member(d *jinja.Dict, dec *jsontext.Decoder, key string, nulls bool) {
	if v := in.value(dec, nulls || key == "arguments"); nulls || !v.IsNone() {
		d.Keys, d.Data[key] = append(d.Keys, in.string(key)), v
	}
}

// value keeps the order of keys, which templates print.
func (in *reader) value(dec *jsontext.Decoder, nulls bool) value {
	if in.count(); dec.StackDepth() > maxDepth {
		fail("values are nested more than %d deep", maxDepth)
	}
	switch t := must(dec.ReadToken()); t.Kind() {
	case 'n':
		return jinja.None()
	case 't', 'f':
		return jinja.NewBool(t.Bool())
	case '"':
		return jinja.NewString(in.string(t.String()))
	case '0':
		return number(t.String())
	case '[':
		var items []value
		for dec.PeekKind() != ']' {
			items = append(items, in.value(dec, nulls))
		}
		must(dec.ReadToken())
		return jinja.NewList(items)
	}
	d := jinja.NewDict()
	for dec.PeekKind() != '}' {
		in.member(d.AsDict(), dec, must(dec.ReadToken()).String(), nulls)
	}
	must(dec.ReadToken())
	return d
}

func number(text string) value {
	if n, err := strconv.ParseInt(text, 10, 64); err == nil {
		return jinja.NewInt(n)
	}
	x, _ := strconv.ParseFloat(text, 64) // a JSON number can only be out of range
	if math.IsInf(x, 0) || !strings.ContainsAny(text, ".eE") {
		panic(failure{excerpt.Add(fmt.Errorf("a number of more than 64 bits is not supported: %w", errors.ErrUnsupported), text)})
	}
	return jinja.NewFloat(x)
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(failure{err})
	}
	return v
}
