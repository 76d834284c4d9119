package e2e

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sluice/sluice"
)

// Each file goes through a whole job. The output has the input's cells, as valid JSON, and says which rows failed.
func TestTextTablesPassThroughAJob(t *testing.T) {
	m := open(t, tiny, sluice.Options{})
	for _, c := range []struct {
		name, file, content, quotes string
		keep                        []string
		want                        string
	}{
		{name: "JSON array", file: "in.json", content: `[{"text":"a"},{"text":"b"}]`,
			want: `{"text":"a" / {"text":"b"`},
		{name: "NaN as text", file: "in.jsonl", content: "{\"text\":\"good\"}\n{\"text\":NaN}\n",
			want: `{"text":"good" / {"text":null !`},
		{name: "NaN at depth", file: "in.jsonl", content: `{"text":"a","x":[NaN,{"y":-Infinity}]}`,
			want: `{"text":"a","x":[null,{"y":"-Infinity"}]`},
		{name: "half a character, kept", file: "in.jsonl", content: `{"text":"fine","title":["cut \ud83d"]}`,
			want: `{"text":"fine","title":["cut \ufffd"] !`},
		{name: "half a character, unused", file: "in.jsonl", content: `{"text":"fine","title":"cut \ud83d"}`,
			keep: []string{"text"},
			want: `{"text":"fine"`},
		{name: "quotes", file: "in.tsv", content: "id\ttext\n1\t\"Never again\n2\t12\"\n", quotes: "none",
			want: `{"id":"1","text":"\"Never again" / {"id":"2","text":"12\""`},
	} {
		t.Run(c.name, func(t *testing.T) {
			dir := t.TempDir()
			input := filepath.Join(dir, c.file)
			check(t, os.WriteFile(input, []byte(c.content), 0o600))
			job := sluice.Job{
				Inputs: []string{input}, Output: filepath.Join(dir, "out.jsonl"),
				Column: "text", Quotes: c.quotes, Keep: c.keep,
			}
			_, runErr := m.Run(t.Context(), job, sluice.Tokenization{})
			output, err := os.ReadFile(job.Output)
			if err != nil {
				t.Fatal(runErr, err)
			}
			var rows []string
			for line := range bytes.Lines(output) {
				var r result
				check(t, json.Unmarshal(line, &r))
				cells, _, _ := strings.Cut(string(line), `,"token_ids"`)
				if r.Error != "" {
					cells += " !"
				}
				rows = append(rows, cells)
			}
			if got := strings.Join(rows, " / "); got != c.want {
				t.Errorf("got  %s\nwant %s", got, c.want)
			}
		})
	}
}
