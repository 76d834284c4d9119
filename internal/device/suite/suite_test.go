package suite

import (
	"flag"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/execute/cpu"
	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/device/sim"
)

var large = flag.Bool("large", false, "also run the checks at the sizes of real models")

func run(t *testing.T, d device.Device) {
	checks := Checks()
	if *large {
		checks = append(checks, Large()...)
	}
	for _, c := range checks {
		t.Run(c.Name, func(t *testing.T) {
			if err := c.Run(d); err != nil {
				t.Error(err)
			}
		})
	}
}

func processor(t *testing.T, kernels string) device.Device {
	d, err := cpu.New(kernels, 2)
	if err != nil {
		t.Fatal(err)
	}
	return d
}

func TestCPU(t *testing.T) {
	for _, kernels := range cpu.KernelSets() {
		t.Run(kernels, func(t *testing.T) { run(t, processor(t, kernels)) })
	}
}

func TestSimulatedDevice(t *testing.T) { run(t, sim.New(t, sim.Config{})) }

// A faulty device changes each operation before it runs it.
type faulty struct {
	device.Device
	change func(op *device.Op, recording bool)
}

type faultyStream struct {
	device.Stream
	change    func(*device.Op, bool)
	recording bool
}

func (f faulty) NewStream(b device.Bounds) (device.Stream, error) {
	s, err := f.Device.NewStream(b)
	return &faultyStream{Stream: s, change: f.change}, err
}

func (s *faultyStream) BeginRecording() {
	s.recording = true
	s.Stream.BeginRecording()
}

func (s *faultyStream) Launch(op *device.Op, plan device.Plan, workspace device.Buffer) {
	changed := *op
	s.change(&changed, s.recording)
	s.Stream.Launch(&changed, plan, workspace)
}

func TestFaultsAreFound(t *testing.T) {
	for _, c := range []struct {
		check, message string
		change         func(op *device.Op, recording bool)
	}{
		{"scale", "want", func(op *device.Op, _ bool) { op.Scalar *= 1.0001 }},
		{"attend/window/F16", "want", func(op *device.Op, _ bool) { op.Cache.Window++ }},
		{"unzip", "written past", func(op *device.Op, recording bool) {
			if recording {
				op.Covers = device.AllRows
				op.A.Stride = 0
			}
		}},
		{"scale", "other bits in small waves", func(op *device.Op, _ bool) {
			if op.Rows == 1 {
				op.Scalar += 1e-7
			}
		}},
		{"scale", "other bits replayed", func(op *device.Op, recording bool) {
			if recording {
				op.Scalar += 1e-7
			}
		}},
	} {
		at := slices.IndexFunc(Checks(), func(check Check) bool { return check.Name == c.check })
		err := Checks()[at].Run(faulty{processor(t, "go"), c.change})
		if err == nil || !strings.Contains(err.Error(), c.message) {
			t.Errorf("%s: got %v, want a failure with %q", c.check, err, c.message)
		}
	}
}

func TestEveryKindIsLaunched(t *testing.T) {
	missing := declaredKinds(t)
	d := faulty{processor(t, cpu.KernelSets()[0]), func(op *device.Op, _ bool) { delete(missing, op.Kind) }}
	for _, c := range Checks() {
		if err := c.Run(d); err != nil {
			t.Errorf("%s: %v", c.Name, err)
		}
	}
	if len(missing) > 0 {
		t.Errorf("no check launches %v", slices.Sorted(maps.Keys(missing)))
	}
}

func declaredKinds(t *testing.T) map[device.Kind]bool {
	source, err := os.ReadFile("../op.go")
	kinds := map[device.Kind]bool{}
	for _, match := range regexp.MustCompile(`Kind = "(\w+)"`).FindAllSubmatch(source, -1) {
		kinds[device.Kind(match[1])] = true
	}
	if !kinds[device.Attend] {
		t.Fatalf("found only the kinds %v: %v", kinds, err)
	}
	return kinds
}
