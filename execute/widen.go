package execute

import (
	"sync"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/loader"
)

// A Widening is what it takes to keep a unit on a discrete device with its matrices in the types
// that they are multiplied in. The device otherwise converts them on every pass, to the same values.
// It is zero if the unit has nothing to convert.
type Widening struct {
	Size    int // The buffer that holds the widened unit has this many bytes.
	Scratch int // A [Widener] needs this many bytes to fill it.
}

// widens reports whether a matrix is converted in a widened unit. A product by heads reads the stored
// values, and one whose sides are not whole tiles copies its matrix on every pass whatever the type.
func (p *Part) widens() bool {
	to := p.operand.Stored()
	wholeTiles := p.Rows%device.Lanes == 0 && p.source.shape[1]%device.Lanes == 0
	return to != "" && to != p.source.tensor.Type && !p.byHeads && wholeTiles
}

// widenedMatrix describes a matrix that widens, without its buffer, and gives its size.
func (p *Part) widenedMatrix() (m device.Matrix, bytes int) {
	m = device.Matrix{Type: p.operand.Stored(), N: p.Rows, K: p.source.shape[1]}
	return m, 4 * m.N * p.operand.Words(m.K)
}

// wideningOp describes the conversion of a matrix, without buffers. It takes the rows for embeddings.
func (p *Part) wideningOp() device.Op {
	stored := p.storedMatrix()
	out := device.Tensor{Type: p.operand, Width: stored.K, Stride: p.operand.Words(stored.K)}
	return device.Op{Kind: device.Embed, Rows: p.Rows, Out: out, Weights: [2]device.Matrix{stored}}
}

// planWidening lays a widened unit out: its matrices back to back, and then the scales that are still needed.
func (l *Lane) planWidening(u *Unit) {
	next, scratch := 0, 0
	var planes []*Part
	for i := range u.matrices() {
		part, plane := &u.Parts[i], u.planeOf(i)
		part.widenedStart = next
		if !part.widens() {
			next += aligned(part.Bytes)
			if plane != nil {
				planes = append(planes, plane)
			}
			continue
		}
		_, bytes := part.widenedMatrix()
		next += aligned(bytes)
		op := part.wideningOp()
		needed := aligned(part.Bytes) + l.library.Plan(op.Key()).Workspace
		if plane != nil {
			needed += aligned(plane.Bytes)
		}
		scratch = max(scratch, needed)
	}
	for _, plane := range planes {
		plane.widenedStart = next
		next += aligned(plane.Bytes)
	}
	if scratch > 0 {
		wholePages := func(bytes int) int { return ceilDiv(bytes, loader.Align) * loader.Align }
		u.Widening = Widening{Size: wholePages(next), Scratch: wholePages(scratch)}
	}
}

// A Widener uploads units to a discrete device, and widens them there. It is safe for
// concurrent use, and takes one unit at a time.
type Widener struct {
	lane    *Lane
	scratch Buffer

	mu     sync.Mutex
	stream *device.Context
}

// NewWidener opens a stream on the lane's device. The scratch is of the device's memory, and as large as
// the [Widening] of each unit asks for. The caller may have it back after Close.
func (l *Lane) NewWidener(d Device, scratch Buffer) (*Widener, error) {
	stream, err := device.NewContext(d, device.Bounds{}, 0)
	if err != nil {
		return nil, err
	}
	return &Widener{lane: l, scratch: scratch, stream: stream}, nil
}

// Upload fills a buffer of the size of a unit's [Widening], and waits until it can be used. The unit's
// parts are in rows, as they are before repacking.
func (w *Widener) Upload(u *Unit, rows []byte, to Buffer) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	for i := range u.matrices() {
		if u.Parts[i].widens() {
			w.queueWidened(u, i, rows, to)
			continue
		}
		m := w.lane.unitMatrix(u, i, Lease{Buffer: to, Widened: true})
		w.queueStored(u, i, rows, &m)
	}
	return w.stream.Finish()
}

// queueStored copies a matrix and its scales to the device as they are.
func (w *Widener) queueStored(u *Unit, index int, rows []byte, to *device.Matrix) {
	part := &u.Parts[index]
	w.stream.Upload(to.Buffer, rows[part.Start(false):][:part.Bytes])
	if plane := u.planeOf(index); plane != nil {
		w.stream.Upload(to.Scales.Buffer, rows[plane.Start(false):][:plane.Bytes])
	}
}

// queueWidened takes a matrix through the scratch. The stream runs in order, so the next may use it again.
func (w *Widener) queueWidened(u *Unit, index int, rows []byte, to Buffer) {
	used := 0
	take := func(bytes int) Buffer {
		taken := w.scratch.Slice(used, bytes)
		used += aligned(bytes)
		return taken
	}
	part := &u.Parts[index]
	op := part.wideningOp()
	plan := w.lane.library.Plan(op.Key())
	stored := &op.Weights[0]
	stored.Buffer = take(part.Bytes)
	if plane := u.planeOf(index); plane != nil {
		stored.Scales.Buffer = take(plane.Bytes)
	}
	w.queueStored(u, index, rows, stored)
	op.Out.Buffer = w.lane.unitMatrix(u, index, Lease{Buffer: to, Widened: true}).Buffer
	w.stream.Launch(&op, plan, take(plan.Workspace))
}

// Close ends the stream.
func (w *Widener) Close() error { return w.stream.Close() }
