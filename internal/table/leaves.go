package table

import (
	"encoding/binary"
	"slices"
)

// A Parquet cell holds the column's leaves as the file stores them, so any
// type passes through without being understood:
//
//	cell  = leaf...
//	leaf  = size:uint32 entry...
//	entry = rep:byte def:byte size:uvarint value

const (
	// entryBytes bounds what an entry takes besides its value, its leaf's size included.
	entryBytes = 4 + 2 + binary.MaxVarintLen32
	// A row that grows past longRowBytes moves to a buffer of longBufferBytes, which holds any
	// row. Growing by steps would leave several times that much for the collector.
	longRowBytes    = 256 << 10
	longBufferBytes = MaxRowBytes + entryBytes + 4*maxFields
)

// entries is what remains of one leaf.
type entries []byte

func cutLeaf(cell []byte) (entries, []byte) {
	end := 4 + int(binary.LittleEndian.Uint32(cell))
	return cell[4:end], cell[end:]
}

func splitLeaves(cell []byte) []entries {
	var leaves []entries
	for len(cell) > 0 {
		var e entries
		e, cell = cutLeaf(cell)
		leaves = append(leaves, e)
	}
	return leaves
}

// growEntry appends an entry and returns the place for its value. Past the row
// limit, it appends just enough to show that: the cell is dropped anyway.
func growEntry(dst []byte, limit int, rep, def byte, size int) (grown, value []byte) {
	if len(dst) > limit {
		return dst, nil
	}
	size = min(size, limit-len(dst))
	if needed := len(dst) + entryBytes + size; needed > cap(dst) {
		room := max(needed, 2*len(dst))
		if needed > longRowBytes && limit == MaxRowBytes {
			room = longBufferBytes
		}
		dst = append(make([]byte, 0, room), dst...)
	}
	dst = binary.AppendUvarint(append(dst, rep, def), uint64(size))
	grown = dst[:len(dst)+size]
	return grown, grown[len(dst):]
}

// peek returns the levels of the next entry, or zeros at the end.
func (e entries) peek() (rep, def byte) {
	if len(e) == 0 {
		return 0, 0
	}
	return e[0], e[1]
}

func (e *entries) take() (rep, def byte, value []byte) {
	b := *e
	if len(b) == 0 {
		return 0, 0, nil
	}
	size, n := binary.Uvarint(b[2:])
	value, *e = b[2+n:][:size], b[2+n+int(size):]
	return b[0], b[1], value
}

func (n *node) text(cell []byte) ([]byte, error) {
	first, _ := cutLeaf(cell)
	_, def, value := first.take()
	switch {
	case def < n.def && !n.repeated():
		return nil, errNull
	case n.Type.Valid && !n.repeated():
		return n.appendText(nil, value), nil
	}
	return n.appendJSON(nil, splitLeaves(cell)), nil
}

// keyBytes bounds the names that a cell's JSON repeats for each struct in a list, and
// which the cell itself does not hold. Those of a small cell do not matter.
func (n *node) keyBytes(cell []byte) (size int) {
	if len(cell) < 4<<10 {
		return 0
	}
	leaves := splitLeaves(cell)
	n.walk(func(part *node) {
		if part.kind != structKind || part.rep == 0 {
			return
		}
		for _, field := range part.parts() {
			for e := leaves[field.leaf]; len(e) > 0; e.take() {
				size += len(field.Name)
			}
		}
	})
	return size
}

// present reports whether n has a value next. If not, it consumes the entry
// that says so from each of n's leaves.
func (n *node) present(leaves []entries) bool {
	if _, def := leaves[n.leaf].peek(); def >= n.def {
		return true
	}
	for i := range n.leaves {
		leaves[n.leaf+i].take()
	}
	return false
}

// appendJSON consumes n's next value from leaves.
func (n *node) appendJSON(dst []byte, leaves []entries) []byte {
	switch {
	case n.repeated():
		return n.appendEach(dst, leaves, "[]", n.appendPresent)
	case !n.present(leaves):
		return append(dst, "null"...)
	}
	return n.appendPresent(dst, leaves)
}

// appendEach appends the repetitions of n between brackets.
func (n *node) appendEach(dst []byte, leaves []entries, brackets string, item func([]byte, []entries) []byte) []byte {
	dst = append(dst, brackets[0])
	for more := n.present(leaves); more; {
		dst = item(dst, leaves)
		rep, _ := leaves[n.leaf].peek()
		if more = rep == n.rep; more {
			dst = append(dst, ',')
		}
	}
	return append(dst, brackets[1])
}

func (n *node) appendPresent(dst []byte, leaves []entries) []byte {
	switch {
	case n.Type.Valid:
		_, _, value := leaves[n.leaf].take()
		return n.appendScalarJSON(dst, value)
	case n.kind == listKind && n.element() == n.children[0]:
		return n.children[0].appendJSON(dst, leaves)
	case n.kind == listKind:
		return n.children[0].appendEach(dst, leaves, "[]", n.element().appendJSON)
	case n.kind == mapKind:
		return n.children[0].appendEach(dst, leaves, "{}", n.children[0].appendPair)
	}
	dst = append(dst, '{')
	for i, child := range n.children {
		if i > 0 {
			dst = append(dst, ',')
		}
		dst = child.appendJSON(append(AppendJSONString(dst, []byte(child.Name)), ':'), leaves)
	}
	return append(dst, '}')
}

// appendPair appends an entry of a map. JSON's keys are strings, so any other
// key is quoted.
func (n *node) appendPair(dst []byte, leaves []entries) []byte {
	start := len(dst)
	if dst = n.children[0].appendJSON(dst, leaves); dst[start] != '"' {
		dst = AppendJSONString(dst[:start], slices.Clone(dst[start:]))
	}
	return n.children[1].appendJSON(append(dst, ':'), leaves)
}
