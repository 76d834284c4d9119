// Package benchrun starts the processes that benchmarks measure. Every run is a
// process of its own, so its peak memory is the system's figure for it alone.
//
// A cancel interrupts the process, and kills it if it does not end soon.
package benchrun

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"

	"github.com/sluice/sluice"
)

// A Command is a program's arguments, or the program and its arguments.
type Command []string

// FixedLength is the flags with which every row generates all its tokens. Such outputs soon repeat
// themselves, so speculation would gain more on them than on any real work.
var FixedLength = Command{"--ignore-eos", "--speculate", "off"}

// With returns a copy with more arguments.
func (c Command) With(arguments ...any) Command {
	c = slices.Clone(c)
	for _, a := range arguments {
		c = append(c, fmt.Sprint(a))
	}
	return c
}

// Output runs the command. Its error holds the last lines of standard error.
func (c Command) Output(ctx context.Context) ([]byte, error) {
	var said bytes.Buffer
	process := exec.CommandContext(ctx, c[0], c[1:]...)
	process.Stderr = &said
	process.WaitDelay = 5 * time.Second
	// A peer that was killed could not stop a child of its own.
	process.Cancel = func() error { return process.Process.Signal(os.Interrupt) }
	out, err := process.Output()
	if err != nil {
		lines := bytes.SplitAfter(bytes.TrimSpace(said.Bytes()), []byte("\n"))
		return nil, fmt.Errorf("%s: %w\n%s", filepath.Base(c[0]), err, bytes.Join(lines[max(len(lines)-12, 0):], nil))
	}
	return out, nil
}

// Refused reports whether sluice ended with the status of a wrong call.
func Refused(err error) bool {
	exit, ok := errors.AsType[*exec.ExitError](err)
	return ok && exit.ExitCode() == 2
}

// Report runs the command line of a sluice job, with its report in folder. A
// run fails if a row does, or if it takes more memory than its budget.
func (c Command) Report(ctx context.Context, folder string) (*sluice.Report, error) {
	path := filepath.Join(folder, "report.json")
	if _, err := c.With("--report", path).Output(ctx); err != nil {
		return nil, err
	}
	r := new(sluice.Report)
	text, err := os.ReadFile(path)
	if err == nil {
		err = json.Unmarshal(text, r)
	}
	switch {
	case err != nil:
		return nil, err
	case r.RowErrors > 0:
		return nil, fmt.Errorf("%d rows failed: %s", r.RowErrors, r.FirstRowError)
	case r.PeakRSSBytes > r.Residency.BudgetBytes:
		return nil, fmt.Errorf("a peak of %d bytes is over the budget of %d", r.PeakRSSBytes, r.Residency.BudgetBytes)
	}
	return r, nil
}
