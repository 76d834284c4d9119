package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/execute/cpu"
	"github.com/sluice/sluice/internal/benchrun"
)

// defaultContext is the length of a row that sluice generate takes without being told.
const defaultContext = 2048

// A benchmark is a Config under way.
type benchmark struct {
	Config
	model                  *benchrun.Model
	budgets, deviceBudgets []int64
	folder                 string // is removed at the end
	results                *Results
}

// Measure runs a benchmark, and saves and draws it in c.Output after every run.
//
// What cannot work is refused with a [sluice.UsageError] before anything is
// measured. From then on there are Results even with an error: an entry that
// fails drops out, the others go on, and the error names it.
func Measure(ctx context.Context, c Config) (_ *Results, err error) {
	if err := c.resolve(); err != nil {
		return nil, err
	}
	b := &benchmark{Config: c}
	if b.model, err = benchrun.Open(ctx, c.Model); err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, b.model.Close()) }()
	if err = os.MkdirAll(c.ScratchDir, 0o777); err == nil {
		b.folder, err = os.MkdirTemp(c.ScratchDir, "run")
	}
	if err != nil {
		return nil, usagef("--scratch-dir: %w", err)
	}
	defer func() { err = errors.Join(err, os.RemoveAll(b.folder)) }()

	contests, err := b.prepare(ctx)
	if err != nil {
		return nil, err
	}
	if err := b.results.save(c.Output); err != nil {
		return nil, usagef("-o must be a folder that can be written to: %w", err)
	}
	var failures []error
	for _, c := range contests {
		if err := b.hold(ctx, c); err != nil {
			return b.results, err
		}
		for _, e := range c.Entries {
			if e.Error != "" {
				failures = append(failures, fmt.Errorf("%s failed on %s: %s", c.label(e), c.Workload.Name, e.Error))
			}
		}
	}
	b.results.Finished = true
	return b.results, errors.Join(append(failures, b.results.save(c.Output))...)
}

func (b *benchmark) newResults() *Results {
	m := b.model
	r := &Results{
		Version: resultsVersion, Started: time.Now().UTC().Truncate(time.Second), Call: b.Call, Hardware: hardware(),
		Versions: map[string]string{"go": runtime.Version()}, Limits: map[int]Limits{}, Missing: map[string]string{},
		Model: m.Name(), Revision: m.Revision(), WeightBytes: m.Bytes, PassBytes: m.PassBytes, PassValues: m.PassValues,
	}
	if path, err := filepath.Abs(m.Name()); err == nil && m.Revision() == "" {
		r.Model = filepath.Base(path)
	}
	return r
}

// prepare writes every workload, and enters the programs for it.
func (b *benchmark) prepare(ctx context.Context) (contests []*contest, err error) {
	b.results = b.newResults()
	if b.budgets, err = parseBudgets("--memory", b.Memory, b.model.Bytes); err != nil {
		return nil, err
	}
	if b.deviceBudgets, err = parseBudgets("--device-memory", b.DeviceMemory, b.model.Bytes); err != nil {
		return nil, err
	}
	version, err := benchrun.Command{b.Command, "--version"}.Output(ctx)
	if err != nil {
		return nil, err
	}
	b.results.Versions[us] = strings.TrimPrefix(strings.TrimSpace(string(version)), "sluice ")
	for _, w := range b.Workloads {
		c, err := b.madeUp(w)
		if err != nil {
			return nil, err
		}
		contests = append(contests, c)
	}
	if b.Own != nil {
		c, err := b.own(ctx)
		if err != nil {
			return nil, err
		}
		contests = append(contests, c)
	}
	for _, c := range contests {
		if err := b.enterSluice(ctx, c); err != nil {
			return nil, err
		}
	}
	found, err := b.findPeers(ctx)
	for _, c := range contests {
		b.enterPeers(c, found)
	}
	return contests, err
}

func (b *benchmark) enterSluice(ctx context.Context, c *contest) error {
	for _, threads := range b.Threads {
		for _, precision := range b.Precision {
			for _, lookahead := range b.Lookahead {
				for _, budget := range b.budgets {
					for _, deviceBudget := range b.deviceBudgets {
						c.Entries = append(c.Entries, &Entry{
							Program: us, Threads: threads, Precision: precision, Lookahead: lookahead,
							Budget: budget, DeviceBudget: deviceBudget, Settings: b.Flags,
						})
					}
				}
			}
		}
	}
	for _, e := range c.Entries {
		// A plan finds now, and not an hour in, that a budget is too small.
		task, flags := b.sluiceJob(c, e)
		if _, err := append(benchrun.Command{b.Command, "plan", "--task", task}, flags...).Output(ctx); err != nil {
			return refusal(err)
		}
		e.Command = append([]string{b.Command, task}, flags...)
	}
	return nil
}

// sluiceJob returns an entry's subcommand and its flags.
func (b *benchmark) sluiceJob(c *contest, e *Entry) (task string, flags benchrun.Command) {
	task, flags = "score", flags.With("-m", b.Model, "-i", c.rows, "--column", "ids",
		"-o", filepath.Join(b.folder, "out.parquet"), "--overwrite", "--threads", e.Threads, "--precision", e.Precision)
	if n := c.Workload.OutputTokens; n > 0 {
		task, flags = "generate", flags.With("--ignore-eos", "--max-tokens", n)
	} else if c.Workload.Embed {
		task = "embed"
	}
	if e.Budget > 0 {
		flags = flags.With("--memory", e.Budget)
	}
	if b.Device == onGPU {
		flags = flags.With("--device", onGPU)
	}
	if e.DeviceBudget > 0 {
		flags = flags.With("--device-memory", e.DeviceBudget)
	}
	if e.Lookahead > 0 {
		flags = flags.With("--lookahead", e.Lookahead)
	}
	// An embedder's files may give it a shorter context, to which rows would be cut.
	if length := c.longest + c.Workload.OutputTokens; length > defaultContext || c.Workload.Embed {
		flags = flags.With("--max-context", length)
	}
	return task, append(flags, b.Flags...)
}

func (b *benchmark) enterPeers(c *contest, names []string) {
	names = slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !peers[name].runs(c.Workload) })
	for _, threads := range b.Threads {
		for _, name := range names {
			if name != offload {
				c.Entries = append(c.Entries, &Entry{Program: name, Threads: threads})
				continue
			}
			for _, budget := range b.budgets {
				if budget > 0 {
					c.Entries = append(c.Entries, &Entry{Program: name, Threads: threads, Budget: budget})
				}
			}
		}
	}
	if w := c.Workload; w.MinTokens != w.MaxTokens && slices.Contains(names, llamaCPP) {
		c.Notes = append(c.Notes, "llama-batched-bench takes one prompt length, so llama.cpp ran every row at the mean.")
	}
	if c.Workload.OutputTokens == 0 && slices.Contains(names, llamaCPP) {
		c.Notes = append(c.Notes, "llama-batched-bench cannot score, so llama.cpp did less work than it is credited with: logits for each row's last token only.")
	}
}

// refusal makes a wrong call of sluice a wrong call of the benchmark.
func refusal(err error) error {
	if benchrun.Refused(err) {
		_, message, _ := strings.Cut(err.Error(), "\nsluice: ")
		return &sluice.UsageError{Err: errors.New(cmp.Or(message, err.Error()))}
	}
	return err
}

// hold runs a contest: the peers' searches, and then the rounds.
func (b *benchmark) hold(ctx context.Context, c *contest) error {
	// step saves what an entry did, or why it failed.
	step := func(e *Entry, what string, do func() (string, error)) error {
		outcome, err := do()
		if ctx.Err() != nil {
			return ctx.Err()
		} else if err != nil {
			e.Error, outcome = err.Error(), "failed: "+err.Error()
		}
		b.Progress(fmt.Sprintf("%s, %s, %s: %s", c.Workload.Name, what, c.label(e), outcome))
		return b.results.save(b.Output)
	}
	for _, e := range c.Entries {
		if e.Program == us {
			continue
		}
		if err := step(e, "search", func() (string, error) {
			err := b.search(ctx, c, e)
			return strings.Join(e.Settings, " "), err
		}); err != nil {
			return err
		}
	}
	order, kernels := slices.Clone(c.Entries), cpu.KernelSets()[0]
	if b.Device == onGPU {
		kernels = onGPU
	}
	for round := range b.Repeats {
		for _, threads := range b.Threads {
			limits, err := measureLimits(ctx, b.model, kernels, threads, b.ProbeTime)
			if err != nil {
				return err
			}
			b.results.Limits[threads] = limits.raise(b.results.Limits[threads])
		}
		for _, e := range order {
			if e.Error != "" {
				continue
			}
			if err := step(e, fmt.Sprintf("round %d of %d", round+1, b.Repeats), func() (string, error) {
				run, err := b.run(ctx, c, e)
				if err == nil {
					e.Runs = append(e.Runs, run)
				}
				return fmt.Sprintf("%s tokens/s in %.1f s", figure(run.rate()), run.Seconds), err
			}); err != nil {
				return err
			}
		}
		slices.Reverse(order) // so that a machine that drifts favours no one
	}
	return nil
}

func (b *benchmark) run(ctx context.Context, c *contest, e *Entry) (run Run, err error) {
	start := time.Now()
	if e.Program != us {
		err = ask(ctx, e.Command, &run)
	} else if run.Report, err = benchrun.Command(e.Command).Report(ctx, b.folder); err == nil {
		r := run.Report
		run.Seconds, run.PromptTokens, run.OutputTokens = r.Seconds, r.PromptTokens, r.OutputTokens
		run.PeakRSSBytes, run.Operands, run.Kernels = r.PeakRSSBytes, r.Operands, r.Kernels
		if r.Threads != e.Threads {
			err = fmt.Errorf("it ran on %d threads, and the limits and peers on %d: put --threads before --", r.Threads, e.Threads)
		} else if (r.Device == onGPU) != (b.Device == onGPU) {
			err = errors.New("it ran on another device than the limits and peers: put --device before --")
		}
	}
	if err != nil {
		return run, err
	}
	run.StartupSeconds = max(time.Since(start).Seconds()-run.Seconds, 0)
	return run, c.check(run)
}
