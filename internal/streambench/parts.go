package streambench

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/sluice/sluice/bench"
	"github.com/sluice/sluice/internal/benchrun"
	"github.com/sluice/sluice/internal/size"
	"github.com/sluice/sluice/prefetch"
)

// slowDisk is the bytes a second to which the parts pack and speculation hold reads.
const slowDisk = 200_000_000

func (b *Bench) show(label string, r run) {
	b.printf("  %-10s %.1f s (and %.1f to start), %.1f tokens/s, %d passes of %d tokens, peak %s of %s",
		label, r.Seconds, r.StartupSeconds, r.TokensPerSecond(), r.Passes, r.ComputedTokens/max(r.Passes, 1),
		size.Format(r.PeakRSSBytes), size.Format(r.Residency.BudgetBytes))
}

// sweep runs at budgets from the minimum up to one that holds the whole model.
func (b *Bench) sweep(ctx context.Context) error {
	w := bench.Workload{Rows: 48, MinTokens: 24, MaxTokens: 104, OutputTokens: 3}
	j, err := b.job(&w)
	if err != nil {
		return err
	}
	plan, err := b.plan(ctx, j)
	if err != nil {
		return err
	}
	b.printf("budgets from the minimum of %d bytes up", plan.Minimum)
	start := time.Now()
	_, err = b.command("generate", j.With("--memory", plan.Minimum-1)).Output(ctx)
	if !benchrun.Refused(err) {
		return errors.Join(errors.New("one byte under the minimum was not refused"), err)
	}
	b.printf("  one byte less is refused in %.2f s", time.Since(start).Seconds())
	var last run
	for i, budget := 0, plan.Minimum; last.Report == nil || last.Residency.Mode != prefetch.Resident; i++ {
		// A small budget makes small waves, and is given fewer rows to match.
		r, err := b.generate(ctx, j.With("--memory", budget, "--limit", 1<<min(2*i, 16)))
		if err == nil {
			b.show(fmt.Sprint(r.Rows, " rows"), r)
			err = agree(last, r)
		}
		if err != nil {
			return err
		}
		b.printf("  %-10s %s of the checkpoint in the page cache", "", r.cached)
		last = r
		if budget > 2*b.model.Bytes+plan.Minimum {
			break
		}
		budget += max(budget*int64(i+1)/4, 8*size.MiB)
	}
	b.printf("  every peak is within its budget, and every run has the same bits")
	return nil
}

// pack compares a pack with its checkpoint, on a slow disk and with too few rows to hide it.
func (b *Bench) pack(ctx context.Context) error {
	path := filepath.Join(b.Folder, "model.pack")
	if _, err := b.command("pack", job{"-m", b.Model, "-o", path, "--overwrite"}).Output(ctx); err != nil {
		return err
	}
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	b.printf("a pack is %.1f%% of the weights; streaming all of them at %.0f MB/s",
		100*float64(info.Size())/float64(b.model.Bytes), slowDisk/1e6)
	j, err := b.job(&bench.Workload{Rows: 4, MinTokens: 16, MaxTokens: 16, OutputTokens: 4})
	if err != nil {
		return err
	}
	j = j.With("--host-memory", 0, "--read-limit", slowDisk)
	runs, err := b.alternate(ctx, [2]contender{{"plain", j}, {"packed", j.With("-m", path)}}, nil)
	if err != nil {
		return err
	}
	plain := runs[0]
	packed := runs[1]
	unpack := packed.Residency.Transfers[prefetch.Unpack]
	b.printf("  the pack is %.2f times as fast, and decodes at %.2f GB/s a core",
		plain.Seconds/packed.Seconds, float64(unpack.Bytes)/unpack.Seconds/1e9)
	return os.Remove(path)
}

func (b *Bench) sharing(ctx context.Context) error {
	w, err := bench.NamedWorkload("label")
	if err != nil {
		return err
	}
	j, err := b.job(&w)
	if err != nil {
		return err
	}
	b.printf("label, %d rows, with prefix sharing on and off", w.Rows)
	both := [2]contender{{"on", j.With("--prefix-sharing", "on")}, {"off", j.With("--prefix-sharing", "off")}}
	runs, err := b.alternate(ctx, both, nil)
	if err != nil {
		return err
	}
	b.printf("  sharing is %.2f times as fast", runs[1].Seconds/runs[0].Seconds)
	return nil
}
