package datatype

import (
	"slices"

	"github.com/parquet-go/parquet-go/format"
)

// Writers that infer types give the parts of one table different schemas: a
// field that is all null in one part has the null type there, and one that never
// is may be required. A struct's fields come in the order of the part's first row. The
// table takes the narrowest type that holds them all, in the first file's order.

// IsNull reports whether n has the type whose only value is null.
func (n *Node) IsNull() bool {
	_, null := n.LogicalType.Value.(*format.NullType)
	return null && n.Type.Valid && n.Optional()
}

// parts returns the nodes that hold a nested value's contents.
func (n *Node) parts() []*Node {
	switch n.Kind {
	case List:
		return []*Node{n.Element()}
	case Map:
		return n.Children[0].Children
	}
	return n.Children
}

// Compatible reports whether one type holds the values of both a and b.
func Compatible(a, b *Node) bool {
	switch {
	case a.Repeated() != b.Repeated():
		return false
	case a.IsNull() || b.IsNull():
		return true
	}
	others := b.parts()
	if a.Kind == Struct {
		others = childrenLike(a, b)
	}
	return a.label() == b.label() && slices.EqualFunc(a.parts(), others, func(x, y *Node) bool {
		return Compatible(x, y) && (a.Kind != Struct || x.Name == y.Name)
	})
}

// childrenLike returns b's children in the order of a's, if they have the same names.
// Otherwise, as with the elements of lists, which writers name as they please, it leaves them in place.
func childrenLike(a, b *Node) []*Node {
	byName := map[string]*Node{}
	for _, child := range b.Children {
		byName[child.Name] = child
	}
	var ordered []*Node
	for _, child := range a.Children {
		if match := byName[child.Name]; match != nil {
			ordered = append(ordered, match)
		}
		delete(byName, child.Name)
	}
	if len(ordered) < len(b.Children) {
		return b.Children
	}
	return ordered
}

// Wider returns the narrowest type that holds the values of two compatible ones.
func Wider(a, b *Node) (*Node, error) {
	n, _, err := Parse(appendWider(nil, a, b))
	return n, err
}

// appendWider appends the flattened schema of the wider type, with a's names.
func appendWider(dst []format.SchemaElement, a, b *Node) []format.SchemaElement {
	at := len(dst)
	name := a.Name
	optional := a.RepetitionType.V != b.RepetitionType.V
	if a.IsNull() {
		a, b = b, a
	}
	if b.IsNull() {
		a.Walk(func(n *Node) { dst = append(dst, n.SchemaElement) })
	} else {
		dst = append(dst, a.SchemaElement)
		for i, other := range childrenLike(a, b) {
			dst = appendWider(dst, a.Children[i], other)
		}
	}
	dst[at].Name = name
	if optional {
		dst[at].RepetitionType.V = format.Optional
	}
	return dst
}

// A Widening turns a file's cells into those of the table's type: it says, for
// each leaf of that type, where its entries come from. It is nil if the types
// are the same.
type Widening []widenedLeaf

type widenedLeaf struct {
	from int
	defs []byte // This has the new definition level for each of that leaf's.
	null bool   // The leaf has the null type, so a value is damage, and is dropped.
}

// NewWidening returns the widening from a file's type to the table's, which must hold all its values.
func NewWidening(from, to *Node) Widening {
	if from.Describe() == to.Describe() {
		return nil
	}
	return Widening(nil).add(from, to, []byte{0})
}

func (w Widening) add(from, to *Node, defs []byte) Widening {
	defs = slices.Clone(defs)
	if from.IsNull() {
		leaf := widenedLeaf{from: from.firstLeaf, defs: append(defs, defs[len(defs)-1]), null: true}
		return append(w, slices.Repeat(Widening{leaf}, to.LeafCount)...)
	}
	// Where from is required, its parent's level already says that it is present.
	defs = append(defs[:from.DefLevel], to.DefLevel)
	if from.Type.Valid {
		return append(w, widenedLeaf{from: from.firstLeaf, defs: defs})
	}
	for i, child := range childrenLike(to, from) {
		w = w.add(child, to.Children[i], defs)
	}
	return w
}

// Apply rewrites the cell at the end of buf. One past the row limit is left as it is.
func (w Widening) Apply(buf []byte, start, limit int) []byte {
	if w == nil || len(buf) > limit {
		return buf
	}
	leaves := splitLeaves(slices.Clone(buf[start:]))
	buf = buf[:start]
	for _, leaf := range w {
		start = len(buf)
		buf = append(buf, 0, 0, 0, 0)
		for e := leaves[leaf.from]; len(e) > 0; {
			rep, def, value := e.take()
			if leaf.null {
				value = nil
			}
			var place []byte
			buf, place = GrowEntry(buf, limit, rep, leaf.defs[def], len(value))
			copy(place, value)
		}
		le.PutUint32(buf[start:], uint32(len(buf)-start-4))
	}
	return buf
}
