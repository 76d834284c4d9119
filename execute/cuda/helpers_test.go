//go:build cuda && cgo

package cuda_test

import (
	"fmt"
	"runtime"
	"strings"
	"testing"
	"time"

	"gorgonia.org/cu"

	_ "github.com/sluice/sluice/execute/cuda"
	"github.com/sluice/sluice/internal/device"
)

// These tests run on whichever driver the loader finds: a real one, or the stand-in
// in internal/standin, as `make test-cuda` has it. With neither they fail.

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// What the stand-in counts, as internal/standin/standin.h numbers it.
const (
	liveObjects cu.DeviceAttribute = 1000 + iota
	streamWaits
	eagerLaunches
	widenLaunches
	eventWaits
)

func counted(what cu.DeviceAttribute) int { return must(cu.Device(0).Attribute(what)) }

func standsIn(d device.Device) bool { return strings.HasPrefix(fmt.Sprint(d), "Stand-in") }

// open returns the device. On the stand-in, the test fails if it leaks anything of the driver's.
func open(t *testing.T) device.Device {
	t.Helper()
	d, err := device.OpenCUDA()
	check(t, err)
	if !standsIn(d) {
		return d
	}
	before := counted(liveObjects)
	t.Cleanup(func() {
		// Events wait for the collector.
		for start := time.Now(); counted(liveObjects) > before; time.Sleep(time.Millisecond) {
			runtime.GC()
			if time.Since(start) > 5*time.Second {
				t.Fatalf("%d of the driver's objects have leaked", counted(liveObjects)-before)
			}
		}
	})
	return d
}

// openStandIn skips a test that needs the stand-in, and otherwise gives it a fault.
func openStandIn(t *testing.T, fault string) device.Device {
	t.Helper()
	d := open(t)
	if !standsIn(d) {
		t.Skip("only the stand-in has faults on request, and counters")
	}
	t.Setenv("STANDIN_FAULT", fault)
	return d
}

// own frees a buffer at the end of the test.
func own(t *testing.T, alloc func(int) (device.Buffer, error), size int) device.Buffer {
	t.Helper()
	b, err := alloc(size)
	check(t, err)
	t.Cleanup(func() { check(t, b.Free()) })
	return b
}

func wantText(t *testing.T, got string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(got, part) {
			t.Errorf("no %q in:\n%s", part, got)
		}
	}
}
