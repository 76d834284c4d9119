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
	folder                 string // This folder is removed at the end.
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
	b.model, err = benchrun.Open(ctx, c.Model)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, b.model.Close()) }()
	err = os.MkdirAll(c.ScratchDir, 0o777)
	if err == nil {
		b.folder, err = os.MkdirTemp(c.ScratchDir, "run")
	}
	if err != nil {
		return nil, usagef("--scratch-dir: %w", err)
	}
	defer func() { err = errors.Join(err, os.RemoveAll(b.folder)) }()

	cases, err := b.prepare(ctx)
	if err != nil {
		return nil, err
	}
	if err := b.results.save(c.Output); err != nil {
		return nil, usagef("-o must be a folder that can be written to: %w", err)
	}
	var failures []error
	for _, c := range cases {
		if err := b.measureCase(ctx, c); err != nil {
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
		Version:     resultsVersion,
		Started:     time.Now().UTC().Truncate(time.Second),
		Call:        b.Call,
		Hardware:    hardware(),
		Versions:    map[string]string{"go": runtime.Version()},
		Limits:      map[int]Limits{},
		Missing:     map[string]string{},
		Model:       m.Name(),
		Revision:    m.Revision(),
		WeightBytes: m.Bytes,
		PassBytes:   m.PassBytes,
		PassValues:  m.PassValues,
	}
	if path, err := filepath.Abs(m.Name()); err == nil && m.Revision() == "" {
		r.Model = filepath.Base(path)
	}
	return r
}

// prepare writes every workload, and adds an entry for each program that will run it.
func (b *benchmark) prepare(ctx context.Context) (cases []*preparedCase, err error) {
	b.results = b.newResults()
	b.budgets, err = b.parseBudgets("--memory", b.Memory)
	if err != nil {
		return nil, err
	}
	b.deviceBudgets, err = b.parseBudgets("--device-memory", b.DeviceMemory)
	if err != nil {
		return nil, err
	}
	version, err := benchrun.Command{b.Command, "--version"}.Output(ctx)
	if err != nil {
		return nil, err
	}
	b.results.Versions[sluiceName] = strings.TrimPrefix(strings.TrimSpace(string(version)), "sluice ")
	for _, w := range b.Workloads {
		c, err := b.prepareWorkload(ctx, w)
		if err != nil {
			return nil, err
		}
		cases = append(cases, c)
	}
	if b.Own != nil {
		c, err := b.prepareOwnRows(ctx)
		if err != nil {
			return nil, err
		}
		cases = append(cases, c)
	}
	for _, c := range cases {
		if err := b.addSluiceEntries(ctx, c); err != nil {
			return nil, err
		}
	}
	found, err := b.findPeers(ctx)
	for _, c := range cases {
		b.addPeerEntries(c, found)
	}
	return cases, err
}

func (b *benchmark) addSluiceEntries(ctx context.Context, c *preparedCase) error {
	for _, threads := range b.Threads {
		for _, precision := range b.Precision {
			for _, lookahead := range b.Lookahead {
				for _, budget := range b.budgets {
					for _, deviceBudget := range b.deviceBudgets {
						c.Entries = append(c.Entries, &Entry{
							Program: sluiceName, Threads: threads, Precision: precision, Lookahead: lookahead,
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
func (b *benchmark) sluiceJob(c *preparedCase, e *Entry) (task string, flags benchrun.Command) {
	task = "score"
	flags = flags.With("-m", b.Model, "-i", c.rows, "--column", "ids",
		"-o", filepath.Join(b.folder, "out.parquet"), "--overwrite", "--threads", e.Threads, "--precision", e.Precision)
	if n := c.Workload.OutputTokens; n > 0 {
		task = "generate"
		flags = flags.With("--max-tokens", n)
		if c.Workload.Prompt == "" {
			flags = append(flags, benchrun.FixedLength...)
		}
		if c.schema != "" {
			flags = flags.With("--schema", c.schema)
		}
	} else if c.Workload.Embed {
		task = "embed"
	}
	if e.Budget > 0 {
		flags = flags.With("--memory", e.Budget)
	}
	if b.Device == onGPU {
		flags = flags.With("--device", onGPU)
	} else {
		flags = flags.With("--device", "cpu") // The limits and the peers are the CPU's, whatever a job would choose.
	}
	if e.DeviceBudget > 0 {
		flags = flags.With("--device-memory", e.DeviceBudget)
	}
	if e.Lookahead > 0 {
		flags = flags.With("--lookahead", e.Lookahead)
	}
	// An embedder's files may give it a shorter context, to which rows would be cut.
	if length := c.longestPrompt + c.Workload.OutputTokens; length > defaultContext || c.Workload.Embed {
		flags = flags.With("--max-context", length)
	}
	return task, append(flags, b.Flags...)
}

func (b *benchmark) addPeerEntries(c *preparedCase, names []string) {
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
		c.Notes = append(c.Notes, "llama-batched-bench takes one prompt length, "+
			"so llama.cpp ran every row at the mean.")
	}
	if c.Workload.OutputTokens == 0 && slices.Contains(names, llamaCPP) {
		c.Notes = append(c.Notes, "llama-batched-bench cannot score, "+
			"so llama.cpp did less work than it is credited with: logits for each row's last token only.")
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

// measureCase runs the peers' searches, and then the rounds.
func (b *benchmark) measureCase(ctx context.Context, c *preparedCase) error {
	// step saves what an entry did, or why it failed.
	step := func(e *Entry, what string, do func() (string, error)) error {
		outcome, err := do()
		if ctx.Err() != nil {
			return ctx.Err()
		} else if err != nil {
			e.Error = err.Error()
			outcome = "failed: " + err.Error()
		}
		b.Progress(fmt.Sprintf("%s, %s, %s: %s", c.Workload.Name, what, c.label(e), outcome))
		return b.results.save(b.Output)
	}
	for _, e := range c.Entries {
		if e.Program == sluiceName {
			continue
		}
		search := func() (string, error) {
			err := b.search(ctx, c, e)
			return strings.Join(e.Settings, " "), err
		}
		if err := step(e, "search", search); err != nil {
			return err
		}
	}
	order := slices.Clone(c.Entries)
	kernels := cpu.KernelSets()[0]
	if b.Device == onGPU {
		kernels = onGPU
	}
	for round := range b.Repeats {
		for _, threads := range b.Threads {
			limits, err := measureLimits(ctx, b.model, kernels, threads, b.ProbeTime)
			if err != nil {
				return err
			}
			b.results.Limits[threads] = limits.Raise(b.results.Limits[threads])
		}
		for _, e := range order {
			if e.Error != "" {
				continue
			}
			runOnce := func() (string, error) {
				run, err := b.run(ctx, c, e)
				if err == nil {
					e.Runs = append(e.Runs, run)
				}
				return fmt.Sprintf("%s tokens/s in %.1f s", figure(run.rate()), run.Seconds), err
			}
			if err := step(e, fmt.Sprintf("round %d of %d", round+1, b.Repeats), runOnce); err != nil {
				return err
			}
		}
		slices.Reverse(order) // A machine that drifts then favours no one.
	}
	return nil
}

func (b *benchmark) run(ctx context.Context, c *preparedCase, e *Entry) (run Run, err error) {
	start := time.Now()
	if e.Program == sluiceName {
		run, err = b.runSluice(ctx, e)
	} else {
		err = callPeer(ctx, e.Command, &run)
	}
	if err != nil {
		return run, err
	}
	run.StartupSeconds = max(time.Since(start).Seconds()-run.Seconds, 0)
	return run, c.check(run)
}

// runSluice runs an entry's job, and checks that it had the threads and device of the others.
func (b *benchmark) runSluice(ctx context.Context, e *Entry) (Run, error) {
	r, err := benchrun.Command(e.Command).Report(ctx, b.folder)
	if err != nil {
		return Run{}, err
	}
	if r.Threads != e.Threads {
		return Run{}, fmt.Errorf("it ran on %d threads, and the limits and peers on %d: put --threads before --",
			r.Threads, e.Threads)
	}
	if (r.Device == onGPU) != (b.Device == onGPU) {
		return Run{}, errors.New("it ran on another device than the limits and peers: put --device before --")
	}
	return Run{
		Seconds:      r.Seconds,
		PromptTokens: r.PromptTokens,
		OutputTokens: r.OutputTokens,
		PeakRSSBytes: r.PeakRSSBytes,
		Operands:     r.Operands,
		Kernels:      r.Kernels,
		Report:       r,
	}, nil
}
