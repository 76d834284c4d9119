package core

import (
	"fmt"
	"slices"
	"unsafe"
)

// Row is one row of the input. It owns its memory and is never modified.
type Row struct {
	// Number is the row's number in the whole input, from 0.
	Number int64
	// Err says why and where the row is malformed. Such a row keeps the cells
	// that could be read; the others are null.
	Err error

	// A cell is the text of a CSV cell, the source of a JSON value, or the
	// leaves of a Parquet column (see package datatype). A nil cell is absent.
	cells    [][]byte
	bytes    int // The cells and Err point to so many bytes.
	path     string
	position int64 // This is the row's line, or its number in a Parquet file.
	format   FileFormat
}

// NewRow copies cells into a row of their own, which is at a line or row of its file.
func NewRow(cells [][]byte, at int64, err error) Row {
	row := Row{Err: err, position: at, cells: make([][]byte, len(cells))}
	for _, cell := range cells {
		row.bytes += len(cell)
	}
	data := make([]byte, 0, row.bytes)
	for i, cell := range cells {
		if cell != nil {
			data = append(data, cell...)
			row.cells[i] = data[len(data)-len(cell) : len(data) : len(data)]
		}
	}
	return row
}

// AddToSize counts further bytes in a row's size.
func AddToSize(row *Row, bytes int) { row.bytes += bytes }

// An Origin makes the rows of one file into those of its table.
type Origin struct {
	Schema *Schema
	// Path is the file's path as messages give it.
	Path   string
	Format FileFormat
	// Order has each column's place in the file, or is nil if that is its place in the table.
	Order []int
	// Partition has the last cells of every row, which share their bytes.
	Partition [][]byte
}

// Complete gives a row its number, its file and the table's columns.
func (o *Origin) Complete(row *Row, number int64) {
	if o.Order != nil {
		cells := slices.Clone(row.cells)
		for i, at := range o.Order {
			row.cells[i] = cells[at]
		}
	}
	if len(o.Partition) > 0 {
		cells := make([][]byte, len(o.Schema.columns))
		copy(cells, row.cells)
		copy(cells[len(cells)-len(o.Partition):], o.Partition)
		row.cells = cells
	}
	row.Number = number
	row.path = o.Path
	row.format = o.Format
	if row.Err != nil {
		row.Err = fmt.Errorf("%s: %w", row.Place(), row.Err)
		row.bytes += 3 * len(row.Err.Error()) // Each wrapping repeats the text.
	}
}

// Size returns the bytes of heap that the row holds.
func (r Row) Size() int {
	return int(unsafe.Sizeof(r)) + len(r.cells)*int(unsafe.Sizeof(r.cells)) + r.bytes
}

// Place names the row for a message: its file and line, or its row in a
// Parquet file, both counted from 1.
func (r Row) Place() string {
	if r.format == Parquet {
		return fmt.Sprintf("%s row %d", r.path, r.position)
	}
	return fmt.Sprintf("%s line %d", r.path, r.position)
}

func (r Row) cell(i int) []byte {
	if i >= len(r.cells) {
		return nil
	}
	return r.cells[i]
}
