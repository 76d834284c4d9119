package chat

import (
	"math"
	"slices"
	"strings"
	"unicode/utf8"
)

// A value is a Python object: nil for Jinja2's undefined value, a bool, an int, a float64, a string, or one of the
// types below. A string has brackets round the parts that are data, as trace.go explains.
//
// Only the values that a rendering makes for itself can change, so renderings may share the others.
type value = any

type (
	// none is Python's None.
	none struct{}
	// markup is the result of the safe filter. It escapes the HTML in a string that is added to it.
	markup string
	// A function is a macro, a global function or a bound method.
	function func(*run, call) value
	// A namespace holds the only attributes that a template can assign to.
	namespace map[value]value
)

// A sequence is a list, a tuple, a range, a view of a dict or a generator.
type sequence struct {
	kind  kind
	items []value
	// used says that a generator has been iterated over.
	used bool
}

func list(items []value) value      { return &sequence{kind: kindList, items: items} }
func tuple(items ...value) value    { return &sequence{kind: kindTuple, items: items} }
func generator(items []value) value { return &sequence{kind: kindGenerator, items: items} }

// A dict keeps its keys in order, as a template would write them. Its values are found by [run.hash].
type dict struct {
	keys   []value
	values map[value]value
	// isMessage says that the dict is a message of the conversation, which has this number in errors.
	isMessage bool
	number    int
}

func newDict() *dict { return &dict{values: map[value]value{}} }

// A loop is the variable of that name.
type loop struct {
	items []value
	index int
}

// A kind is a set of Python types.
type kind int

const (
	kindList kind = 1 << iota
	kindTuple
	kindRange
	kindView
	kindGenerator
	kindDict
	kindString
	kindMarkup
	kindInt
	kindFloat
	kindBool
	kindNone
	kindNamespace
	kindLoop
	kindFunction
	kindUndefined

	anyText    = kindString | kindMarkup
	anyNumber  = kindInt | kindFloat | kindBool
	anyKey     = anyText | anyNumber | kindNone
	anyIndexed = kindList | kindTuple | kindRange | kindString
	// Jinja2's undefined value acts as an empty sequence.
	anySized = anyIndexed | kindView | kindDict | kindUndefined
)

var kindNames = strings.Fields(`list tuple range view generator dict str markup int float bool none
	namespace loop function undefined`)

func (k kind) String() string {
	var names []string
	for i, name := range kindNames {
		if k&(1<<i) != 0 {
			names = append(names, name)
		}
	}
	return strings.Join(names, " or ")
}

func kindOf(v value) kind {
	switch v := v.(type) {
	case string:
		return kindString
	case *sequence:
		return v.kind
	case *dict:
		return kindDict
	case markup:
		return kindMarkup
	case int:
		return kindInt
	case float64:
		return kindFloat
	case bool:
		return kindBool
	case none:
		return kindNone
	case namespace:
		return kindNamespace
	case *loop:
		return kindLoop
	case function:
		return kindFunction
	}
	return kindUndefined
}

func is(v value, k kind) bool { return kindOf(v)&k != 0 }

func absent(v value) bool { return is(v, kindUndefined|kindNone) }

// want returns v, or fails if it is not of the kind.
func want(v value, k kind) value {
	if !is(v, k) {
		fail("found a value of type %s, want %s", kindOf(v), k)
	}
	return v
}

func truthy(v value) bool {
	switch v := v.(type) {
	case bool:
		return v
	case string:
		return v != ""
	case markup:
		return v != ""
	case int, float64:
		return float(v) != 0
	case *sequence:
		return len(v.items) > 0 || v.kind == kindGenerator
	case *dict:
		return len(v.keys) > 0
	}
	return !absent(v)
}

// numeric gives a bool the value that it has in Python's arithmetic.
func numeric(v value) value {
	switch v {
	case true:
		return 1
	case false:
		return 0
	}
	return v
}

func integer(v value) int { return want(numeric(v), kindInt).(int) }

func integerOr(v value, fallback int) int {
	if absent(v) {
		return fallback
	}
	return integer(v)
}

func float(v value) float64 {
	if x, ok := v.(float64); ok {
		return x
	}
	return float64(integer(v))
}

// iterate returns items that the caller must not change.
func (r *run) iterate(v value) []value {
	switch v := want(v, anySized|kindGenerator).(type) {
	case string:
		return r.characters(r.read(v))
	case *dict:
		return v.keys
	case *sequence:
		if v.kind == kindGenerator {
			// A second use would find what the first one left, which is not tracked.
			if v.used {
				refuse("using the result of map, select or a filter like them twice")
			}
			v.used = true
		}
		return v.items
	}
	return nil
}

func (r *run) length(v value) int {
	if is(v, anyText) {
		return utf8.RuneCountInString(r.text(v))
	}
	return len(r.iterate(want(v, anySized)))
}

// hash returns one Go value for all the keys that Python takes as equal, such as 1, 1.0 and True.
func (r *run) hash(key value) value {
	if is(want(key, anyKey|kindUndefined), anyText) {
		return r.text(key)
	}
	if x, ok := key.(float64); ok && x == math.Trunc(x) && math.Abs(x) < 1<<63 {
		return int(x)
	}
	return numeric(key)
}

// put sets the value of a key whose hash is known. A key that is there already keeps its place.
func (d *dict) put(key, hash, v value) {
	if _, found := d.values[hash]; !found {
		d.keys = append(d.keys, key)
	}
	d.values[hash] = v
}

// dictOf makes a dict of keys and values that alternate.
func (r *run) dictOf(entries []value) *dict {
	d := newDict()
	for entry := range slices.Chunk(entries, 2) {
		if !is(entry[0], anyKey) {
			refuse("a dict key of type %s", kindOf(entry[0]))
		}
		d.put(entry[0], r.hash(entry[0]), entry[1])
	}
	return d
}

// at returns the value of one of d.keys.
func (r *run) at(d *dict, key value) value { return d.values[r.hash(key)] }

// pairs returns the keys and values of a dict as tuples.
func (r *run) pairs(v value) []value {
	d := want(v, kindDict).(*dict)
	r.allocate(len(d.keys), bytesPerList+3*bytesPerItem)
	items := make([]value, len(d.keys))
	for i, key := range d.keys {
		items[i] = tuple(key, r.at(d, key))
	}
	return items
}
