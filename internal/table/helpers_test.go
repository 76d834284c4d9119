package table

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/table/datatype"
)

func write(t testing.TB, dir, name, content string) string {
	t.Helper()
	path := filepath.Join(dir, name)
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(content), 0o666); err != nil {
		t.Fatal(err)
	}
	return path
}

// readAll reads every row before any is looked at, so each must own its memory.
func readAll(t testing.TB, want []string, inputs ...string) (*Schema, []Row, error) {
	t.Helper()
	r, err := Open(t.Context(), inputs, Options{Want: want})
	if err != nil {
		return nil, nil, err
	}
	defer func() { _ = r.Close() }()
	rows, err := drain(t, r)
	return r.Schema(), rows, err
}

func mustOpen(t testing.TB, o Options, inputs ...string) *Reader {
	t.Helper()
	r, err := Open(t.Context(), inputs, o)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = r.Close() })
	return r
}

func drain(t testing.TB, r *Reader) ([]Row, error) {
	t.Helper()
	var rows []Row
	for {
		row, err := r.Read()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, err
		}
		if row.Number != int64(len(rows)) {
			t.Fatalf("row %d has the number %d", len(rows), row.Number)
		}
		rows = append(rows, row)
	}
	if r.Total() != int64(len(rows)) {
		t.Fatalf("Total is %d, but there are %d rows", r.Total(), len(rows))
	}
	return rows, nil
}

func mustRead(t testing.TB, want []string, inputs ...string) (*Schema, []Row) {
	t.Helper()
	s, rows, err := readAll(t, want, inputs...)
	if err != nil {
		t.Fatal(err)
	}
	return s, rows
}

func column(t testing.TB, s *Schema, name string) Column {
	t.Helper()
	c, err := s.Column(name)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

// show gives the names, then each row's cells as JSON, with ! after an error row.
func show(s *Schema, rows []Row) string {
	lines := []string{strings.Join(s.Names(), "|")}
	for _, row := range rows {
		var cells []string
		for _, c := range s.Columns() {
			cells = append(cells, string(c.AppendJSON(nil, row)))
		}
		if row.Err != nil {
			cells = append(cells, "!")
		}
		lines = append(lines, strings.Join(cells, " "))
	}
	return strings.Join(lines, " / ")
}

func wantError(t testing.TB, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("got the error %v, want one with %q", err, part)
		}
	}
}

func firstError(rows []Row) error {
	for _, row := range rows {
		if row.Err != nil {
			return row.Err
		}
	}
	return nil
}

// A rowCase is a text file, what show gives for it, and a part of its first row error.
type rowCase struct{ name, content, want, message string }

func checkRows(t *testing.T, file string, cases []rowCase) {
	t.Helper()
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) {
			s, rows := mustRead(t, wantText, write(t, t.TempDir(), file, c.content))
			if got := show(s, rows); got != c.want {
				t.Errorf("got  %.200s\nwant %s", got, c.want)
			}
			if c.message != "" {
				wantError(t, firstError(rows), c.message)
			}
		})
	}
}

// shortened returns the second size under -short, as in the race run, and otherwise the first.
func shortened(full, short int) int {
	if testing.Short() {
		return short
	}
	return full
}

var le = binary.LittleEndian

// These are limits that the documentation promises.
const (
	nameLimit        = 4096
	structFieldLimit = 256
	depthLimit       = 100
)

// typeOf returns a column's type.
func typeOf(t testing.TB, c Column) *datatype.Node {
	t.Helper()
	n, _, err := datatype.Parse(c.Elements())
	if err != nil {
		t.Fatal(err)
	}
	return n
}

// rawCell returns the bytes of a cell of a CSV file, or nil if it has none.
func rawCell(t testing.TB, c Column, row Row) (cell []byte) {
	t.Helper()
	if err := c.Shred(row, func(_ int, _, _ byte, value []byte) { cell = bytes.Clone(value) }); err != nil {
		t.Fatal(err)
	}
	return cell
}
