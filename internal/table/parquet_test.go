package table

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/encoding/thrift"
	"github.com/parquet-go/parquet-go/format"

	"github.com/sluice/sluice/internal/table/datatype"
	"github.com/sluice/sluice/internal/table/rawjson"
)

func fixture(t testing.TB, name string) string {
	t.Helper()
	data, err := os.ReadFile(filepath.Join("testdata", name))
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func writeParquet[T any](t testing.TB, dir, name string, rows ...T) string {
	t.Helper()
	var buf bytes.Buffer
	if err := parquet.Write(&buf, rows); err != nil {
		t.Fatal(err)
	}
	return write(t, dir, name, buf.String())
}

func TestParquetGivesWhatPyarrowReads(t *testing.T) {
	inputs := map[string]string{"parts": "parts.jsonl"}
	writers := []string{"pyarrow", "pyarrow-v2", "pyarrow-encodings", "duckdb", "polars", "spark", "spark-legacy"}
	for _, name := range writers {
		inputs[name+".parquet"] = name + ".want"
	}
	for name, want := range inputs {
		s, rows := mustRead(t, nil, filepath.Join("testdata", name))
		lines := strings.Split(strings.TrimSpace(fixture(t, want)), "\n")
		if len(rows) != len(lines) {
			t.Fatalf("%s: got %d rows, want %d", name, len(rows), len(lines))
		}
		for i, row := range rows {
			var cells []string
			for _, c := range s.Columns() {
				cells = append(cells, `"`+c.Name()+`":`+string(c.AppendJSON(nil, row)))
			}
			if got := "{" + strings.Join(cells, ",") + "}"; got != lines[i] {
				t.Errorf("%s:\ngot  %s\nwant %s", name, got, lines[i])
			}
		}
	}
}

func TestParquetTextAndInts(t *testing.T) {
	s, rows := mustRead(t, nil, "testdata/pyarrow.parquet")
	for name, want := range map[string]string{
		"text": "plain", "bool": "true", "price": "12.50", "float": "0.1", "date": "2024-02-29",
		"zoned": "2023-11-14T22:13:20.123456789Z", "struct": `{"x":1,"tags":["a","b"]}`,
	} {
		c := column(t, s, name)
		if got, err := c.Text(rows[0]); got != want || err != nil {
			t.Errorf("%s: got %q, %v, want %q", name, got, err, want)
		}
		_, err := c.Text(rows[2])
		wantError(t, err, `pyarrow.parquet row 3: column "`+name+`" is null`)
	}
	_, err := column(t, s, "binary").Text(rows[0])
	wantError(t, err, "not UTF-8")

	for _, c := range s.Columns() {
		if c.TokenIDs() != (c.Name() == "ids") {
			t.Errorf("%s: TokenIDs is %t", c.Name(), c.TokenIDs())
		}
	}
	ids := column(t, s, "ids")
	if got, err := ids.Ints(rows[0]); !slices.Equal(got, []int32{1, 2, 3}) || err != nil {
		t.Errorf("got %v, %v", got, err)
	}
	_, err = ids.Ints(rows[2])
	wantError(t, err, "is null")
	_, err = ids.Ints(rows[3])
	wantError(t, err, `no token id at index 1; it reads "null"`)
}

func TestParquetRowOverTheLimit(t *testing.T) {
	if testing.Short() {
		t.Skip("it is heavy, and starts no goroutine")
	}
	type record struct {
		Text string
		IDs  []int32
	}
	type nullable struct {
		Text string `parquet:",optional"`
		IDs  []int32
	}
	dir := t.TempDir()
	long := strings.Repeat("x", MaxRowBytes)
	required := writeParquet(t, dir, "a.parquet", record{long, []int32{1}}, record{"b", []int32{2, 3}})
	for name, c := range map[string]struct {
		path    string
		options Options
	}{
		"nullable": {path: writeParquet(t, dir, "b.parquet", nullable{long, []int32{1}}, nullable{"b", []int32{2, 3}})},
		"not kept": {required, Options{Want: []string{"Text"}, Keep: []string{"IDs"}}},
		"old job":  {required, Options{Legacy: true}},
	} {
		r := mustOpen(t, c.options, c.path)
		rows, err := drain(t, r)
		if got := show(r.Schema(), rows); got != `Text|IDs / null [1] ! / "b" [2,3]` || err != nil {
			t.Errorf("%s: got %.200s, %v", name, got, err)
		}
		wantError(t, firstError(rows), `row 1: at column "Text", the row is larger than the limit`)
	}
	// An empty text in the output would pass for the cell's value.
	_, _, err := readAll(t, nil, required)
	wantError(t, err, `row 1: at column "Text", the row is larger than the limit`, "--keep")
}

func TestParquetCutShort(t *testing.T) {
	whole := fixture(t, "duckdb.parquet")
	for _, size := range []int{0, 4, len(whole) / 2, len(whole) - 1} {
		_, err := Open(t.Context(), []string{write(t, t.TempDir(), "a.parquet", whole[:size])}, Options{})
		wantError(t, err, "a.parquet", "cut short")
	}
}

func FuzzParquet(f *testing.F) {
	for _, name := range []string{
		"duckdb", "pyarrow-v2", "pyarrow-encodings", "spark-legacy",
		"parts/0", "parts/1", "written/pandas", "written/datasets",
	} {
		f.Add([]byte(fixture(f, name+".parquet")), strings.HasPrefix(name, "parts"))
	}
	dir := f.TempDir()
	f.Fuzz(func(t *testing.T, content []byte, withPart bool) {
		inputs := []string{write(t, dir, "a.parquet", string(content))}
		if withPart {
			inputs = append(inputs, "testdata/parts/1.parquet")
		}
		r, err := Open(t.Context(), inputs, Options{})
		if err != nil {
			return
		}
		defer func() { _ = r.Close() }()
		// A few bytes can truly hold a billion nulls, and the budget would refuse large pages.
		if r.Total() > 1e5 || r.Footprint() > 64<<20 {
			return
		}
		s := r.Schema()
		if _, err := s.Describe(
			Selection{Kept: s.Columns(), End: r.Total(), Total: r.Total()},
			map[string]string{},
		); err != nil {
			t.Fatal(err)
		}
		rows, _ := drain(t, r)
		for _, row := range rows {
			for _, c := range s.Columns() {
				_, _ = c.Text(row)
				if text := c.AppendJSON(nil, row); rawjson.Check(text) != nil {
					t.Fatalf("column %q gives %s", c.Name(), text)
				}
			}
		}
	})
}

func TestParquetChecksum(t *testing.T) {
	stored, err := os.ReadFile(writeParquet(t, t.TempDir(), "a.parquet", struct{ Text string }{"abcdef"}))
	if err != nil {
		t.Fatal(err)
	}
	_, _, err = readAll(
		t,
		nil,
		write(t, t.TempDir(), "a.parquet", strings.ReplaceAll(string(stored), "abcdef", "abXdef")),
	)
	wantError(t, err, `row 1, column "Text"`, "checksum")
}

func TestParquetFootprintDoesNotGrowWithRowGroups(t *testing.T) {
	footprint := func(groups int) int64 {
		var buf bytes.Buffer
		if err := parquet.Write(&buf, make([]struct{ N int64 }, groups), parquet.MaxRowsPerRowGroup(1)); err != nil {
			t.Fatal(err)
		}
		r := mustOpen(t, Options{}, write(t, t.TempDir(), "a.parquet", buf.String()))
		if rows, err := drain(t, r); len(rows) != groups || err != nil {
			t.Fatalf("got %d rows, %v", len(rows), err)
		}
		return r.Footprint()
	}
	if one, many := footprint(1), footprint(2000); one != many {
		t.Errorf("one row group takes %d bytes, and many %d", one, many)
	}
}

func TestParquetLimits(t *testing.T) {
	deep := []format.SchemaElement{datatype.GroupSchema("root", format.Required, 1)}
	deep = append(slices.Repeat(deep, depthLimit+2), datatype.LeafSchema("x", format.Int32, nil))
	wide := []format.SchemaElement{datatype.GroupSchema("root", format.Required, datatype.MaxFields+1)}
	wide = append(
		wide,
		slices.Repeat([]format.SchemaElement{datatype.LeafSchema("x", format.Int32, nil)}, datatype.MaxFields+1)...)
	encode := func(schema []format.SchemaElement) string {
		data, err := thrift.Marshal(
			new(thrift.CompactProtocol),
			&format.FileMetaData{Schema: schema, RowGroups: []format.RowGroup{}},
		)
		if err != nil {
			t.Fatal(err)
		}
		return string(data)
	}
	for _, c := range []struct{ footer, message string }{
		{encode(deep), "deeper than the limit of 100 levels"},
		{encode(wide), "over the limit of 32768"},
		{
			encode([]format.SchemaElement{deep[0], datatype.LeafSchema("x", format.FixedLenByteArray, nil)}),
			`field "x" has no valid type`,
		},
		// The schema is too long.
		{"\x29\xfc\xff\xff\xff\xff\x07", "damaged"},
		// The writer's name is too long.
		{"\x68\xff\xff\xff\xff\x07", "is not Parquet's"},
		// Structs are nested too deeply.
		{"\x8c" + strings.Repeat("\x1c", 1<<20), "is not Parquet's"},
	} {
		content := "PAR1" + c.footer + string(le.AppendUint32(nil, uint32(len(c.footer)))) + "PAR1"
		_, _, err := readAll(t, nil, write(t, t.TempDir(), "a.parquet", content))
		wantError(t, err, "a.parquet", c.message)
	}
}

// The page is larger than Hadoop's buffer, so it is several blocks.
func TestHadoopLZ4(t *testing.T) {
	s, rows := mustRead(t, nil, "testdata/page-hadoop.parquet")
	for i := range 64 {
		want := strings.Repeat(fmt.Sprintf("%x", sha256.Sum256(fmt.Append(nil, i))), 128)
		if got, err := column(t, s, "text").Text(rows[i]); got != want {
			t.Fatalf("row %d is %.80q, %v", i, got, err)
		}
	}
}
