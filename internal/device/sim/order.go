package sim

import (
	"slices"
	"unsafe"

	"github.com/zeebo/xxh3"

	"github.com/sluice/sluice/internal/device"
)

// A clock has, for each stream, how many of its commands come before some point.
type clock []int

func (c clock) at(s *stream) int {
	if s.id < len(c) {
		return c[s.id]
	}
	return 0
}

func (c *clock) raise(id, ticks int) {
	for len(*c) <= id {
		*c = append(*c, 0)
	}
	(*c)[id] = max((*c)[id], ticks)
}

func (c *clock) join(other clock) {
	for id, ticks := range other {
		c.raise(id, ticks)
	}
}

// A use is bytes that a command reads or writes, which the host does not yet know to be done.
type use struct {
	bytes  []byte
	writes bool
	by     string
	tick   int
	// The host's own writes cannot be seen, so what an upload reads is compared
	// with how it was queued, up to the moment that the host learns of its end.
	watched bool
	sum     uint64
}

func overlap(a, b []byte) bool {
	x := uintptr(unsafe.Pointer(unsafe.SliceData(a)))
	y := uintptr(unsafe.Pointer(unsafe.SliceData(b)))
	return len(a) > 0 && len(b) > 0 && x < y+uintptr(len(b)) && y < x+uintptr(len(a))
}

// tick starts a command, which comes after all that the host knows of.
func (s *stream) tick() {
	s.clock.join(s.device.known)
	s.clock.raise(s.id, s.clock.at(s)+1)
}

// note adds a use to the current command, and reports those that nothing orders with it.
func (s *stream) note(u use) {
	if len(u.bytes) == 0 {
		return
	}
	d := s.device
	for _, other := range d.streams {
		for i := len(other.uses) - 1; i >= 0 && other.uses[i].tick > s.clock.at(other); i-- {
			switch earlier := &other.uses[i]; {
			case !overlap(earlier.bytes, u.bytes):
			case u.writes:
				d.hazard("%s overwrites memory that is in use by %s on another stream", u.by, earlier.by)
			case earlier.writes:
				d.hazard("%s does not wait for %s on another stream, which writes what it reads", u.by, earlier.by)
			}
		}
	}
	u.tick = s.clock.at(s)
	s.uses = append(s.uses, u)
}

// noteHost is note for the host's side of a copy. A download may change bytes that an upload watches.
func (s *stream) noteHost(u use) {
	u.watched = !u.writes
	for _, other := range s.device.streams {
		for i := range other.uses {
			if earlier := &other.uses[i]; u.writes != earlier.writes && overlap(earlier.bytes, u.bytes) {
				s.device.unwatch(earlier)
				u.watched = false
			}
		}
	}
	if u.watched {
		u.sum = xxh3.Hash(u.bytes)
	}
	s.note(u)
}

func (d *Device) unwatch(u *use) {
	if u.watched && xxh3.Hash(u.bytes) != u.sum {
		d.hazard("the host changed a buffer while its upload was pending")
	}
	u.watched = false
}

// learn tells the host that everything up to a point is done.
func (d *Device) learn(point clock) {
	d.known.join(point)
	for _, s := range d.streams {
		done := 0
		for ; done < len(s.uses) && s.uses[done].tick <= d.known.at(s); done++ {
			d.unwatch(&s.uses[done])
		}
		s.uses = slices.Delete(s.uses, 0, done)
	}
}

// A mark is one recording of an event.
type mark struct {
	stream  *stream
	point   clock
	reached chan struct{}
	failure error // This may be read once the mark is reached.
}

type event struct {
	device *Device
	last   *mark // The device's lock guards this.
}

// NewEvent implements [device.Device].
func (d *Device) NewEvent() device.Event { return &event{device: d} }

func (e *event) mark() *mark {
	e.device.mu.Lock()
	defer e.device.mu.Unlock()
	return e.last
}

func (e *event) Done() bool {
	if m := e.mark(); m != nil {
		select {
		case <-m.reached:
			e.device.reach(m)
		default:
			return false
		}
	}
	return true
}

func (e *event) Sync() error {
	m := e.mark()
	if m == nil {
		return nil
	}
	<-m.reached
	e.device.reach(m)
	return m.failure
}

func (d *Device) reach(m *mark) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.learn(m.point)
}
