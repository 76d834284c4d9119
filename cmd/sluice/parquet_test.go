package main

import (
	"encoding/base64"
	"encoding/json"
	"os"
	"strings"
	"testing"

	"github.com/parquet-go/parquet-go"
)

// written returns a file that pandas, pyarrow, datasets or an earlier Sluice wrote.
func (s *shell) written(name string) string {
	return s.inRepository("internal/table/testdata/written/" + name)
}

// footerEntry returns an entry of a Parquet output's metadata. What the libraries
// themselves make of it is checked by scripts/check_tables.py.
func (s *shell) footerEntry(name, key string) string {
	s.Helper()
	data := s.read(name)
	file, err := parquet.OpenFile(strings.NewReader(data), int64(len(data)))
	s.check(err)
	value, _ := file.Lookup(key)
	return value
}

// The input has integers named label, of which nothing may be said about the result named label.
func TestPandasIsToldOfKeptColumnsOnly(t *testing.T) {
	t.Parallel()
	s := newShell(t)
	s.run(0, "classify -m $tiny --labels yes,no --keep text --column text --raw -o new.parquet",
		"-i", s.written("pandas.parquet"))
	s.run(0, "merge -o old.parquet", "-i", s.written("shards-v1"))
	for _, output := range []string{"new.parquet", "old.parquet"} {
		var pandas struct {
			Index   []struct{ Start, Stop int } `json:"index_columns"`
			Columns []struct{ Name string }
		}
		text := s.footerEntry(output, "pandas")
		s.check(json.Unmarshal([]byte(text), &pandas))
		if len(pandas.Columns) != 1 || pandas.Columns[0].Name != "text" || pandas.Index[0].Stop != 2 {
			t.Errorf("%s: pandas is told %s", output, text)
		}
		arrow, err := base64.StdEncoding.DecodeString(s.footerEntry(output, "ARROW:schema"))
		s.check(err)
		if !strings.Contains(string(arrow), text) || strings.Contains(string(arrow), "Int64") {
			t.Errorf("%s: Arrow's schema is %q", output, arrow)
		}
	}
}

func TestDatasetsKeepsItsLabelNames(t *testing.T) {
	t.Parallel()
	s := newShell(t)
	const job = "tokenize -m $tiny --column text --raw --keep label,tags "
	for _, flags := range []string{"-o whole.parquet", "-o s0.parquet --shard 0/2", "-o s1.parquet --shard 1/2"} {
		s.run(0, job+flags, "-i", s.written("datasets.parquet"))
	}
	const want = `{"info":{"features":{"label":{"names":["neg","pos"],"_type":"ClassLabel"},` +
		`"tags":{"feature":{"names":["out","in"],"_type":"ClassLabel"},"_type":"List"}}}}`
	if got := s.footerEntry("whole.parquet", "huggingface"); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	s.run(0, "merge -i s0.parquet -i s1.parquet -o merged.parquet")
	if s.read("merged.parquet") != s.read("whole.parquet") {
		t.Error("the merged shards differ from one job's output")
	}

	// In another file, the same numbers mean the opposite.
	data, err := os.ReadFile(s.written("datasets.parquet"))
	s.check(err)
	for column, swap := range map[string]*strings.Replacer{
		"label": strings.NewReplacer(`["neg", "pos"]`, `["pos", "neg"]`),
		"tags":  strings.NewReplacer(`["out", "in"]`, `["in", "out"]`),
	} {
		s.write("other.parquet", swap.Replace(string(data)))
		_, message := s.run(2, job+"-o mixed.parquet -i other.parquet", "-i", s.written("datasets.parquet"))
		s.wantText(message, `column "`+column+`" has other label names`)
	}
}

func TestColumnsThatAreLeftOutMayDiffer(t *testing.T) {
	t.Parallel()
	s := newShell(t)
	s.run(0, "tokenize -m $tiny --column text --raw --keep text -o out.jsonl", "-i", s.written("drift"))
	var texts string
	for _, row := range decode[struct{ Text, Error string }](s, s.read("out.jsonl")) {
		texts += row.Text + row.Error
	}
	if texts != "abc" {
		t.Errorf("got %q", texts)
	}
}
