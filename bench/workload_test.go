package bench

import (
	"encoding/json"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"
)

func textOf(t *testing.T, w Workload, vocabulary int, seed uint64) string {
	t.Helper()
	var text strings.Builder
	if err := w.Write(&text, vocabulary, seed); err != nil {
		t.Fatal(err)
	}
	return text.String()
}

func promptsOf(t *testing.T, w Workload, vocabulary int) (prompts [][]int) {
	t.Helper()
	for line := range strings.Lines(textOf(t, w, vocabulary, 1)) {
		var row map[string][]int
		if err := json.Unmarshal([]byte(line), &row); err != nil || len(row) != 1 {
			t.Fatalf("%q: %v", line, err)
		}
		prompts = append(prompts, row["ids"])
	}
	return prompts
}

func TestNamedWorkloads(t *testing.T) {
	for name, want := range map[string]struct{ rows, shared, shortest, longest, output int }{
		"extract": {64, 0, 128, 128, 32},
		"write":   {64, 0, 32, 32, 128},
		"long":    {4, 0, 3900, 3900, 64},
		"score":   {64, 0, 32, 480, 0},
		"label":   {256, 256, 272, 368, 1},
		"embed":   {2000, 0, 8, 256, 0},
	} {
		w, err := NamedWorkload(name)
		if err != nil || w.Name != name || w.Rows != want.rows || w.OutputTokens != want.output {
			t.Fatalf("%s is %+v: %v", name, w, err)
		}
		const vocabulary = 2100
		prompts := promptsOf(t, w, vocabulary)
		firsts := map[int]bool{}
		for _, p := range prompts {
			if len(p) < want.shortest || len(p) > want.longest || slices.Min(p) < 0 || slices.Max(p) >= vocabulary ||
				!slices.Equal(p[:want.shared], prompts[0][:want.shared]) {
				t.Fatalf("%s has the prompt %v", name, p)
			}
			firsts[p[want.shared]] = true
		}
		if len(prompts) != want.rows || len(firsts) != want.rows {
			t.Errorf("%s has %d rows, which start in %d ways", name, len(prompts), len(firsts))
		}
	}
	if _, err := NamedWorkload("sleep"); err == nil || !strings.Contains(err.Error(), "extract, write, long, score") {
		t.Errorf("an unknown workload gave %v", err)
	}
}

func TestRealIsThreeJobsOnDistinctParagraphs(t *testing.T) {
	jobs, err := NamedWorkloads("real")
	if err != nil || len(jobs) != 3 {
		t.Fatalf("real is %+v: %v", jobs, err)
	}
	for _, w := range jobs {
		lines := slices.Compact(slices.Sorted(strings.Lines(textOf(t, w, 0, 0))))
		if len(lines) != 96 || w.OutputTokens != 80 || !strings.Contains(w.Prompt, "{{text}}") {
			t.Errorf("%+v has %d distinct rows", w, len(lines))
		}
		w.Rows++
		if w.Write(io.Discard, 0, 0) == nil {
			t.Errorf("%s was written with more rows than there are paragraphs", w.Name)
		}
	}
}

func TestLengthsCoverTheirRangeInASmallVocabulary(t *testing.T) {
	var lengths []int
	for _, p := range promptsOf(t, Workload{Rows: 50, MinTokens: 1, MaxTokens: 3}, 2) {
		lengths = append(lengths, len(p))
	}
	slices.Sort(lengths)
	lengths = slices.Compact(lengths)
	if !slices.Equal(lengths, []int{1, 2, 3}) {
		t.Errorf("the lengths are %v", lengths)
	}
}

func TestRowsFollowFromTheSeed(t *testing.T) {
	few := Workload{Rows: 5, SharedTokens: 3, MinTokens: 2, MaxTokens: 9}
	more := few
	more.Rows = 20
	text := textOf(t, few, 100, 7)
	if !strings.HasPrefix(textOf(t, more, 100, 7), text) || text == textOf(t, few, 100, 8) {
		t.Error("the first rows must depend on the seed, and not on the number of rows")
	}
}

func TestWriteErrors(t *testing.T) {
	good := Workload{Rows: 1, MinTokens: 1, MaxTokens: 1}
	for _, w := range []Workload{
		{Rows: 1},
		{Rows: 1, MinTokens: 2, MaxTokens: 1},
		{Rows: 1, SharedTokens: -1, MinTokens: 1, MaxTokens: 1},
	} {
		if w.Write(io.Discard, 10, 0) == nil {
			t.Errorf("%+v was written", w)
		}
	}
	if good.Write(io.Discard, 0, 0) == nil {
		t.Error("an empty vocabulary was accepted")
	}
	r, closed := io.Pipe()
	if err := errors.Join(r.Close(), good.Write(closed, 10, 0)); !errors.Is(err, io.ErrClosedPipe) {
		t.Errorf("a closed pipe gave %v", err)
	}
}
