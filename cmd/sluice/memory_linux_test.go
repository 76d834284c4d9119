package main

import (
	"strconv"
	"strings"
	"testing"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/hubtest"
	"github.com/sluice/sluice/loader"
)

// runWithin takes the peak from the job's own report, which has the kernel's
// VmHWM. The maxrss of a child starts from its parent's.
func (s *shell) runWithin(budget int64, job string, further ...string) sluice.Report {
	s.Helper()
	s.run(0, "generate "+job+" --report report.json --memory "+strconv.FormatInt(budget, 10), further...)
	report := s.report()
	s.Logf("the peak is %d bytes, of a budget of %d", report.PeakRSSBytes, budget)
	if report.PeakRSSBytes <= 0 || report.PeakRSSBytes > budget {
		s.Error("the budget did not hold")
	}
	return report
}

func TestSmallestBudgetHolds(t *testing.T) {
	t.Parallel()
	skipUnderRace(t)
	long := `{"text":"` + strings.Repeat("the gate", 6<<20/8) + "\"}\n"
	for _, c := range []struct {
		name, input, maxTokens string
		rows, failed           int64
	}{
		// At the minimum every token of output is a pass over the disk.
		{"many rows", distinctRows(600), "1", 600, 0},
		{"a 6 MiB row", distinctRows(20) + long + distinctRows(20), "4", 41, 1},
	} {
		t.Run(c.name, func(t *testing.T) {
			s := newShell(t)
			s.write("in.jsonl", c.input)
			job := "-m $tiny -i in.jsonl -o out.parquet --column text --raw --max-tokens " + c.maxTokens
			if r := s.runWithin(s.minimum(job), job); r.Rows != c.rows || r.RowErrors != c.failed {
				t.Errorf("got %d rows and %d errors, want %d and %d", r.Rows, r.RowErrors, c.rows, c.failed)
			}
		})
	}
}

func TestRealModelStreamsWithinBudget(t *testing.T) {
	t.Parallel()
	if testing.Short() {
		t.Skip("this needs a 269 MB model")
	}
	skipUnderRace(t)
	const model = "HuggingFaceTB/SmolLM2-135M-Instruct"
	hubtest.Fetch(t, model, loader.Options{})
	s := newShell(t)
	s.env = []string{asCommand + "=1", "SLUICE_CACHE=" + t.TempDir()} // The model is in the user's own cache.
	r := s.runWithin(160<<20, "-m "+model+" -o out.parquet --limit 4 --max-tokens 4",
		"-i", s.inRepository("examples/reviews.csv"), "--prompt", "Summarise in one line: {{text}}")
	if r.Rows != 4 || r.RowErrors != 0 || r.Residency.Mode != "stream" {
		t.Errorf("got %d rows and %d errors in mode %s, want 4 streamed rows", r.Rows, r.RowErrors, r.Residency.Mode)
	}
}
