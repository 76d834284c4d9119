package execute

import (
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
		offset = ceilDiv(offset, alignment) * alignment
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
	for table, n := range r.pass.embeds {
		offset, size := r.pass.inputOf(n, r.shape)
		rows := r.gathered[offset:][:len(wave.Tokens)*n.weights[0].rowBytes()]
		if err := weights.Gather(table, wave.Tokens, rows); err != nil {
			return err
		}
		r.dispatch.Upload(r.input.Slice(offset, size), rows)
	}
	return nil
}
