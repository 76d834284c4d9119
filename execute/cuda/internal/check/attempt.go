//go:build linux

package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"os"
	"strings"
	"time"
)

// An attempt is a step under way. It belongs to one goroutine.
type attempt struct {
	*checker
	*result
	model string // This is the folder of the step's checkpoint.
}

// attempt runs a step, adds its result to the report, and returns its error.
func (c *checker) attempt(name string, run func(*attempt) error) error {
	a := &attempt{checker: c, result: &result{Step: name, Verdict: passed}}
	start := time.Now()
	err := run(a)
	a.Seconds = time.Since(start).Seconds()
	switch {
	case errors.Is(err, context.DeadlineExceeded):
		a.Verdict = unfinished
		a.note("time ran out")
	case errors.Is(err, context.Canceled):
		a.Verdict = unfinished
		a.note("it was interrupted")
	case err != nil:
		a.Verdict = failed
		a.note("%v", err)
	}
	c.report.add(a.result)
	return err
}

// note adds something to the step's line of the summary.
func (a *attempt) note(format string, arguments ...any) {
	if words := strings.Fields(fmt.Sprintf(format, arguments...)); len(words) > 0 {
		a.Notes = append(a.Notes, strings.Join(words, " "))
	}
}

// skip says why a step cannot run on this machine.
func (a *attempt) skip(format string, arguments ...any) {
	a.Verdict = skipped
	a.note(format, arguments...)
}

// aim notes a figure that must reach a target. A rehearsal only checks that there is such a figure.
func (a *attempt) aim(what string, figure, target float64) {
	a.note("%s: %.2f, for a target of %v", what, figure, target)
	switch {
	case !(figure > 0) || math.IsInf(figure, 0):
		a.Verdict = failed
	case figure < target && !a.rehearsal && a.Verdict == passed:
		a.Verdict = missed
	}
}

// readJSON decodes a file, and also returns its text.
func readJSON(path string, into any) (json.RawMessage, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	if err := json.Unmarshal(text, into); err != nil {
		return nil, fmt.Errorf("read %s: %w", path, err)
	}
	return text, nil
}
