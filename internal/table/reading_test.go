package table

import (
	"fmt"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/table/input"
)

// A readCase is a file, and either what show gives for it or parts of the refusal.
type readCase struct {
	name, file, content string
	options             Options
	want                string
	refusal             []string
}

func checkReads(t *testing.T, cases []readCase) {
	t.Helper()
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) {
			c.options.Want = wantText
			r, err := Open(t.Context(), []string{write(t, t.TempDir(), c.file, c.content)}, c.options)
			if c.refusal != nil {
				wantError(t, err, c.refusal...)
				if err != nil && strings.Contains(err.Error(), "secret") {
					t.Errorf("the refusal quotes a cell: %v", err)
				}
				return
			}
			if err != nil {
				t.Fatal(err)
			}
			defer func() { _ = r.Close() }()
			rows, err := drain(t, r)
			if got := show(r.Schema(), rows); got != c.want || err != nil {
				t.Errorf("got  %.300s, %v\nwant %s", got, err, c.want)
			}
		})
	}
}

const (
	strayQuotesTSV = "id\ttext\n1\t\"Never again\n2\tfine\n3\tthe hose is 12\"\n"
	sparkCSV       = `id,text
1,plain
2,"she said \"hi\", twice"
3,"two
lines"
4,
5,"a \"b\"
c, d
7,e"
6,"nail 5\""
`
	rTSV = "\"id\"\t\"text\"\t\"x\"\n" +
		"\"1\"\t1\t\"plain\"\t1.5\n" +
		"\"2\"\t2\t\"she said \\\"hi\\\", twice\"\tNA\n" +
		"\"3\"\t3\t\"two\nlines\"\t2\n" +
		"\"4\"\t4\tNA\t3\n" +
		"\"5\"\t5\t\"café\"\t4\n"
)

var (
	double    = Options{Quotes: "double"}
	backslash = Options{Quotes: "backslash"}
	noQuotes  = Options{Quotes: "none"}
)

func TestQuotesFlag(t *testing.T) {
	withoutRowNames := strings.NewReplacer(
		"\"1\"\t",
		"",
		"\"2\"\t",
		"",
		"\"3\"\t",
		"",
		"\"4\"\t",
		"",
		"\"5\"\t",
		"",
	).Replace(
		rTSV,
	)
	checkReads(t, []readCase{
		{
			name:    "stray quotes",
			file:    "a.tsv",
			content: strayQuotesTSV,
			refusal: []string{"lines 2 to 4", "--quotes none"},
		},
		{name: "stray quotes as text", file: "a.tsv", content: strayQuotesTSV, options: noQuotes,
			want: `id|text / "1" "\"Never again" / "2" "fine" / "3" "the hose is 12\""`},
		{name: "stray quotes as a cell", file: "a.tsv", content: strayQuotesTSV, options: double,
			want: `id|text / "1" "Never again\n2\tfine\n3\tthe hose is 12"`},
		{name: "Spark", file: "a.csv", content: sparkCSV, refusal: []string{"line 3", "--quotes backslash"}},
		{name: "Spark with the flag", file: "a.csv", content: sparkCSV, options: backslash,
			want: `id|text / "1" "plain" / "2" "she said \"hi\", twice" / "3" "two\nlines" / "4" "" / ` +
				`"5" "a \"b\"\nc, d\n7,e" / "6" "nail 5\""`},
		{
			name:    "Spark with tabs",
			file:    "a.tsv",
			content: "id\ttext\n1\t\"a \\\"b\\\"\nc\"\n",
			refusal: []string{"--quotes backslash if Spark"},
		},
		{name: "R", file: "a.tsv", content: rTSV, refusal: []string{"line 3", "--quotes backslash"}},
		{name: "R with the flag", file: "a.tsv", content: rTSV, options: backslash,
			want: `column_1|id|text|x / "1" "1" "plain" "1.5" / "2" "2" "she said \"hi\", twice" "NA" / ` +
				`"3" "3" "two\nlines" "2" / "4" "4" "NA" "3" / "5" "5" "café" "4"`},
		{name: "R without row names", file: "a.tsv", content: withoutRowNames, refusal: []string{"--quotes backslash"}},
		{name: "R without row names, with the flag", file: "a.tsv", content: withoutRowNames, options: backslash,
			want: `id|text|x / "1" "plain" "1.5" / "2" "she said \"hi\", twice" "NA" / "3" "two\nlines" "2" / ` +
				`"4" "NA" "3" / "5" "café" "4"`},
		{name: "R or Spark", file: "a.csv", content: `"text"` + "\n" + `"\\secret"`, options: backslash,
			refusal: []string{"line 2", "one backslash to Spark and two to R"}},
		{
			name:    "a quoted cell or text",
			file:    "a.tsv",
			content: "id\ttext\n1\t\"secret\"\n",
			refusal: []string{"line 2", "--quotes"},
		},
		{
			name:    "a blank cell or two quotes",
			file:    "a.tsv",
			content: "id\ttext\n\t\"\"\n",
			refusal: []string{"line 2", "--quotes"},
		},
		{name: "no fallback with the flag", file: "a.tsv", content: "id\ttext\n1\t\"Hi\" she said\n", options: double,
			want: `id|text / "1" "\"Hi\" she said" !`},
		{
			name:    "unknown",
			file:    "a.csv",
			content: "text\n",
			options: Options{Quotes: "single"},
			refusal: []string{`unknown --quotes "single"`},
		},
		{
			name:    "not CSV",
			file:    "a.jsonl",
			content: `{"text":1}`,
			options: double,
			refusal: []string{"only for CSV and TSV"},
		},
	})
}

func TestOrdinaryFilesNeedNoFlag(t *testing.T) {
	checkReads(t, []readCase{
		{name: "paths", file: "a.csv", content: "id,text\n1,C:\\a\\\n2,\"C:\\b, c\\\"\n3,\"\\\\d\\e, f\"\n",
			want: `id|text / "1" "C:\\a\\" / "2" "C:\\b, c\\" / "3" "\\\\d\\e, f"`},
		{name: "paths, all quoted", file: "a.csv", content: "\"text\",\"x\"\n\"C:\\a\\\",\"b\"\n\"D:\\\",\"\\\"\n",
			want: `text|x / "C:\\a\\" "b" / "D:\\" "\\"`},
		{
			name:    "JSON",
			file:    "a.csv",
			content: "id,text\n" + `1,"{""a"": ""b\""c\\""}"`,
			want:    `id|text / "1" "{\"a\": \"b\\\"c\\\\\"}"`,
		},
		{name: "a letter", file: "a.csv", content: "id,text\n1,\"Dear Sir,\nno, thanks,\nyours, Al\"\n",
			want: `id|text / "1" "Dear Sir,\nno, thanks,\nyours, Al"`},
		{
			name:    "an address",
			file:    "a.csv",
			content: "id,text\n1,\"1 Main St\nSalem, OR\"\n",
			want:    `id|text / "1" "1 Main St\nSalem, OR"`,
		},
		{
			name:    "lines in a TSV",
			file:    "a.tsv",
			content: "id\ttext\n1\t\"a\nb\"\n2\t\"\"\"c\"\"\"\n",
			want:    `id|text / "1" "a\nb" / "2" "\"c\""`,
		},
		{name: "lines in one column", file: "a.csv", content: "text\n\"a\nb\"\n", want: `text / "a\nb"`},
		{name: "one cell like rows among others", file: "a.csv", content: "id,text\n1,\"a\nb\nc\"\n2,\"for\n1,000\"\n",
			want: `id|text / "1" "a\nb\nc" / "2" "for\n1,000"`},
		{name: "a cell like rows under quoted names", file: "a.csv", content: "\"id\",\"text\"\n1,\"a,b\nc,d\"\n",
			want: `id|text / "1" "a,b\nc,d"`},
		{
			name:    "doubled quotes in a TSV",
			file:    "a.tsv",
			content: "id\ttext\n" + strings.Repeat("1\t\"a \"\"b\"\"\"\n", 4),
			want:    "id|text" + strings.Repeat(` / "1" "a \"b\""`, 4),
		},
		{
			name:    "a first line that is cut",
			file:    "a.jsonl",
			content: "{\"x\":1,\n{\"text\":2}\n{\"text\":3}",
			want:    `text / null ! / 2 / 3`,
		},
		{name: "a list with an object on each line", file: "a.json", content: "{\"text\":1,\"x\":[\n{\"y\":2}\n]}",
			want: `text|x / 1 [{"y":2}]`},
		{name: "row names", file: "a.csv", content: "\"text\"\n\"1\" \"a\"\n", want: `column_1|text / "1" "a"`},
		{name: "a delimiter after quoted rows", file: "a.csv", content: "\"id\",\"text\"\n\"1\",\"a\",\n\"2\",\"b\",\n",
			want: `id|text / "1" "a" / "2" "b"`},
	})
}

func TestDoubtfulRowsAreRefused(t *testing.T) {
	const bareLines = "text\nwell, fine\n\"secret\nb\n12\"\n"
	const brokenCell = "id\ttext\n1\ta\nsecret\n2\tb\n"
	checkReads(t, []readCase{
		{
			name:    "closed in another column",
			file:    "a.csv",
			content: "id,text\n1,\"secret\n2\",b\n",
			refusal: []string{"line 2", "line 3", "--quotes"},
		},
		{
			name:    "quotes never escaped",
			file:    "a.csv",
			content: "id,text\n1,\"a \"secret\"\n7,e\n8,f\"\n",
			refusal: []string{"line 2", "line 4"},
		},
		{
			name:    "cut short in a cell",
			file:    "a.csv",
			content: "id,text\n1,\"a\nsecret, b",
			refusal: []string{"line 2", "line 3"},
		},
		{
			name:    "a raw line break",
			file:    "a.tsv",
			content: brokenCell,
			refusal: []string{"lines 2 to 3", "--quotes none"},
		},
		{name: "a raw line break, settled", file: "a.tsv", content: brokenCell, options: noQuotes,
			want: `id|text / "1" "a" / "secret" null ! / "2" "b"`},
		{name: "a raw line break in an old job", file: "a.tsv", content: brokenCell, options: Options{Legacy: true},
			want: `id|text / "1" "a" / "secret" null ! / "2" "b"`},
		{
			name:    "unquoted row names",
			file:    "a.tsv",
			content: "text\tx\n1\tsecret\t\n2\tb\t3\n",
			refusal: []string{"one cell more", "row names"},
		},
		{
			name:    "unquoted row names of one column",
			file:    "a.tsv",
			content: "text\n1\ta\n2\tb\n",
			refusal: []string{"one cell more"},
		},
		{
			name:    "stray quotes among bare lines",
			file:    "a.csv",
			content: bareLines,
			refusal: []string{"lines 3 to 5", "--quotes none"},
		},
		{name: "bare lines, settled", file: "a.csv", content: bareLines, options: noQuotes,
			want: `text / "well, fine" / "\"secret" / "b" / "12\""`},
		{
			name:    "two headers",
			file:    "a.csv",
			content: "text\nsecret\nplain;text\nb;c\n",
			refusal: []string{"line 3 may be the header"},
		},
		{
			name:    "two headers, settled",
			file:    "a.csv",
			content: "text\na\n\"plain;text\"\nb;c\n",
			want:    `text / "a" / "plain;text" / "b;c"`,
		},
	})
}

// Two stray quotes would make 43 rows of these 100, whatever else is in the file.
func TestTwoStrayQuotes(t *testing.T) {
	for _, delimiter := range []string{",", ";", "\t"} {
		for name, other := range map[string]map[int]string{
			"nothing else":    {},
			"a quoted cell":   {3: `"a` + delimiter + ` b"`},
			"a long row":      {50: "a" + delimiter + "b"},
			"prose":           {21: "well, fine", 22: "so, so, good"},
			"multi-line cell": {90: `"` + strings.Repeat("line\n", 200) + `"`},
		} {
			other[20] = `"Never again`
			other[77] = `the hose is 12"`
			content := "id" + delimiter + "text\n"
			for i := range 100 {
				text, ok := other[i]
				if !ok {
					text = "fine"
				}
				content += fmt.Sprint(i, delimiter, text, "\n")
			}
			checkReads(
				t,
				[]readCase{
					{name: name, file: "a.csv", content: content, refusal: []string{"lines 22 to 79", "--quotes none"}},
				},
			)
		}
	}
}

// The rows are those that release 4282fa5 gives.
func TestOldJobsKeepTheirRows(t *testing.T) {
	old := Options{Legacy: true, Keep: []string{}}
	checkReads(t, []readCase{
		{
			name:    "stray quotes",
			file:    "a.tsv",
			content: strayQuotesTSV,
			options: old,
			want:    `id|text / "1" "Never again\n2\tfine\n3\tthe hose is 12"`,
		},
		{
			name:    "row names",
			file:    "a.csv",
			content: "\"text\",\"x\"\n\"1\",\"a\",\"\"\n",
			options: old,
			want:    `text|x / "1" "a"`,
		},
		{
			name:    "blank cell too many",
			file:    "a.csv",
			content: "id,text\n1,a,\n2,b\n",
			options: old,
			want:    `id|text / "1" "a" / "2" "b"`,
		},
		{name: "CR", file: "a.csv", content: "id,text\n1,a\rb\n", options: old, want: `id|text / "1" "a" / "b" null !`},
		{name: "short row of two lines", file: "a.csv", content: "id,text,x\n1,\"a\nb\"\n", options: old,
			want: `id|text|x / "1" "\"a" null ! / "b\"" null null !`},
		{name: "whole columns", file: "a.json", content: `{"text":{"0":"a"}}`, options: old, want: `text / {"0":"a"}`},
		{
			name:    "unused field",
			file:    "a.jsonl",
			content: `{"text":"a","x":"\ud83d"}`,
			options: old,
			want:    `text|x / "a" "\ud83d" !`,
		},
		{
			name:    "first line cut",
			file:    "a.jsonl",
			content: "{\"x\":1,\n{\"text\":2}",
			options: old,
			want:    `text / null ! / 2`,
		},
	})
}

func TestSkippedRowsAreCounted(t *testing.T) {
	for _, c := range []struct {
		file, content string
		rows, skipped int64
	}{
		{"a.csv", "t,text\nx,a\n,\nz,c\n", 2, 1},
		{"a.csv", "Reviews\n\nid,text\n\n1,a\n\"\",\" \"\n", 1, 3},
		{"a.csv", "text\na\n\n\"\"\n", 2, 1},
		{"a.jsonl", "{\"text\":1}\n \r\n{\"text\":2}\n", 2, 1},
		{"a.json", "[\n\n{\"text\":1}\n\n]\n", 1, 0},
	} {
		for _, keep := range [][]string{nil, {}} {
			r := mustOpen(t, Options{Want: wantText, Keep: keep}, write(t, t.TempDir(), c.file, c.content))
			if r.Total() != c.rows || r.BlankRows() != c.skipped {
				t.Errorf(
					"%q: got %d rows and %d skipped, want %d and %d",
					c.content,
					r.Total(),
					r.BlankRows(),
					c.rows,
					c.skipped,
				)
			}
		}
	}
}

func TestUnusedColumnsDoNotMatter(t *testing.T) {
	keep := Options{Keep: []string{"id"}}
	checkReads(t, []readCase{
		{
			name:    "half a character",
			file:    "a.jsonl",
			content: `{"text":"fine","title":"cut \ud83d"}`,
			options: keep,
			want:    `text / "fine"`,
		},
		{
			name:    "bad field",
			file:    "a.jsonl",
			content: "{\"x\":\"\xe9\",\"x\":[{\"\\q\":oops}],\"\xe9\":1,\"text\":1,\"id\":2}",
			options: keep,
			want:    `text|id / 1 2`,
		},
		{name: "bad cell", file: "a.csv", content: "x,text,id\n\xe9,a,1\n", options: keep, want: `text|id / "a" "1"`},
		{
			name:    "cut in an unused field",
			file:    "a.jsonl",
			options: keep,
			content: `{"text":1,"x":["cut{"text":2,"x":["5" wide"]}` + "\n" +
				`{"text":3,"x":"cut` + "\n" + `{"text":4}`,
			want: `text / null ! / null ! / 4`,
		},
	})
	large := strings.Repeat(`ab\"`, shortened(MaxRowBytes/3, input.WindowBytes))
	for name, content := range map[string]string{
		"a.jsonl": `{"id":"1","x":"` + large + `","text":"a"}` + "\n" +
			`{"id":"2","text":"b","x":[` + strings.Repeat("1,", 1e5) + "1]}",
		"a.json": `[{"id":"1","x":{"y":"` + large + `"},"text":"a"},{"id":"2","text":"b"}]`,
		"a.csv": "id,x,text\n1,\"" + strings.ReplaceAll(large, `\"`, `"",`) +
			"\",a\n2," + strings.Repeat("é", 1e5) + ",b\n",
	} {
		r := mustOpen(t, Options{Want: wantText, Keep: keep.Keep}, write(t, t.TempDir(), name, content))
		rows, err := drain(t, r)
		if got := show(r.Schema(), rows); got != `id|text / "1" "a" / "2" "b"` || err != nil {
			t.Errorf("%s: got %.100s, %v", name, got, err)
		}
		if r.Footprint() > 4*input.WindowBytes {
			t.Errorf("%s: the reader holds %d bytes", name, r.Footprint())
		}
		_, err = r.Schema().Column("y")
		wantError(t, err, `"x"`)
	}
}
