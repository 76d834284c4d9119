package table

import (
	"encoding/csv"
	"encoding/json"
	"math/rand/v2"
	"strings"
	"testing"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"

	"github.com/sluice/sluice/internal/table/core"
	"github.com/sluice/sluice/internal/table/input"
)

var wantText = []string{"text"}

func TestCSVAsPeopleSaveIt(t *testing.T) {
	const clean = "id,text\n007,\"é, b\"\n8,c\n"
	utf16 := func(order unicode.Endianness) string {
		s, _ := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(clean)
		return s
	}
	for name, content := range map[string]string{
		"clean":               clean,
		"no final break":      strings.TrimSuffix(clean, "\n"),
		"BOM":                 "\uFEFF" + clean,
		"CRLF":                strings.ReplaceAll(clean, "\n", "\r\n"),
		"CR":                  strings.ReplaceAll(clean, "\n", "\r"),
		"UTF-16LE":            utf16(unicode.LittleEndian),
		"UTF-16BE":            utf16(unicode.BigEndian),
		"semicolons":          "id;text\n007;é, b\n8;c\n",
		"tabs":                "id\ttext\n007\té, b\n8\tc\n",
		"sep line":            "sep=^\r\nid^text\r\n007^é, b\r\n8^c\r\n",
		"blank rows":          "\n,\nid,text\n\n007,\"é, b\"\n,\n \n8,c\n\n",
		"title":               "Reviews\nMarch\n\n" + clean,
		"padded title":        "Reviews,\n,\n" + clean,
		"title like a column": "Text\n" + clean,
		"spaces":              "id , text \n007, \"é, b\" \n8, c\n",
		"trailing delimiters": "id,text,\n007,\"é, b\",\n8,c\n",
		"the same, in rows":   "id,text\n007,\"é, b\",\n8,c,\n",
	} {
		for _, want := range [][]string{wantText, nil} {
			s, rows := mustRead(t, want, write(t, t.TempDir(), "a.csv", content))
			if got := show(s, rows); got != `id|text / "007" "é, b" / "8" "c"` {
				t.Errorf("%s, wanting %v: got %s", name, want, got)
			}
		}
	}
}

func TestCSVRows(t *testing.T) {
	checkRows(t, "a.csv", []rowCase{
		{
			"quotes",
			"id,text\n1,\"a\r\n\"\"b\"\"\"\n2,5\" disk\n3,\n",
			`id|text / "1" "a\r\n\"b\"" / "2" "5\" disk" / "3" ""`,
			"",
		},
		{"one column", "text\na, b\n\"\"\nc; d\n", `text / "a, b" / "" / "c; d"`, ""},
		{"one column under a title", "Reviews\nMarch\n\nText\na\n", `Text / "a"`, ""},
		{"one column with its name as data", "text\na\n\ntext\nb\n", `text / "a" / "text" / "b"`, ""},
		{"one column of another name", "body\na\ntext\nb\n", `body / "a" / "text" / "b"`, ""},
		{
			"blank row in a wider table",
			"id,text\n1,a\n\ntext\n2,b\n",
			`id|text / "1" "a" / "text" null ! / "2" "b"`,
			"",
		},
		{"name in a cell of many lines", "id,body\n1,\"a\n\ntext\nb\"\n", `id|body / "1" "a\n\ntext\nb"`, ""},
		{"name alone under its header", "id,text\n\ntext\n", `id|text / "text" null !`, ""},
		{"one column under a spreadsheet's title", "Reviews, March\n\"\"\ntext\na\n", `text / "a"`, ""},
		{"names", ",text,text,text_2\n1,2,3,4\n", `column_1|text|text_3|text_2 / "1" "2" "3" "4"`, ""},
		{"unnamed last column", "text,\na,b\n", `text|column_2 / "a" "b"`, ""},
		{"title with a comma", "Reviews, March\nid;text\n1;a\n", `id|text / "1" "a"`, ""},
		{"data is no header", "id,kind\n1,text\n2,b\n", `id|kind / "1" "text" / "2" "b"`, ""},
		{
			"unquoted tabs",
			"id\ttext\n1\t\"Hi\" she said\n2\t\"open\n3\tc\n",
			`id|text / "1" "\"Hi\" she said" / "2" "\"open" / "3" "c"`,
			"",
		},
		{"header only", "id,text\n", `id|text`, ""},
		{"empty", "\n", `text`, ""},
		{"unclosed", "id,text\n1,\"a\n2,b\n", `id|text / "1" "\"a" ! / "2" "b"`, "a.csv line 2: a quote opens a cell"},
		{
			"closed by a later row",
			"id,text\n1,\"a\n2,\"b\"\n",
			`id|text / "1" "\"a" ! / "2" "b"`,
			"line 2: a quoted cell is not closed",
		},
		{
			"short row of two lines",
			"id,text,x\n1,\"a\nb\"\n2,b,c\n",
			`id|text|x / "1" "a\nb" null ! / "2" "b" "c"`,
			"line 2: the row has 2 of",
		},
		{"CR in a cell", "id,text\n1,a\rb\n2,c\n", `id|text / "1" "a\rb" / "2" "c"`, ""},
		{"mixed line endings", "id,text\n1,a\r2,b\r3,c\r\n4,d", `id|text / "1" "a" / "2" "b" / "3" "c" / "4" "d"`, ""},
		{"long row", "id,text\n1,\"a\nb\"\n2,b,c\n", `id|text / "1" "a\nb" / "2" "b" !`, "line 4: the row has 3 cells"},
		{"cells left over", "id,text\n1,a, b,c\n", `id|text / "1" "a" !`, `it reads " b,c"`},
		{
			"shifted onto a blank cell",
			"id,text,x\n1,a, b,\n2,c,\n",
			`id|text|x / "1" "a" " b" ! / "2" "c" ""`,
			"line 2: the row has 4 cells",
		},
		{"short row", "id,text\n1\n", `id|text / "1" null !`, "line 2: the row has 1 of the header's 2"},
		{
			"Latin-1",
			"id,text\n1,caf\xe9\n2,b\n",
			"id|text / \"1\" \"caf\uFFFD\" ! / \"2\" \"b\"",
			"line 2: cell 2: the text is not UTF-8 (byte 0xE9)",
		},
		{
			"joined files",
			"id,text\n1,a\nid,text\n",
			`id|text / "1" "a" / "id" "text" !`,
			"line 3: the row repeats the header",
		},
		{
			"too large",
			"id,text\n1," + strings.Repeat("x", MaxRowBytes+9) + "\r\n2,b\n",
			`id|text / null null ! / "2" "b"`,
			"line 2: the row is larger than the limit",
		},
	})
}

func TestCSVRefusals(t *testing.T) {
	for message, content := range map[string]string{
		"line 1, the header: the text is not UTF-8": "text,caf\xe9\n",
		"line 1, the header: a quote opens":         "id,\"text\n1,a\n",
		"UTF-16 without a byte order mark":          "i\x00d\x00\n\x00",
		"line 2: a quoted cell runs past":           "id,text\n1,\"a\n" + strings.Repeat("2,bbbbb\n", MaxRowBytes/8+1),
		"limit of 4096 columns":                     strings.Repeat("a,", core.MaxColumns) + "text\n",
	} {
		_, err := Open(t.Context(), []string{write(t, t.TempDir(), "a.csv", content)}, Options{Want: wantText})
		wantError(t, err, "a.csv", message)
	}
}

// The rows cross the edge of the window many times, at every kind of byte.
func TestCSVReadsWhatEncodingCSVWrites(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pieces := []string{`"`, ",", ";", "\t", "\n", " ", "é", "a", "word"}
	for _, delimiter := range ",;\t" {
		records := [][]string{{"id", "text", "note"}}
		for i := range shortened(20_000, 1000) {
			record := []string{"x", "", ""}
			for range random.IntN(12) {
				record[random.IntN(3)] += pieces[random.IntN(len(pieces))]
			}
			if i == 900 {
				record[1] = strings.Repeat(`long "cell" `, input.WindowBytes/4)
			}
			records = append(records, record)
		}
		var text strings.Builder
		w := csv.NewWriter(&text)
		w.Comma = delimiter
		if err := w.WriteAll(records); err != nil {
			t.Fatal(err)
		}
		s, rows := mustRead(t, wantText, write(t, t.TempDir(), "a.csv", text.String()))
		if len(rows) != len(records)-1 {
			t.Fatalf("got %d rows, want %d", len(rows), len(records)-1)
		}
		for i, row := range rows {
			for j, c := range s.Columns() {
				if got, err := c.Text(row); got != records[i+1][j] || err != nil {
					t.Fatalf("row %d: got %q, %v, want %q", i, got, err, records[i+1][j])
				}
			}
		}
	}
}

func FuzzCSV(f *testing.F) {
	f.Add("Title\nid,text\r\n1,\"a\n\"\"b\"\n2,\"c\n", uint8(0))
	f.Add("sep=;\ntext;;text\n\xff;\"\" ;\r", uint8(1))
	f.Add("\xff\xfet\x00e\x00x\x00t\x00\n\x00\x3d\xd8", uint8(0))
	f.Add(`id,text`+"\n"+`1,"a\"b\\"`, uint8(2))
	f.Add(`"id" "text"`+"\n"+`"1" 7 "a\"b\"`+"\n"+`"2" 8 "c"`, uint8(2))
	f.Add("id\ttext\n1\t\"a\n2\tb\"\n", uint8(3))
	dir := f.TempDir()
	f.Fuzz(func(t *testing.T, content string, style uint8) {
		o := Options{Want: wantText, Quotes: []string{"", "double", "backslash", "none"}[style%4]}
		r, err := Open(t.Context(), []string{write(t, dir, "a.csv", content)}, o)
		if err != nil {
			return
		}
		defer func() { _ = r.Close() }()
		s := r.Schema()
		rows, err := drain(t, r)
		if err != nil {
			t.Fatal(err)
		}
		for _, row := range rows {
			for _, c := range s.Columns() {
				if !json.Valid(c.AppendJSON(nil, row)) || !utf8.Valid(rawCell(t, c, row)) ||
					!utf8.ValidString(c.Name()) {
					t.Fatalf("column %q has the cell %q", c.Name(), rawCell(t, c, row))
				}
			}
		}
	})
}
