package prefetch

import (
	"bytes"
	"math/rand/v2"
	"os"
	"slices"
	"testing"

	"github.com/sluice/sluice/execute"
	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/size"
)

// Waves use scattered pages, whose size is no multiple of a disk block. Each must
// find in a page what the last wave to write it left there, however long ago.
func TestASpilledPageKeepsWhatWasWritten(t *testing.T) {
	demands := demandsFor(t, folderOf("gqa"))
	demands.ScratchDir = t.TempDir()
	plan := must(Choose(demands))
	plan.Spill = true
	plan.Pages = 2000
	store, runner, err := Start(t.Context(), processor, plan, nil)
	check(t, err)
	check(t, runner.Close())
	spill := store.spill
	random := rand.New(rand.NewPCG(3, 4))
	stamps := make([]byte, plan.Pages)
	for round := 1; round < 60; round++ {
		var wave device.Wave
		var pages []int32
		for _, page := range random.Perm(plan.Pages)[:3*(1+random.IntN(60))] {
			pages = append(pages, int32(page))
		}
		for own := range slices.Chunk(pages, 3) {
			wave.Spans = append(wave.Spans, device.Span{Position: 2*device.PageTokens + 5, Count: 1, Pages: own})
		}
		spill.begin(&wave)
		for layer := range spill.layers {
			n := spill.layers[layer].EntryBytes
			buffer := must(spill.load(&spill.layers[layer], layer%2)).Host()
			for i, page := range pages {
				held := buffer[int(page)*n:][:n]
				if want := stamps[page] * byte(layer+1); bytes.Count(held, []byte{want}) != n {
					t.Fatalf("round %d: page %d of layer %d is not all %d", round, page, layer, want)
				}
				if i%3 == 2 {
					copy(held, bytes.Repeat([]byte{byte(round * (layer + 1))}, n))
				}
			}
			if err := spill.save(&spill.layers[layer]); err != nil {
				t.Fatal(err)
			}
		}
		for _, span := range wave.Spans {
			stamps[span.Pages[2]] = byte(round)
		}
	}
	if err := store.Close(); err != nil || len(must(os.ReadDir(demands.ScratchDir))) > 0 {
		t.Errorf("%v, and left %v", err, must(os.ReadDir(demands.ScratchDir)))
	}
}

func TestTheCacheSpillsOnlyToFitOrToGain(t *testing.T) {
	without := demandsFor(t, folderOf("gqa"))
	with := without
	with.ScratchDir = t.TempDir()
	if must(Choose(with)).Spill {
		t.Error("spilled with memory to spare")
	}

	with.Budget = must(with.Minimum())
	if with.Budget >= must(without.Minimum()) {
		t.Fatal("a scratch folder does not lower the minimum")
	}
	tight := must(Choose(with))
	checkFits(t, with, tight)
	if !tight.Spill || tight.DiskBytes() == 0 {
		t.Errorf("the smallest plan is %+v", tight)
	}
	if _, err := Adopt(tight, without); faultOf(err) != Mismatch {
		t.Errorf("a spilling plan without a folder: %v", err)
	}

	// Three times the rows in flight save passes, which pays only where a pass costs more than the cache's trips.
	with.Budget = must(without.Minimum()) + size.MiB
	with.Rows = Rows{Count: 1e5, Prompt: 20, Output: 150}
	for _, c := range []struct {
		speeds Speeds
		spills bool
	}{
		{Speeds{Device: execute.Speed{PerPass: 1e-7, PerToken: 1e-11}, Disk: 1e10}, true},
		{Speeds{Device: execute.Speed{PerPass: 1e-10, PerToken: 1e-11}, Disk: 1e8}, false},
	} {
		with.Speeds = &c.speeds
		if p := must(Choose(with)); p.Spill != c.spills {
			t.Errorf("at %+v, spilling is %v", c.speeds, p.Spill)
		}
	}
}
