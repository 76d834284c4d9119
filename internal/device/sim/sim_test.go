package sim

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/dtype"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// A rig has a product, whose matrix comes through a slot on a second stream.
type rig struct {
	*Device
	compute, copier *device.Context
	host, slot, out device.Buffer
	product         device.Op
	ready           device.Event

	hazards []string
	cleanup func()
}

const side = device.Lanes // of every matrix

func (r *rig) Errorf(format string, args ...any) {
	r.hazards = append(r.hazards, fmt.Sprintf(format, args...))
}

func (r *rig) Cleanup(f func()) { r.cleanup = f }

// withRig returns the hazards of f, which runs in virtual time.
func withRig(t *testing.T, c Config, f func(*rig)) string {
	r := new(rig)
	synctest.Test(t, func(*testing.T) {
		const bytes = 4 * side * side
		r.Device = New(r, c)
		r.compute = must(device.NewContext(r, device.Bounds{Tokens: side, Samples: side}, 1<<20))
		r.copier = must(device.NewContext(r, device.Bounds{}, 0))
		r.host = must(r.AllocHost(bytes))
		r.slot = must(r.Alloc(2 * bytes))
		r.out = must(r.Alloc(2 * bytes))
		r.ready = r.NewEvent()
		for i := range side * side {
			device.View[float32](r.host.Host())[i] = 2
		}
		tensor := func(at int) device.Tensor {
			return device.Tensor{Buffer: r.out.Slice(at, bytes), Width: side, Stride: side}
		}
		r.product = device.Op{
			Kind: device.Linear, Rows: side, Out: tensor(0), A: tensor(bytes),
			Weights: [2]device.Matrix{{Buffer: r.slot.Slice(0, bytes), Type: dtype.F32, N: side, K: side}},
		}
		must(r.compute.Workspace(1 << 20))
		f(r)
		_, _, _, _, _ = r.compute.Close(), r.copier.Close(), r.host.Free(), r.slot.Free(), r.out.Free()
		r.cleanup()
	})
	return strings.Join(r.hazards, "\n")
}

func (r *rig) upload() {
	r.copier.Upload(r.slot, r.host.Host())
	r.copier.Record(r.ready)
}

func (r *rig) launch() { _ = r.compute.Dispatch(&r.product) }

func (r *rig) record(also func()) device.Recording {
	r.compute.BeginRecording()
	r.launch()
	also()
	return must(r.compute.EndRecording())
}

// Where a case sleeps, the work is long done and its result is right. Only the order is missing.
func TestEachHazardIsReported(t *testing.T) {
	later := func() { time.Sleep(time.Hour) }
	for want, f := range map[string]func(*rig){
		"a launch of linear does not wait for an upload": func(r *rig) {
			r.upload()
			later()
			r.launch()
		},
		"an upload overwrites memory that is in use by a laun": func(r *rig) {
			r.launch()
			later()
			r.upload()
		},
		"changed a buffer while its upload was pending": func(r *rig) {
			r.upload()
			later()
			r.host.Host()[5]++
		},
		"device memory was freed while in use by a launch": func(r *rig) {
			r.launch()
			later()
			_ = r.slot.Free()
		},
		"pinned host memory was freed while in use": func(r *rig) {
			r.upload()
			later()
			_ = r.host.Free()
		},
		"memory that has been freed": func(r *rig) {
			_ = r.slot.Free()
			r.launch()
		},
		"freed twice": func(r *rig) { _ = r.out.Free() },
		"memory that is not the device's": func(r *rig) {
			r.product.A.Buffer = r.host
			r.launch()
		},
		"not aligned": func(r *rig) {
			r.product.Weights[0].Offset += 8
			r.launch()
		},
		"operation was changed": func(r *rig) {
			r.launch()
			r.product.Rows--
		},
		"a synchronise during a recording": func(r *rig) {
			_ = r.record(func() { _ = r.compute.Finish() }).Free()
		},
		"an allocation during a recording": func(r *rig) {
			_ = r.record(func() { must(r.Alloc(1)) }).Free()
		},
		"an upload during a recording": func(r *rig) {
			_ = r.record(func() { r.compute.Upload(r.slot, nil) }).Free()
		},
		"a recording was freed while in use": func(r *rig) {
			g := r.record(later)
			r.compute.Replay(g)
			later()
			_ = g.Free()
		},
		"a replay of a recording that was freed": func(r *rig) {
			g := r.record(later)
			_ = g.Free()
			r.compute.Replay(g)
		},
		"linear does not wait for an upload on another": func(r *rig) {
			g := r.record(later)
			r.upload()
			later()
			r.compute.Replay(g)
		},
		"recorded again before it was complete": func(r *rig) {
			r.upload()
			later()
			r.upload()
		},
		"never recorded": func(r *rig) { r.compute.Wait(r.ready) },
		"while the one before is in use": func(r *rig) {
			r.launch()
			later()
			r.compute.SetWave(&device.Wave{})
		},
		"outside the bounds": func(r *rig) {
			r.compute.SetWave(&device.Wave{Tokens: make([]int32, side+1)})
		},
		"leaves its state in slot 1": func(r *rig) {
			r.compute.SetWave(&device.Wave{Runs: []device.Run{{From: 1, To: 1}, {From: 1, To: 2}}})
		},
		"was given memory that is not": func(r *rig) {
			r.product.Weights[0].Scales.Buffer = r.host
			r.launch()
		},
		"asked to arrange":                func(r *rig) { r.Arrange(r.product.Weights[0], device.Float32) },
		"a leak of 7 bytes on the device": func(r *rig) { must(r.Alloc(7)) },
		"and 1 recordings":                func(r *rig) { r.record(later) },
	} {
		if got := withRig(t, Config{Launch: time.Second}, f); !strings.Contains(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestOrderedWorkHasNoHazardAndSpoilsDeadRows(t *testing.T) {
	for completion := range device.ByBlocking + 1 {
		hazards := withRig(t, Config{Completion: completion, Latency: time.Millisecond}, func(r *rig) {
			r.product.Covers = device.TokenRows
			r.compute.Upload(r.product.A.Buffer, r.host.Host())
			out := make([]float32, side*side)
			for live := 1; live < 4; live++ {
				r.upload()
				r.compute.SetWave(&device.Wave{Tokens: make([]int32, live)})
				r.compute.Wait(r.ready)
				r.launch()
				r.compute.Download(device.Bytes(out), r.out)
				if err := r.compute.Finish(); err != nil {
					t.Error(err)
				}
				dead := func(x float32) bool { return math.IsNaN(float64(x)) }
				if out[live*side-1] != 2*2*side || slices.IndexFunc(out, dead) != live*side || !dead(out[len(out)-1]) {
					t.Errorf("%d live rows gave %v", live, out)
				}
			}
			if s := r.Stats(); r.slot.Memory.Host() != nil || s.Pageable != 3*4*side*side || s.Launches != 3 {
				t.Errorf("%+v", s)
			}
		})
		if hazards != "" {
			t.Error(hazards)
		}
	}
}

func TestStreamsOverlapAndShareTheBus(t *testing.T) {
	withRig(
		t,
		Config{Bandwidth: 4 * side * side, Latency: time.Second, Launch: time.Second, Arithmetic: side * side * side},
		func(r *rig) {
			took := func(want time.Duration, queue func()) {
				start := time.Now()
				queue()
				err := errors.Join(r.compute.Finish(), r.copier.Finish())
				if err != nil || time.Since(start) != want*time.Second {
					t.Errorf("took %v, want %d s: %v", time.Since(start), want, err)
				}
			}
			took(2, r.upload)
			took(3, r.launch)
			took(3, func() {
				r.launch()
				r.copier.Upload(r.slot.Slice(r.host.Size, r.host.Size), r.host.Host())
			})
			took(5, func() {
				r.upload()
				r.compute.Wait(r.ready)
				r.launch()
			})
			took(4, func() {
				r.upload()
				r.compute.Upload(r.out, r.host.Host())
			})
		},
	)
}

func TestFaults(t *testing.T) {
	withRig(t, Config{Memory: 2 << 20, Pinned: 1 << 20, FailAlloc: 7, FailCopy: 1}, func(r *rig) {
		_, injected := r.Alloc(1)
		_, full := r.Alloc(int(must(r.Spare())) + 1)
		_, pinned := r.AllocHost(1 << 20)
		for _, err := range []error{injected, full, pinned} {
			if !errors.Is(err, device.ErrFull) {
				t.Errorf("an allocation gave %v", err)
			}
		}
		r.upload()
		r.compute.Wait(r.ready)
		if !errors.Is(r.compute.Finish(), ErrInjected) {
			t.Error("a failed copy did not fail the stream that waited for it")
		}
	})
	for blamed, blameless := range map[int]bool{1: false, -1: true} {
		withRig(t, Config{Aborts: device.Linear, Blameless: blameless, Unrecordable: device.Mul}, func(r *rig) {
			r.compute.BeginRecording()
			_ = r.compute.Dispatch(&device.Op{Kind: device.Scale, Rows: 1, A: r.product.A, Out: r.product.A})
			r.launch()
			_, err := r.compute.EndRecording()
			e, ok := errors.AsType[*device.RecordingError](err)
			if !ok || e.Launch != blamed || r.Recordable(&device.Op{Kind: device.Mul}) || !r.Recordable(&r.product) {
				t.Errorf("got %v, want launch %d", err, blamed)
			}
			r.launch()
			if r.compute.Finish() != nil || r.Stats().Launches != 1 {
				t.Error("the stream did not leave its recording")
			}
		})
	}
}
