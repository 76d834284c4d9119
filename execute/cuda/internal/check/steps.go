package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/sluice/sluice/execute/cuda/internal/kernel"
)

func (c *checker) sluice(arguments ...string) command {
	return command{filepath.Join(c.bundle, "sluice")}.and(arguments...)
}

func (c *checker) tests(arguments ...string) command {
	line := command{filepath.Join(c.bundle, "cuda.test"), "-test.v", "-testdata", filepath.Join(c.bundle, "testdata")}
	return line.and(arguments...)
}

// steps does what is not timed side by side, and then each benchmark alone.
func (c *checker) steps(ctx context.Context) {
	c.findLibraries(ctx)
	if c.rehearsal {
		c.note("A rehearsal", "a tiny model plays both 135m and 8b, so no figure here means anything", false)
	}
	measure := c.sluice("bench", "limits", "--device", "cuda", "--probe-time", c.either("2s", "10ms"))
	limits, err := c.run(ctx, time.Minute, measure)
	limits = strings.Join(strings.Fields(limits), " ")
	if err != nil {
		c.note("The card", "FAILED: "+cmp.Or(limits, err.Error()), true)
		return
	}
	c.note("The card", limits, false)

	var small, large string
	var running sync.WaitGroup
	running.Go(func() { large = c.synth(ctx, "8b") })
	running.Go(func() {
		_, err := c.run(ctx, 2*time.Minute, c.tests())
		c.judge("The device suite, and jobs on the tiny models", err)
	})
	running.Go(func() {
		small = c.synth(ctx, "135m")
		_, err := c.run(ctx, 2*time.Minute, c.tests("-test.run", "SameBits", "-model", small))
		c.judge("The same bits on 135m", err)
		// A benchmark refuses a run that goes over its budget.
		_, err = c.bench(ctx, small, "--memory", "1200MiB", "--device-memory", "1GiB",
			"--rows", c.either("64", "1"), "--max-tokens", c.either("32", "2"), "--repeats", "1", "--peers", "none")
		c.judge("135m within --memory 1200MiB", err)
	})
	for _, tool := range []string{"memcheck", "racecheck", "synccheck"} {
		running.Go(func() { c.sanitise(ctx, tool) })
	}
	running.Wait()

	c.decode(ctx, small)
	c.score(ctx, large)
	c.extract(ctx, large)
}

func (c *checker) either(real, rehearsed string) string {
	if c.rehearsal {
		return rehearsed
	}
	return real
}

// findLibraries lets Sluice use the cuBLASLt that came with PyTorch, which may be the machine's only one.
func (c *checker) findLibraries(ctx context.Context) {
	const printSite = "import sysconfig; print(sysconfig.get_path('platlib'))"
	site, err := exec.CommandContext(ctx, c.python, "-c", printSite).Output()
	if err != nil {
		return
	}
	folders := filepath.SplitList(os.Getenv("LD_LIBRARY_PATH"))
	found, _ := filepath.Glob(filepath.Join(strings.TrimSpace(string(site)), "nvidia", "*", "lib", "libcublasLt.so.*"))
	for _, library := range found {
		folders = append(folders, filepath.Dir(library))
	}
	_ = os.Setenv("LD_LIBRARY_PATH", strings.Join(folders, ":")) // it fails only for a malformed name
}

func (c *checker) synth(ctx context.Context, shape string) (folder string) {
	if c.rehearsal {
		return filepath.Join(c.bundle, "testdata", "models", "gqa")
	}
	folder = filepath.Join(c.scratch, shape)
	if _, err := c.run(ctx, 3*time.Minute, c.sluice("bench", "synth", "--shape", shape, "-o", folder)); err != nil {
		c.judge("Writing "+shape, err)
	}
	return folder
}

func (c *checker) sanitise(ctx context.Context, tool string) {
	what := "compute-sanitizer's " + tool
	program, err := exec.LookPath("compute-sanitizer")
	if err != nil {
		program, err = exec.LookPath("/usr/local/cuda/bin/compute-sanitizer")
	}
	if err != nil || c.rehearsal {
		c.note(what, "not run: "+c.either("it is not installed", "it needs a real driver"), false)
		return
	}
	line := command{program, "--tool", tool, "--error-exitcode", "1"}
	tests := "Suite|SameBits"
	if tool != "memcheck" {
		// These two are slow, and cuBLASLt's kernels are not ours to mend.
		tests = "Suite"
		for _, name := range kernel.Names(kernel.PTX) {
			line = line.and("--kernel-name", "kne="+name)
		}
	}
	// Tests provoke the driver's errors, and Sluice checks every one itself.
	out, err := c.run(ctx, 2*time.Minute, line.and("--report-api-errors", "no").and(c.tests("-test.run", tests)...))
	if strings.Contains(out, "Device not supported") {
		c.note(what, "not run: it does not support this machine", false)
		return
	}
	c.judge(what, err)
}

// An entry is the part of a bench.Entry's summary that has a target. Importing that
// package would put a third copy of Sluice in the bundle.
type entry struct {
	Rate  struct{ Median float64 }  `json:"tokens_per_second"`
	Share float64                   `json:"share_of_limit"`
	Limit string                    `json:"limit"`
	Peer  *struct{ Median float64 } `json:"to_best_peer"`
}

// bench returns the summaries of a benchmark's entries, with Sluice's first.
func (c *checker) bench(ctx context.Context, model string, flags ...string) (entries []entry, err error) {
	folder, err := os.MkdirTemp(c.scratch, "results")
	if err != nil {
		return nil, err
	}
	line := c.sluice("bench", "--device", "cuda", "-m", model, "-o", folder,
		"--scratch-dir", c.scratch, "--python", c.python, "--probe-time", c.either("1s", "1ms"))
	if c.rehearsal {
		line = line.and("--prompt-tokens", "4")
	}
	if _, err := c.run(ctx, allowed, line.and(flags...)); err != nil {
		return nil, err
	}
	var results struct {
		Cases [1]struct{ Entries []struct{ Summary entry } }
	}
	text, err := os.ReadFile(filepath.Join(folder, "results.json"))
	if err == nil {
		err = json.Unmarshal(text, &results)
	}
	for _, e := range results.Cases[0].Entries {
		entries = append(entries, e.Summary)
		if e.Summary.Rate.Median <= 0 {
			err = errors.New("results.json lacks a speed")
		}
	}
	return entries, err
}

// aim notes a ratio beside its target.
func (c *checker) aim(what string, e entry, ratio, target float64) {
	verdict := "passed"
	if ratio < target {
		verdict = "MISSED"
	}
	outcome := fmt.Sprintf("%s: %.2f, at %.0f tokens/s; the target is %.2f",
		c.either(verdict, "rehearsed"), ratio, e.Rate.Median, target)
	c.note(what, outcome, ratio < target && !c.rehearsal)
}

func (c *checker) decode(ctx context.Context, model string) {
	const what = "135m, one row: captured over eager"
	flags := command{
		"--workload", "write", "--rows", "1", "--max-tokens", c.either("1024", "4"),
		"--repeats", c.either("2", "1"), "--peers", "none",
	}
	captured, err := c.bench(ctx, model, flags...)
	eager, errEager := c.bench(ctx, model, flags.and("--", "--capture", "off")...)
	err = cmp.Or(err, errEager)
	if err != nil {
		c.judge(what, err)
		return
	}
	c.aim(what, captured[0], captured[0].Rate.Median/eager[0].Rate.Median, 1.5)
}

func (c *checker) score(ctx context.Context, model string) {
	// A quarter of a tiny model would not hold a workspace.
	e, err := c.bench(ctx, model, "--workload", "score", "--rows", c.either("2048", "2"), "--repeats", "1",
		"--peers", "none", "--device-memory", c.either("auto,1/4", "auto,32MiB"))
	if err != nil {
		c.judge("8b, score", err)
		return
	}
	c.aim("8b, score: share of the card's measured rate of "+e[0].Limit, e[0], e[0].Share, 0.6)
	c.aim("8b, score: in 1/4 of the weights over resident", e[1], e[1].Rate.Median/e[0].Rate.Median, 0.85)
}

func (c *checker) extract(ctx context.Context, model string) {
	const what = "8b, extract: over transformers"
	e, err := c.bench(ctx, model, "--workload", "extract", "--rows", c.either("2048", "2"), "--repeats", "1",
		"--max-tokens", c.either("32", "2"), "--peers", "transformers-bf16", "--batch-sizes", "256,512,1024")
	switch {
	case err != nil:
		c.judge(what, err)
	case e[0].Peer == nil:
		c.note(what, fmt.Sprintf("not run: %s has no transformers for the GPU. Sluice ran at %.0f tokens/s",
			c.python, e[0].Rate.Median), false)
	default:
		c.aim(what, e[0], e[0].Peer.Median, 2)
	}
}
