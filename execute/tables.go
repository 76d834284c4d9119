package execute

import (
	"slices"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/loader"
)

// Tables lists the tables of embeddings. Their rows are gathered, so they are in no unit, unless
// the head is tied to the first. That one is the vocabulary.
func (l *Lane) Tables() []loader.Tensor {
	var tensors []loader.Tensor
	for _, n := range l.embeds {
		tensors = append(tensors, n.weights[0].tensor)
	}
	return tensors
}

// inputBytes is the room for a wave's rows of all the tables.
func (l *Lane) inputBytes(s Shape) int {
	offset, _ := l.inputOf(nil, s)
	return offset
}

// inputOf finds the room for an Embed's rows in a wave's input. For any other node it gives the end.
func (l *Lane) inputOf(embed *node, s Shape) (offset, size int) {
	for _, n := range l.embeds {
		offset = aligned(offset)
		size = s.Tokens * n.weights[0].rowBytes()
		if n == embed {
			return offset, size
		}
		offset += size
	}
	return offset, 0
}

// gatherInput sends the device each table's rows for a wave.
func (r *Runner) gatherInput(wave *device.Wave, weights Weights) error {
	ids := wave.Tokens
	if len(r.pass.readAs) > 0 {
		r.readIDs = append(r.readIDs[:0], ids...)
		ids = r.readIDs
		for i, id := range ids {
			if other, ok := r.pass.readAs[id]; ok {
				ids[i] = other
			}
		}
	}
	for table, n := range r.pass.embeds {
		offset, size := r.pass.inputOf(n, r.shape)
		if held, ok := weights.(tableHolder); ok && table == 0 && held.DeviceTable().Size > 0 {
			r.sendIDs(ids, held.DeviceTable())
			continue
		}
		rows := r.gathered[offset:][:len(wave.Tokens)*n.weights[0].rowBytes()]
		if err := weights.Gather(table, ids, rows); err != nil {
			return err
		}
		r.dispatch.Upload(r.input.Slice(offset, size), integersToFloats(rows, n.weights[0].tensor.Type))
	}
	return nil
}

// A tableHolder is weights that may keep the vocabulary's table on a discrete device. If not, the buffer is empty.
type tableHolder interface{ DeviceTable() Buffer }

// CanLookUp reports whether a device that has the vocabulary's table can take a wave's ids in place of its rows.
func (l *Lane) CanLookUp() bool { return !isInteger(l.table.tensor.Type) && l.table.rowBytes() >= 4 }

// sendIDs has the first Embed look a wave's tokens up in the whole table. The ids take the room of the rows.
func (r *Runner) sendIDs(ids []int32, table Buffer) {
	embed := &r.ops[slices.IndexFunc(r.launches, func(l launch) bool { return l.node == r.pass.embeds[0] })]
	embed.Weights[0].Buffer = table
	embed.Weights[0].N = r.pass.Vocabulary()
	embed.A = device.Tensor{Buffer: r.input.Slice(0, 4*r.shape.Tokens), Width: 1, Stride: 1}
	sent := copy(r.gathered, device.Bytes(ids))
	r.dispatch.Upload(embed.A.Buffer, r.gathered[:sent])
}

func isInteger(t loader.Type) bool { return t == "I32" || t == "I64" }

// integersToFloats turns rows of integers into float32 in place, since no device computes with
// integers. It leaves rows of any other type as they are.
func integersToFloats(rows []byte, t loader.Type) []byte {
	if !isInteger(t) {
		return rows
	}
	floats := device.View[float32](rows)[:len(rows)/t.Size()]
	if t == "I32" {
		for i, n := range device.View[int32](rows) {
			floats[i] = float32(n)
		}
	} else {
		for i, n := range device.View[int64](rows) {
			floats[i] = float32(n)
		}
	}
	return device.Bytes(floats)
}

// checkTables checks that every table has a row for each token, and finds room enough to read any one.
func (l *Lane) checkTables() error {
	for id, other := range l.readAs {
		if other < 0 || int(other) >= l.Vocabulary() {
			return unsupported("reading the token %d as %d, which is outside the vocabulary", id, other)
		}
		if int(id) >= l.Vocabulary() {
			delete(l.readAs, id) // No row can hold this token.
		}
	}
	for _, n := range l.embeds {
		table := n.weights[0]
		if table.shape[0] < l.Vocabulary() {
			return unsupported("the table %s, which has %d rows for a vocabulary of %d",
				table.tensor.Name, table.shape[0], l.Vocabulary())
		}
		for row := range l.Vocabulary() {
			e := table.extent(l.checkpoint, row, 1)
			l.rowBuffer = max(l.rowBuffer, e.Size+e.Staging())
		}
	}
	return nil
}
