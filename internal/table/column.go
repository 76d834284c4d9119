package table

import (
	"errors"
	"fmt"
	"strconv"
	"unicode/utf8"

	"github.com/parquet-go/parquet-go/format"

	"github.com/sluice/sluice/internal/excerpt"
)

// Column reads one column's cell from the rows of its table.
type Column struct {
	node     *node
	notes    *notes // This is nil unless the column is of a Parquet file.
	index    int
	form     form
	tokenIDs bool
	messages bool
}

// Name returns the column's name as the input spells it.
func (c Column) Name() string { return c.node.Name }

// Index returns the column's place in its schema.
func (c Column) Index() int { return c.index }

// TokenIDs reports whether the column holds lists of integers.
func (c Column) TokenIDs() bool { return c.tokenIDs }

// Messages reports whether the column holds lists of chat messages: objects
// with a role and a content. AppendJSON gives them.
func (c Column) Messages() bool { return c.messages }

var errNull = errors.New("is null")

func (c Column) fail(row Row, err error) error {
	return fmt.Errorf("%s: column %q %w", row.Place(), c.Name(), err)
}

// Text returns the cell as text: a string as it is, a list, map or struct as
// JSON, anything else in its usual notation. A null is an error, and so is a
// row with Err set.
func (c Column) Text(row Row) (string, error) {
	if row.Err != nil {
		return "", row.Err
	}
	text, err := c.text(row.cell(c.index))
	if err == nil && !utf8.Valid(text) {
		err = errors.New("holds bytes that are not UTF-8 text")
	}
	if err != nil {
		return "", c.fail(row, err)
	}
	return string(text), nil
}

func (c Column) text(cell []byte) ([]byte, error) {
	switch {
	case cell == nil:
		return nil, errors.New("is missing")
	case c.form == csvForm:
		return cell, nil
	case c.form == parquetForm:
		return c.node.text(cell)
	case string(cell) == "null":
		return nil, errNull
	case string(cell) == "NaN":
		return nil, errors.New("is NaN, which stands for a missing value")
	case cell[0] == '"':
		return unquote(cell), nil
	}
	return appendCompact(nil, cell), nil
}

// Null reports whether the cell is null.
func (c Column) Null(row Row) bool {
	_, err := c.text(row.cell(c.index))
	return errors.Is(err, errNull)
}

// Ints returns the cell as a list of integers.
func (c Column) Ints(row Row) ([]int32, error) {
	if row.Err != nil {
		return nil, row.Err
	}
	list := c.AppendJSON(nil, row)
	if string(list) == "null" {
		return nil, c.fail(row, errNull)
	}
	if list[0] != '[' {
		return nil, c.fail(row, excerpt.Add(errors.New("is not a list of token ids"), list))
	}
	ids := []int32{}
	for _, item := range members(list) {
		id, err := strconv.ParseInt(string(item), 10, 32)
		if err != nil {
			return nil, c.fail(row, excerpt.Add(fmt.Errorf("has no token id at index %d", len(ids)), item))
		}
		ids = append(ids, int32(id))
	}
	return ids, nil
}

// AppendJSON appends the cell as a JSON value.
func (c Column) AppendJSON(dst []byte, row Row) []byte {
	switch cell := row.cell(c.index); {
	case cell == nil:
		return append(dst, "null"...)
	case c.form == csvForm:
		return AppendJSONString(dst, cell)
	case c.form == jsonlForm:
		return append(dst, cell...)
	default:
		return c.node.appendJSON(dst, splitLeaves(cell))
	}
}

// Elements returns the column's flattened Parquet schema. For a Parquet input
// it is the file's own.
func (c Column) Elements() []format.SchemaElement {
	var elements []format.SchemaElement
	c.node.walk(func(n *node) { elements = append(elements, n.SchemaElement) })
	return elements
}

// DiffersUnderLegacy reports whether the column has a type of which Options.Legacy spells some values wrongly.
func (c Column) DiffersUnderLegacy() (differs bool) {
	c.node.walk(func(n *node) {
		differs = differs || n.kind == timeKind || n.Type.Valid && n.Type.V == format.Int96
	})
	return differs
}

// An Emit receives one entry of a leaf of Column.Elements: its repetition and
// definition levels and, unless those make it null, its value. Numbers are
// little-endian, a boolean is one byte, and byte arrays have no length prefix.
// The value is valid only during the call.
type Emit func(leaf int, rep, def byte, value []byte)

// Shred passes the cell to emit in Parquet's terms.
func (c Column) Shred(row Row, emit Emit) error {
	switch cell := row.cell(c.index); {
	case cell == nil:
		c.node.emitAbsent(emit)
	case c.form == csvForm:
		emit(0, 0, 1, cell)
	case c.form == jsonlForm:
		if !c.node.shredJSON(cell, 0, emit) {
			return fmt.Errorf("%s: %w", row.Place(), errChanged)
		}
	default:
		for leaf := 0; len(cell) > 0; leaf++ {
			var e entries
			for e, cell = cutLeaf(cell); len(e) > 0; {
				rep, def, value := e.take()
				emit(leaf, rep, def, value)
			}
		}
	}
	return nil
}

var physicalSizes = map[format.Type]int32{
	format.Boolean: 1, format.Int32: 4, format.Float: 4, format.Int64: 8, format.Double: 8, format.Int96: 12,
}

// emitAbsent emits a null, or the empty value where the column allows no null.
// Only a job that is read with Options.Legacy has such a cell missing.
func (n *node) emitAbsent(emit Emit) {
	n.walk(func(l *node) {
		if !l.Type.Valid {
			return
		}
		var value []byte
		if l.def == 0 {
			value = make([]byte, l.size())
		}
		emit(l.leaf, 0, 0, value)
	})
}

// size returns the bytes of a leaf's values, or 0 if they vary.
func (n *node) size() int32 {
	if n.Type.V == format.FixedLenByteArray {
		return n.TypeLength.V
	}
	return physicalSizes[n.Type.V]
}
