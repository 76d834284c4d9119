//go:build cuda && cgo

package cuda_test

import (
	"fmt"
	"path/filepath"
	"testing"

	"github.com/sluice/sluice"
)

// runOnAuto runs a job, and returns its device and what it said of the GPU.
func runOnAuto(t *testing.T, j job) string {
	o := with()
	o.Device = "auto"
	var told error
	o.UnusedGPU = func(why error) { told = why }
	_, report := j.run(t, o)
	return fmt.Sprintf("ran on %s, and said: %v", report.Device, told)
}

func TestAutoTakesTheGPUForAModelThatItCanRun(t *testing.T) {
	open(t)
	wantText(t, runOnAuto(t, generation(t, dense(), 1)), "ran on cuda, and said: <nil>")

	mpnet := generation(t, filepath.Join(*testdata, "families", "mpnet"), 1)
	mpnet.task = sluice.Embedding{}
	wantText(t, runOnAuto(t, mpnet), "ran on cpu", "no relative positions")
}

func TestAutoTakesTheCPUOnAnUnfitMachine(t *testing.T) {
	if !*child {
		openStandIn(t, "")
	}
	for fault, said := range map[string]string{"no-gpu": "<nil>", "old-card": "Stand-in has compute capability 7.5"} {
		t.Run(fault, func(t *testing.T) {
			got := inChild(t, func() { fmt.Println(runOnAuto(t, generation(t, dense(), 1))) }, "STANDIN_FAULT="+fault)
			wantText(t, got, "ran on cpu, and said: "+said)
		})
	}
}
