package sim

import (
	"cmp"
	"fmt"
	"slices"
	"unsafe"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/machine"
)

// A space is one kind of memory. The device's lock guards it.
type space struct {
	name       string
	size, used int64
	peak       *int64
	live       []*memory
}

func newSpace(name string, size int64, peak *int64) space {
	return space{name: name, size: cmp.Or(size, 1<<30), peak: peak}
}

func (s *space) take(bytes int) error {
	if s.used+int64(bytes) > s.size {
		return fmt.Errorf("%d bytes of %s memory, with %d free: %w", bytes, s.name, s.size-s.used, device.ErrFull)
	}
	s.used += int64(bytes)
	*s.peak = max(*s.peak, s.used)
	return nil
}

// A memory is an allocation in either space.
type memory struct {
	device *Device
	space  *space
	bytes  exposed
	freed  bool
}

// Address is the host's own.
func (m *memory) Address() uint64 { return uint64(uintptr(unsafe.Pointer(&m.bytes[0]))) }

// exposed is memory as the CPU's kernels see it.
type exposed []byte

func (e *exposed) Host() []byte { return *e }
func (e *exposed) Free() error  { return machine.Free(*e) }

// Alloc implements [device.Device].
func (d *Device) Alloc(size int) (device.Buffer, error) { return d.alloc(&d.own, size) }

// AllocHost implements [device.Device].
func (d *Device) AllocHost(size int) (device.Buffer, error) { return d.alloc(&d.host, size) }

// Spare implements [device.Device].
func (d *Device) Spare() (int64, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.own.size - d.own.used, nil
}

func (d *Device) alloc(s *space, size int) (device.Buffer, error) {
	if size == 0 {
		return device.Buffer{}, nil
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if err := d.admit(s, size); err != nil {
		return device.Buffer{}, err
	}
	bytes, err := machine.Alloc(size)
	if err != nil {
		s.used -= int64(size)
		return device.Buffer{}, err
	}
	m := &memory{device: d, space: s, bytes: bytes}
	s.live = append(s.live, m)
	return device.Buffer{Memory: m, Size: size}, nil
}

func (d *Device) admit(s *space, size int) error {
	d.notRecording("an allocation")
	d.stats.Allocs++
	if d.stats.Allocs == d.config.FailAlloc {
		return fmt.Errorf("%d bytes of %s memory: %w", size, s.name, device.ErrFull)
	}
	return s.take(size)
}

func (d *Device) notRecording(what string) {
	if slices.ContainsFunc(d.streams, func(s *stream) bool { return s.recording != nil }) {
		d.hazard("%s during a recording", what)
	}
}

func (m *memory) Host() []byte {
	if m.space == &m.device.own {
		return nil
	}
	return m.bytes
}

func (m *memory) Free() error {
	d := m.device
	d.mu.Lock()
	defer d.mu.Unlock()
	d.notRecording("a free")
	if m.freed {
		d.hazard("%s memory was freed twice", m.space.name)
		return nil
	}
	m.freed = true
	m.space.used -= int64(len(m.bytes))
	m.space.live = slices.DeleteFunc(m.space.live, func(l *memory) bool { return l == m })
	for _, s := range d.streams {
		if i := slices.IndexFunc(s.uses, func(u use) bool { return overlap(u.bytes, m.bytes) }); i >= 0 {
			d.hazard("%s memory was freed while in use by %s", m.space.name, s.uses[i].by)
			return nil // it stays mapped, so that the test lives to fail
		}
	}
	return m.bytes.Free()
}

// expose turns a buffer of the device's into one that the host can address, or says that it is not one.
func (d *Device) expose(b *device.Buffer, by string) bool {
	if b.Size == 0 {
		*b = device.Buffer{}
		return true
	}
	switch m, _ := b.Memory.(*memory); {
	case m == nil || m.space != &d.own:
		d.hazard("%s was given memory that is not the device's", by)
	case m.freed:
		d.hazard("%s was given memory that has been freed", by)
	default:
		b.Memory = &m.bytes
		return true
	}
	return false
}

func (d *Device) pinned(bytes []byte) bool {
	return slices.ContainsFunc(d.host.live, func(m *memory) bool { return overlap(m.bytes, bytes) })
}
