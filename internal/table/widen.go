package table

import (
	"slices"

	"github.com/parquet-go/parquet-go/format"
)

// Writers that infer types give the parts of one table different schemas: a
// field that is all null in one part has the null type there, and one that never
// is may be required. A struct's fields come in the order of the part's first row. The
// table takes the narrowest type that holds them all, in the first file's order.

// isNull reports whether n has the type whose only value is null.
func (n *node) isNull() bool {
	_, null := n.LogicalType.Value.(*format.NullType)
	return null && n.Type.Valid && n.optional()
}

// parts returns the nodes that hold a nested value's contents.
func (n *node) parts() []*node {
	switch n.kind {
	case listKind:
		return []*node{n.element()}
	case mapKind:
		return n.children[0].children
	}
	return n.children
}

// alike reports whether one type holds the values of both a and b.
func alike(a, b *node) bool {
	switch {
	case a.repeated() != b.repeated():
		return false
	case a.isNull() || b.isNull():
		return true
	}
	others := b.parts()
	if a.kind == structKind {
		others = childrenLike(a, b)
	}
	return a.label() == b.label() && slices.EqualFunc(a.parts(), others, func(x, y *node) bool {
		return alike(x, y) && (a.kind != structKind || x.Name == y.Name)
	})
}

// childrenLike returns b's children in the order of a's, if they have the same names.
// Otherwise, as with the elements of lists, which writers name as they please, it leaves them in place.
func childrenLike(a, b *node) []*node {
	byName := map[string]*node{}
	for _, child := range b.children {
		byName[child.Name] = child
	}
	var ordered []*node
	for _, child := range a.children {
		if match := byName[child.Name]; match != nil {
			ordered = append(ordered, match)
		}
		delete(byName, child.Name)
	}
	if len(ordered) < len(b.children) {
		return b.children
	}
	return ordered
}

// appendWider appends the flattened schema of that type, with a's names.
func appendWider(dst []format.SchemaElement, a, b *node) []format.SchemaElement {
	at, name, optional := len(dst), a.Name, a.RepetitionType.V != b.RepetitionType.V
	if a.isNull() {
		a, b = b, a
	}
	if b.isNull() {
		a.walk(func(n *node) { dst = append(dst, n.SchemaElement) })
	} else {
		dst = append(dst, a.SchemaElement)
		for i, other := range childrenLike(a, b) {
			dst = appendWider(dst, a.children[i], other)
		}
	}
	if dst[at].Name = name; optional {
		dst[at].RepetitionType.V = format.Optional
	}
	return dst
}

// A widening turns a file's cells into those of the table's type: it says, for
// each leaf of that type, where its entries come from. It is nil if the types
// are the same.
type widening []widenedLeaf

type widenedLeaf struct {
	from int
	defs []byte // for each definition level of that leaf, the new one
	null bool   // so a value is damage, and is dropped
}

func newWidening(from, to *node) widening {
	if from.describe() == to.describe() {
		return nil
	}
	return widening(nil).add(from, to, []byte{0})
}

func (w widening) add(from, to *node, defs []byte) widening {
	defs = slices.Clone(defs)
	if from.isNull() {
		leaf := widenedLeaf{from: from.leaf, defs: append(defs, defs[len(defs)-1]), null: true}
		return append(w, slices.Repeat(widening{leaf}, to.leaves)...)
	}
	// Where from is required, its parent's level already says that it is present.
	defs = append(defs[:from.def], to.def)
	if from.Type.Valid {
		return append(w, widenedLeaf{from: from.leaf, defs: defs})
	}
	for i, child := range childrenLike(to, from) {
		w = w.add(child, to.children[i], defs)
	}
	return w
}

// apply rewrites the cell at the end of buf. One past the row limit is left as it is.
func (w widening) apply(buf []byte, start, limit int) []byte {
	if w == nil || len(buf) > limit {
		return buf
	}
	leaves := splitLeaves(slices.Clone(buf[start:]))
	buf = buf[:start]
	for _, leaf := range w {
		start, buf = len(buf), append(buf, 0, 0, 0, 0)
		for e := leaves[leaf.from]; len(e) > 0; {
			rep, def, value := e.take()
			if leaf.null {
				value = nil
			}
			var place []byte
			buf, place = growEntry(buf, limit, rep, leaf.defs[def], len(value))
			copy(place, value)
		}
		le.PutUint32(buf[start:], uint32(len(buf)-start-4))
	}
	return buf
}
