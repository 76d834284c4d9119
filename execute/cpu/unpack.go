package cpu

import (
	"github.com/sluice/sluice/internal/codec"
	"github.com/sluice/sluice/internal/device"
)

// unpack decodes one block.
func unpack(l *launch, task int, _ []float32) {
	b := device.View[device.Block](l.B.Host())[task]
	out := l.Out.Host()[b.To:][:b.Count]
	if codec.Decode(out, l.A.Host()[b.Body:][:b.Length], int(b.Size), int(b.From), int(b.Width)) != nil {
		for i := range out {
			out[i] = 0xff
		}
	}
}
