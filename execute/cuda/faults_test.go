//go:build cuda && cgo

package cuda_test

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"unsafe"

	"gorgonia.org/cu"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/capture"
	"github.com/sluice/sluice/internal/device"
)

var child = flag.Bool("child", false, "run the part of a test that needs a process of its own")

// inChild runs f in a new process, with more variables, and returns what that printed.
func inChild(t *testing.T, f func(), variables ...string) string {
	t.Helper()
	if *child {
		f()
		t.SkipNow()
	}
	command := exec.Command(
		must(os.Executable()),
		"-test.run=^"+strings.ReplaceAll(t.Name(), "/", "$/^")+"$",
		"-child",
		"-testdata",
		*testdata,
	)
	command.Env = append(os.Environ(), variables...)
	out, _ := command.CombinedOutput() // the text says more than the status
	return string(out)
}

func TestAnUnfitMachineIsRefusedByName(t *testing.T) {
	if !*child {
		openStandIn(t, "")
	}
	for fault, want := range map[string][]string{
		"no-gpu":       {"sees no GPU", "CUDA_VISIBLE_DEVICES"},
		"mismatch":     {"driver cannot start", "CUDA error 803"},
		"old-driver":   {"for CUDA 11.8", "update the driver"},
		"old-compiler": {"too old for Sluice's kernels"},
		"old-card":     {"compute capability 7.5", "needs 8.0"},
		"reserved":     {"another process", "CUDA error 46"},
		"bad-ptx":      {"load the kernels", "ptxas fatal"},
		"driver-12":    {"cuBLASLt"}, // the stand-in's is for CUDA 13
		"stub":         {"no NVIDIA driver"},
	} {
		t.Run(fault, func(t *testing.T) {
			variable := "STANDIN_FAULT=" + fault
			if fault == "stub" {
				stubs := os.Getenv("CUDA_STUBS")
				if stubs == "" {
					t.Skip("CUDA_STUBS must name the folder of NVIDIA's stubs")
				}
				folder := t.TempDir()
				check(t, os.Symlink(filepath.Join(stubs, "libcuda.so"), filepath.Join(folder, "libcuda.so.1")))
				variable = "LD_LIBRARY_PATH=" + folder
			}
			wantText(t, inChild(t, func() {
				_, err := device.OpenCUDA()
				fmt.Println("refused:", err)
			}, variable), append(want, "refused:")...)
		})
	}
}

func TestMemoryThatCannotBePinnedIsFull(t *testing.T) {
	d := openStandIn(t, "no-pinning")
	if _, err := d.AllocHost(1 << 20); !errors.Is(err, device.ErrFull) {
		t.Errorf("AllocHost: %v", err)
	}
	if _, err := d.NewStream(device.Bounds{Tokens: 1}); !errors.Is(err, device.ErrFull) {
		t.Errorf("NewStream: %v", err)
	}
}

func TestAKernelsFaultFailsTheJob(t *testing.T) {
	wantJobFails(t, "illegal-address", "GPU", "CUDA error 700")
}

func wantJobFails(t *testing.T, fault string, parts ...string) {
	if !*child {
		openStandIn(t, "")
	}
	wantText(t, inChild(t, func() {
		_, _, err := generation(t, dense(), 2).try(t, onGPU)
		fmt.Println("failed:", err)
	}, "STANDIN_FAULT="+fault), append(parts, "failed:")...)
}

func TestAHopperCardHasALargerWorkspace(t *testing.T) {
	if !*child {
		openStandIn(t, "")
	}
	run := func() string {
		output, _ := generation(t, dense(), 1).run(t, onGPU)
		return output
	}
	got := inChild(t, func() { fmt.Println(open(t), run()) }, "STANDIN_FAULT=hopper")
	wantText(t, got, "sm_90", run())
}

func TestFailedRecordingsChangeNoResult(t *testing.T) {
	openStandIn(t, "")
	j := generation(t, dense(), 1)
	want, _ := j.run(t, onGPU)
	for fault, replays := range map[string]bool{"no-capture": true, "no-graphs": false} {
		t.Setenv("STANDIN_FAULT", fault)
		got, r := j.run(t, onGPU)
		if c := r.Capture; got != want || c.ByReason[capture.CaptureRecordingFailed] == 0 ||
			(c.Replays > 0) != replays {
			t.Errorf("%s: %+v, with the result\n%swant\n%s", fault, c.Counts, got, want)
		}
	}
}

func TestWarmPassesNeitherLaunchNorWaitForTheStream(t *testing.T) {
	openStandIn(t, "")
	for name, o := range map[string]sluice.Options{"resident": onGPU, "host": hosted(), "streamed": direct()} {
		// With a plan of its own, a job makes no probe, whose launches would depend on the clock.
		j := generation(t, dense(), 1)
		m := must(sluice.Open(t.Context(), dense(), o))
		j.Plan = must(m.Plan(t.Context(), j.Job, greedy(7)))
		check(t, m.Close())
		cost := func(tokens int) (launches, waits int) {
			j.task = greedy(tokens)
			launches = counted(eagerLaunches)
			waits = counted(streamWaits)
			j.run(t, o)
			return counted(eagerLaunches) - launches, counted(streamWaits) - waits
		}
		launches, waits := cost(3)
		if moreLaunches, moreWaits := cost(7); moreLaunches != launches || moreWaits != waits || launches == 0 {
			t.Errorf(
				"%s: %d launches and %d waits in 3 passes, and %d and %d in 7",
				name,
				launches,
				waits,
				moreLaunches,
				moreWaits,
			)
		}
	}
}

// The stand-in is worth only as much as it refuses.
func TestTheStandInRefusesMisuse(t *testing.T) {
	d := openStandIn(t, "")
	for rule, misuse := range map[string]func(cu.Stream, cu.DevicePtr, unsafe.Pointer){
		"no_context": func(cu.Stream, cu.DevicePtr, unsafe.Pointer) {
			_ = cu.SetCurrentContext(cu.CUContext{})
			_, _ = cu.MemAlloc(1)
		},
		"not_within_an_allocation": func(s cu.Stream, p cu.DevicePtr, host unsafe.Pointer) {
			_ = cu.MemcpyHtoDAsync(p+1, host, 64, s)
		},
		"being_freed": func(s cu.Stream, p cu.DevicePtr, host unsafe.Pointer) {
			_ = cu.MemcpyHtoDAsync(p, host, 64, s)
			_ = cu.MemFree(p)
		},
		"no_such_handle": func(_ cu.Stream, p cu.DevicePtr, host unsafe.Pointer) {
			_ = cu.MemcpyHtoDAsync(p, host, 64, cu.NoStream)
		},
	} {
		t.Run(rule, func(t *testing.T) {
			wantText(t, inChild(t, func() {
				runtime.LockOSThread()
				host := must(d.AllocHost(64)).Host() // which leaves the context on this thread
				misuse(must(cu.MakeStream(cu.NonBlocking)), must(cu.MemAlloc(64)), unsafe.Pointer(&host[0]))
			}), "CUDA was misused", strings.ReplaceAll(rule, "_", " "))
		})
	}
}
