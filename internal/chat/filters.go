package chat

import (
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// filter is "v | name(c)".
func (r *run) filter(name string, v value, c call) value {
	switch name {
	case "trim":
		return r.stringMethod(bracketed(r.softString(v)), "strip", c)
	case "upper", "lower", "capitalize":
		return r.stringMethod(bracketed(r.softString(v)), name, c)
	case "replace":
		a := c.bind(name, "old", "new", "count")
		return r.replace(r.read(r.str(v)), r.text(a[0]), bracketed(a[1]), integerOr(a[2], -1))
	case "indent":
		a := c.bind(name, "width", "first", "blank")
		return r.indent(r.read(bracketed(v)), r.padding(a[0]), truthy(a[1]), truthy(a[2]))
	case "default", "d":
		a := c.bindAny(name, "default_value", "boolean")
		if v != nil && (truthy(v) || !truthy(a[1])) {
			return v
		}
		if len(c.args) == 0 && !slices.Contains(c.names, "default_value") {
			return ""
		}
		return a[0]
	case "join":
		a := c.bind(name, "d", "attribute")
		return r.join(r.iterate(v), r.str(a[0]), func(item value) string { return r.str(r.follow(item, a[1])) })
	case "tojson":
		return r.toJSON(v, c)
	case "map":
		return r.mapItems(v, c)
	case "select", "reject", "selectattr", "rejectattr":
		return r.selectItems(v, c, strings.HasPrefix(name, "select"), strings.HasSuffix(name, "attr"))
	case "sort":
		a := c.bind(name, "reverse", "case_sensitive", "attribute")
		return list(r.sorted(r.iterate(v), a[2], truthy(a[1]), truthy(a[0])))
	case "min", "max":
		a := c.bind(name, "case_sensitive", "attribute")
		return itemAt(r.sorted(r.iterate(v), a[1], truthy(a[0]), name == "max"), 0)
	case "sum":
		path := c.bind(name, "attribute")[0]
		var total value = 0
		for _, item := range r.iterate(v) {
			r.work(1)
			// How floats are added up depends on the version of Python.
			total = arithmetic("+", total, integer(r.follow(item, path)))
		}
		return total
	case "dictsort":
		return list(r.sorted(r.pairs(v), 0, truthy(c.bind(name, "case_sensitive")[0]), false))
	}
	if len(c.args)+len(c.names) > 0 {
		c.bind("the filter " + name)
	}
	return r.plainFilter(name, v)
}

// plainFilter holds the filters without arguments.
func (r *run) plainFilter(name string, v value) value {
	switch name {
	case "string":
		return r.softString(v)
	case "safe":
		return markup(r.str(v))
	case "escape", "e":
		return markup(r.escaped(v))
	case "title":
		return r.recase(r.read(r.str(v)), titleFilter)
	case "length", "count":
		return r.length(v)
	case "int":
		return r.toInt(v)
	case "float":
		return r.toFloat(v)
	case "abs":
		return signed(math.Signbit(float(want(v, anyNumber))), v)
	case "list":
		return list(r.iterate(v))
	case "first":
		return itemAt(r.iterate(v), 0)
	case "last":
		if is(v, kindGenerator) {
			fail("the filter last needs a list: put the filter list before it")
		}
		return r.index(list(r.iterate(v)), -1)
	case "reverse":
		return r.reversed(v)
	case "items":
		if v == nil {
			return generator(nil)
		}
		return generator(r.pairs(v))
	case "unique":
		var kept []value
		for _, item := range r.iterate(v) {
			if !slices.ContainsFunc(kept, func(k value) bool { return r.equal(r.folded(k), r.folded(item)) }) {
				kept = append(kept, item)
			}
		}
		return generator(kept)
	}
	refuse("the filter %.40s", name)
	return nil
}

// softString is str, except that markup stays markup.
func (r *run) softString(v value) value {
	if is(v, anyText) {
		return v
	}
	return r.str(v)
}

func (r *run) toInt(v value) int {
	if is(v, kindInt|kindBool) {
		return integer(v)
	}
	if is(v, anyText) {
		if n, err := strconv.Atoi(strings.TrimSpace(r.text(v))); err == nil {
			return n
		}
	}
	x := r.toFloat(v)
	if x <= -1<<63 || x >= 1<<63 {
		refuse("an integer of more than 64 bits")
	}
	return int(x)
}

var (
	decimal = regexp.MustCompile(`^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$`)
	// Python reads more texts as numbers than decimal does, but only ones that match this.
	maybeNumber = regexp.MustCompile(`\p{Nd}|(?i)^\W*(inf|infinity|nan)\W*$`)
)

// toFloat gives 0 for what is not a number, as Jinja2 does.
func (r *run) toFloat(v value) float64 {
	if is(want(v, anyKey), anyNumber) {
		return float(v)
	}
	text := strings.TrimSpace(r.read(r.str(v)).text)
	r.work(len(text))
	if !maybeNumber.MatchString(text) {
		return 0
	}
	x, err := strconv.ParseFloat(text, 64)
	if err != nil || !decimal.MatchString(text) {
		refuse("reading %.20q as a number", text)
	}
	return x
}

func (r *run) reversed(v value) value {
	items := slices.Clone(r.iterate(v))
	slices.Reverse(items)
	switch kindOf(v) {
	case kindString:
		return r.join(items, "", bracketed)
	case kindGenerator:
		return list(items)
	}
	return generator(items)
}

// follow looks up a dotted path such as "function.name".
func (r *run) follow(v, path value) value {
	if absent(path) {
		return v
	}
	for part := range strings.SplitSeq(r.read(r.str(path)).text, ".") {
		r.work(1)
		if n, err := strconv.ParseUint(part, 10, 31); err == nil {
			v = r.item(v, int(n))
		} else {
			v = r.member(v, part)
		}
	}
	return v
}

// itemsOf is iterate for the filters that take any false value as empty.
func (r *run) itemsOf(v value) []value {
	if !truthy(v) {
		return nil
	}
	return r.iterate(v)
}

func (r *run) mapItems(v value, c call) value {
	defer r.descend()()
	var out []value
	for _, item := range r.itemsOf(v) {
		r.work(1 + len(c.args) + len(c.names))
		if len(c.args) > 0 {
			item = r.filter(r.text(c.args[0]), item, c.rest())
		} else {
			a := c.bind("map", "attribute", "default")
			item = r.follow(item, want(a[0], kindString|kindInt))
			if item == nil && !absent(a[1]) {
				item = a[1]
			}
		}
		out = append(out, r.paid(item))
	}
	return generator(out)
}

func (r *run) selectItems(v value, c call, keep, byAttribute bool) value {
	var path value
	if byAttribute {
		if len(c.args) == 0 {
			fail("selectattr and rejectattr need the name of an attribute")
		}
		path, c = c.args[0], c.rest()
	}
	var out []value
	for _, item := range r.itemsOf(v) {
		r.work(1)
		subject := r.follow(item, path)
		passes := truthy(subject)
		if len(c.args) > 0 {
			passes = r.test(r.text(c.args[0]), subject, c.rest())
		}
		if passes == keep {
			out = append(out, item)
		}
	}
	return generator(out)
}

// folded puts a string in lower case, for the filters that ignore case.
func (r *run) folded(v value) value {
	if is(v, anyText) {
		return r.paid(r.recase(traced{text: r.text(v)}, "lower"))
	}
	return v
}

// sorted keeps equal items in their order, in reverse too.
func (r *run) sorted(items []value, path value, caseSensitive, reverse bool) []value {
	key := func(item value) value {
		if caseSensitive {
			return r.follow(item, path)
		}
		return r.folded(r.follow(item, path))
	}
	return slices.SortedStableFunc(slices.Values(items), func(a, b value) int {
		r.work(1)
		if reverse {
			a, b = b, a
		}
		return r.compare(key(a), key(b))
	})
}
