package table

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/excerpt"
	"github.com/sluice/sluice/internal/table/datatype"
	"github.com/sluice/sluice/internal/table/input"
	"github.com/sluice/sluice/internal/table/rawjson"
)

func TestJSONDocuments(t *testing.T) {
	const both = `text / "a" / "b"`
	var cases []readCase
	for _, c := range []readCase{
		{name: "array", content: `[{"text":"a"},{"text":"b"}]`, want: both},
		{
			name:    "indented",
			content: "\uFEFF[\r\n {\r\n  \"text\": \"a\"\r\n },\r\n {\"text\" : \"b\"}\r\n]\r\n",
			want:    both,
		},
		{name: "indented objects", content: "{\n \"text\": \"a\"\n}\n{\n \"text\": \"b\"\n}", want: both},
		{name: "objects with commas", content: "{\"text\":\"a\"},\n{\"text\":\"b\"}\n", want: both},
		{name: "nested value", content: "[{\"text\": {\n \"a ]\": [ 1,\n NaN ]\n}}]", want: `text / {"a ]":[1,NaN]}`},
		{name: "items that are no rows", content: `[{"text":"a"},null,"x",[1],{"text":"b"},7]`,
			want: `text / "a" / null ! / null ! / null ! / "b" / null !`},
		{name: "empty", content: "[]\n", want: "text"},
		{name: "one row of lists", content: `[{"text":["a","b"]}]`, want: `text / ["a","b"]`},
		{
			name:    "large row",
			content: `[{"text":"` + strings.Repeat("x", MaxRowBytes) + `"},{"text":"b"}]`,
			want:    `text / null ! / "b"`,
		},
		{name: "cut between rows", content: "[{\"text\":\"secret\"},\n", refusal: []string{"line 2", "cut short"}},
		{
			name:    "cut in a row",
			content: "[{\"text\":1},\n{\"text\":\"secret",
			refusal: []string{"line 2", "not valid JSON"},
		},
		{name: "two numbers", content: `[{"text":1 2}]`, refusal: []string{"not valid JSON"}},
		{
			name:    "stray quotes",
			content: `[{"text":1,"x":["5", secret"]},{"text":2,"x":["5", wide"]}]`,
			refusal: []string{"not valid JSON"},
		},
		{
			name:    "an array on each line",
			content: "[{\"text\":\"secret\"}]\n[{\"text\":2}]\n",
			refusal: []string{"line 2", "follows the end"},
		},
		{
			name:    "rows under a field",
			content: "{\"data\": [\n{\"text\":1},\n{\"text\":2}\n]}",
			refusal: []string{`found "data"`, "in one array"},
		},
		{name: "no JSON", content: "secret,text\n", refusal: []string{"no line holds a row"}},
	} {
		c.file = "a.json"
		cases = append(cases, c)
		c.options.Keep = []string{}
		cases = append(cases, c)
	}
	checkReads(t, cases)
}

func TestJSONArrayIsAStream(t *testing.T) {
	content := "[" + strings.Repeat(`{"text":"some words"},`, 50_000) + "\n\r\n{\"text\":null}]"
	r := mustOpen(t, Options{Want: wantText}, write(t, t.TempDir(), "a.json", content))
	rows, err := drain(t, r)
	if err != nil || len(rows) != 50_001 || r.Footprint() > 4*input.WindowBytes {
		t.Fatalf("got %d rows in %d bytes, %v", len(rows), r.Footprint(), err)
	}
	_, err = column(t, r.Schema(), "text").Text(rows[50_000])
	wantError(t, err, "a.json line 3")
}

func TestPandasLayouts(t *testing.T) {
	var cases []readCase
	for name, content := range readRealFiles(t).Layouts {
		for _, file := range []string{"a.json", "a.jsonl"} {
			for _, keep := range [][]string{nil, {"id"}, {}} {
				c := readCase{name: name, file: file, content: content, options: Options{Keep: keep}}
				switch {
				case name == "lists" && file == "a.jsonl":
					continue
				case !strings.HasPrefix(name, "records"):
					c.refusal = []string{`orient="records"`}
				case keep == nil || len(keep) > 0:
					c.want = `id|text / 1 "a" / 2 "b"`
				default:
					c.want = `text / "a" / "b"`
				}
				cases = append(cases, c)
			}
		}
	}
	checkReads(t, cases)
}

func TestNaNIsNullExceptAmongNumbers(t *testing.T) {
	path := write(t, t.TempDir(), "a.jsonl", `{"text":"good","x":1,"tags":["a"],"mixed":[1,"a",NaN]}
{"text":NaN,"x":NaN,"tags":[NaN],"mixed":NaN}`)
	s, rows := mustRead(t, wantText, path)
	for name, want := range map[string]string{
		"text":  `optional string byte_array: "good" null`,
		"x":     `optional double: 1 NaN`,
		"tags":  `optional list <optional string byte_array>: "a" null`,
		"mixed": `optional list <optional json byte_array>: "1" "\"a\"" null null`,
	} {
		c := column(t, s, name)
		got := typeOf(t, c).Describe() + ":"
		for _, row := range rows {
			err := c.Shred(row, func(_ int, _, _ byte, value []byte) {
				switch {
				case value == nil:
					got += " null"
				case name == "x":
					got += fmt.Sprint(" ", math.Float64frombits(le.Uint64(value)))
				default:
					got += fmt.Sprintf(" %q", value)
				}
			})
			if err != nil {
				t.Fatal(err)
			}
		}
		if got != want {
			t.Errorf("%s: got %s, want %s", name, got, want)
		}
	}
	old := mustOpen(t, Options{Legacy: true}, path).Schema()
	if got := typeOf(t, column(t, old, "text")).Kind; got != datatype.JSON {
		t.Errorf("an old job's column became a %s", got)
	}
}

func TestStrictJSON(t *testing.T) {
	for text, want := range map[string]string{
		`NaN`: `null`,
		`{"NaN":[NaN,-Infinity,{"a":Infinity}],"b":-1}`:    `{"NaN":[null,"-Infinity",{"a":"Infinity"}],"b":-1}`,
		`{"\udc00":["\ud83d\ud83d\ude00 \\ud83d \ud83d"]}`: `{"\ufffd":["\ufffd\ud83d\ude00 \\ud83d \ufffd"]}`,
	} {
		if got := rawjson.StrictJSON([]byte(text)); string(got) != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestRowErrorsQuoteCellsOnlyInAnExcerpt(t *testing.T) {
	for name, content := range map[string]string{
		"a.jsonl": "{\"text\":1}\n{\"text\":QQQ}\n[\"QQQ\"]\n{\"text\":\"QQQ\",\"text\":1}\n" +
			"{\"text\":\"\\QQQ\"}\n{\"text\":\"QQQ\xff\"}\n",
		"a.csv": "id,text\n1,a\n2,QQQ,QQQ\nQQQ\n3,QQQ\xff\n4,\"QQQ\"QQQ\n5,\"QQQ\n",
	} {
		_, rows := mustRead(t, wantText, write(t, t.TempDir(), name, content))
		for _, row := range rows[1:] {
			_, message, _ := strings.Cut(excerpt.Remove(row.Err.Error()), name)
			if message == "" || strings.Contains(message, "Q") {
				t.Errorf("got %v", row.Err)
			}
		}
	}
}

// However rows are laid out and whichever fields are left out, the others are what encoding/json finds.
func FuzzJSONArray(f *testing.F) {
	f.Add(`[{"text":"a\"}", "x":{"y":["]",1]}}, {"x":-1.5e3, "text" : [ {"b":null} ]}]`)
	f.Add("[{\"x\":\"\\\\\",\n\"text\":1},{\"text\":\"cut")
	dir := f.TempDir()
	f.Fuzz(func(t *testing.T, content string) {
		var want []map[string]json.RawMessage
		valid := json.Unmarshal([]byte(content), &want) == nil && strings.HasPrefix(content, "[{")
		r, err := Open(t.Context(), []string{write(t, dir, "a.json", content)}, Options{Keep: wantText})
		if err != nil {
			if valid && len(content) < nameLimit {
				t.Fatal(err)
			}
			return
		}
		defer func() { _ = r.Close() }()
		rows, err := drain(t, r)
		if err != nil || valid && len(rows) != len(want) {
			t.Fatalf("got %d rows, want %d: %v", len(rows), len(want), err)
		}
		for i, row := range rows {
			if !valid || row.Err != nil || want[i]["text"] == nil {
				continue
			}
			var compact bytes.Buffer
			err := json.Compact(&compact, want[i]["text"])
			if got := column(
				t,
				r.Schema(),
				"text",
			).AppendJSON(
				nil,
				row,
			); !bytes.Equal(got, compact.Bytes()) ||
				err != nil {
				t.Fatalf("got %s, want %s", got, &compact)
			}
		}
	})
}
