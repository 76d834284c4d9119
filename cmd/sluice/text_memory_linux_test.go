package main

import (
	"encoding/json"
	"regexp"
	"strconv"
	"strings"
	"testing"
)

// neededMiB is the budget that a job asks for when it has one that only lets it read its input.
func (s *shell) neededMiB(job string, further ...string) int64 {
	s.Helper()
	_, stderr := s.run(2, job+" --memory 60MiB", further...)
	stated := regexp.MustCompile(`--memory (\d+)MiB`).FindAllStringSubmatch(stderr, -1)
	if stated == nil || !strings.Contains(stderr, "the row at") {
		s.Fatalf("no budget for the row in: %s", stderr)
	}
	needed, err := strconv.ParseInt(stated[len(stated)-1][1], 10, 64)
	s.check(err)
	return needed
}

func TestTheBudgetHoldsWhileALongTextIsTokenized(t *testing.T) {
	t.Parallel()
	skipUnderRace(t)
	word := strings.Repeat("a", 2<<20)
	turn := map[string]string{"role": "user", "content": "a"}
	turns := make([]map[string]string, 20_000)
	for i := range turns {
		turns[i] = turn
	}
	for _, c := range []struct {
		name, job string
		cell      any
	}{
		{"one word", "tokenize -m $tiny", word},
		{"many messages", "tokenize -m $tiny --max-context 512 --truncate", turns},
	} {
		t.Run(c.name, func(t *testing.T) {
			s := newShell(t)
			line, err := json.Marshal(map[string]any{"text": c.cell})
			s.check(err)
			s.write("in.jsonl", string(line)+"\n"+`{"text": [{"role": "user", "content": "a"}]}`)
			job := c.job + " -i in.jsonl -o out.parquet --column text"
			budget := s.neededMiB(job) << 20
			s.run(0, job+" --report report.json --memory "+strconv.FormatInt(budget, 10))
			if r := s.report(); r.PeakRSSBytes <= 0 || r.PeakRSSBytes > budget {
				t.Errorf("the peak is %d bytes, of a budget of %d", r.PeakRSSBytes, budget)
			}
		})
	}
}
