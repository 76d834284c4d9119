//go:build cuda && cgo

package cuda

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"unsafe"

	"gorgonia.org/cu"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/machine"
	"github.com/sluice/sluice/internal/size"
)

// memory is an allocation on the card, aligned to 256 bytes at least.
type memory struct {
	card    *card
	address cu.DevicePtr
}

func address(b device.Buffer) uint64 { return uint64(b.Memory.(*memory).address) + uint64(b.Offset) }

func (c *card) Alloc(bytes int) (device.Buffer, error) {
	if bytes == 0 {
		return device.Buffer{}, nil // which the driver would refuse
	}
	m := &memory{card: c}
	err := c.do(func() (err error) {
		m.address, err = cu.MemAlloc(int64(bytes))
		if err != nil {
			m.address = 0
			return err
		}
		// Even the plain memset may return early, and no other stream would wait for it.
		if err := cu.MemsetD8Async(m.address, 0, int64(bytes), c.chores); err != nil {
			return err
		}
		return c.chores.Synchronize()
	})
	if err != nil {
		err = fmt.Errorf("allocate %s on the GPU: %w", size.Format(int64(bytes)), err)
		return device.Buffer{}, errors.Join(err, m.Free())
	}
	return device.Buffer{Memory: m, Size: bytes}, nil
}

// constant copies bytes to the card, where they stay until the process ends.
func (c *card) constant(bytes []byte) (device.Buffer, error) {
	b, err := c.Alloc(len(bytes))
	if err != nil {
		return b, err
	}
	chores := stream{card: c, handle: c.chores}
	chores.Upload(b, bytes) // This waits, since the bytes are not pinned.
	return b, chores.failed()
}

func (m *memory) Address() uint64 { return uint64(m.address) }
func (m *memory) Host() []byte    { return nil }

// Free may wait for all of the card's work.
func (m *memory) Free() error {
	address := m.address
	m.address = 0
	if address == 0 {
		return nil
	}
	return m.card.do(func() error { return cu.MemFree(address) })
}

func (c *card) Spare() (free int64, err error) {
	err = c.do(func() (err error) {
		free, _, err = cu.MemInfo()
		return err
	})
	return free, err
}

// pinned is host memory whose pages the driver has locked.
type pinned struct {
	card  *card
	bytes []byte
}

// AllocHost pins pages of its own, because the driver's need not be zeroed or suit direct reads.
func (c *card) AllocHost(bytes int) (device.Buffer, error) {
	if bytes == 0 {
		return device.Buffer{}, nil
	}
	b, err := machine.Alloc(bytes)
	if err == nil {
		err = c.do(func() error { return pin(b) })
	}
	if err != nil {
		// The system refuses in several ways, and a smaller plan is the remedy for each.
		err = fmt.Errorf("%w: cannot pin %s of host memory: %w", device.ErrFull, size.Format(int64(bytes)), err)
		return device.Buffer{}, errors.Join(err, machine.Free(b))
	}
	p := &pinned{c, b}
	c.pins.add(p)
	return device.Buffer{Memory: p, Size: bytes}, nil
}

func (p *pinned) Host() []byte { return p.bytes }

func (p *pinned) Free() error {
	if !p.card.pins.remove(p) {
		return nil
	}
	b := p.bytes
	p.bytes = nil
	return errors.Join(p.card.do(func() error { return unpin(b) }), machine.Free(b))
}

// pins lists the pinned allocations, of which a job has a few dozen.
type pins struct {
	mu   sync.RWMutex
	list []*pinned
}

func (ps *pins) add(p *pinned) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	ps.list = append(ps.list, p)
}

func (ps *pins) remove(p *pinned) (found bool) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	before := len(ps.list)
	ps.list = slices.DeleteFunc(ps.list, func(other *pinned) bool { return other == p })
	return len(ps.list) < before
}

func (ps *pins) hold(b []byte) bool {
	ps.mu.RLock()
	defer ps.mu.RUnlock()
	return slices.ContainsFunc(ps.list, func(p *pinned) bool {
		return uintptr(unsafe.Pointer(&b[0]))-uintptr(unsafe.Pointer(&p.bytes[0])) < uintptr(len(p.bytes))
	})
}
