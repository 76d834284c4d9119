//go:build linux

package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
)

// A verdict is how a step ended.
type verdict string

const (
	passed     verdict = "passed"
	failed     verdict = "FAILED"
	missed     verdict = "MISSED"     // It worked, but more slowly than its target.
	unfinished verdict = "unfinished" // It was stopped before it had found anything wrong.
	skipped    verdict = "not run"    // The machine lacks something that it needs.
)

// A result is what came of one step.
type result struct {
	Step    string   `json:"step"`
	Verdict verdict  `json:"verdict"`
	Seconds float64  `json:"seconds"`
	Notes   []string `json:"notes,omitempty"`

	Timings    []timing          `json:"timings,omitempty"`
	Benchmarks []json.RawMessage `json:"benchmarks,omitempty"` // Each is a results.json of sluice bench.
	Reports    []json.RawMessage `json:"reports,omitempty"`    // Each is the --report of a job.

	log strings.Builder
}

// A timing is what TestRoofline, in package cuda, found for one operation.
type timing struct {
	Name     string  `json:"name"`
	FLOPs    float64 `json:"flops"`
	Bytes    float64 `json:"bytes"`
	Seconds  float64 `json:"seconds"`
	Roofline float64 `json:"roofline_seconds"`
	Limit    string  `json:"limit"`
}

// A report has the results so far, in the order in which they came. It is safe for concurrent use.
type report struct {
	path string
	mu   sync.Mutex

	Rehearsal bool      `json:"rehearsal"`
	Results   []*result `json:"steps"`
}

func (r *report) add(done *result) {
	r.mu.Lock()
	r.Results = append(r.Results, done)
	r.mu.Unlock()
	fmt.Printf("%s: %s in %.0f s. %s\n", done.Step, done.Verdict, done.Seconds, strings.Join(done.Notes, "; "))
	_ = r.save() // It is tried again at the end.
}

func (r *report) has(v verdict) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.ContainsFunc(r.Results, func(done *result) bool { return done.Verdict == v })
}

// verdictOf is empty for a step that has not ended.
func (r *report) verdictOf(step string) verdict {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, done := range r.Results {
		if done.Step == step {
			return done.Verdict
		}
	}
	return ""
}

func (r *report) save() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	text, err := json.MarshalIndent(r, "", " ")
	return errors.Join(err,
		os.WriteFile(r.path, []byte(r.markdown()), 0o666),
		os.WriteFile(strings.TrimSuffix(r.path, ".md")+".json", text, 0o666))
}

func (r *report) markdown() string {
	var page, timings, logs strings.Builder
	page.WriteString("# Sluice on a GPU\n\n")
	if r.Rehearsal {
		page.WriteString("This is a rehearsal on tiny models, so no figure here means anything.\n\n")
	}
	page.WriteString("| Step | Verdict | Seconds | Found |\n|---|---|---|---|\n")
	for _, done := range r.Results {
		notes := strings.ReplaceAll(strings.Join(done.Notes, "; "), "|", `\|`)
		fmt.Fprintf(&page, "| %s | %s | %.0f | %s |\n", done.Step, done.Verdict, done.Seconds, notes)
		for _, t := range done.Timings {
			fmt.Fprintf(&timings, "| %s | %.1f | %.1f | %.0f%% of %s |\n",
				t.Name, 1e6*t.Seconds, 1e6*t.Roofline, 100*t.Roofline/t.Seconds, t.Limit)
		}
		if done.log.Len() > 0 {
			fmt.Fprintf(&logs, "\n### %s\n%s", done.Step, done.log.String())
		}
	}
	if timings.Len() > 0 {
		page.WriteString("\n## Operations\n\n| Operation | µs | Roofline, µs | Share |\n|---|---|---|---|\n")
	}
	return page.String() + timings.String() + "\n## What ran\n" + logs.String()
}
