// Package streambench measures what streaming costs, for sluice bench stream.
//
// Every run starts with a cold page cache. Runs follow one another; a cancel
// interrupts the current one.
package streambench

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/bench"
	"github.com/sluice/sluice/internal/benchrun"
	"github.com/sluice/sluice/internal/machine"
	"github.com/sluice/sluice/prefetch"
)

// A Bench is one model to measure.
type Bench struct {
	Command string // This is the sluice program.
	Model   string
	Folder  string   // Workloads, outputs and the pack go here.
	Rows    int      // No workload has more rows than this, unless it is 0.
	Flags   []string // Every run gets these.
	Print   func(line string)

	model *benchrun.Model
}

// Run measures the named parts. It fails if a run breaks a promise: other bits,
// or more memory than its budget. Speeds are only reported.
func (b *Bench) Run(ctx context.Context, parts []string) (err error) {
	b.model, err = benchrun.Open(ctx, b.Model)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, b.model.Close()) }()
	for _, name := range parts {
		part, ok := map[string]func(context.Context) error{
			"prefill": b.prefill, "extract": b.extract, "sweep": b.sweep, "pack": b.pack, "sharing": b.sharing,
		}[name]
		if !ok {
			return fmt.Errorf("there is no part %q", name)
		}
		if err := part(ctx); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	return nil
}

func (b *Bench) printf(format string, args ...any) { b.Print(fmt.Sprintf(format, args...)) }

// A job is the arguments that generate and plan share.
type job = benchrun.Command

// job writes a workload, and returns the arguments that run it.
func (b *Bench) job(w *bench.Workload) (job, error) {
	if b.Rows > 0 {
		w.Rows = min(w.Rows, b.Rows)
	}
	f, err := os.Create(filepath.Join(b.Folder, "rows.jsonl"))
	if err != nil {
		return nil, err
	}
	j := job{"-m", b.Model, "-i", f.Name(), "--column", "ids",
		"--ignore-eos", "--token-ids", "--logprobs", "--keep", "",
		"-o", filepath.Join(b.Folder, "out.jsonl"), "--overwrite"}
	j = append(j.With("--max-tokens", w.OutputTokens), b.Flags...)
	return j, errors.Join(w.Write(f, b.model.Vocabulary, 0), f.Close())
}

func (b *Bench) command(verb string, j job) benchrun.Command {
	return append(job{b.Command, verb}, j...)
}

func (b *Bench) plan(ctx context.Context, j job) (*prefetch.Plan, error) {
	text, err := b.command("plan", j.With("--json")).Output(ctx)
	if err != nil {
		return nil, err
	}
	plan := new(prefetch.Plan)
	return plan, json.Unmarshal(text, plan)
}

// A run is what one generate did.
type run struct {
	*sluice.Report
	output []byte // This has the ids and log-probabilities, as JSON Lines.
	cached string // The run left this share of the checkpoint in the page cache.
}

func (b *Bench) generate(ctx context.Context, j job) (r run, err error) {
	for _, file := range b.model.Paths() {
		if err := machine.DropCache(file); err != nil && !errors.Is(err, errors.ErrUnsupported) {
			return r, err
		}
	}
	r.Report, err = b.command("generate", j).Report(ctx, b.Folder)
	if err != nil {
		return r, err
	}
	r.output, err = os.ReadFile(filepath.Join(b.Folder, "out.jsonl"))
	r.cached = b.cachedShare()
	return r, err
}

func (b *Bench) cachedShare() string {
	var total int64
	for _, file := range b.model.Paths() {
		cached, err := machine.CachedBytes(file)
		if err != nil {
			return "an unknown share"
		}
		total += cached
	}
	return fmt.Sprintf("%.1f%%", 100*float64(total)/float64(b.model.Bytes))
}

// agree checks that two runs have the same bits in the rows that both have.
func agree(a, b run) error {
	if n := min(len(a.output), len(b.output)); !bytes.Equal(a.output[:n], b.output[:n]) {
		return errors.New("two runs gave different ids or log-probabilities")
	}
	return nil
}
