// Package streambench measures what streaming costs, for sluice bench stream.
//
// Every run starts with a cold page cache. Runs follow one another; a cancel
// interrupts the current one.
package streambench

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/bench"
	"github.com/sluice/sluice/internal/benchrun"
	"github.com/sluice/sluice/internal/machine"
	"github.com/sluice/sluice/internal/size"
	"github.com/sluice/sluice/prefetch"
)

// A Bench is one model to measure.
type Bench struct {
	Command string // This is the sluice program.
	Model   string
	Folder  string   // Workloads, outputs and the pack go here.
	Rows    int      // No workload has more rows than this, unless it is 0.
	Repeats int      // Two jobs that are compared each run this many times.
	Flags   []string // Every run gets these.
	Print   func(line string)

	Memory     string           // If this is not empty, it replaces the budget of each part that has just one.
	Speculated []bench.Workload // The part speculation runs these.
	Store      string           // The part store copies the model below this URL.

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
			"prefill": b.prefill, "extract": b.extract, "write": b.write, "speculation": b.speculation,
			"sweep": b.sweep, "pack": b.pack, "sharing": b.sharing, "store": b.fromStore,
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

// job writes a workload, and returns the arguments that run it. The user's flags prevail over these,
// but not over the setting that a part compares.
func (b *Bench) job(w *bench.Workload, flags ...any) (job, error) {
	w.Rows = b.bound(w.Rows)
	var rows bytes.Buffer
	if err := w.Write(&rows, b.model.Vocabulary, 0); err != nil {
		return nil, err
	}
	input := filepath.Join(b.Folder, "rows.jsonl")
	j := job{"-m", b.Model, "-i", input, "--token-ids", "--logprobs", "--keep", "",
		"-o", filepath.Join(b.Folder, "out.jsonl"), "--overwrite"}
	j = j.With("--device", "cpu") // Left to choose, runs under different budgets could take different devices.
	if w.Prompt == "" {
		// The smallest budget holds one row of the whole context, so that is no longer than these rows need.
		j = j.With("--column", "ids", "--max-context", w.SharedTokens+w.MaxTokens+w.OutputTokens)
		j = append(j, benchrun.FixedLength...)
	} else {
		j = j.With("--prompt", w.Prompt)
	}
	if w.Schema != "" {
		schema := filepath.Join(b.Folder, "schema.json")
		if err := os.WriteFile(schema, []byte(w.Schema), 0o666); err != nil {
			return nil, err
		}
		j = j.With("--schema", schema)
	}
	j = append(j.With("--max-tokens", w.OutputTokens).With(flags...), b.Flags...)
	return j, os.WriteFile(input, rows.Bytes(), 0o666)
}

// bound returns the number of rows that a workload may have.
func (b *Bench) bound(rows int) int { return min(rows, cmp.Or(b.Rows, rows)) }

// within returns a job under a budget, which is that of Memory or else the part's own. If the budget
// is under the job's minimum, it says so and returns nil.
func (b *Bench) within(ctx context.Context, j job, memory string) (job, error) {
	budget, err := b.model.Budget("--memory", cmp.Or(b.Memory, memory))
	if err != nil || budget == 0 {
		return j, err
	}
	plan, err := b.plan(ctx, j)
	if err != nil {
		return nil, err
	}
	if budget < plan.Minimum {
		b.printf("  not run: %s is under the minimum of %s", size.Format(budget), size.Format(plan.Minimum))
		return nil, nil
	}
	return j.With("--memory", budget), nil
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

// A contender is one of two jobs that are compared.
type contender struct {
	label string
	job   job
}

// alternate runs two jobs in turns, with every other round in reverse, and returns each one's run of
// the median time. It checks that all have the same bits. After each run it calls between, unless that is nil.
func (b *Bench) alternate(ctx context.Context, both [2]contender, between func(run) error) (median [2]run, err error) {
	var runs [2][]run
	var last run
	for turn := range 2 * max(b.Repeats, 1) {
		which := (turn + 1) / 2 % 2
		r, err := b.generate(ctx, both[which].job)
		if err == nil {
			b.show(both[which].label, r)
			err = agree(last, r)
		}
		if err == nil && between != nil {
			err = between(r)
		}
		if err != nil {
			return median, err
		}
		runs[which] = append(runs[which], r)
		last = r
	}
	for i, all := range runs {
		slices.SortFunc(all, func(a, b run) int { return cmp.Compare(a.Seconds, b.Seconds) })
		median[i] = all[len(all)/2]
	}
	return median, nil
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
	n := min(len(a.output), len(b.output))
	sameRows := a.Report != nil && a.Rows == b.Rows
	if !bytes.Equal(a.output[:n], b.output[:n]) || sameRows && len(a.output) != len(b.output) {
		return errors.New("two runs gave different ids or log-probabilities")
	}
	return nil
}
