package main

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
)

// A line is held until its answer is written, and its stop strings are a second copy of most of it.
func TestBatchWithLongStopStringsStaysWithinBudget(t *testing.T) {
	t.Parallel()
	skipUnderRace(t)
	const budget, lines = 64 << 20, 400
	s := newShell(t)
	var stops []string
	for i := range 256 {
		stops = append(stops, fmt.Sprintf("%03d%s", i, strings.Repeat("x", 230)))
	}
	list, err := json.Marshal(stops)
	s.check(err)
	var input strings.Builder
	for i := range lines {
		body := fmt.Sprintf(`{"prompt": "row %d", "max_tokens": 48, "ignore_eos": true, "stop": %s}`, i, list)
		fmt.Fprintf(&input, `{"custom_id": "%d", "method": "POST", "url": "/v1/completions", "body": %s}`+"\n", i, body)
	}
	s.write("in.jsonl", input.String())
	s.run(0, "batch -m $tiny -i in.jsonl -o out.jsonl --report report.json --memory "+fmt.Sprint(budget))
	report := s.report()
	t.Logf("the peak is %d bytes, of a budget of %d", report.PeakRSSBytes, budget)
	if report.Rows != lines || report.RowErrors > 0 || report.PeakRSSBytes <= 0 || report.PeakRSSBytes > budget {
		t.Errorf("got %d rows and %d errors, with a peak of %d bytes",
			report.Rows, report.RowErrors, report.PeakRSSBytes)
	}
}
