package chat

import (
	"cmp"
	"slices"
	"strings"
)

// typeTests gives the types that pass each test. Jinja2's undefined value has the methods that several look for.
var typeTests = map[string]kind{
	"defined":   ^kindUndefined,
	"undefined": kindUndefined,
	"none":      kindNone,
	"boolean":   kindBool,
	"integer":   kindInt,
	"float":     kindFloat,
	"number":    anyNumber,
	"string":    anyText,
	"mapping":   kindDict,
	"callable":  kindFunction | kindUndefined,
	"sequence":  anyIndexed | kindMarkup | kindDict | kindUndefined,
	"iterable":  anySized | kindMarkup | kindGenerator,
}

// test is "v is name(c)".
func (r *run) test(name string, v value, c call) bool {
	if k, ok := typeTests[name]; ok {
		c.bind(name)
		return is(v, k)
	}
	switch name {
	case "true", "false":
		c.bind(name)
		return v == (name == "true")
	case "odd", "even":
		c.bind(name)
		return (integer(v)%2 == 0) == (name == "even")
	}
	// Of the operators, only "not in" is not also the name of a test.
	if len(c.args) != 1 || len(c.names) > 0 || name == "not in" {
		refuse("the test %.40s with %d arguments", name, len(c.args))
	}
	return r.relate(name, v, c.args[0])
}

// relate applies an operator of comparison, or a test of one argument.
func (r *run) relate(name string, a, b value) bool {
	switch name {
	case "==", "eq", "equalto":
		return r.equal(a, b)
	case "!=", "ne":
		return !r.equal(a, b)
	case "<", "lt", "lessthan":
		return r.compare(a, b) < 0
	case "<=", "le":
		return r.compare(a, b) <= 0
	case ">", "gt", "greaterthan":
		return r.compare(a, b) > 0
	case ">=", "ge":
		return r.compare(a, b) >= 0
	case "in":
		return r.contains(b, a)
	case "not in":
		return !r.contains(b, a)
	case "divisibleby":
		return r.equal(r.binary("%", a, b), 0)
	case "sameas":
		return a == want(b, kindBool|kindNone)
	}
	refuse("the test %.40s", name)
	return false
}

func (r *run) contains(container, v value) bool {
	if is(container, anyText) {
		return strings.Contains(r.text(container), r.text(v))
	}
	if d, ok := container.(*dict); ok {
		_, found := r.lookUp(d, r.hash(v))
		return found
	}
	return slices.ContainsFunc(r.iterate(container), func(item value) bool { return r.equal(v, item) })
}

func (r *run) equal(a, b value) bool {
	defer r.descend()()
	switch {
	case is(a, anyText) && is(b, anyText):
		return r.text(a) == r.text(b)
	case is(a, anyNumber) && is(b, anyNumber):
		return r.compare(a, b) == 0
	case kindOf(a) != kindOf(b):
		return false
	case is(a, kindList|kindTuple|kindRange):
		return slices.EqualFunc(r.iterate(a), r.iterate(b), r.equal)
	case is(a, kindDict):
		x, y := a.(*dict), b.(*dict)
		differs := func(key value) bool {
			other, found := y.values[r.hash(key)]
			return !found || !r.equal(r.at(x, key), other)
		}
		return len(x.keys) == len(y.keys) && !slices.ContainsFunc(x.keys, differs)
	}
	return want(a, kindNone|kindUndefined) == b
}

// compare orders two values, as [cmp.Compare] does.
func (r *run) compare(a, b value) int {
	switch {
	case is(a, kindInt|kindBool) && is(b, kindInt|kindBool):
		return cmp.Compare(integer(a), integer(b))
	case is(a, anyNumber) && is(b, anyNumber):
		return cmp.Compare(float(a), float(b))
	case is(a, anyText) && is(b, anyText):
		return strings.Compare(r.text(a), r.text(b))
	case is(a, kindList|kindTuple) && kindOf(a) == kindOf(b):
		defer r.descend()()
		return slices.CompareFunc(r.iterate(a), r.iterate(b), func(x, y value) int {
			if r.equal(x, y) {
				return 0
			}
			return r.compare(x, y)
		})
	}
	refuse("ordering %s and %s", kindOf(a), kindOf(b))
	return 0
}
