package grammar

import (
	"math"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/table"
)

type kind int

const (
	literalKind kind = iota
	stringKind
	numberKind
	arrayKind
	objectKind
	unionKind
)

const unlimited = math.MaxInt32

// A rule is a schema with its references followed. Some value always fits it.
type rule struct {
	kind        kind
	literals    []string // The literals are spelled as JSON, and sorted.
	least, most int32    // These bound a string's characters, or an array's items.
	numbers     numbers
	parts       []*rule // The parts are an array's item, an object's fields, or a union's branches.

	// Only an object's field has these.
	name     string
	required bool
}

// counted reports whether r limits a length.
func (r *rule) counted() bool { return r.least > 0 || r.most < unlimited }

// width bounds the threads that can be inside r at once.
func (r *rule) width() (n int) {
	const scalar, punctuation = 3, 4
	if r.kind == unionKind {
		for _, branch := range r.parts {
			n += branch.width()
		}
		return n
	}
	if r.kind != arrayKind && r.kind != objectKind {
		return scalar
	}
	n = len(r.parts)
	for _, part := range r.parts {
		n = max(n, part.width())
	}
	return n + punctuation
}

func (r *rule) columnType() *table.Type {
	var names []string
	var types []*table.Type
	for _, part := range r.parts {
		names = append(names, part.name)
		types = append(types, part.columnType())
	}
	for _, literal := range r.literals {
		types = append(types, table.TypeOf(literal))
	}
	switch {
	case r.kind == stringKind:
		return table.TypeOf(`""`)
	case r.kind == numberKind && r.numbers.places == 0:
		return table.TypeOf("1")
	case r.kind == numberKind:
		return table.TypeOf("0.5")
	case r.kind == arrayKind:
		return table.ListOf(types[0])
	case r.kind == objectKind:
		return table.StructOf(names, types)
	}
	return table.Either(types...)
}

// disjoint reports whether it is plain that no value fits both a and b.
func disjoint(a, b *rule) bool {
	switch {
	case a.kind == unionKind:
		return !slices.ContainsFunc(a.parts, func(branch *rule) bool { return !disjoint(branch, b) })
	case b.kind == unionKind || b.kind == literalKind && a.kind != literalKind:
		return disjoint(b, a)
	case a.kind == literalKind:
		return !slices.ContainsFunc(a.literals, b.mayAllow)
	case a.kind == objectKind && b.kind == objectKind:
		return slices.ContainsFunc(a.parts, func(x *rule) bool {
			return x.required && slices.ContainsFunc(b.parts, func(y *rule) bool {
				return y.required && x.name == y.name && disjoint(x, y)
			})
		})
	}
	return a.kind != b.kind
}

// mayAllow is false only if the literal cannot fit r, which is no union.
func (r *rule) mayAllow(literal string) bool {
	k := kindOf(literal)
	if r.kind != literalKind {
		return r.kind == k
	}
	if k == stringKind || k == literalKind {
		_, found := slices.BinarySearch(r.literals, literal)
		return found
	}
	// Only integers are sure to differ when their spellings do.
	return slices.ContainsFunc(r.literals, func(other string) bool {
		integers := k == numberKind && !strings.ContainsAny(other, ".eE") && !strings.ContainsAny(literal, ".eE")
		return other == literal || kindOf(other) == k && !integers
	})
}

func kindOf(literal string) kind {
	switch literal[0] {
	case '"':
		return stringKind
	case '[':
		return arrayKind
	case '{':
		return objectKind
	case 't', 'f', 'n':
		return literalKind
	}
	return numberKind
}
