package chat

import (
	"slices"
	"strings"
	"unicode/utf8"
)

// methodNames holds Python's methods, implemented here or not, because a method counts as defined and hides a key of
// the same name. Jinja2's sandbox hides the ones that change a value.
var methodNames = map[kind][]string{
	kindDict:  {"copy", "fromkeys", "get", "items", "keys", "values"},
	kindList:  {"copy", "count", "index"},
	kindTuple: {"count", "index"},
	kindString: strings.Fields(`capitalize casefold center count encode endswith expandtabs find format format_map
		index isalnum isalpha isascii isdecimal isdigit isidentifier islower isnumeric isprintable isspace istitle
		isupper join ljust lower lstrip maketrans partition removeprefix removesuffix replace rfind rindex rjust
		rpartition rsplit rstrip split splitlines startswith strip swapcase title translate upper zfill`),
}

// method returns v's method of that name, or undefined.
func (r *run) method(v value, name string) value {
	if !slices.Contains(methodNames[kindOf(v)], name) {
		return nil
	}
	r.allocate(1, bytesPerFunction)
	return function(func(r *run, c call) value {
		switch v := v.(type) {
		case string:
			return r.stringMethod(v, name, c)
		case *dict:
			return r.dictMethod(v, name, c)
		}
		refuse("the method %s.%s", kindOf(v), name)
		return nil
	})
}

func (r *run) dictMethod(d *dict, name string, c call) value {
	var items []value
	switch name {
	case "get":
		a := c.bindAny(name, "key", "default")
		if found, ok := r.lookUp(d, r.hash(a[0])); ok {
			return found
		}
		if len(c.args) < 2 {
			return none{}
		}
		return a[1]
	case "items":
		items = r.pairs(d)
	case "keys":
		items = d.keys
	case "values":
		for _, key := range d.keys {
			items = append(items, r.at(d, key))
		}
	default:
		refuse("the method dict.%s", name)
	}
	c.bind(name)
	return &sequence{kind: kindView, items: items}
}

func (r *run) stringMethod(s, name string, c call) value {
	t := r.read(s)
	switch name {
	case "strip", "lstrip", "rstrip":
		return r.strip(t, c.bind(name, "chars")[0], name != "rstrip", name != "lstrip")
	case "startswith":
		return r.hasAffix(t.text, c.bind(name, "affix")[0], strings.HasPrefix)
	case "endswith":
		return r.hasAffix(t.text, c.bind(name, "affix")[0], strings.HasSuffix)
	case "split", "rsplit":
		a := c.bind(name, "sep", "maxsplit")
		if absent(a[0]) {
			return list(r.words(t, times(a[1])))
		}
		return list(r.split(t, r.text(a[0]), times(a[1]), name == "rsplit"))
	case "replace":
		a := c.bind(name, "old", "new", "count")
		return r.replace(t, r.text(a[0]), bracketed(a[1]), times(a[2]))
	case "join":
		return r.join(r.iterate(c.bind(name, "iterable")[0]), s, bracketed)
	case "format":
		return r.format(t, c)
	case "count":
		n := strings.Count(t.text, r.text(c.bind(name, "sub")[0]))
		r.work(n / 16)
		return n
	case "find":
		return position(t.text, strings.Index(t.text, r.text(c.bind(name, "sub")[0])))
	case "rfind":
		return position(t.text, strings.LastIndex(t.text, r.text(c.bind(name, "sub")[0])))
	case "upper", "lower", "capitalize", "title":
		c.bind(name)
		return r.recase(t, name)
	}
	refuse("the method str.%s", name)
	return nil
}

// times reads how often a method may cut or replace, for which Python takes no None.
func times(v value) int { return integerOr(want(v, kindInt|kindBool|kindUndefined), -1) }

// position turns the offset of a byte into that of its character, and leaves -1 as it is.
func position(s string, offset int) int {
	if offset < 0 {
		return offset
	}
	return utf8.RuneCountInString(s[:offset])
}

func (r *run) hasAffix(s string, affixes value, has func(s, affix string) bool) bool {
	choices := []value{want(affixes, anyText|kindTuple)}
	if is(affixes, kindTuple) {
		choices = r.iterate(affixes)
	}
	return slices.ContainsFunc(choices, func(affix value) bool {
		r.work(1)
		return has(s, r.text(affix))
	})
}
