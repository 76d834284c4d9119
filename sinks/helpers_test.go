package sinks

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/sluice/sluice/internal/table"
)

var oneString = []Field{{Name: "output", Kind: String}}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, part string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), part) {
		t.Errorf("got the error %v, want one with %q", err, part)
	}
}

func input(t *testing.T, name, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	check(t, os.WriteFile(path, []byte(content), 0o666))
	return path
}

func openTable(t *testing.T, path string) *table.Reader {
	t.Helper()
	r, err := table.Open(t.Context(), []string{path}, table.Options{})
	check(t, err)
	t.Cleanup(func() { check(t, r.Close()) })
	return r
}

// layoutOf is for the whole of a file.
func layoutOf(t *testing.T, path string, results ...Field) Layout {
	r := openTable(t, path)
	return Layout{Source: r, Rows: r.Total(), Results: results}
}

// readLines gives a table's column names, then the JSON of each row's cells.
func readLines(path string) ([]string, error) { return readFrom(nil, path) }

// readContent is readLines for the content of a file.
func readContent(name, content string) ([]string, error) {
	return readFrom(fstest.MapFS{name: {Data: []byte(content)}}, name)
}

func readFrom(files fs.FS, path string) ([]string, error) {
	r, err := table.Open(context.Background(), []string{path}, table.Options{FS: files})
	if err != nil {
		return nil, err
	}
	defer func() { _ = r.Close() }()
	out := []string{strings.Join(r.Schema().Names(), " ")}
	columns := r.Schema().Columns()
	for {
		row, err := r.Read()
		if errors.Is(err, io.EOF) {
			return out, nil
		} else if err != nil || row.Err != nil {
			return nil, errors.Join(err, row.Err)
		}
		var line []byte
		for _, c := range columns {
			line = c.AppendJSON(append(line, ' '), row)
		}
		out = append(out, string(line[1:]))
	}
}

func wantLines(t *testing.T, path string, want ...string) {
	t.Helper()
	got, err := readLines(path)
	if err != nil || len(got) != len(want) {
		t.Fatalf("got %d lines, want %d: %v", len(got), len(want), err)
	}
	for i := range got {
		if got[i] != want[i] {
			t.Fatalf("line %d:\ngot  %.2000s\nwant %.2000s", i, got[i], want[i])
		}
	}
}

func sameAs(record string) Comparison {
	return func(earlier []byte) (string, error) {
		if string(earlier) != record {
			return "it was " + string(earlier), nil
		}
		return "", nil
	}
}

// prepare claims an output for the job with the given record. If that fails, it has closed it.
func prepare(
	t *testing.T,
	path string,
	l Layout,
	record string,
	overwrite bool,
) (o *Output, done Tally, finished bool, err error) {
	o, err = claim(t.Context(), unsynced{}, path, ClaimOptions{}, 1<<20)
	if err == nil {
		done, finished, err = o.Prepare(t.Context(), l, overwrite, sameAs(record))
		if err != nil {
			check(t, o.Close())
		}
	}
	return o, done, finished, err
}

func begin(t *testing.T, path string, l Layout, record string, overwrite bool) *Output {
	t.Helper()
	o, _, finished, err := prepare(t, path, l, record, overwrite)
	if err != nil || finished {
		t.Fatalf("finished: %v, error: %v", finished, err)
	}
	check(t, o.Begin(t.Context(), []byte(record)))
	return o
}

// finish gives the same results to every row that is not done, and closes the output.
func finish(t *testing.T, o *Output, results ...any) {
	t.Helper()
	for row := range o.layout.Rows {
		done, err := o.Done(row)
		check(t, err)
		if !done {
			check(t, o.Write(row, results, nil))
		}
	}
	_, err := o.Finish(t.Context())
	check(t, errors.Join(err, o.Close()))
}
