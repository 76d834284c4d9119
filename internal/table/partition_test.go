package table

import (
	"encoding/json"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/parquet-go/parquet-go/format"

	"github.com/sluice/sluice/internal/table/rawjson"
)

// asObjects gives each row as a line of JSON.
func asObjects(s *Schema, rows []Row) string {
	var text []byte
	for _, row := range rows {
		before := byte('{')
		for _, c := range s.Columns() {
			text = rawjson.AppendString(append(text, before), []byte(c.Name()))
			text = c.AppendJSON(append(text, ':'), row)
			before = ','
		}
		text = append(text, "}\n"...)
	}
	return string(text)
}

func TestPartitionsAreReadAsPyarrowReadsThem(t *testing.T) {
	for _, name := range []string{"pyarrow", "polars", "duckdb-csv", "duckdb-json"} {
		folder := filepath.Join("testdata", "partitioned", name)
		want, err := os.ReadFile(folder + ".want")
		if err != nil {
			t.Fatal(err)
		}
		for _, input := range []string{folder, filepath.Join(folder, "*", "*", "*")} {
			s, rows := mustRead(t, []string{"text", "lang"}, input)
			if got := asObjects(s, rows); got != string(want) {
				t.Errorf("%s: got\n%swant\n%s", input, got, want)
			}
			if year := column(t, s, "year").Elements()[0]; year.Type.V != format.Int64 {
				t.Errorf("%s: year is %v", input, year.Type.V)
			}
		}
	}
}

func TestWhichFoldersBecomeColumns(t *testing.T) {
	root := filepath.Join(t.TempDir(), "run=1")
	for _, name := range []string{
		"t/lang=de/a.csv", "t/lang=en/a.csv", "uneven/a.csv", "uneven/k=1/a.csv", "uneven/plain/K=2/n=/a.csv",
		"zeros/m=01/a.csv", "zeros/m=12/a.csv", "odd/_a%20b=1%zz%41/a.csv", "odd/=x/a.csv", "both/text=b/a.csv",
	} {
		write(t, root, name, "text\nx\n")
	}
	for inputs, want := range map[string]string{
		"t":                               `text|lang / "x" "de" / "x" "en"`,
		"t/lang=e*/*.csv":                 `text|lang / "x" "en"`,
		"t/lang=en t/lang=de":             `text|lang / "x" "en" / "x" "de"`,
		"t/lang=en/a.csv t/lang=de/a.csv": `text|lang / "x" "en" / "x" "de"`,
		"t/lang=en":                       `text / "x"`,
		"t/lang=en/a.csv":                 `text / "x"`,
		"uneven":                          `text|k|n / "x" null null / "x" 1 null / "x" 2 ""`,
		"zeros":                           `text|m / "x" "01" / "x" "12"`,
		"odd":                             `text|_a b / "x" null / "x" "1%zzA"`,
		"both":                            `text / "x"`,
	} {
		var paths []string
		for input := range strings.FieldsSeq(inputs) {
			paths = append(paths, filepath.Join(root, input))
		}
		if got := show(mustRead(t, wantText, paths...)); got != want {
			t.Errorf("%s: got %s, want %s", inputs, got, want)
		}
	}
	for name, message := range map[string]string{
		"k=1/k=2/a.csv": `the column "k" two values`,
		"k=%FF/a.csv":   "not UTF-8",
	} {
		dir := t.TempDir()
		write(t, dir, name, "text\nx\n")
		_, _, err := readAll(t, wantText, dir)
		wantError(t, err, message)
	}
}

func TestPartitionsAreKeptOrDroppedLikeOtherColumns(t *testing.T) {
	for _, name := range []string{"pyarrow", "polars", "duckdb-csv", "duckdb-json"} {
		o := Options{Want: []string{"lang"}, Keep: []string{"text"}}
		r := mustOpen(t, o, filepath.Join("testdata", "partitioned", name))
		rows, err := drain(t, r)
		if err != nil {
			t.Fatal(err)
		}
		if got := r.Schema().Names(); name != "polars" && slices.Contains(got, "year") {
			t.Errorf("%s has the columns %q", name, got)
		}
		lang := column(t, r.Schema(), "lang")
		if text, err := lang.Text(rows[4]); text != "en" || err != nil {
			t.Errorf("%s: got %q, %v", name, text, err)
		}
		if text, err := lang.Text(rows[1]); err == nil {
			t.Errorf("%s: a null gave the text %q", name, text)
		}
	}
}

func TestAnOldJobGetsNoPartitions(t *testing.T) {
	r := mustOpen(t, Options{Legacy: true}, "testdata/hive")
	if got := r.Schema().Names(); slices.Contains(got, "lang") || r.partitions != nil {
		t.Errorf("got the columns %q", got)
	}
	if got := mustOpen(t, Options{}, "testdata/hive").partitions; !slices.Equal(got, []string{"lang"}) {
		t.Errorf("a new job has the partitions %q", got)
	}
}

func TestAPartitionsColumnInOnlySomeJSONFilesIsRefused(t *testing.T) {
	dir := t.TempDir()
	write(t, dir, "lang=de/a.jsonl", `{"text":"a"}`)
	write(t, dir, "lang=en/a.jsonl", `{"text":"b","lang":"en"}`)
	_, _, err := readAll(t, wantText, dir)
	wantError(t, err, `"lang"`, "only some of its files", "--keep")
	mustOpen(t, Options{Want: wantText, Keep: wantText}, dir)

	write(t, dir, "lang=de/a.jsonl", `{"text":"a","lang":"de"}`)
	write(t, dir, "lang=fr/a.jsonl", "")
	if got := show(mustRead(t, wantText, dir)); got != `text|lang / "a" "de" / "b" "en"` {
		t.Errorf("got %s", got)
	}
}

// Any folder's name gives valid rows or a refusal, and a value that net/url has escaped comes back as it was.
func FuzzPartitions(f *testing.F) {
	const nullFolder = "__HIVE_DEFAULT_PARTITION__"
	f.Add("k=%2F%zz%", "a/b=c %41")
	f.Add("K=-0/text=1/=", "007")
	f.Add("v="+nullFolder, "-5")
	f.Fuzz(func(t *testing.T, folder, value string) {
		const longestName = 200
		escaped := "v=" + url.PathEscape(value)
		if len(folder) > longestName || len(escaped) > longestName || !filepath.IsLocal(folder) ||
			strings.Contains(folder, "\x00") {
			return
		}
		dir := t.TempDir()
		write(t, dir, filepath.Join(escaped, "a.csv"), "text\nx\n")
		if utf8.ValidString(value) && value != nullFolder {
			s, rows := mustRead(t, wantText, dir)
			if got, err := column(t, s, "v").Text(rows[0]); got != value || err != nil {
				t.Fatalf("got %q, want %q: %v", got, value, err)
			}
		}
		write(t, dir, filepath.Join("other", folder, "b.csv"), "text\ny\n")
		s, rows, err := readAll(t, wantText, dir)
		if err != nil {
			return
		}
		for line := range strings.Lines(asObjects(s, rows)) {
			if !json.Valid([]byte(line)) || !utf8.ValidString(line) {
				t.Fatalf("got the row %q", line)
			}
		}
	})
}
