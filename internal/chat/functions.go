package chat

import (
	"fmt"
	"slices"
	"strings"
)

// A call is the arguments of a function, filter or test.
type call struct {
	args []value
	// named holds the arguments that were given by keyword, and names their keywords.
	names []string
	named []value
}

// bind returns one value for each parameter, which is undefined where none was given.
func (c call) bind(function string, params ...string) []value {
	if slices.Contains(c.args, nil) || slices.Contains(c.named, nil) {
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
	for i, name := range c.names {
		place := slices.Index(params, name)
		if place < len(c.args) {
			refuse("the argument %s of %s", name, function)
		}
		values[place] = c.named[i]
	}
	return values
}

// rest returns the call without its first argument.
func (c call) rest() call { return call{c.args[1:], c.names, c.named} }

// globals returns the variables that every template starts with.
func globals() map[string]value {
	return map[string]value{
		"add_generation_prompt": true,
		"tools":                 none{},
		"documents":             none{},
		"raise_exception":       function((*run).raiseException),
		"strftime_now":          function((*run).strftimeNow),
		"range":                 function((*run).makeRange),
		"dict":                  function((*run).makeDict),
		"namespace":             function((*run).makeNamespace),
		"cycler":                refused("the function cycler"),
		"joiner":                refused("the function joiner"),
		"lipsum":                refused("the function lipsum"),
	}
}

func refused(what string) function {
	return func(*run, call) value {
		refuse("%s", what)
		return nil
	}
}

func (r *run) raiseException(c call) value {
	text := r.read(r.str(c.bind("raise_exception", "message")[0])).text
	err := fmt.Errorf("%.1000s", text)
	if r.template.Has(text) {
		err = fixedError{err}
	}
	panic(failure{err})
}

func (r *run) makeDict(c call) value {
	d := newDict()
	if from := (call{args: c.args}).bind("dict", "mapping")[0]; from != nil {
		source := want(from, kindDict).(*dict)
		for _, key := range source.keys {
			hash := r.hash(key)
			d.put(key, hash, source.values[hash])
		}
	}
	for i, name := range c.names {
		d.put(name, name, c.named[i])
	}
	return d
}

func (r *run) makeNamespace(c call) value {
	return namespace(r.paid(r.makeDict(c)).(*dict).values)
}

func (r *run) makeRange(c call) value {
	a := c.bind("range", "start", "stop", "step")
	if len(c.args) == 1 {
		a[0], a[1] = 0, a[0]
	}
	start, stop, step := integer(a[0]), integer(a[1]), integerOr(a[2], 1)
	if step == 0 {
		fail("the step of a range is zero")
	}
	var items []value
	for i := start; step > 0 && i < stop || step < 0 && i > stop; i += step {
		if len(items) == maxRange {
			fail("a range is longer than %d", maxRange)
		}
		items = append(items, i)
	}
	return &sequence{kind: kindRange, items: items}
}

// timeLayouts gives Go's layout for each code of strftime. The time that transformers formats has no zone.
var timeLayouts = map[string]string{
	"Y": "2006", "y": "06", "m": "01", "-m": "1", "d": "02", "-d": "2", "e": "_2", "j": "002",
	"B": "January", "b": "Jan", "A": "Monday", "a": "Mon", "F": "2006-01-02", "T": "15:04:05",
	"H": "15", "I": "03", "-I": "3", "M": "04", "S": "05", "p": "PM", "%": "%", "z": "", "Z": "",
}

func (r *run) strftimeNow(c call) value {
	format := r.read(bracketed(c.bind("strftime_now", "format")[0]))
	r.allocate(len(format.text), len("Wednesday"))
	var out strings.Builder
	for rest := format.text; rest != ""; {
		before, after, found := strings.Cut(rest, "%")
		out.WriteString(before)
		if !found {
			break
		}
		size := 1
		if strings.HasPrefix(after, "-") {
			size = 2
		}
		code := after[:min(size, len(after))]
		layout, ok := timeLayouts[code]
		if !ok {
			refuse("the time format %q", "%"+code)
		}
		out.WriteString(r.template.now.Format(layout))
		rest = after[len(code):]
	}
	if len(format.data) > 0 {
		return asData(out.String())
	}
	return out.String()
}
