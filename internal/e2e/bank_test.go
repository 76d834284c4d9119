package e2e

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/capture"
	"github.com/sluice/sluice/internal/device/sim"
	"github.com/sluice/sluice/prefetch"
)

// Of its 5 experts in each of 2 layers, a token takes 2.
const mixtral, expertBytes = "testdata/families/mixtral", 3 * 2 * 4096

func TestTheBankReadsOnlyRoutedExpertsWithinItsLimits(t *testing.T) {
	job := jobOf(t, randomPrompts(12, 131)...)
	g := sluice.Generation{MaxTokens: 6, IgnoreEOS: true}
	bank := func(
		job sluice.Job, g sluice.Generation, options ...prefetch.Option,
	) ([]result, *sluice.Report, *prefetch.BankStats) {
		rows, report := generate(t, open(t, mixtral, sluice.Options{Policy: policy(options...)}), job, g)
		return rows, report, report.Residency.Bank
	}
	want, _, whole := bank(job, g)
	if whole.Misses != 0 || whole.HitRate != 1 {
		t.Errorf("with room for every expert: %+v", whole)
	}
	_, _, one := bank(jobOf(t, []int32{7}), sluice.Generation{MaxTokens: 1}, prefetch.WithHostBudget(0))
	if one.Misses != 4 || one.Hits != 0 {
		t.Errorf("for one token: %+v", one)
	}
	hits := map[prefetch.Eviction]int64{}
	for _, eviction := range []prefetch.Eviction{prefetch.LFU, prefetch.LRU} {
		for scratch := int64(1); scratch <= 3; scratch++ {
			rows, report, stats := bank(
				job,
				g,
				prefetch.WithBankEviction(eviction),
				prefetch.WithBankBudget(6*expertBytes),
				prefetch.WithBankScratchLimit(
					scratch*expertBytes,
				),
				prefetch.WithBankPrefillTarget(min(scratch, 2)*expertBytes),
			)
			if fmt.Sprint(rows) != fmt.Sprint(want) || stats.HeldPeak > int(scratch) || stats.Evictions == 0 ||
				stats.Hits+stats.Misses > 10*report.Passes {
				t.Errorf("%s with a scratch of %d: %+v in %d passes, or other results",
					eviction, scratch, stats, report.Passes)
			}
			hits[eviction] += stats.Hits
		}
	}
	if hits[prefetch.LFU] <= hits[prefetch.LRU] {
		t.Errorf("the hits are %v", hits)
	}
	for _, small := range []prefetch.Option{prefetch.WithBankBudget(100), prefetch.WithBankScratchLimit(100)} {
		_, err := open(t, mixtral, sluice.Options{Policy: policy(small)}).Run(t.Context(), job, g)
		wantUsage(t, err, "an expert takes")
	}
}

func TestABankStopsOnACancelOrAFailedRead(t *testing.T) {
	for _, want := range []string{"canceled", "shrunk"} {
		dir := t.TempDir()
		check(t, os.CopyFS(dir, os.DirFS(mixtral)))
		ctx, cancel := context.WithCancel(t.Context())
		job := jobOf(t, randomPrompts(5000, 131)...)
		job.Progress = func(sluice.Progress) {
			if want == "canceled" {
				cancel()
			} else {
				_ = os.Truncate(filepath.Join(dir, "model.safetensors"), 8192)
			}
		}
		m := open(t, dir, sluice.Options{Policy: policy(prefetch.WithBankBudget(3 * expertBytes))})
		_, err := m.Run(ctx, job, sluice.Generation{MaxTokens: 100, IgnoreEOS: true})
		cancel()
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestBankPolicyErrors(t *testing.T) {
	_, scratch := prefetch.NewPolicy(prefetch.WithBankScratchLimit(0))
	_, target := prefetch.NewPolicy(prefetch.WithBankPrefillTarget(0))
	_, over := prefetch.NewPolicy(prefetch.WithBankScratchLimit(5), prefetch.WithBankPrefillTarget(6))
	sizes, _ := errors.AsType[*prefetch.BankPrefillError](over)
	if !errors.Is(scratch, prefetch.ErrZeroBankScratchLimit) || !errors.Is(target, prefetch.ErrZeroBankPrefillTarget) ||
		sizes == nil || *sizes != (prefetch.BankPrefillError{Target: 6, Scratch: 5}) {
		t.Errorf("got %v, %v and %v", scratch, target, over)
	}
}

// With every expert, a GPU takes more scratch. So the bank must stay short of them until that fits too.
func TestABankOnAGPUFillsOnlyWithRoomForItsScratch(t *testing.T) {
	c := newTrial(t, mixtral, sampled, randomPrompts(4, 131))
	least := c.least(t)
	for budget := least; ; budget += 8 << 10 {
		o := sluice.Options{Policy: policy(prefetch.WithDeviceBudget(budget))}
		d := sim.New(t, sim.Config{})
		r, err := c.run(t, d, o)
		check(t, err)
		if peak := d.Stats().Peak; peak > budget {
			t.Fatalf("the job took %d bytes of %d", peak, budget)
		}
		bank := r.Residency.Bank
		full := bank.Misses == 0
		if seams := r.Capture.ByReason[capture.HostControlFlowOrSequence]; full != (seams == 0) {
			t.Fatalf("in %d bytes, %+v has %d host seams", budget, bank, seams)
		}
		if full && budget == least {
			t.Fatal("even the least budget holds every expert")
		}
		if full {
			return
		}
	}
}
