// Command check is the gpu-check of the bundle that `make gpu-check` builds. It runs the
// programs beside it on this machine's GPU, and writes what came of them to one file.
//
// The file is written again after each step, so an interrupt keeps what is known. The
// status is 1 if a step failed, or a speed missed its target.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"
)

// allowed leaves time to stop a step and clear up within eight minutes.
const allowed = 7*time.Minute + 40*time.Second

// A checker is a check under way.
type checker struct {
	bundle, scratch, output, python string
	rehearsal                       bool

	mu            sync.Mutex
	summary, logs strings.Builder
	failed        bool
}

func main() {
	c := &checker{}
	flag.StringVar(&c.output, "o", "gpu-check.md", "the `file` for the results")
	flag.StringVar(&c.scratch, "scratch", os.TempDir(), "a `folder` on a disk with 17 GB free")
	flag.StringVar(&c.python, "python", "python3", "the `program` that has PyTorch and transformers, if any has")
	flag.BoolVar(&c.rehearsal, "rehearse", false, "take the tiny models, and judge no speed")
	flag.Parse()
	if flag.NArg() > 0 {
		flag.Usage()
		os.Exit(2)
	}
	if err := c.check(); err != nil {
		fmt.Fprintln(os.Stderr, "gpu-check:", err)
		os.Exit(1)
	}
}

func (c *checker) check() (err error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	ctx, cancel := context.WithTimeout(ctx, allowed)
	defer cancel()
	self, err := os.Executable()
	if err != nil {
		return err
	}
	c.bundle = filepath.Dir(self)
	if err := c.save(); err != nil {
		return err
	}
	c.scratch, err = os.MkdirTemp(c.scratch, "gpu-check")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(c.scratch)) }()
	c.steps(ctx)
	err = c.save()
	if err == nil && c.failed {
		err = fmt.Errorf("not everything passed: see %s", c.output)
	}
	return err
}

// A command is a program and its arguments.
type command []string

func (c command) and(arguments ...string) command { return append(c[:len(c):len(c)], arguments...) }

// run logs a command that may take so long, and returns what it printed.
func (c *checker) run(ctx context.Context, most time.Duration, line command) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, most)
	defer cancel()
	process := exec.CommandContext(ctx, line[0], line[1:]...)
	start := time.Now()
	// A benchmark that was killed could not stop its own child.
	process.Cancel = func() error { return process.Process.Signal(os.Interrupt) }
	process.WaitDelay = 8 * time.Second
	out, err := process.CombinedOutput()
	if err != nil && ctx.Err() != nil {
		err = ctx.Err()
	}
	if errors.Is(err, context.DeadlineExceeded) {
		err = errors.New("out of time")
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	const mostLogged = 1 << 18
	tail := out[max(0, len(out)-mostLogged):]
	seconds := time.Since(start).Seconds()
	fmt.Fprintf(&c.logs, "\n````text\n$ %s\n%s(%.0f s)\n````\n", strings.Join(line, " "), tail, seconds)
	return string(out), err
}

// note adds a line to the summary.
func (c *checker) note(what, outcome string, failed bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.failed = c.failed || failed
	fmt.Printf("%s: %s\n", what, outcome)
	fmt.Fprintf(&c.summary, "| %s | %s |\n", what, outcome)
	_ = c.save() // it is tried again at the end
}

// judge notes whether a step passed.
func (c *checker) judge(what string, err error) bool {
	if err != nil {
		c.note(what, "FAILED: "+err.Error(), true)
	} else {
		c.note(what, "passed", false)
	}
	return err == nil
}

func (c *checker) save() error {
	text := "# Sluice on a GPU\n\n| Check | Result |\n|---|---|\n" + c.summary.String() +
		"\n## What ran\n" + c.logs.String()
	return os.WriteFile(c.output, []byte(text), 0o666)
}
