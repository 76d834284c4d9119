package arrow

import (
	"bytes"
	"encoding/base64"
	"os"
	"reflect"
	"testing"

	"github.com/parquet-go/parquet-go"
)

func all(string) bool { return true }

// storedSchema returns the schema in one of the table package's files.
func storedSchema(t testing.TB, name string) string {
	t.Helper()
	data, err := os.ReadFile("../table/testdata/" + name)
	if err != nil {
		t.Fatal(err)
	}
	file, err := parquet.OpenFile(bytes.NewReader(data), int64(len(data)))
	if err != nil {
		t.Fatal(err)
	}
	schema, _ := file.Lookup(Key)
	return schema
}

// That Arrow's own readers accept what Encode writes is checked by scripts/check_tables.py.
func TestDecodeWhatPyarrowWrote(t *testing.T) {
	want := map[string]Field{
		"zoned":      {Type: Type{ID: Timestamp, Parameters: [3]int{3}, Zone: "Europe/Paris"}},
		"wide":       {Type: Type{ID: Decimal, Parameters: [3]int{38, 4, 128}}},
		"duration":   {Type: Type{ID: Duration, Parameters: [3]int{1}}},
		"dictionary": {Type: Type{ID: Utf8}, Index: Type{ID: Int, Parameters: [3]int{32, 1}}},
	}
	fields, count := Decode(
		storedSchema(t, "pyarrow.parquet"),
		func(name string) bool { return want[name].Type.ID != 0 },
	)
	if len(fields) != len(want) || count != 31 {
		t.Fatalf("got %d fields of %d", len(fields), count)
	}
	for _, got := range fields {
		if w := want[got.Name]; got.Type != w.Type || got.Index != w.Index || !got.Nullable {
			t.Errorf("got %+v, want %+v", got, w)
		}
	}
}

func FuzzDecode(f *testing.F) {
	for _, name := range []string{"pyarrow.parquet", "polars.parquet"} {
		data, _ := base64.StdEncoding.DecodeString(storedSchema(f, name))
		f.Add(data)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		fields, _ := Decode(base64.StdEncoding.EncodeToString(data), all)
		again, _ := Decode(Encode(fields, map[string]string{"key": "value"}), all)
		if !reflect.DeepEqual(again, fields) {
			t.Error("the fields changed when they were written and read again")
		}
	})
}
