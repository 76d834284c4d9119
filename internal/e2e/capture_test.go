package e2e

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/capture"
	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/device/sim"
	"github.com/sluice/sluice/prefetch"
)

// eachHome runs f on the CPU and on the simulated device, resident and streamed. It makes no guesses,
// so that the passes are the same each time.
func eachHome(
	t *testing.T,
	f func(t *testing.T, mode prefetch.Mode, open func(name string, eager bool) *sluice.Model),
) {
	for _, on := range []string{"cpu", "sim"} {
		for _, mode := range []prefetch.Mode{prefetch.Resident, prefetch.Stream} {
			t.Run(fmt.Sprint(on, "/", mode), func(t *testing.T) {
				f(t, mode, func(name string, eager bool) *sluice.Model {
					o := sluice.Options{Threads: 1, MaxContext: 128, NoCapture: eager, NoSpeculation: true}
					if mode == prefetch.Stream {
						o.Policy = policy(prefetch.WithHostBudget(0))
					}
					if on == "sim" {
						d := sim.New(t, sim.Config{}) // made first, so that it looks for leaks last
						o := o
						o.On = d
						return open(t, name, o)
					}
					return open(t, name, o)
				})
			})
		}
	}
}

func seamsOf(regions []capture.Region, why capture.Reason) []capture.Region {
	return slices.DeleteFunc(slices.Clone(regions), func(r capture.Region) bool { return r.Reason != why })
}

func TestCapturedAndEagerRunsGiveTheSameBits(t *testing.T) {
	job := jobOf(t, randomPrompts(9, 131)...)
	g := sluice.Generation{MaxTokens: 12, Temperature: 0.9, TopK: 20}
	for _, name := range []string{tiny, mixtral} {
		want, _ := generate(t, open(t, name, sluice.Options{NoCapture: true}), job, g)
		t.Run(filepath.Base(name), func(t *testing.T) {
			eachHome(t, func(t *testing.T, mode prefetch.Mode, open func(string, bool) *sluice.Model) {
				for _, eager := range []bool{true, false} {
					got, r := generate(t, open(name, eager), job, g)
					sameBits(t, got, want)
					if r.Residency.Mode != mode || (r.Capture.Replays == 0) != eager {
						t.Errorf("eager %v: ran as %s, with %+v", eager, r.Residency.Mode, r.Capture)
					}
				}
			})
		})
	}
}

// What 30 more tokens of one row cost is what the steady state costs.
func TestSteadyDenseDecodeOnlyReplays(t *testing.T) {
	job := jobOf(t, []int32{5, 6, 7})
	eachHome(t, func(t *testing.T, mode prefetch.Mode, open func(string, bool) *sluice.Model) {
		_, short := generate(t, open(tiny, false), job, sluice.Generation{MaxTokens: 30, IgnoreEOS: true})
		_, long := generate(t, open(tiny, false), job, sluice.Generation{MaxTokens: 60, IgnoreEOS: true})
		a := short.Capture
		b := long.Capture
		segments := len(seamsOf(long.Capture.Regions, ""))
		if b.Seams != a.Seams || b.Seams != b.ByReason[capture.KernelNotWarmed] ||
			b.Replays-a.Replays != int64(30*segments) ||
			b.Invalidations > 0 {
			t.Errorf("from %+v to %+v", a, b)
		}
		if segments != len(b.Regions) || (segments == 1) != (mode == prefetch.Resident) {
			t.Errorf("the regions are %+v", b.Regions)
		}
	})
	var stats []sim.Stats
	for _, tokens := range []int{30, 60} {
		d := sim.New(t, sim.Config{})
		m := open(t, tiny, sluice.Options{On: d, NoSpeculation: true})
		generate(t, m, job, sluice.Generation{MaxTokens: tokens, IgnoreEOS: true})
		stats = append(stats, d.Stats())
	}
	if a, b := stats[0], stats[1]; b.Allocs != a.Allocs || b.Replays != a.Replays+30 {
		t.Errorf("the device went from %+v to %+v", a, b)
	}
}

func TestAMixtureHasHostSeamsUnlessAGPUHoldsItsExperts(t *testing.T) {
	const routers = 2
	job := jobOf(t, []int32{5, 6, 7})
	g := sluice.Generation{MaxTokens: 10, IgnoreEOS: true}
	eachHome(t, func(t *testing.T, mode prefetch.Mode, open func(string, bool) *sluice.Model) {
		_, r := generate(t, open(mixtral, false), job, g)
		if c := r.Capture; r.Device == "sim" && mode == prefetch.Resident {
			if len(c.Regions) != 1 || c.Replays == 0 || c.Seams != c.ByReason[capture.KernelNotWarmed] {
				t.Errorf("a resident pass has %+v", c)
			}
			return
		}
		if got := r.Capture.ByReason[capture.HostControlFlowOrSequence]; got != routers*r.Passes {
			t.Errorf("%d host seams in %d passes", got, r.Passes)
		}
		for _, want := range []capture.Region{
			{Reason: capture.HostControlFlowOrSequence, Path: "host-seam", Operation: "read_routes("},
			{Reason: capture.UnresolvedInputShape, Path: "eager-device-seam", Operation: "experts("},
		} {
			seams := seamsOf(r.Capture.Regions, want.Reason)
			if len(seams) < routers || seams[0].Path != want.Path ||
				!strings.HasPrefix(seams[0].Operation, want.Operation) ||
				r.Capture.ByReason[want.Reason] == 0 {
				t.Errorf("want %+v, and got %+v with %v", want, seams, r.Capture.ByReason)
			}
		}
	})
}

func TestAKernelThatCannotBeRecordedLeavesTheResultUnchanged(t *testing.T) {
	job := jobOf(t, randomPrompts(5, 523)...)
	g := sluice.Generation{MaxTokens: 20, IgnoreEOS: true}
	want, _ := generate(t, open(t, tiny, sluice.Options{}), job, g)
	for name, c := range map[string]struct {
		sim.Config
		why            capture.Reason
		listed, failed bool
	}{
		"it opts out": {
			sim.Config{Unrecordable: device.Attend}, capture.KernelCaptureUnsupported, true, false,
		},
		"it aborts": {sim.Config{Aborts: device.Attend}, capture.CaptureRecordingFailed, true, true},
		"it aborts, and unnamed": {
			sim.Config{Aborts: device.Attend, Blameless: true}, capture.CaptureRecordingFailed, false, true,
		},
	} {
		t.Run(name, func(t *testing.T) {
			d := sim.New(t, c.Config)
			got, r := generate(t, open(t, tiny, sluice.Options{On: d, NoSpeculation: true}), job, g)
			sameBits(t, got, want)
			seams := seamsOf(r.Capture.Regions, c.why)
			if r.Capture.ByReason[c.why] == 0 || (r.Capture.Failures > 0) != c.failed || r.Capture.Failures > 8 ||
				(r.Capture.Replays > 0) != c.listed ||
				(len(seams) > 0) != c.listed {
				t.Errorf("%+v", r.Capture)
			}
			for _, seam := range seams {
				if seam.Path != capture.EagerDeviceSeam || !strings.HasPrefix(seam.Operation, string(device.Attend)) {
					t.Errorf("%+v is a seam", seam)
				}
			}
		})
	}
}
