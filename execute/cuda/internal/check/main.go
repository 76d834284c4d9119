//go:build linux

// Command check is the gpu-check of the bundle that `make gpu-check` builds. It runs the programs beside it
// on this machine's GPU, and writes what came of them as Markdown and as JSON. See docs/cuda-checks.md.
//
// Both files are written again after each step, so an interrupt keeps what is known.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"time"
)

// A checker is a check under way.
type checker struct {
	bundle, scratch, python string
	rehearsal               bool
	checkpoints             checkpoints
	report                  report
}

func main() {
	c := &checker{}
	names := flag.String("steps", "", "the `names` of the steps to run, in order and with commas between (default all)")
	limit := flag.Duration("time", 10*time.Minute, "stop after this `long`")
	flag.StringVar(&c.report.path, "o", "gpu-check.md", "the `file` for the results, with the JSON beside it")
	flag.StringVar(&c.scratch, "scratch", os.TempDir(), "a `folder` on a disk with 22 GB free")
	flag.StringVar(&c.checkpoints.folder, "checkpoints", "", "keep the made-up checkpoints in this `folder`, for reuse")
	flag.StringVar(&c.python, "python", "python3", "the `program` that has PyTorch and transformers, if any has")
	flag.BoolVar(&c.rehearsal, "rehearse", false, "take tiny models and operations, and judge no speed")
	flag.Usage = usage
	flag.Parse()
	chosen, err := choose(*names)
	if flag.NArg() > 0 {
		err = fmt.Errorf("%q is not a flag: name steps with -steps", flag.Arg(0))
	}
	if err != nil {
		exit(2, err)
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	ctx, cancel := context.WithTimeout(ctx, *limit)
	defer cancel()
	self, err := os.Executable()
	if err == nil {
		c.bundle = filepath.Dir(self)
		err = c.check(ctx, chosen)
	}
	switch {
	case err != nil:
		exit(1, err)
	case c.report.has(failed), c.report.has(missed):
		exit(1, "not everything passed: see "+c.report.path)
	case c.report.has(unfinished):
		exit(3, "nothing failed, but not everything finished: see "+c.report.path)
	}
}

func exit(status int, why any) {
	fmt.Fprintln(os.Stderr, "gpu-check:", why)
	os.Exit(status)
}

func usage() {
	fmt.Fprintln(os.Stderr, "gpu-check tests and times Sluice on this machine's GPU.\n\nFlags:")
	flag.PrintDefaults()
	fmt.Fprintln(os.Stderr, "\nSteps:")
	for _, s := range steps {
		fmt.Fprintf(os.Stderr, "  %-13s %s\n", s.name, s.about)
	}
}

// check runs the steps, with a scratch folder that it removes afterwards.
func (c *checker) check(ctx context.Context, chosen []step) (err error) {
	c.report.Rehearsal = c.rehearsal
	if err := c.report.save(); err != nil {
		return err
	}
	c.scratch, err = os.MkdirTemp(c.scratch, "gpu-check")
	if err != nil {
		return err
	}
	c.checkpoints.folder = cmp.Or(c.checkpoints.folder, c.scratch)
	ctx, cancel := context.WithCancel(ctx)
	c.prepareCheckpoints(ctx, chosen)
	c.runSteps(ctx, chosen)
	cancel()
	c.checkpoints.preparing.Wait()
	return errors.Join(c.report.save(), os.RemoveAll(c.scratch))
}

// runSteps takes the steps in order. Neighbours that need nothing to themselves run side by side.
func (c *checker) runSteps(ctx context.Context, left []step) {
	for len(left) > 0 {
		count := slices.IndexFunc(left, func(s step) bool { return s.needs != nothing })
		if count < 0 {
			count = len(left)
		}
		together := left[:max(count, 1)]
		left = left[len(together):]
		if together[0].needs == wholeMachine {
			c.checkpoints.preparing.Wait()
		}
		var running sync.WaitGroup
		for _, s := range together {
			running.Go(func() { c.runStep(ctx, s, len(left) == 0) })
		}
		running.Wait()
		if together[0].name == cardStep && c.report.verdictOf(cardStep) == failed {
			return // Every other step would only say the same.
		}
	}
}

// runStep holds a step to its own limit of time, unless no other waits for it or the card is a stand-in.
func (c *checker) runStep(ctx context.Context, s step, last bool) {
	// The report has the error.
	_ = c.attempt(s.name, func(a *attempt) (err error) {
		a.model, err = c.awaitCheckpoint(s.shape)
		if err != nil {
			return err
		}
		if last || c.rehearsal {
			return s.run(a, ctx)
		}
		limited, cancel := context.WithTimeout(ctx, s.limit)
		defer cancel()
		return s.run(a, limited)
	})
}

// either chooses between what a real check takes, and what a rehearsal does.
func (c *checker) either(real, rehearsed string) string {
	if c.rehearsal {
		return rehearsed
	}
	return real
}
