package table

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"

	"github.com/parquet-go/parquet-go"
)

func spanOf(first, end int64) Options {
	return Options{Span: func(int64) (int64, int64) { return first, end }}
}

// numbered gives the number, the place and the cells of every row that r has left.
func numbered(t *testing.T, r *Reader) (rows []string) {
	t.Helper()
	for {
		row, err := r.Read()
		if errors.Is(err, io.EOF) {
			return rows
		} else if err != nil {
			t.Fatal(err)
		}
		rows = append(rows, fmt.Sprint(row.Number, row.Place(), row.Err, show(r.Schema(), []Row{row})))
	}
}

// grouped writes rows in groups of three, uncompressed, each with a cell of so many bytes and more.
func grouped(t *testing.T, rows, padding int) string {
	type row struct{ Text string }
	var file strings.Builder
	w := parquet.NewGenericWriter[row](&file, parquet.MaxRowsPerRowGroup(3))
	for i := range rows {
		if _, err := w.Write([]row{{strings.Repeat(" ", padding) + fmt.Sprintf("row %d.", i)}}); err != nil {
			t.Fatal(err)
		}
	}
	if err := w.Close(); err != nil {
		t.Fatal(err)
	}
	return write(t, t.TempDir(), "rows.parquet", file.String())
}

func digests(t *testing.T, r *Reader) (whole, groups string) {
	t.Helper()
	whole, err1 := r.Digest(t.Context())
	groups, err2 := r.GroupsDigest(t.Context())
	if err := errors.Join(err1, err2); err != nil {
		t.Fatal(err)
	}
	return whole, groups
}

func TestEverySpanHasTheWholeTablesRows(t *testing.T) {
	dir := t.TempDir()
	for _, inputs := range [][]string{
		{grouped(t, 7, 0), grouped(t, 0, 0), grouped(t, 4, 1)},
		{
			write(t, dir, "a.csv", "a,b\n1,2\n\n\"3\n3\",4\n5\n\"6,7\n8,9\n"),
			write(t, dir, "b.csv", "a,b\n"),
			write(t, dir, "c.csv", "b,a\n1,2\n3,4"),
		},
		{
			write(t, dir, "a.jsonl", "{\"a\":1}\n\n  \nbad\n{\"a\":3}\r\n"),
			write(t, dir, "b.jsonl", "{\"b\":4}\n{\"a\":5}"),
		},
	} {
		all := mustOpen(t, Options{}, inputs...)
		want := numbered(t, all)
		wantWhole, wantGroups := digests(t, all)
		for end := range all.Total() + 1 {
			for first := range end + 1 {
				r := mustOpen(t, spanOf(first, end), inputs...)
				clone := r.Clone()
				if got, again := numbered(
					t,
					r,
				), numbered(
					t,
					clone,
				); fmt.Sprint(got) != fmt.Sprint(want[first:end]) ||
					fmt.Sprint(again) != fmt.Sprint(got) {
					t.Fatalf("rows %d to %d of %s are %q, and a clone's %q", first, end, inputs[0], got, again)
				}
				_ = clone.Close()
			}
			whole, before := digests(t, mustOpen(t, spanOf(0, end), inputs...))
			_, after := digests(t, mustOpen(t, spanOf(end, all.Total()), inputs...))
			if sum := AddDigests(before, after); whole != wantWhole || sum != wantGroups {
				t.Errorf(
					"%s cut at %d has the digests %s and %s, want %s and %s",
					inputs[0],
					end,
					whole,
					sum,
					wantWhole,
					wantGroups,
				)
			}
		}
	}
}

func TestASpanReadsAndHashesOnlyItsOwnRowGroups(t *testing.T) {
	if testing.Short() {
		t.Skip("it is heavy, and starts no goroutine")
	}
	path := grouped(t, 12, digestSample/3) // The sample is then of the first group.
	whole, before := digests(t, mustOpen(t, spanOf(4, 6), path))
	_, beside := digests(t, mustOpen(t, spanOf(9, 12), path))
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	file, err := parquet.OpenFile(bytes.NewReader(data), int64(len(data)))
	if err != nil {
		t.Fatal(err)
	}
	header := file.Metadata().RowGroups[2].Columns[0].MetaData.DataPageOffset
	data[header] = 0xFF
	data[strings.Index(string(data), "row 4.")] = 'R'
	changed := write(t, t.TempDir(), "changed.parquet", string(data))
	if _, err := Open(t.Context(), []string{changed}, Options{}); err == nil {
		t.Fatal("the damage does no harm")
	}
	if same, after := digests(t, mustOpen(t, spanOf(4, 6), changed)); same != whole || after == before {
		t.Errorf("the digests were %s and %s, and with a changed row are %s and %s", whole, before, same, after)
	}
	last := mustOpen(t, spanOf(9, 12), changed)
	if _, after := digests(t, last); after != beside || len(numbered(t, last)) != 3 {
		t.Errorf("the last group's digest was %s, and is %s", beside, after)
	}
}
