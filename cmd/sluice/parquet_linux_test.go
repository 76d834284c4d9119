package main

import (
	"regexp"
	"strconv"
	"testing"
)

func TestLargeParquetCellsStayWithinTheBudget(t *testing.T) {
	t.Parallel()
	if testing.Short() {
		t.Skip("this reads 300 MB of images")
	}
	skipUnderRace(t)
	advice := regexp.MustCompile(`pass --memory (\d+)MiB`)
	for _, c := range []struct {
		name, input, flags string
		mostMiB            int64
		rows, failed       int64
	}{
		{"images", "images", "-o out.parquet", 96, 1000, 0},
		{"images that are left out", "images", "-o out.parquet --keep text", 48, 1000, 0},
		{"a list of over 8 MiB", "long-list", "-o out.parquet", 96, 3, 1},
		{"such a list that is left out", "long-list", "-o out.parquet --keep text", 48, 3, 0},
		{"a list whose JSON is mostly names", "long-names", "-o out.jsonl", 320, 1, 0},
	} {
		t.Run(c.name, func(t *testing.T) {
			s := newShell(t)
			job := "tokenize -m $tiny --column text --raw --report report.json " + c.flags
			input := s.written(c.input + ".parquet")
			_, refusal := s.run(2, job+" --memory 1MiB -i", input)
			s.wantText(refusal, "pass --memory")
			budget, err := strconv.ParseInt(advice.FindStringSubmatch(refusal)[1], 10, 64)
			s.check(err)

			s.run(0, job+" -i", input, "--memory", strconv.FormatInt(budget<<20, 10))
			r := s.report()
			t.Logf("the peak is %d MiB, of %d", r.PeakRSSBytes>>20, budget)
			if r.Rows != c.rows || r.RowErrors != c.failed || r.PeakRSSBytes > budget<<20 || budget > c.mostMiB {
				t.Errorf("got %d rows and %d errors, with a peak of %d bytes", r.Rows, r.RowErrors, r.PeakRSSBytes)
			}
		})
	}
}
