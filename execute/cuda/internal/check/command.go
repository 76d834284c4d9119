//go:build linux

package main

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"
)

// A command is a program and its arguments.
type command []string

func (c command) and(arguments ...string) command { return slices.Concat(c, arguments) }

func (c *checker) sluice(arguments ...string) command {
	return command{filepath.Join(c.bundle, "sluice")}.and(arguments...)
}

func (c *checker) cudaTest(arguments ...string) command {
	line := command{filepath.Join(c.bundle, "cuda.test"), "-test.v", "-testdata", filepath.Join(c.bundle, "testdata")}
	return line.and(arguments...)
}

// run logs a command, and returns what it printed. If the context stopped it, the error is the context's.
func (a *attempt) run(ctx context.Context, line command) (string, error) {
	if err := ctx.Err(); err != nil {
		return "", err
	}
	process := exec.CommandContext(ctx, line[0], line[1:]...)
	// The program and its children are a group, so that none is left on the card to disturb a later step.
	process.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	signalGroup := func(s syscall.Signal) error { return syscall.Kill(-process.Process.Pid, s) }
	process.Cancel = func() error { return signalGroup(syscall.SIGINT) }
	process.WaitDelay = 5 * time.Second
	start := time.Now()
	out, err := process.CombinedOutput()
	if err != nil && ctx.Err() != nil {
		err = ctx.Err()
		if process.Process != nil {
			_ = signalGroup(syscall.SIGKILL) // This fails if the interrupt was enough.
		}
	}
	fmt.Fprintf(&a.log, "\n````text\n$ %s\n%s(%.0f s)\n````\n",
		strings.Join(line, " "), condense(string(out)), time.Since(start).Seconds())
	return string(out), err
}

const (
	testBegins = "=== RUN"
	mostAlike  = 10  // A log has this many lines that differ only in their numbers, or in the name of a subtest.
	mostLines  = 300 // It has this many lines in all, from the start and from the end.
)

var (
	routine = regexp.MustCompile(`^\s*(--- (PASS|SKIP)|=== (PAUSE|CONT))|only the stand-in has faults`)
	varying = regexp.MustCompile(`0x[0-9a-f]+|\d+|/\S*`)
)

// condense leaves out the tests that passed, and what one failure says over and over. It keeps
// the name of a test that prints something, and of the last one to begin.
func condense(out string) string {
	var kept []string
	var begun string
	seen := map[string]int{}
	repeats := 0
	for line := range strings.Lines(out) {
		line = strings.TrimSuffix(line, "\n") + "\n"
		pattern := varying.ReplaceAllString(line, "")
		seen[pattern]++
		switch {
		case strings.HasPrefix(line, testBegins), strings.HasPrefix(line, "=== NAME"):
			begun = line
		case routine.MatchString(line):
			begun = ""
		case seen[pattern] > mostAlike:
			repeats++
		default:
			kept = append(kept, begun+line)
			begun = ""
		}
	}
	if extra := len(kept) - mostLines; extra > 0 {
		kept = slices.Replace(kept, mostLines/2, mostLines/2+extra, fmt.Sprintf("[%d lines are left out]\n", extra))
	}
	kept = append(kept, begun)
	if repeats > 0 {
		kept = append(kept, fmt.Sprintf("[%d lines like earlier ones are left out]\n", repeats))
	}
	return strings.Join(kept, "")
}
