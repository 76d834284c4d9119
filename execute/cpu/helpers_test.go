package cpu

import (
	"testing"

	"go.uber.org/goleak"

	"github.com/sluice/sluice/internal/device"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A rig is a device and a context that last as long as a test.
type rig struct {
	*device.Context
	device device.Device
	t      *testing.T
	owned  []device.Buffer
}

// completing is a device that asks for another completion strategy.
type completing struct {
	device.Device
	completion device.Completion
}

func (c completing) Traits() device.Traits { return device.Traits{Completion: c.completion} }

func newContext(t *testing.T, d device.Device, completion device.Completion) *device.Context {
	c, err := device.NewContext(completing{d, completion}, device.Bounds{}, 1<<20)
	check(t, err)
	return c
}

func newRig(t *testing.T, kernels string, threads int, completion device.Completion) *rig {
	d, err := New(kernels, threads)
	check(t, err)
	r := &rig{Context: newContext(t, d, completion), device: d, t: t}
	t.Cleanup(func() {
		check(t, r.Close())
		for _, b := range r.owned {
			check(t, b.Free())
		}
	})
	return r
}

func (r *rig) alloc(size int) device.Buffer {
	b, err := r.device.Alloc(size)
	check(r.t, err)
	r.owned = append(r.owned, b)
	return b
}
