package kernel

import (
	"math/bits"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/dtype"
)

func (s *Step) attend(op *device.Op) {
	c := &op.Cache
	group := op.A.Width / (c.Heads * c.HeadDim)
	s.Args.group = int32(group)
	shared := teamWarps * (maxKey + warp) * 16
	switch narrow := c.HeadDim <= narrowHead; {
	case c.Type == dtype.F16 && narrow && c.Latent == 0 && c.HeadDim%8 == 0: // Its copies take 16 bytes.
		size := bits.Len(uint(c.HeadDim-1) / 64)
		dim := 64 << size
		// There are 64 rows each of keys, values and queries, the first two with 16 bytes between rows.
		s.Kernel = [...]string{"attend_64", "attend_128", "attend_256"}[size]
		shared = 64 * (3*2*dim + 2*16)
	case c.Type == dtype.F16:
		s.Kernel = "attend_wide_f16"
	case narrow:
		shared = teamWarps * (narrowHead + warp) * 16
	default:
		s.Kernel = "attend_wide_f32"
	}
	s.launch(min(op.Rows*c.Heads*ceilDiv(group, tileQueries), manyBlocks), teamWarps*warp, shared)
}
