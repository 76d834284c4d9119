// Package chat renders a model's Jinja chat template as transformers does.
//
// The engine is ardanlabs/jinja, which is lenient where Jinja2 is strict and
// differs from it without saying so: in white space control, string escapes,
// operator precedence, loop scopes and most filters. So a template is first
// rewritten. The engine runs the statements, and each operator, filter, test and
// method becomes a call back into this package, which either gives Python's
// answer or fails. The same calls meter the work, so no template runs for ever,
// and follow the text that came from a row, so that the caller knows where it
// ends up however the template cuts, quotes or respells it.
//
// A [Template] never changes once loaded and may be rendered concurrently.
// Rendering does not block, so there is nothing to cancel.
package chat

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/ardanlabs/jinja"

	"github.com/sluice/sluice/internal/excerpt"
	"github.com/sluice/sluice/internal/tokenizer"
)

// Options are the values that a template sees besides the messages.
type Options struct {
	// Tokens holds bos_token and the other named tokens.
	Tokens map[string]string
	// Args, if set, is a JSON object of further variables, such as
	// {"enable_thinking": false}. They take precedence over the tokens. A name
	// that the template never reads is refused.
	Args json.RawMessage
	// Defaults is like Args, which go over it, but any of its names may be unread.
	Defaults json.RawMessage
	// Now is the time that strftime_now reports. Zero means the time of loading.
	Now time.Time
	// Legacy accepts the Args that a job with a record of version 1 began with.
	Legacy bool
}

// Template is a compiled chat template.
type Template struct {
	file     string
	compiled *jinja.Template
	program
	control []string
	// leavesTools says that transformers takes another template when it is given tools.
	leavesTools bool

	vars    map[string]jinja.Value
	varSize extent
	now     time.Time
}

// Load compiles the template that [ReadSource] finds.
func Load(files fs.FS, o Options) (*Template, error) {
	source, err := ReadSource(files)
	if err != nil {
		return nil, err
	}
	t, err := compile(source.Text, o)
	if err == nil {
		t.file, t.control, t.leavesTools = source.file, source.control, source.leavesTools && !o.Legacy
		err = t.checkFlags(o.Args)
	}
	if err != nil {
		return nil, fmt.Errorf("chat template in %s: %w", source.file, err)
	}
	return t, nil
}

func compile(source string, o Options) (t *Template, err error) {
	defer catch(&err)
	t = &Template{now: cmp.Or(o.Now, time.Now())}
	t.vars = map[string]jinja.Value{
		variable("add_generation_prompt"): jinja.NewBool(true),
		variable("tools"):                 jinja.None(),
		variable("documents"):             jinja.None(),
	}
	for name, token := range o.Tokens {
		t.vars[variable(name)] = jinja.NewString(token)
	}
	var in reader
	for _, args := range []json.RawMessage{o.Defaults, o.Args} {
		if _, err := in.variables([]byte(args), t.vars); err != nil {
			return nil, fmt.Errorf("template arguments: %w", err)
		}
	}
	t.varSize = in.extent
	source, t.program = rewrite(source)
	t.vars[literalsName] = jinja.NewList(t.literals)
	t.compiled, err = jinja.Compile(source)
	return t, err
}

// checkFlags refuses an argument for all rows that would do nothing.
func (t *Template) checkFlags(args []byte) error {
	name, found, err := t.unread(args)
	if found && err == nil {
		return fmt.Errorf("it never reads a variable %q, so --template-arg %s would do nothing: check the spelling, or drop it", name, name)
	}
	return err
}

// CheckArgs refuses an argument of one row that would do nothing.
func (t *Template) CheckArgs(args []byte) error {
	name, found, err := t.unread(args)
	if found && err == nil {
		err = excerpt.Add(errors.New("the template never reads one of them: drop it, or correct its name"), name)
	}
	if err != nil {
		return fmt.Errorf("template arguments: %w", err)
	}
	return nil
}

// unread finds the first name of a JSON object that the template never reads.
func (t *Template) unread(args []byte) (name string, found bool, err error) {
	vars := map[string]value{}
	names, err := new(reader).variables(args, vars)
	for _, name := range names {
		if name == "tools" && t.leavesTools && !vars[variable(name)].IsNone() {
			return "", false, errors.New(`the model has a separate template for tools, named "tool_use", which is not supported`)
		}
		if !t.reads[name] {
			return name, true, nil
		}
	}
	return "", false, err
}

// Has reports whether text is one of the template's own strings, as is a role that it has a branch for.
func (t *Template) Has(text string) bool {
	return slices.ContainsFunc(t.literals, func(v jinja.Value) bool { return v.AsString() == text })
}

// Timed reports whether the template can read the time.
func (t *Template) Timed() bool { return t.reads["strftime_now"] }

// Render returns apply_chat_template(messages, add_generation_prompt=True,
// tokenize=False), and the spans of it that were made from data. No message's
// text is evaluated.
//
// Errors count from 1 the messages that are not Added.
// args, unless empty, is a JSON object of variables that go over Options.Args.
// Its strings are data. An error has no data, except in its excerpt.
func (t *Template) Render(messages []Message, args []byte) (text string, data []tokenizer.Span, err error) {
	in := reader{data: true}
	r := &run{template: t, types: map[any]string{}, numbers: make(map[*jinja.Dict]int, len(messages)+1)}
	list, number := make([]value, len(messages)), 0
	for i, m := range messages {
		if !m.Added {
			number++
		}
		if list[i], err = in.message(m); err != nil {
			return "", nil, fmt.Errorf("message %d: %w", number, err)
		}
		r.numbers[list[i].AsDict()] = number
	}
	vars := r.globals()
	maps.Copy(vars, t.vars)
	if _, err := in.variables(args, vars); err != nil {
		return "", nil, fmt.Errorf("template arguments: %w", err)
	}
	vars[variable("messages")] = jinja.NewList(list)
	r.budget = newBudget(extent{t.varSize.bytes + in.bytes, t.varSize.values + in.values})
	if text, err = t.execute(vars); err != nil {
		// Numbers are not traced, so any message that is put together may hold data.
		if !errors.As(err, new(fixedError)) && (len(args) > 0 || slices.ContainsFunc(messages, Message.hasData)) {
			err = excerpt.Add(errors.New("it fails on this row"), err.Error())
		}
		if r.reading > 0 && number > 1 {
			err = fmt.Errorf("at message %d: %w", r.reading, err)
		}
		return "", nil, fmt.Errorf("chat template in %s: %w", t.file, err)
	}
	out := trace(text)
	return out.text, out.data, nil
}

func (t *Template) execute(vars map[string]jinja.Value) (text string, err error) {
	defer catch(&err)
	return t.compiled.RenderValues(vars)
}

// IsControl reports whether an added token gives a conversation its structure:
// the config lists it in chat_control_tokens or, without such a list, the
// template writes it. Many models do not mark these tokens as special.
func (t *Template) IsControl(token string) bool {
	if t.control != nil {
		return slices.Contains(t.control, token)
	}
	return strings.TrimFunc(token, isSpace) != "" &&
		slices.ContainsFunc(t.literals, func(v jinja.Value) bool { return strings.Contains(v.AsString(), token) })
}

// failure is the panic with which the rewriter and the operations give up. It
// unwinds through the engine and never leaves this package.
type failure struct{ error }

// A fixedError has a message that is the same for every row.
type fixedError struct{ error }

func fail(format string, args ...any) {
	err := fmt.Errorf(format, args...)
	if len(args) == 0 {
		err = fixedError{err}
	}
	panic(failure{err})
}

// refuse fails on what Jinja2 can do and this package cannot.
func refuse(format string, args ...any) {
	fail("%s is not supported: %w", fmt.Sprintf(format, args...), errors.ErrUnsupported)
}

func catch(err *error) {
	switch p := recover().(type) {
	case nil:
	case failure:
		*err = p.error
	default:
		panic(p)
	}
}
