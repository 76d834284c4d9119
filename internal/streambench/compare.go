package streambench

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/sluice/sluice/bench"
	"github.com/sluice/sluice/internal/size"
	"github.com/sluice/sluice/prefetch"
)

func (b *Bench) prefill(ctx context.Context) error { return b.compare(ctx, "score", 64, "1/10") }
func (b *Bench) extract(ctx context.Context) error { return b.compare(ctx, "extract", 512, "1/4") }

func (b *Bench) write(ctx context.Context) error {
	memory := "1/10"
	if b.model.Mixture {
		memory = "1/4"
	}
	for _, rows := range slices.Compact([]int{b.bound(64), b.bound(512)}) {
		if err := b.compare(ctx, "write", rows, memory); err != nil {
			return err
		}
	}
	return nil
}

// compare runs a workload resident, and within a budget.
func (b *Bench) compare(ctx context.Context, workload string, rows int, memory string) error {
	w, err := bench.NamedWorkload(workload)
	if err != nil {
		return err
	}
	w.Rows = rows
	w.OutputTokens = max(w.OutputTokens, 1) // Prefill is score's prompts, with one token drawn for each.
	roomy, err := b.job(&w)
	if err != nil {
		return err
	}
	b.printf("%s, %d rows, resident and with --memory %s; the checkpoint is %s",
		workload, w.Rows, cmp.Or(b.Memory, memory), size.Format(b.model.Bytes))
	tight, err := b.within(ctx, roomy, memory)
	if tight == nil || err != nil {
		return err
	}
	var runs [2]run
	for i, j := range []job{roomy.With("--residency", "resident"), tight} {
		plan, err := b.plan(ctx, j)
		if err != nil {
			return err
		}
		runs[i], err = b.generate(ctx, j)
		if err != nil {
			return err
		}
		b.show(string(runs[i].Residency.Mode), runs[i])
		forecast := plan.Forecast.Seconds
		b.printf("  %-10s plan said %.1f s (%+.0f%%)", "", forecast, 100*(forecast/runs[i].Seconds-1))
	}
	if err := agree(runs[0], runs[1]); err != nil {
		return err
	}
	return b.showCost(ctx, runs[0], runs[1])
}

// showCost sets a streamed run beside the resident one, and both beside the machine's limits.
func (b *Bench) showCost(ctx context.Context, resident, streamed run) error {
	kernels := resident.Kernels
	if resident.Device == "cuda" {
		kernels = resident.Device
	}
	// A short run needs no long probe.
	probe := min(2*time.Second, time.Duration(resident.Seconds*float64(time.Second)))
	limits, err := bench.MeasureLimits(ctx, b.Model, kernels, resident.Threads, probe)
	if err != nil {
		return err
	}
	flops := float64(resident.MatrixFLOPs) / resident.Seconds
	peak := cmp.Or(limits.Arithmetic[resident.Operands], limits.Arithmetic["f32"])
	b.printf("  resident does %.0f GFLOP/s, which is %.0f%% of the limit of %.0f", flops/1e9, 100*flops/peak, peak/1e9)
	b.printf("  streamed is %.1f%% of resident, waits for weights %.1f%% of the time, "+
		"and leaves %s of them in the page cache",
		100*resident.Seconds/streamed.Seconds, 100*streamed.Residency.StallSeconds/streamed.Seconds, streamed.cached)
	disk := streamed.Residency.Transfers[prefetch.DiskToHost]
	reading := float64(disk.Bytes) / limits.Disk
	b.printf("  its passes read %s, which takes %.1f s at the disk's %.0f MB/s; the disk was %.0f%% busy",
		size.Format(disk.Bytes), reading, limits.Disk/1e6, 100*disk.BusySeconds/streamed.Seconds)
	b.printf("  it takes %.2f times the longer of that and the resident time, in %.0f%% of its budget",
		streamed.Seconds/max(reading, resident.Seconds),
		100*float64(streamed.PeakRSSBytes)/float64(streamed.Residency.BudgetBytes))
	return nil
}
