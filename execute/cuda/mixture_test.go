//go:build cuda && cgo

package cuda_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/capture"
	"github.com/sluice/sluice/internal/device/suite"
)

// A card of compute capability 9.0 has other kernels for the experts' products.
func TestSuiteOfExpertsOnHopper(t *testing.T) {
	if !*child {
		openStandIn(t, "")
	}
	run := func() {
		d := open(t)
		for _, c := range suite.Checks() {
			if strings.HasPrefix(c.Name, "experts/") {
				if err := c.Run(d); err != nil {
					fmt.Println(c.Name, err)
					return
				}
			}
		}
		fmt.Println("all passed on", d)
	}
	wantText(t, inChild(t, run, "STANDIN_FAULT=hopper"), "all passed on Stand-in (sm_90")
}

// smallMixture gives a job on a model with so many experts, and the options with which that is found.
func smallMixture(t *testing.T, experts, rows int, o sluice.Options) (job, sluice.Options) {
	o.FS = mixture{hidden: 64, inner: 32, experts: experts, routed: 3, vocabulary: 64}.checkpoint()
	return generation(t, "model", rows), o
}

// passCost is what one more pass asks of the driver.
type passCost struct{ launches, waits int }

func costOfAPass(t *testing.T, experts int, o sluice.Options) (passCost, *sluice.Report) {
	j, o := smallMixture(t, experts, 1, o)
	// With a plan of its own, a job makes no probe, whose launches would depend on the clock.
	j.task = greedy(5)
	j.Plan = planOf(t, j, o)
	var report *sluice.Report
	cost := func(tokens int) passCost {
		j.task = greedy(tokens)
		launches, waits := counted(eagerLaunches), counted(streamWaits)+counted(eventWaits)
		_, report = j.run(t, o)
		return passCost{counted(eagerLaunches) - launches, counted(streamWaits) + counted(eventWaits) - waits}
	}
	cost(5) // The first run chooses its products' algorithms.
	short, long := cost(4), cost(5)
	return passCost{long.launches - short.launches, long.waits - short.waits}, report
}

func TestAResidentMixturesPassNeedsNoHost(t *testing.T) {
	openStandIn(t, "")
	eager := onGPU
	eager.NoCapture = true
	few, _ := costOfAPass(t, 4, eager)
	many, _ := costOfAPass(t, 40, eager)
	// Both waits are at the end of the pass: one gives back its units, and one takes its results.
	const waits = 2
	if few != many || few.launches == 0 || few.waits != waits {
		t.Errorf("an eager pass takes %+v with 4 experts, and %+v with 40", few, many)
	}
	for _, experts := range []int{4, 40} {
		got, r := costOfAPass(t, experts, onGPU)
		c := r.Capture
		if got != (passCost{0, waits}) || len(c.Regions) != 1 || c.Seams != c.ByReason[capture.KernelNotWarmed] {
			t.Errorf("a recorded pass takes %+v with %d experts, and has %+v", got, experts, c)
		}
	}
}

func TestASmallBankChangesNoBit(t *testing.T) {
	open(t)
	j, o := smallMixture(t, 12, 4, onGPU)
	want, _ := j.run(t, o)
	j.Plan = planOf(t, j, o)
	for _, slots := range []int{1, 8} {
		j.Plan.Bank.Slots, j.Plan.Bank.Scratch, j.Plan.Bank.Chunk = slots, slots, 1
		got, r := j.run(t, o)
		if got != want {
			t.Errorf("with %d slots, got\n%swant\n%s", slots, got, want)
		}
		if r.Capture.ByReason[capture.HostControlFlowOrSequence] != r.Passes || r.Residency.Bank.Misses == 0 {
			t.Errorf("with %d slots, the bank has %+v and capture %+v", slots, r.Residency.Bank, r.Capture)
		}
	}
}
