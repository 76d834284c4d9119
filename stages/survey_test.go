package stages

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/table"
)

// The survey comes before the budget is checked, so it may only measure a long row.
func TestTheSurveyDoesNotRenderALongRow(t *testing.T) {
	const size = 1 << 20
	path := filepath.Join(t.TempDir(), "in.csv")
	if err := os.WriteFile(path, []byte("text\n"+strings.Repeat("a", size)+"\nb\n"), 0o666); err != nil {
		t.Fatal(err)
	}
	reader, err := table.Open(t.Context(), []string{path}, table.Options{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = reader.Close() })
	var rendered []int64
	prompt := func(row TableRow) Prompt {
		return Later(Size{Row: row.Size(), Text: row.Size()}, func() Prompt {
			rendered = append(rendered, row.Number)
			return Prompt{Tokens: []int32{1}}
		})
	}
	found, err := surveyed().Survey(t.Context(), reader, 2, prompt)
	if err != nil || len(rendered) != 1 || rendered[0] != 1 {
		t.Errorf("it rendered the rows %v, and gave %v", rendered, err)
	}
	if found.Outsize.Bytes < copies*size || !strings.HasSuffix(found.Outsize.Name, "line 2") {
		t.Errorf("the largest row needs %+v", found.Outsize)
	}
}
