package table

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/parquet-go/parquet-go/encoding/thrift"
	"github.com/parquet-go/parquet-go/format"

	"github.com/sluice/sluice/internal/table/datatype"
)

var onlyText = Options{Want: []string{"text"}, Keep: []string{}}

func wantTable(t *testing.T, o Options, want string, inputs ...string) {
	t.Helper()
	r := mustOpen(t, o, inputs...)
	rows, err := drain(t, r)
	if got := show(r.Schema(), rows); got != want || err != nil {
		t.Errorf("got %.300s, %v, want %.300s", got, err, want)
	}
}

// absentValue, as a value in a footer's metadata, makes editFooter leave the value out.
const absentValue = "absent"

// editFooter changes a Parquet file's footer in place.
func editFooter(t *testing.T, path string, edit func(*format.FileMetaData)) {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	start := len(data) - 8 - int(le.Uint32(data[len(data)-8:]))
	var meta format.FileMetaData
	if err := thrift.Unmarshal(new(thrift.CompactProtocol), data[start:len(data)-8], &meta); err != nil {
		t.Fatal(err)
	}
	edit(&meta)
	encoded, err := thrift.Marshal(new(thrift.CompactProtocol), &meta)
	if err != nil {
		t.Fatal(err)
	}
	encoded = bytes.ReplaceAll(encoded, []byte("\x18\x06"+absentValue), nil)
	encoded = le.AppendUint32(encoded, uint32(len(encoded)))
	write(t, filepath.Dir(path), filepath.Base(path), string(data[:start])+string(encoded)+"PAR1")
}

type textOnly struct {
	Text string `parquet:"text"`
}

type textAndMore struct {
	Before []struct{ A, B int32 } `parquet:"before"`
	Text   string                 `parquet:"text"`
	After  string                 `parquet:"after,optional"`
}

func TestUnusedParquetColumnsDoNotMatter(t *testing.T) {
	if testing.Short() {
		t.Skip("it is heavy, and starts no goroutine")
	}
	const drift = "testdata/written/drift"
	wantTable(t, onlyText, `text / "a" / "b" / "c"`, drift)
	_, _, err := readAll(t, nil, drift)
	wantError(t, err, `column "n" is optional double`, "--keep")

	dir := t.TempDir()
	narrow := writeParquet(t, dir, "narrow.parquet", textOnly{"a"})
	wide := writeParquet(t, dir, "wide.parquet", textAndMore{Text: "b", After: strings.Repeat("x", MaxRowBytes)})
	wantTable(t, onlyText, `text / "a" / "b" / "a"`, narrow, wide, writeParquet(t, dir, "again.parquet", textOnly{"a"}))
	same := writeParquet(t, dir, "same.parquet", textOnly{"b"})
	if got, want := mustOpen(t, onlyText, wide).Footprint(), mustOpen(t, onlyText, same).Footprint(); got != want {
		t.Errorf("the footprint is %d bytes, and %d without the unused columns", got, want)
	}
	_, err = mustOpen(t, onlyText, wide).Schema().Column("txet")
	wantError(t, err, `found "text", "before", "after"`)

	// An old job's row failed for a cell that it did not use, and does so again.
	old := onlyText
	old.Legacy = true
	wantTable(t, old, `before|text|after / [] "b" null !`, wide)

	const lzo = 3
	for name, edit := range map[string]func(*format.FileMetaData){
		"a codec":    func(m *format.FileMetaData) { m.RowGroups[0].Columns[0].MetaData.Codec = lzo },
		"encryption": func(m *format.FileMetaData) { m.RowGroups[0].Columns[3].EncryptedColumnMetadata = []byte{1} },
		"damage":     func(m *format.FileMetaData) { m.RowGroups[0].Columns[1].MetaData.DataPageOffset = 1 << 40 },
		"a type":     func(m *format.FileMetaData) { m.Schema[2].Type.V = 99 },
		"a name":     func(m *format.FileMetaData) { m.Schema[1].Name = "after" },
	} {
		t.Run(name, func(t *testing.T) {
			path := writeParquet(t, t.TempDir(), "a.parquet", textAndMore{Text: "a"})
			editFooter(t, path, edit)
			wantTable(t, onlyText, `text / "a"`, path)
			if _, _, err := readAll(t, nil, path); err == nil {
				t.Error("the file is read with all its columns too")
			}
		})
	}
}

func TestStructFieldsMatchByName(t *testing.T) {
	wantTable(t, Options{}, `text|u|s / "a" "u1" {"x":"x1","y":"y1"} / "b" "u2" {"x":"x2","y":"y2"}`,
		"testdata/written/field-order")

	type inner struct {
		N    int32
		Tags []string `parquet:",list"`
	}
	type swapped struct {
		Tags []string `parquet:",list"`
		N    *int32
	}
	type first struct {
		Items []inner `parquet:",list"`
		Named map[string]inner
	}
	type second struct {
		Named map[string]swapped
		Items []swapped `parquet:",list"`
	}
	type renamed struct {
		Items []struct{ N, M int32 } `parquet:",list"`
		Named map[string]inner
	}
	dir := t.TempDir()
	a := writeParquet(t, dir, "a.parquet", struct{ S first }{first{Items: []inner{{1, []string{"a"}}}}})
	b := writeParquet(t, dir, "b.parquet", struct{ S second }{second{
		Named: map[string]swapped{"k": {nil, new(int32(2))}},
		Items: []swapped{{[]string{"b", "c"}, nil}, {nil, new(int32(3))}},
	}})
	wantTable(t, Options{}, `S / {"Items":[{"N":1,"Tags":["a"]}],"Named":{}} / `+
		`{"Items":[{"N":null,"Tags":["b","c"]},{"N":3,"Tags":[]}],"Named":{"k":{"N":2,"Tags":[]}}}`, a, b)
	_, _, err := readAll(t, nil, a, writeParquet(t, dir, "c.parquet", struct{ S renamed }{}))
	wantError(t, err, `column "S" is`)
}

func TestOddFootersThatPyarrowReads(t *testing.T) {
	type record struct {
		Text string `parquet:"text,dict"`
	}
	for name, edit := range map[string]func(*format.FileMetaData, *format.ColumnMetaData){
		"keys without values": func(m *format.FileMetaData, chunk *format.ColumnMetaData) {
			chunk.KeyValueMetadata = []format.KeyValue{{Key: "a", Value: absentValue}}
			m.KeyValueMetadata = []format.KeyValue{{Key: "pandas", Value: absentValue}}
		},
		"a size without the dictionary's header": func(_ *format.FileMetaData, chunk *format.ColumnMetaData) {
			const header = 13
			chunk.TotalCompressedSize -= header
			chunk.DataPageOffset = chunk.DictionaryPageOffset
			chunk.DictionaryPageOffset = 0
		},
		"large statistics": func(_ *format.FileMetaData, chunk *format.ColumnMetaData) {
			chunk.Statistics.MaxValue = make([]byte, 2<<20)
		},
	} {
		t.Run(name, func(t *testing.T) {
			path := writeParquet(t, t.TempDir(), "a.parquet", record{"a"}, record{"b"}, record{"a"})
			editFooter(t, path, func(m *format.FileMetaData) { edit(m, &m.RowGroups[0].Columns[0].MetaData) })
			wantTable(t, Options{}, `text / "a" / "b" / "a"`, path)
		})
	}
}

// Whatever is allocated before Check has allowed it is outside the budget.
func TestRefusalComesBeforeTheMemory(t *testing.T) {
	if testing.Short() {
		t.Skip("it is heavy, and starts no goroutine")
	}
	const allowed = 4 << 20
	refusal := errors.New("too much")
	o := Options{SpoolDir: t.TempDir(), Check: func(footprint int64) error {
		if footprint > 4*allowed {
			return refusal
		}
		return nil
	}}
	for _, name := range []string{"images", "long-list"} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		r := mustOpen(t, o, "testdata/written/"+name+".parquet")
		held := r.Footprint()
		_, err := drain(t, r)
		runtime.ReadMemStats(&after)
		if spent := int64(after.TotalAlloc - before.TotalAlloc); !errors.Is(err, refusal) || spent > held+allowed {
			t.Errorf("%s: got %v after allocating %d bytes, with a footprint of %d", name, err, spent, held)
		}
	}
}

func TestLongRowIsReadAgainInItsPlace(t *testing.T) {
	long := strings.Repeat("x", datatype.LongRowBytes)
	path := writeParquet(t, t.TempDir(), "a.parquet", textOnly{"a"}, textOnly{long}, textOnly{"b"})
	wantTable(t, Options{}, `text / "a" / "`+long+`" / "b"`, path)
	r := mustOpen(t, Options{Span: func(int64) (first, end int64) { return 2, 3 }}, path)
	row, err := r.Read()
	if got := show(r.Schema(), []Row{row}); got != `text / "b"` || err != nil {
		t.Errorf("after a long row that is skipped, got %.100s, %v", got, err)
	}
}

func TestOldJobsSpellTheEndOfADayAsTheyDid(t *testing.T) {
	type record struct {
		At int32 `parquet:"at,time(millisecond)"`
	}
	path := writeParquet(t, t.TempDir(), "a.parquet", record{24 * 60 * 60 * 1000})
	wantTable(t, Options{}, `at / "24:00:00"`, path)
	wantTable(t, Options{Legacy: true}, `at / "00:00:00"`, path)
}
