package core

import (
	"fmt"

	"github.com/sluice/sluice/internal/filehash"
	"github.com/sluice/sluice/internal/table/datatype"
)

const (
	// MaxRowBytes is the size above which a row becomes an error row. One cell may take all of it.
	MaxRowBytes = datatype.MaxCellBytes
	// MaxColumns bounds the columns of a text file.
	MaxColumns = 4096
)

var (
	// ErrTooLarge is the error of a row of over [MaxRowBytes].
	ErrTooLarge = fmt.Errorf("the row is larger than the limit of %d MiB: split or shorten it", MaxRowBytes>>20)
	// ErrChanged is the error of a file that no longer holds what Open found in it.
	ErrChanged = filehash.ErrChanged
)

// A FileFormat is the format of a table's files.
type FileFormat uint8

// These are the formats. TSV counts as CSV, and a JSON array as JSON Lines.
const (
	UnknownFormat FileFormat = iota
	Parquet
	JSONL
	CSV
)

// A Span is the rows or bytes from First up to End.
type Span struct{ First, End int64 }

// Overlap counts what is in both spans.
func (s Span) Overlap(other Span) int64 {
	return max(0, min(s.End, other.End)-max(s.First, other.First))
}
