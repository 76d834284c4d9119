package prefetch

import (
	"errors"
	"sync"
	"time"

	"github.com/sluice/sluice/execute"
	"github.com/sluice/sluice/internal/device"
)

// An uploader takes units to a discrete device, beside the stream that computes. Unpacking
// has a stream of its own, so that the next copy need not wait for it.
type uploader struct {
	device    device.Device
	transfers *transferCounters

	mu              sync.Mutex
	copies, unpacks *device.Context
}

func newUploader(d device.Device, workspace int, transfers *transferCounters) (*uploader, error) {
	copies, err := device.NewContext(d, device.Bounds{}, 0)
	if err != nil {
		return nil, err
	}
	unpacks, err := device.NewContext(d, device.Bounds{}, workspace)
	if err != nil {
		return nil, errors.Join(err, copies.Close())
	}
	u := &uploader{device: d, transfers: transfers, copies: copies, unpacks: unpacks}
	// Later, an allocation might fall within a recording.
	if _, err := unpacks.Workspace(workspace); err != nil {
		return nil, errors.Join(err, u.close())
	}
	return u, nil
}

// close waits for what is on its way.
func (u *uploader) close() error { return errors.Join(u.copies.Close(), u.unpacks.Close()) }

// A payload is a unit in host memory, ready to be uploaded.
type payload struct {
	bytes  []byte
	packed bool // It is as stored, followed by the list of its blocks.
}

// An upload takes one unit at a time to the device.
type upload struct {
	uploader     *uploader
	packedBuffer device.Buffer // It holds, on the device, what has yet to be unpacked.
	copied       device.Event
	ready        device.Event // It completes when the unit can be used.
	finished     completion

	// These describe the unit that is on its way.
	op                         device.Op
	since                      time.Time
	copiedBytes, unpackedBytes int
	then                       device.Callback
}

// A completion is a callback that a goroutine can wait for.
type completion chan error

func (c completion) Complete(err error) { c <- err }

func (u *uploader) newUpload(packedBuffer device.Buffer) *upload {
	return &upload{
		uploader:     u,
		packedBuffer: packedBuffer,
		copied:       u.device.NewEvent(),
		ready:        u.device.NewEvent(),
		finished:     make(completion, 1),
	}
}

// start queues a unit's way to a buffer, where it arrives repacked. The payload must stay
// as it is, and the upload unused, until the callback.
func (u *upload) start(unit *execute.Unit, from payload, to device.Buffer, then device.Callback) {
	u.uploader.mu.Lock()
	defer u.uploader.mu.Unlock()
	u.since = u.uploader.transfers.uploads.begin()
	u.copiedBytes, u.unpackedBytes = 0, 0
	u.then = then
	last := u.uploader.copies
	if from.packed {
		u.queuePacked(unit, from.bytes, to)
		last = u.uploader.unpacks
	} else {
		u.queueRows(unit, from.bytes, to)
	}
	last.Record(u.ready)
	last.Then(u)
}

func (u *upload) queueRows(unit *execute.Unit, from []byte, to device.Buffer) {
	for i := range unit.Parts {
		p := &unit.Parts[i]
		u.uploader.copies.Upload(to.Slice(p.Start(true), p.Bytes), from[p.Start(false):][:p.Bytes])
	}
	u.copiedBytes = rowsBytes(unit)
}

func (u *upload) queuePacked(unit *execute.Unit, from []byte, to device.Buffer) {
	copies, unpacks := u.uploader.copies, u.uploader.unpacks
	listBytes := unit.Blocks * device.SizeOf[device.Block]()
	u.copiedBytes = unit.Stored + listBytes
	u.unpackedBytes = unit.Size
	copies.Upload(u.packedBuffer, from[:u.copiedBytes])
	copies.Record(u.copied)

	unpacks.Wait(u.copied)
	u.op = device.Op{Kind: device.Unpack, Rows: unit.Blocks}
	u.op.A.Buffer = u.packedBuffer.Slice(0, unit.Stored)
	u.op.B.Buffer = u.packedBuffer.Slice(unit.Stored, listBytes)
	u.op.Out.Buffer = to
	if err := unpacks.Dispatch(&u.op); err != nil {
		unpacks.Abort(err)
	}
}

// run uploads a unit, and waits until it can be used.
func (u *upload) run(unit *execute.Unit, from payload, to device.Buffer) error {
	u.start(unit, from, to, u.finished)
	return <-u.finished
}

// Complete is called when the unit can be used.
func (u *upload) Complete(err error) {
	transfers := u.uploader.transfers
	transfers.uploads.end(u.copiedBytes, u.since)
	if u.unpackedBytes > 0 {
		transfers.unpacks.end(u.unpackedBytes, transfers.unpacks.begin())
	}
	u.then.Complete(err)
}

// rowsBytes is the bytes of a unit's parts, without what lies between them.
func rowsBytes(u *execute.Unit) (bytes int) {
	for i := range u.Parts {
		bytes += u.Parts[i].Bytes
	}
	return bytes
}
