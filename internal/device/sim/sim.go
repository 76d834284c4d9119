// Package sim is a simulated accelerator, for tests. It has bounded memory of its
// own, concurrent streams, a bus of a set speed and faults on request, and it
// computes with the CPU's kernels, to the same bits. Inside a bubble of
// testing/synctest, its time is virtual.
//
// It fails its test on a hazard. Two uses of the same bytes are in order only if a
// stream, an event or the host puts them so, whichever of them ran first. The host
// is all goroutines together: it knows that work is done once any of them has been told.
package sim

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/sluice/sluice/execute/cpu"
	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/dtype"
)

// ErrInjected is wrapped by the errors of the copies and recordings that a [Config] makes fail.
var ErrInjected = errors.New("an injected fault")

// A Config describes a device. The zero value has 1 GiB of each memory, takes no
// time but that of its kernels, and has no fault.
type Config struct {
	Memory, Pinned int64 // It has this many bytes of its own, and can pin this many of the host's.
	Completion     device.Completion

	Bandwidth  float64       // All streams together copy this many bytes a second, in each direction.
	Latency    time.Duration // Each copy takes this much longer.
	Launch     time.Duration // A launch, or a whole replay, takes this long.
	Arithmetic float64       // Products do this many multiplications and additions a second.

	// The call with this number fails, from 1. FailAlloc counts Alloc, AllocHost and NewStream.
	FailAlloc, FailCopy int
	Aborts              device.Kind // This kind abandons any recording that it is in.
	Blameless           bool        // Such a recording's error does not say which launch it was.
	Unrecordable        device.Kind
}

// Stats is what a device has done.
type Stats struct {
	Allocs, Copies    int
	Launches, Replays int // A replay's launches are not counted.
	// These count bytes. Pageable ones came from or went to memory that is not pinned.
	Uploaded, Pageable int64
	Peak, PinnedPeak   int64
	Computing, Copying time.Duration // These follow from the speeds in the Config.
}

// A Test is the part of testing.TB that a device reports to.
type Test interface {
	Errorf(format string, args ...any)
	Cleanup(func())
}

// A Device is a discrete [device.Device].
type Device struct {
	config Config
	test   Test
	cpu    device.Device

	mu         sync.Mutex
	stats      Stats
	own, host  space
	streams    []*stream // Only open streams are listed.
	opened     int
	known      clock // The host knows the work up to here to be done.
	recordings int
	busFree    [2]time.Time // The bus is next free at these times, for uploads and for downloads.
	reported   int
}

// New returns a device that fails t on a hazard, or if anything of its own outlives t.
func New(t Test, c Config) *Device {
	// A second worker would spin while it waits, and so keep virtual time from passing.
	processor, err := cpu.New("auto", 1)
	if err != nil {
		panic(err)
	}
	d := &Device{config: c, test: t, cpu: processor}
	d.own = newSpace("device", c.Memory, &d.stats.Peak)
	d.host = newSpace("pinned host", c.Pinned, &d.stats.PinnedPeak)
	t.Cleanup(func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		if d.own.used+d.host.used > 0 || len(d.streams)+d.recordings > 0 {
			d.hazard("a leak of %d bytes on the device, %d pinned bytes, %d streams and %d recordings",
				d.own.used, d.host.used, len(d.streams), d.recordings)
		}
	})
	return d
}

// hazard needs the lock.
func (d *Device) hazard(format string, args ...any) {
	const enough = 5 // One mistake repeats on every pass.
	d.reported++
	if d.reported <= enough {
		d.test.Errorf("simulated device: %s", fmt.Sprintf(format, args...))
	}
}

// Stats may be called at any time.
func (d *Device) Stats() Stats {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.stats
}

// Traits has the CPU's numerics, and buckets as fine as CUDA's.
func (d *Device) Traits() device.Traits {
	return device.Traits{
		Name:       "sim",
		Numerics:   d.cpu.Traits().Numerics,
		Discrete:   true,
		Completion: d.config.Completion,
		Fineness:   3,
	}
}

// Supports is as on the CPU.
func (d *Device) Supports(op *device.Op, form device.Form) error { return d.cpu.Supports(op, form) }

// Operand is as on the CPU.
func (d *Device) Operand(weights dtype.Type) device.Operand { return d.cpu.Operand(weights) }

// Plan is as on the CPU.
func (d *Device) Plan(key device.Key) device.Plan { return d.cpu.Plan(key) }

// Recordable is true of all but the configured kind.
func (d *Device) Recordable(op *device.Op) bool { return op.Kind != d.config.Unrecordable }

// Arrange is a hazard.
func (d *Device) Arrange(device.Matrix, device.Operand) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.hazard("a discrete device was asked to arrange a matrix")
}

// WaveBytes is only charged, so that a plan that forgets it does not fit.
func (d *Device) WaveBytes(b device.Bounds) int {
	return 16*b.Tokens + b.Samples*(64+b.Adjustments*device.SizeOf[device.Adjustment]())
}

// Limits gives the configured arithmetic.
func (d *Device) Limits(time.Duration) (device.Limits, error) {
	return device.Limits{Arithmetic: map[string]float64{device.Float32.String(): d.config.Arithmetic}}, nil
}

// transfer takes the time of a copy. The bus serves one at a time in each direction.
func (d *Device) transfer(direction, bytes int) {
	d.mu.Lock()
	takes := d.config.Latency + timeFor(bytes, d.config.Bandwidth)
	free := &d.busFree[direction]
	*free = slices.MaxFunc([]time.Time{*free, time.Now()}, time.Time.Compare).Add(takes)
	d.stats.Copying += takes
	done := *free
	d.mu.Unlock()
	time.Sleep(time.Until(done))
}

func (d *Device) compute(takes time.Duration) {
	d.mu.Lock()
	d.stats.Computing += takes
	d.mu.Unlock()
	time.Sleep(takes)
}

func timeFor(work int, rate float64) time.Duration {
	if rate == 0 {
		return 0
	}
	return time.Duration(float64(work) / rate * float64(time.Second))
}
