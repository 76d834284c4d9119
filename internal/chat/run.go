package chat

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/ardanlabs/jinja"
)

type value = jinja.Value

// run is the state of one rendering.
type run struct {
	budget
	template *Template
	// The engine has one kind of list and one of dict. This holds the Python type
	// of the *jinja.List and *jinja.Dict values that stand for something else.
	types map[any]string
	// An error is laid at the message that the template last looked into.
	numbers map[*jinja.Dict]int
	reading int
}

// operate is what the rewritten template calls.
func (r *run) operate(args []value, _ map[string]value) (value, error) {
	r.work(len(args) / 8)
	// These mostly return what exists, and pay for themselves when they do not.
	switch a := args[1:]; args[0].AsString() {
	case "attribute":
		return r.attribute(a[0], a[1].AsString()), nil
	case "item":
		return r.item(a[0], a[1]), nil
	case "slice":
		return r.slice(a[0], a[1], a[2], a[3]), nil
	case "iterate":
		return jinja.NewList(r.iterate(a[0])), nil
	case "work":
		r.work(int(a[0].AsInt()))
		return jinja.NewString(""), nil
	}
	return r.paid(r.operation(args[0].AsString(), args[1:])), nil
}

func (r *run) operation(name string, a []value) value {
	switch name {
	case "str":
		return jinja.NewString(r.str(a[0]))
	case "binary":
		return r.binary(a[0].AsString(), a[1], a[2])
	case "sign":
		return r.binary("*", jinja.NewInt(map[string]int64{"+": 1, "-": -1}[a[0].AsString()]), r.want(a[1], "int", "float"))
	case "test":
		return jinja.NewBool(r.test(a[0].AsString(), a[1], newCall(a[2:])))
	case "filter":
		return r.filter(a[0].AsString(), a[1], newCall(a[2:]))
	case "call":
		return invoke(r.want(a[0], "function"), a[1:]...)
	case "list":
		return jinja.NewList(a)
	case "tuple":
		return r.typed("tuple", a)
	case "dict":
		return r.dict(a)
	case "unpack":
		items := r.iterate(a[0])
		if len(items) != int(a[1].AsInt()) {
			fail("cannot unpack %d values into %d names", len(items), a[1].AsInt())
		}
		return jinja.NewList(items)
	case "assign":
		namespace := r.want(a[0], "namespace").AsDict()
		if !namespace.Has(a[1].AsString()) {
			r.allocate(1, bytesPerEntry)
		}
		namespace.Set(a[1].AsString(), a[2])
		return jinja.NewString("")
	case "macro":
		return r.macro(a[0], a[1:])
	}
	panic("chat: no operation " + name)
}

func (r *run) dict(pairs []value) value {
	d := jinja.NewDict()
	for pair := range slices.Chunk(pairs, 2) {
		if !pair[0].IsString() {
			refuse("a dict key of type %s", r.typeOf(pair[0]))
		}
		r.set(d.AsDict(), pair[0].AsString(), pair[1])
	}
	return d
}

// A call is the arguments of a function, filter or test.
type call struct {
	args  []value
	named jinja.Dict
}

// newCall reads the list, and perhaps the dict, of rewriter.arguments.
func newCall(parts []value) call {
	c := call{args: parts[0].AsList().Items}
	if len(parts) > 1 {
		c.named = *parts[1].AsDict()
	}
	return c
}

// bind returns one value per parameter, undefined where none was given.
func (c call) bind(function string, params ...string) []value {
	if slices.ContainsFunc(c.args, value.IsUndefined) ||
		slices.ContainsFunc(c.named.Keys, func(name string) bool { return c.named.Data[name].IsUndefined() }) {
		fail("an argument of %s is undefined", function)
	}
	return c.bindAny(function, params...)
}

// bindAny is bind for the functions that accept undefined arguments.
func (c call) bindAny(function string, params ...string) []value {
	if len(c.args) > len(params) {
		refuse("%s with %d arguments", function, len(c.args))
	}
	values := make([]value, len(params))
	copy(values, c.args)
	for _, name := range c.named.Keys {
		i := slices.Index(params, name)
		if i < len(c.args) {
			refuse("the argument %s of %s", name, function)
		}
		values[i] = c.named.Data[name]
	}
	return values
}

func function(body func(call) value) value {
	return jinja.NewCallable("function", func(parts []value, _ map[string]value) (value, error) {
		return body(newCall(parts)), nil
	})
}

func invoke(callable value, args ...value) value {
	return must(callable.AsCallable().Fn(args, nil))
}

func (r *run) macro(body value, names []value) value {
	r.allocate(r.template.bindings, bytesPerEntry) // it keeps its scope alive
	params := make([]string, len(names))
	for i, name := range names {
		params[i] = name.AsString()
	}
	return function(func(c call) value {
		defer r.descend()()
		given := make([]value, len(params))
		for i, param := range params {
			given[i] = jinja.NewBool(i < len(c.args) || c.named.Has(param))
		}
		return invoke(body, append([]value{jinja.NewList(given)}, c.bindAny("a macro", params...)...)...)
	})
}

func (r *run) globals() map[string]value {
	vars := map[string]value{
		operationName: jinja.NewCallable(operationName, r.operate),
		variable("raise_exception"): function(func(c call) value {
			text := r.read(r.str(c.bind("raise_exception", "message")[0])).text
			err := fmt.Errorf("%.1000s", text)
			if r.template.Has(text) {
				err = fixedError{err}
			}
			panic(failure{err})
		}),
		variable("strftime_now"): function(func(c call) value {
			format := r.read(r.bracketed(c.bind("strftime_now", "format")[0]))
			r.allocate(len(format.text), len("Wednesday"))
			text := strftime(r.template.now, format.text)
			if len(format.data) > 0 {
				text = asData(text)
			}
			return jinja.NewString(text)
		}),
		variable("range"): function(r.count),
		variable("dict"):  function(r.newDict),
		variable("namespace"): function(func(c call) value {
			d := r.newDict(c)
			d.AsDict().Set("", value{}) // a namespace is true even when empty
			r.types[d.AsDict()] = "namespace"
			return d
		}),
	}
	for _, name := range []string{"cycler", "joiner", "lipsum"} {
		vars[variable(name)] = refused("the function " + name)
	}
	return vars
}

func refused(what string) value {
	return function(func(call) value {
		refuse("%s", what)
		return value{}
	})
}

func (r *run) newDict(c call) value {
	d := jinja.NewDict()
	sources := []*jinja.Dict{&c.named}
	if from := (call{args: c.args}).bind("dict", "mapping")[0]; len(c.args) > 0 {
		sources = []*jinja.Dict{r.want(from, "dict").AsDict(), &c.named}
	}
	for _, source := range sources {
		for _, key := range source.Keys {
			r.set(d.AsDict(), key, r.at(source, key))
		}
	}
	return d
}

func (r *run) count(c call) value {
	a := c.bind("range", "start", "stop", "step")
	if len(c.args) == 1 {
		a[0], a[1] = jinja.NewInt(0), a[0]
	}
	start, stop, step := r.integer(a[0]), r.integer(a[1]), r.integerOr(a[2], 1)
	if step == 0 {
		fail("the step of a range is zero")
	}
	var items []value
	for i := start; step > 0 && i < stop || step < 0 && i > stop; i += step {
		if items = append(items, jinja.NewInt(int64(i))); len(items) > maxRange {
			fail("a range is longer than %d", maxRange)
		}
	}
	return r.typed("range", items)
}

var timeLayouts = map[string]string{
	"Y": "2006", "y": "06", "m": "01", "-m": "1", "d": "02", "-d": "2", "e": "_2", "j": "002",
	"B": "January", "b": "Jan", "A": "Monday", "a": "Mon", "F": "2006-01-02", "T": "15:04:05",
	"H": "15", "I": "03", "-I": "3", "M": "04", "S": "05", "p": "PM", "%": "%",
	"z": "", "Z": "", // transformers' time has no zone
}

func strftime(now time.Time, format string) string {
	var out strings.Builder
	for {
		before, after, found := strings.Cut(format, "%")
		if out.WriteString(before); !found {
			return out.String()
		}
		n := min(len(after), len(after)-len(strings.TrimPrefix(after, "-"))+1)
		layout, ok := timeLayouts[after[:n]]
		if !ok {
			refuse("the time format %q", "%"+after[:n])
		}
		out.WriteString(now.Format(layout))
		format = after[n:]
	}
}
