package datatype

import (
	"encoding/binary"
	"errors"
	"slices"

	"github.com/sluice/sluice/internal/table/rawjson"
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
	// A row that grows past LongRowBytes moves to a buffer of LongBufferBytes, which holds any
	// row. Growing by steps would leave several times that much for the collector.
	LongRowBytes    = 256 << 10
	LongBufferBytes = MaxCellBytes + entryBytes + 4*MaxFields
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

// GrowEntry appends an entry and returns the place for its value. Past the row
// limit, it appends just enough to show that: the cell is dropped anyway.
func GrowEntry(dst []byte, limit int, rep, def byte, size int) (grown, value []byte) {
	if len(dst) > limit {
		return dst, nil
	}
	size = min(size, limit-len(dst))
	if needed := len(dst) + entryBytes + size; needed > cap(dst) {
		room := max(needed, 2*len(dst))
		if needed > LongRowBytes && limit == MaxCellBytes {
			room = LongBufferBytes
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
	value = b[2+n:][:size]
	*e = b[2+n+int(size):]
	return b[0], b[1], value
}

// ErrNull completes a sentence that starts with the name of a column.
var ErrNull = errors.New("is null")

// AppendCellJSON appends a cell of a Parquet file as a JSON value.
func (n *Node) AppendCellJSON(dst, cell []byte) []byte { return n.appendJSON(dst, splitLeaves(cell)) }

// Text returns a cell of a Parquet file in its usual notation, or as JSON if it is nested.
func (n *Node) Text(cell []byte) ([]byte, error) {
	first, _ := cutLeaf(cell)
	_, def, value := first.take()
	switch {
	case def < n.DefLevel && !n.Repeated():
		return nil, ErrNull
	case n.Type.Valid && !n.Repeated():
		return n.appendText(nil, value), nil
	}
	return n.appendJSON(nil, splitLeaves(cell)), nil
}

// KeyBytes bounds the names that a cell's JSON repeats for each struct in a list, and
// which the cell itself does not hold. Those of a small cell do not matter.
func (n *Node) KeyBytes(cell []byte) (size int) {
	if len(cell) < 4<<10 {
		return 0
	}
	leaves := splitLeaves(cell)
	n.Walk(func(part *Node) {
		if part.Kind != Struct || part.RepLevel == 0 {
			return
		}
		for _, field := range part.parts() {
			for e := leaves[field.firstLeaf]; len(e) > 0; e.take() {
				size += len(field.Name)
			}
		}
	})
	return size
}

// present reports whether n has a value next. If not, it consumes the entry
// that says so from each of n's leaves.
func (n *Node) present(leaves []entries) bool {
	if _, def := leaves[n.firstLeaf].peek(); def >= n.DefLevel {
		return true
	}
	for i := range n.LeafCount {
		leaves[n.firstLeaf+i].take()
	}
	return false
}

// appendJSON consumes n's next value from leaves.
func (n *Node) appendJSON(dst []byte, leaves []entries) []byte {
	switch {
	case n.Repeated():
		return n.appendEach(dst, leaves, "[]", n.appendPresent)
	case !n.present(leaves):
		return append(dst, "null"...)
	}
	return n.appendPresent(dst, leaves)
}

// appendEach appends the repetitions of n between brackets.
func (n *Node) appendEach(dst []byte, leaves []entries, brackets string, item func([]byte, []entries) []byte) []byte {
	dst = append(dst, brackets[0])
	for more := n.present(leaves); more; {
		dst = item(dst, leaves)
		rep, _ := leaves[n.firstLeaf].peek()
		more = rep == n.RepLevel
		if more {
			dst = append(dst, ',')
		}
	}
	return append(dst, brackets[1])
}

func (n *Node) appendPresent(dst []byte, leaves []entries) []byte {
	switch {
	case n.Type.Valid:
		_, _, value := leaves[n.firstLeaf].take()
		return n.appendScalarJSON(dst, value)
	case n.Kind == List && n.Element() == n.Children[0]:
		return n.Children[0].appendJSON(dst, leaves)
	case n.Kind == List:
		return n.Children[0].appendEach(dst, leaves, "[]", n.Element().appendJSON)
	case n.Kind == Map:
		return n.Children[0].appendEach(dst, leaves, "{}", n.Children[0].appendPair)
	}
	dst = append(dst, '{')
	for i, child := range n.Children {
		if i > 0 {
			dst = append(dst, ',')
		}
		dst = child.appendJSON(append(rawjson.AppendString(dst, []byte(child.Name)), ':'), leaves)
	}
	return append(dst, '}')
}

// appendPair appends an entry of a map. JSON's keys are strings, so any other
// key is quoted.
func (n *Node) appendPair(dst []byte, leaves []entries) []byte {
	start := len(dst)
	dst = n.Children[0].appendJSON(dst, leaves)
	if dst[start] != '"' {
		dst = rawjson.AppendString(dst[:start], slices.Clone(dst[start:]))
	}
	return n.Children[1].appendJSON(append(dst, ':'), leaves)
}
