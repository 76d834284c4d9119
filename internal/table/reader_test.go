package table

import (
	"path/filepath"
	"testing"
)

func TestFoldersAndGlobs(t *testing.T) {
	dir := t.TempDir()
	write(t, dir, "in/b.csv", "Text;ID\nb;2\n")
	write(t, dir, "in/a.csv", "id,text\n1,a\n")
	write(t, dir, "in/empty.csv", "")
	write(t, dir, "in/sub/c.TSV.gz", packers[".gz"]("id\ttext\n3\tc\n"))
	for _, skipped := range []string{"README.md", "_log.csv", ".a.csv", "out.jsonl.sluice/x.csv"} {
		write(t, dir, "in/"+skipped, "other\n1\n")
	}
	literal := write(t, dir, "d[1].csv", "id,text\n4,d\n")
	s, rows := mustRead(t, wantText, literal, filepath.Join(dir, "in", "*.csv"), filepath.Join(dir, "in"))
	if got := show(s, rows); got != `id|text / "4" "d" / "1" "a" / "2" "b" / "3" "c"` {
		t.Errorf("got %s", got)
	}
}

func TestJSONLFilesShareTheirFields(t *testing.T) {
	dir := t.TempDir()
	write(t, dir, "a.jsonl", `{"text":"a"}`)
	write(t, dir, "b.jsonl", `{"late":1,"text":"b"}`)
	if got := show(mustRead(t, wantText, dir)); got != `text|late / "a" null / "b" 1` {
		t.Errorf("got %s", got)
	}
}

func TestOpenRefusals(t *testing.T) {
	dir := t.TempDir()
	csv := write(t, dir, "a.csv", "id,text\n")
	ints := writeParquet(t, dir, "a.parquet", struct{ N int64 }{})
	for message, inputs := range map[string][]string{
		"no input":                  nil,
		"absent.csv":                {filepath.Join(dir, "absent.csv")},
		"found no":                  {filepath.Join(dir, "*.jsonl")},
		"unknown input format":      {write(t, dir, "a.xlsx", "")},
		"neither gzip nor zstd":     {filepath.Dir(write(t, dir, "packed/a.csv.bz2", "BZh9"))},
		"different formats":         {csv, ints},
		`b.csv: lacks column "id"`:  {csv, write(t, dir, "b.csv", "text\n")},
		`c.csv: has column "extra"`: {csv, write(t, dir, "c.csv", "id,text,extra\n")},
		`b.jsonl: has the field "Text", which is "text" in`: {
			write(t, dir, "j/a.jsonl", `{"text":1}`),
			write(t, dir, "j/b.jsonl", `{"Text":1}`),
		},
		`b.parquet: column "N" is required double, but required int64`: {
			ints,
			writeParquet(t, dir, "b.parquet", struct{ N float64 }{}),
		},
	} {
		_, err := Open(t.Context(), inputs, Options{Want: wantText})
		wantError(t, err, message)
	}
}

func TestColumnNames(t *testing.T) {
	s, _ := mustRead(t, nil, write(t, t.TempDir(), "a.jsonl", `{" Text":1,"id":2,"ID":3}`))
	if column(t, s, "text").Index() != 0 || column(t, s, "ID").Index() != 2 {
		t.Error("found the wrong column")
	}
	_, err := s.Column("Id")
	wantError(t, err, `any of "id", "ID"`)
	_, err = s.Column("body")
	wantError(t, err, `no column "body": found " Text", "id", "ID"`)
}

func TestFileChangedAfterOpen(t *testing.T) {
	dir := t.TempDir()
	r, err := Open(t.Context(), []string{write(t, dir, "a.csv", "text\na\n")}, Options{})
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = r.Close() }()
	write(t, dir, "a.csv", "text\na\nb\n")
	_, err = r.Read()
	wantError(t, err, "a.csv", "changed")
}
