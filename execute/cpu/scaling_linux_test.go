package cpu_test

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/bench"
	"github.com/sluice/sluice/execute/cpu"
)

// BenchmarkScaling calculates how well many workers would share a short job on the model in the folder
// SLUICE_BENCH_MODEL. It knows nothing of the memory bandwidth and the caches that they would share.
func BenchmarkScaling(b *testing.B) {
	folder := os.Getenv("SLUICE_BENCH_MODEL")
	if folder == "" {
		b.Skip("set SLUICE_BENCH_MODEL to a model's folder")
	}
	for _, workers := range []int{1, 16, 64, 128} {
		b.Run(fmt.Sprint("workers=", workers), func(b *testing.B) {
			device, pool := cpu.NewModelled(workers)
			for b.Loop() {
				runShortJob(b, folder, sluice.Options{On: device, Threads: workers, NoSpeculation: true})
			}
			for _, wave := range []string{"prefill", "decode"} {
				reportCosts(b, wave, pool.Costs[wave], workers)
			}
		})
	}
}

// runShortJob takes 64 rows through a wave of 1,024 tokens of prompts, and then four waves of decoding.
func runShortJob(b *testing.B, folder string, o sluice.Options) {
	var rows strings.Builder
	must := func(err error) {
		if err != nil {
			b.Fatal(err)
		}
	}
	must(bench.Workload{Rows: 64, MinTokens: 16, MaxTokens: 16}.Write(&rows, 256, 0))
	input := filepath.Join(b.TempDir(), "rows.jsonl")
	must(os.WriteFile(input, []byte(rows.String()), 0o600))
	model, err := sluice.Open(b.Context(), folder, o)
	must(err)
	job := sluice.Job{Inputs: []string{input}, Column: "ids", Output: input + ".parquet"}
	_, err = model.Run(b.Context(), job, sluice.Generation{MaxTokens: 5, IgnoreEOS: true})
	must(err)
	must(model.Close())
}

func reportCosts(b *testing.B, wave string, costs map[string]cpu.Cost, workers int) {
	efficiency := func(c cpu.Cost) float64 { return 100 * c.Work.Seconds() / c.Path.Seconds() / float64(workers) }
	var total cpu.Cost
	for _, name := range slices.Sorted(maps.Keys(costs)) {
		c := costs[name]
		fmt.Printf("%-8s %-32s %9.1f ms on the path, %3.0f%% efficient\n",
			wave, name, 1e3*c.Path.Seconds(), efficiency(c))
		total = cpu.Cost{Work: total.Work + c.Work, Path: total.Path + c.Path}
	}
	b.ReportMetric(efficiency(total), "%"+wave)
	b.ReportMetric(total.Work.Seconds()/float64(b.N), wave+"-work-s")
}
