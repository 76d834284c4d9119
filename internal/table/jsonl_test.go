package table

import (
	"bytes"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/sluice/sluice/internal/table/core"
	"github.com/sluice/sluice/internal/table/datatype"
	"github.com/sluice/sluice/internal/table/rawjson"
)

func TestJSONLRows(t *testing.T) {
	const good = `{"text":"b"}` + "\n"
	checkRows(t, "a.jsonl", []rowCase{
		{
			"as written",
			`{"text":"\u00e9", "n": 123456789012345678901234567890, "x": 1.50}`,
			`text|n|x / "\u00e9" 123456789012345678901234567890 1.50`,
			"",
		},
		{"late field", good + `{"late":[1],"text":null}`, `text|late / "b" null / null [1]`, ""},
		{"BOM, CRLF, blank lines", "\uFEFF\r\n{\"text\":1}\r\n \r\n\uFEFF" + good, `text / 1 / "b"`, ""},
		{"Python's NaN", `{"text":"NaN","x":[NaN,-Infinity,Infinity]}`, `text|x / "NaN" [NaN,-Infinity,Infinity]`, ""},
		{
			"cut short",
			good + "\n" + `{"text":"a` + "\n" + good,
			`text / "b" / null ! / "b"`,
			"a.jsonl line 3: not valid JSON at byte 10",
		},
		{"malformed line is quoted", good + `{'text': 1}`, `text / "b" / null !`, `it reads "{'text': 1}"`},
		{"long malformed line", good + strings.Repeat("x", 600), `text / "b" / null !`, `xxx" and 100 more bytes`},
		{
			"too deep",
			good + `{"text":` + strings.Repeat("[", 1e4) + strings.Repeat("]", 1e4) + "}",
			`text / "b" / null !`,
			"exceeded max depth",
		},
		{"not an object", good + "[1]", `text / "b" / null !`, "line 2: the row is not a JSON object"},
		{"field twice", `{"text":1,"text":2}`, `text / 2 !`, `line 1: the field "text" appears twice`},
		{
			"half a character",
			`{"text":"\ud83d\ude00\\ud83d"}` + "\n" + `{"text":"\ud83d"}`,
			`text / "\ud83d\ude00\\ud83d" / "\ud83d" !`,
			`line 2: the field "text" has half`,
		},
		{"Latin-1", "{\"text\":\"\xe9\"}", "text / \"\uFFFD\" !", "line 1: the text is not UTF-8"},
		{
			"too large",
			`{"text":"` + strings.Repeat("x", 2*MaxRowBytes) + "\"}\n" + good,
			`text / null ! / "b"`,
			"line 1: the row is larger than the limit",
		},
	})
}

func TestJSONLRefusals(t *testing.T) {
	var manyFields strings.Builder
	for i := range core.MaxColumns + 1 {
		fmt.Fprintf(&manyFields, "{\"%d\":1}\n", i)
	}
	for message, content := range map[string]string{
		"no line holds a row: line 1":         "id,text\n1,a\n",
		`has the column "text": found "body"`: `{"body":1}`,
		"over the limit of 4096 bytes":        `{"` + strings.Repeat("k", nameLimit+1) + `":1}`,
		"more than 4096 different fields":     manyFields.String(),
	} {
		_, err := Open(t.Context(), []string{write(t, t.TempDir(), "a.json", content)}, Options{Want: wantText})
		wantError(t, err, "a.json", message)
	}
}

func TestJSONLTypes(t *testing.T) {
	const text = "optional json byte_array"
	for values, want := range map[string]string{
		`1 null -9223372036854775808`: "optional int64",
		`1 0.5 NaN`:                   "optional double",
		`9007199254740993 0.5`:        text,
		`9223372036854775808`:         text,
		`1e999`:                       text,
		`1 "1"`:                       text,
		`{}`:                          text,
		`{"a":1,"a":2}`:               text,
		`[] [true]`:                   "optional list <optional boolean>",
		`{"a":1} {"b":"x","a":[]}`:    `optional struct <"a": ` + text + `> <"b": optional string byte_array>`,
	} {
		content := `{"v":` + strings.ReplaceAll(values, " ", "}\n{\"v\":") + "}"
		s, _ := mustRead(t, nil, write(t, t.TempDir(), "a.jsonl", content))
		if got := typeOf(t, column(t, s, "v")).Describe(); got != want {
			t.Errorf("%s: got %s, want %s", values, got, want)
		}
	}
}

func TestJSONLObjectUsedAsMapStaysText(t *testing.T) {
	var content strings.Builder
	for i := range structFieldLimit + 1 {
		content.WriteString(`{"v":{"` + strings.Repeat("k", i) + "\":1}}\n")
	}
	s, _ := mustRead(t, nil, write(t, t.TempDir(), "a.jsonl", content.String()))
	if got := typeOf(t, column(t, s, "v")).Kind; got != datatype.JSON {
		t.Errorf("got a %s", got)
	}
}

func TestJSONLTextAndInts(t *testing.T) {
	s, rows := mustRead(t, nil, write(t, t.TempDir(), "a.jsonl", `{"v":"a\n\u00e9","ids":[1, 2]}
{"v":{"a": ["\u00e9 b", 1.50]},"ids":[2147483648]}
{"v":null,"ids":"x"}
{"v":NaN,"ids":[]}
{}`))
	v, ids := column(t, s, "v"), column(t, s, "ids")
	for i, want := range []string{"a\né", `{"a":["é b",1.50]}`} {
		if got, err := v.Text(rows[i]); got != want || err != nil {
			t.Errorf("got %q, %v, want %q", got, err, want)
		}
	}
	for i, want := range []string{`line 3: column "v" is null`, "is NaN", "is missing"} {
		_, err := v.Text(rows[2+i])
		wantError(t, err, want)
	}
	if got, err := ids.Ints(
		rows[0],
	); !slices.Equal(got, []int32{1, 2}) || err != nil || !ids.TokenIDs() ||
		v.TokenIDs() {
		t.Errorf("got %v, %v; token ids: %t, %t", got, err, ids.TokenIDs(), v.TokenIDs())
	}
	_, err := ids.Ints(rows[1])
	wantError(t, err, `no token id at index 0; it reads "2147483648"`)
	_, err = ids.Ints(rows[2])
	wantError(t, err, "not a list")
}

// Whatever is accepted must fit the schema inferred from it, and be cut into
// the same members as encoding/json finds.
func FuzzJSONL(f *testing.F) {
	f.Add(`{"a":[1,{"b":null}], "c\n" : {"d":[[],[1.5]]}}` + "\n" + `{"a":"\ud83d\ude00","c\n":{"e":NaN}}`)
	f.Add("{\"a\":\"\xff\",\"a\":-0}\n[\n")
	dir := f.TempDir()
	f.Fuzz(func(t *testing.T, content string) {
		path := write(t, dir, "a.jsonl", content)
		if _, err := Open(t.Context(), []string{path}, Options{}); err != nil {
			return
		}
		s, rows := mustRead(t, nil, path)
		got := map[string]json.RawMessage{}
		for _, row := range rows {
			for _, c := range s.Columns() {
				_, _ = c.Text(row)
				_, _ = c.Ints(row)
				starts := 0
				err := c.Shred(row, func(_ int, rep, _ byte, _ []byte) { starts += int(1 - min(rep, 1)) })
				if err != nil || starts != typeOf(t, c).LeafCount {
					t.Fatalf("column %q started %d of %d leaves: %v", c.Name(), starts, typeOf(t, c).LeafCount, err)
				}
				if text := rawjson.StrictJSON(
					c.AppendJSON(nil, row),
				); !jsontext.Value(
					text,
				).IsValid(
					jsontext.AllowDuplicateNames(true),
				) {
					t.Fatalf("column %q gives %s", c.Name(), text)
				}
				if cell := c.AppendJSON(nil, row); string(cell) != "null" {
					got[c.Name()] = bytes.Clone(cell)
				}
			}
		}
		var want map[string]json.RawMessage
		if len(rows) == 1 && rows[0].Err == nil && json.Unmarshal([]byte(content), &want) == nil &&
			!reflect.DeepEqual(got, want) {
			t.Fatalf("got %q, want %q", got, want)
		}
	})
}
