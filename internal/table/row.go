package table

import (
	"fmt"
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
	// leaves of a Parquet column (see leaves.go). A nil cell is absent.
	cells [][]byte
	bytes int // behind the cells and Err
	path  string
	at    int64 // line, or row of a Parquet file
	form  form
}

// newRow copies cells into a row of their own.
func newRow(cells [][]byte, at int64, err error) Row {
	row := Row{Err: err, at: at, cells: make([][]byte, len(cells))}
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

// Size returns the bytes of heap that the row holds.
func (r Row) Size() int {
	return int(unsafe.Sizeof(r)) + len(r.cells)*int(unsafe.Sizeof(r.cells)) + r.bytes
}

// Place names the row for a message: its file and line, or its row in a
// Parquet file, both counted from 1.
func (r Row) Place() string {
	if r.form == parquetForm {
		return fmt.Sprintf("%s row %d", r.path, r.at)
	}
	return fmt.Sprintf("%s line %d", r.path, r.at)
}

func (r Row) cell(i int) []byte {
	if i >= len(r.cells) {
		return nil
	}
	return r.cells[i]
}
