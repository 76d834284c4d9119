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
	if b.model.ExpertBytes > 0 {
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
	both := [2]contender{{"resident", roomy.With("--residency", "resident")}, {"bounded", tight}}
	var limits bench.Limits
	runs, err := b.alternate(ctx, both, func(r run) error {
		now, err := b.limitsFor(ctx, r)
		limits = now.Raise(limits)
		return err
	})
	if err != nil {
		return err
	}
	for i, c := range both {
		plan, err := b.plan(ctx, c.job)
		if err != nil {
			return err
		}
		forecast := plan.Forecast.Seconds
		b.printf("  %-10s plan said %.1f s (%+.0f%%)", c.label, forecast, 100*(forecast/runs[i].Seconds-1))
	}
	b.showCost(runs[0], runs[1], limits)
	return nil
}

// limitsFor measures the limits of the device that a run used.
func (b *Bench) limitsFor(ctx context.Context, r run) (bench.Limits, error) {
	kernels := r.Kernels
	if r.Device == "cuda" {
		kernels = r.Device
	}
	// A short run needs no long probe.
	probe := min(2*time.Second, time.Duration(r.Seconds*float64(time.Second)))
	return bench.MeasureLimits(ctx, b.Model, kernels, r.Threads, probe)
}

// showCost sets a streamed run beside the resident one, and both beside the machine's limits.
func (b *Bench) showCost(resident, streamed run, limits bench.Limits) {
	flops := float64(resident.MatrixFLOPs) / resident.Seconds
	peak := cmp.Or(limits.Arithmetic[resident.Operands], limits.Arithmetic["f32"])
	b.printf("  resident does %.0f GFLOP/s, which is %.0f%% of the limit of %.0f", flops/1e9, 100*flops/peak, peak/1e9)
	b.printf("  streamed is %.1f%% of resident, waits for weights %.1f%% of the time, "+
		"and leaves %s of them in the page cache",
		100*resident.Seconds/streamed.Seconds, 100*streamed.Residency.StallSeconds/streamed.Seconds, streamed.cached)
	disk := streamed.Residency.Transfers[prefetch.DiskToHost]
	var unused int64
	if bank := streamed.Residency.Bank; bank != nil {
		unused = bank.Unused * b.model.ExpertBytes
	}
	b.printf("  it read %s, of which %s went unused, and the disk was %.0f%% busy",
		size.Format(disk.Bytes), size.Format(unused), 100*disk.BusySeconds/streamed.Seconds)
	// A short probe can find the disk slower than the run itself did.
	rate := limits.Disk
	if disk.BusySeconds > 0 {
		rate = max(rate, float64(disk.Bytes)/disk.BusySeconds)
	}
	reading := float64(disk.Bytes-unused) / rate
	b.printf("  the weights that its passes used take %.1f s at the disk's %.0f MB/s", reading, rate/1e6)
	b.printf("  it takes %.2f times the longer of that and the resident time, in %.0f%% of its budget",
		streamed.Seconds/max(reading, resident.Seconds),
		100*float64(streamed.PeakRSSBytes)/float64(streamed.Residency.BudgetBytes))
}
