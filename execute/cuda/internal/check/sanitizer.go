//go:build linux

package main

import (
	"context"
	"errors"
	"os/exec"
	"regexp"
	"strings"
)

// fault matches the sanitizer's report of a fault, which says where in a kernel it was, or of its own failure.
var fault = regexp.MustCompile(`(?m)^=========.*( at .*0x[0-9a-f]+|Internal Sanitizer Error).*`)

// sanitize runs the tool of compute-sanitizer that has the step's name.
func (a *attempt) sanitize(ctx context.Context) error {
	if a.rehearsal {
		a.skip("it needs a real driver")
		return nil
	}
	program, found := findSanitizer()
	if !found {
		a.skip("compute-sanitizer is not installed")
		return nil
	}
	// Tests provoke the driver's errors, and Sluice checks every one itself.
	line := command{
		program, "--tool", a.Step, "--error-exitcode", "1", "--report-api-errors", "no", "--print-limit", "10",
	}
	tests, skipped := "Suite|SameBits", ""
	if a.Step != "memcheck" {
		// These two are slow, and cuBLASLt's kernels are not ours to mend. Racecheck also breaks
		// down if it is told to pass over Hopper's, so none is launched.
		// Among plain products, formats and functions differ only in kernels that share no memory.
		tests, skipped = "Suite", "Suite/linear/^[A-Z]|Suite/gated"
		line = command{"env", "SLUICE_CUDA_PRODUCTS=own"}.and(line...)
	}
	// A fault spoils the context, so every test after it would fail too.
	out, err := a.run(ctx, line.and(a.cudaTest("-test.failfast", "-test.run", tests, "-test.skip", skipped)...))
	switch {
	case strings.Contains(out, "Device not supported"):
		a.skip("compute-sanitizer does not support this machine")
		return nil
	case err != nil && fault.MatchString(out):
		// It is a failure even if time ran out afterwards.
		return errors.New(strings.TrimLeft(fault.FindString(out), "= "))
	case ctx.Err() != nil:
		a.note("it found no fault in the %d tests that it began", strings.Count(out, testBegins))
	}
	return err
}

func findSanitizer() (program string, found bool) {
	for _, name := range []string{"compute-sanitizer", "/usr/local/cuda/bin/compute-sanitizer"} {
		if program, err := exec.LookPath(name); err == nil {
			return program, true
		}
	}
	return "", false
}
