//go:build examples

// Package examples_test builds the example programs, and runs them on a tiny model.
package examples_test

import (
	"bytes"
	"encoding/csv"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice"
)

const tiny = "../testdata/models/gqa"

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func command(t *testing.T, stdin, name string, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), name, args...)
	cmd.Stdin = strings.NewReader(stdin)
	cmd.Stderr = t.Output()
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v", name, err)
	}
	return string(out)
}

// column runs a table job, and returns one column of its output.
func column(t *testing.T, job sluice.Job, task sluice.Task, name string) (cells []string) {
	t.Helper()
	model := must(sluice.Open(t.Context(), tiny, sluice.Options{}))
	defer model.Close()
	job.Output = filepath.Join(t.TempDir(), "out.jsonl")
	must(model.Run(t.Context(), job, task))
	for line := range bytes.Lines(must(os.ReadFile(job.Output))) {
		var row map[string]any
		if err := json.Unmarshal(line, &row); err != nil {
			t.Fatal(err)
		}
		cells = append(cells, fmt.Sprint(row[name]))
	}
	return cells
}

func TestExamples(t *testing.T) {
	bin := t.TempDir() + string(filepath.Separator)
	command(t, "", "go", "build", "-ldflags=-s -w", "-o", bin, "./...")
	table := string(must(os.ReadFile("reviews.csv")))
	records := must(csv.NewReader(strings.NewReader(table)).ReadAll())
	const text = 3 // the column

	t.Run("label", func(t *testing.T) {
		printed := command(t, table, bin+"label", "-model", tiny, "-labels", "a e o", "-prompt", "Label {{text}}")
		got := must(csv.NewReader(strings.NewReader(printed)).ReadAll())
		want := column(
			t,
			sluice.Job{Inputs: []string{"reviews.csv"}, Prompt: "Label {{text}}"},
			sluice.Classification{Labels: []string{"a", "e", "o"}},
			"label",
		)
		if len(got) != len(records) || len(slices.Compact(slices.Clone(want))) < 2 {
			t.Fatalf("%d of %d records, for the labels %v", len(got), len(records), want)
		}
		for i, label := range want {
			if !slices.Equal(got[i+1], append(records[i+1], label, "")) {
				t.Errorf("got %q, want the label %s", got[i+1], label)
			}
		}
	})

	t.Run("search", func(t *testing.T) {
		index := filepath.Join(t.TempDir(), "vectors.parquet")
		for _, query := range []string{records[4][text], records[20][text]} { // the second finds the index there
			got := strings.Split(
				command(t, "", bin+"search", "-model", tiny, "-table", "reviews.csv", "-index", index, query),
				"\n",
			)
			if len(got) != 5 || got[1] != "  1.000  "+query || !strings.HasPrefix(got[2], "  0.") {
				t.Errorf("a row's own text finds %q", got)
			}
		}
	})

	t.Run("chain", func(t *testing.T) {
		var lines, want string
		for _, record := range records[1:6] { // each is one line
			lines += record[text] + "\n"
		}
		answers := column(
			t,
			sluice.Job{Inputs: []string{"reviews.csv"}, Column: "text", Limit: 5},
			sluice.Generation{MaxTokens: 32},
			"output",
		)
		var rows []byte
		for _, answer := range answers {
			rows = fmt.Appendln(rows, string(must(json.Marshal(map[string]string{"answer": answer}))))
		}
		job := sluice.Job{Inputs: []string{"-"}, Stdin: bytes.NewReader(rows), InputFormat: "jsonl", Column: "answer"}
		for i, label := range column(t, job, sluice.Classification{Labels: []string{"a", "e", "o"}}, "label") {
			want += fmt.Sprintf("%s\t%q\n", label, answers[i])
		}
		if got := command(t, lines, bin+"chain", "-writer", tiny, "-judge", tiny, "-labels", "a e o"); got != want {
			t.Errorf("got\n%s\nand two jobs give\n%s", got, want)
		}
	})

	t.Run("step", func(t *testing.T) {
		dir := t.TempDir()
		config := bytes.Replace(must(os.ReadFile(tiny+"/config.json")), []byte(`"llama"`), []byte(`"unheard-of"`), 1)
		if os.CopyFS(dir, os.DirFS(tiny)) != nil ||
			os.WriteFile(filepath.Join(dir, "config.json"), config, 0o666) != nil {
			t.Fatal("the model cannot be copied")
		}
		var transformers struct {
			Cases []struct {
				Text   string
				IDs    []int32 `json:"output_ids"`
				Output string  `json:"output_text"`
			} `json:"text_cases"`
		}
		if err := json.Unmarshal(must(os.ReadFile(tiny+"/expected.json")), &transformers); err != nil {
			t.Fatal(err)
		}
		args := []string{"-model", dir, "-step", "step/plain.star"}
		want := ""
		for _, c := range transformers.Cases[:5] { // those with the chat template and no system message
			args = append(args, c.Text)
			want += fmt.Sprintf("%v %q\n", c.IDs, c.Output)
		}
		if got := command(t, "", bin+"step", args...); got != want {
			t.Errorf("got\n%s\nand transformers gives\n%s", got, want)
		}
	})
}
