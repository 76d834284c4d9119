package table

import (
	"strings"
	"testing"
)

func TestAFileThatIsRewrittenGivesNoNewRow(t *testing.T) {
	dir := t.TempDir()
	old := "text\n" + strings.Repeat("old\n", 100_000)
	r, err := Open(t.Context(), []string{write(t, dir, "a.csv", old)}, Options{Want: wantText})
	for i := 0; err == nil; i++ {
		var row Row
		row, err = r.Read()
		if i == 0 {
			write(t, dir, "a.csv", strings.ReplaceAll(old, "old", "new")+"more\n")
		}
		if text, _ := r.Schema().Columns()[0].Text(row); err == nil && text != "old" {
			t.Fatalf("row %d is %q", i, text)
		}
	}
	if !strings.Contains(err.Error(), "changed") || r.Close() != nil {
		t.Error(err)
	}
}
