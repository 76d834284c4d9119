package table

import (
	"bytes"
	"math"
	"slices"
	"strconv"

	"github.com/parquet-go/parquet-go/format"
)

// Past these bounds a JSON value stays JSON text: such an object is a map, not
// a record, and would make a Parquet column of every key.
const (
	maxStructFields = 256
	maxNestedFields = 2048 // in all columns together
	maxJSONDepth    = 16
)

// A sort is a class of JSON values that one Parquet type can hold.
type sort int

const (
	boolSort    sort = iota
	intSort          // fits int64 and float64 alike
	wideIntSort      // fits int64 only
	floatSort
	nanSort // is a float among numbers, and null among anything else
	stringSort
	listSort
	objectSort
	otherSort // fits no type without loss
	sorts
)

// A shape is what has been seen at one place in a file's JSON values.
type shape struct {
	name    string
	counts  [sorts]int64
	element *shape
	fields  []*shape // in order of first appearance
	places  map[string]int
	seenIn  int64    // the last of its parent's objects that had this field
	chats   chatVote // of a column
	nested  int      // at the root: how many fields lie below the columns
	files   int      // This counts the files that have a column or, at the root, any row.
	legacy  bool     // NaN is a float wherever it is, as under Options.Legacy.
}

func sortOf(value []byte) sort {
	switch value[0] {
	case 't', 'f':
		return boolSort
	case '"':
		return stringSort
	case '[':
		return listSort
	case '{':
		return objectSort
	case 'N':
		return nanSort
	}
	if bytes.ContainsAny(value, ".eEI") {
		if _, err := strconv.ParseFloat(string(value), 64); err != nil {
			return otherSort
		}
		return floatSort
	}
	switch x, err := strconv.ParseInt(string(value), 10, 64); {
	case err != nil:
		return otherSort
	case x > 1<<53 || x < -1<<53:
		return wideIntSort
	}
	return intSort
}

// field returns the place of a field, which it adds if it is new.
func (s *shape) field(key []byte) int {
	at, ok := s.places[string(key)]
	if !ok {
		if s.places == nil {
			s.places = map[string]int{}
		}
		field := &shape{name: string(key), legacy: s.legacy}
		at, s.fields = len(s.fields), append(s.fields, field)
		s.places[field.name] = at
	}
	return at
}

func (s *shape) observe(value []byte, depth int, nested *int) {
	if value[0] == 'n' {
		return
	}
	found := sortOf(value)
	if found == nanSort && s.legacy {
		found = floatSort
	}
	if depth >= maxJSONDepth {
		found = otherSort
	}
	s.counts[found]++
	switch {
	case found == listSort:
		if s.element == nil {
			s.element = &shape{legacy: s.legacy}
		}
		for _, item := range members(value) {
			s.element.observe(item, depth+1, nested)
		}
	case found == objectSort && s.counts[otherSort] == 0:
		for key, item := range members(value) {
			before := len(s.fields)
			at := s.field(key)
			field := s.fields[at]
			*nested += len(s.fields) - before
			twice := field.seenIn == s.counts[objectSort]
			if twice || len(key) > maxNameBytes || len(s.fields) > maxStructFields || len(s.fields) > before && *nested > maxNestedFields {
				*nested -= len(s.fields)
				s.counts[otherSort]++
				s.fields, s.places = nil, nil
				return
			}
			field.seenIn = s.counts[objectSort]
			field.observe(item, depth+1, nested)
		}
	}
}

// only reports whether every value seen, null and NaN aside, is of the given sorts.
func (s *shape) only(allowed ...sort) bool {
	for found, count := range s.counts {
		if count > 0 && sort(found) != nanSort && !slices.Contains(allowed, sort(found)) {
			return false
		}
	}
	return true
}

// mostlyIntLists lets a column of token ids stay one despite a few bad rows.
func (s *shape) mostlyIntLists() bool {
	mostly := func(s *shape, want sort) bool {
		counts := s.counts
		counts[nanSort] = 0
		return counts[want] > 0 && counts[want] == slices.Max(counts[:])
	}
	return mostly(s, listSort) && mostly(s.element, intSort)
}

// elements appends the Parquet schema that holds all that was seen.
func (s *shape) elements(dst []format.SchemaElement, name string) []format.SchemaElement {
	switch {
	case s.only(intSort) && s.counts[nanSort] > 0:
		return append(dst, Leaf(name, format.Double, nil))
	case s.only():
		return append(dst, Leaf(name, format.Int32, &format.NullType{}))
	case s.only(boolSort):
		return append(dst, Leaf(name, format.Boolean, nil))
	case s.only(intSort, wideIntSort):
		return append(dst, Leaf(name, format.Int64, nil))
	case s.only(intSort, floatSort):
		return append(dst, Leaf(name, format.Double, nil))
	case s.only(stringSort):
		return append(dst, Leaf(name, format.ByteArray, &format.StringType{}))
	case s.only(listSort):
		return s.element.elements(append(dst, List(name)...), "element")
	case s.only(objectSort) && len(s.fields) > 0:
		dst = append(dst, group(name, format.Optional, len(s.fields)))
		for _, field := range s.fields {
			dst = field.elements(dst, field.name)
		}
		return dst
	}
	return append(dst, Leaf(name, format.ByteArray, &format.JsonType{}))
}

// shredJSON emits a value under a node that elements made. It reports whether
// the value fits.
func (n *node) shredJSON(value []byte, rep byte, emit Emit) bool {
	nothing := func(def byte) {
		for i := range n.leaves {
			emit(n.leaf+i, rep, def, nil)
		}
	}
	switch {
	case value == nil || value[0] == 'n' || isNaN(value) && n.Type.V != format.Double:
		nothing(n.def - 1)
	case n.Type.Valid:
		plain, ok := n.plainJSON(value)
		if ok {
			emit(n.leaf, rep, n.def, plain)
		}
		return ok
	case n.kind == listKind && value[0] == '[':
		empty := true
		for _, item := range members(value) {
			if !n.element().shredJSON(item, rep, emit) {
				return false
			}
			empty, rep = false, n.rep+1
		}
		if empty {
			nothing(n.def)
		}
	case n.kind == structKind && value[0] == '{':
		items := make([][]byte, len(n.children))
		for key, item := range members(value) {
			at := slices.IndexFunc(n.children, func(c *node) bool { return c.Name == string(key) })
			if at < 0 {
				return false
			}
			items[at] = item
		}
		for i, child := range n.children {
			if !child.shredJSON(items[i], rep, emit) {
				return false
			}
		}
	default:
		return false
	}
	return true
}

func (n *node) plainJSON(value []byte) ([]byte, bool) {
	switch {
	case n.kind == jsonKind:
		return StrictJSON(value), true
	case n.kind == stringKind && value[0] == '"':
		return unquote(value), true
	case n.Type.V == format.Boolean && value[0] == 't':
		return []byte{1}, true
	case n.Type.V == format.Boolean && value[0] == 'f':
		return []byte{0}, true
	case n.Type.V == format.Int64:
		x, err := strconv.ParseInt(string(value), 10, 64)
		return le.AppendUint64(nil, uint64(x)), err == nil
	case n.Type.V == format.Double:
		x, err := strconv.ParseFloat(string(value), 64)
		return le.AppendUint64(nil, math.Float64bits(x)), err == nil
	}
	return nil, false
}
