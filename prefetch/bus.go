package prefetch

import (
	"errors"
	"sync"
	"time"

	"github.com/sluice/sluice/execute"
	"github.com/sluice/sluice/internal/device"
)

// A bus takes units to a discrete device, beside the stream that computes. Unpacking
// has a stream of its own, so that the next copy need not wait for it.
type bus struct {
	device device.Device
	meters *meters

	mu              sync.Mutex
	copies, unpacks *device.Context
}

func newBus(d device.Device, workspace int, m *meters) (b *bus, err error) {
	b = &bus{device: d, meters: m}
	if b.copies, err = device.NewContext(d, device.Bounds{}, 0); err != nil {
		return nil, err
	}
	if b.unpacks, err = device.NewContext(d, device.Bounds{}, workspace); err != nil {
		return nil, errors.Join(err, b.copies.Close())
	}
	// Later, an allocation might fall within a recording.
	if _, err = b.unpacks.Workspace(workspace); err != nil {
		return nil, errors.Join(err, b.close())
	}
	return b, nil
}

// close waits for what is on its way.
func (b *bus) close() error { return errors.Join(b.copies.Close(), b.unpacks.Close()) }

// A crossing takes one unit at a time over the bus.
type crossing struct {
	bus     *bus
	landing device.Buffer // for what has yet to be unpacked
	copied  device.Event
	ready   device.Event // completes when the unit can be used
	op      device.Op

	start           time.Time
	bytes, unpacked int
	then            device.Callback
	awaited         signal
}

type signal chan error

func (s signal) Complete(err error) { s <- err }

func (b *bus) newCrossing(landing device.Buffer) *crossing {
	return &crossing{bus: b, landing: landing, copied: b.device.NewEvent(), ready: b.device.NewEvent(), awaited: make(signal, 1)}
}

// An image is a unit in host memory, ready to cross.
type image struct {
	bytes  []byte
	packed bool // it is as stored, and has the list of its blocks
}

// send queues a unit's way to a buffer, where it is settled. The image must stay
// as it is, and the crossing unused, until the callback.
func (c *crossing) send(u *execute.Unit, from image, to device.Buffer, then device.Callback) {
	b := c.bus
	b.mu.Lock()
	defer b.mu.Unlock()
	c.start, c.bytes, c.unpacked, c.then = b.meters.uploads.begin(), 0, 0, then
	last := b.copies
	if from.packed {
		last, c.bytes, c.unpacked = b.unpacks, u.Stored+u.Blocks*device.SizeOf[device.Block](), u.Size
		b.copies.Upload(c.landing, from.bytes[:c.bytes])
		b.copies.Record(c.copied)
		last.Wait(c.copied)
		c.op = device.Op{Kind: device.Unpack, Rows: u.Blocks}
		c.op.A.Buffer, c.op.B.Buffer, c.op.Out.Buffer = c.landing.Slice(0, u.Stored), c.landing.Slice(u.Stored, c.bytes-u.Stored), to
		if err := last.Dispatch(&c.op); err != nil {
			last.Abort(err)
		}
	} else {
		for i := range u.Parts {
			p := &u.Parts[i]
			last.Upload(to.Slice(p.Start(true), p.Bytes), from.bytes[p.Start(false):][:p.Bytes])
			c.bytes += p.Bytes
		}
	}
	last.Record(c.ready)
	last.Then(c)
}

// carry sends a unit, and waits until it can be used.
func (c *crossing) carry(u *execute.Unit, from image, to device.Buffer) error {
	c.send(u, from, to, c.awaited)
	return <-c.awaited
}

func (c *crossing) Complete(err error) {
	m := c.bus.meters
	if m.uploads.end(c.bytes, c.start); c.unpacked > 0 {
		m.unpacks.end(c.unpacked, m.unpacks.begin())
	}
	c.then.Complete(err)
}
