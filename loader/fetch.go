package loader

import (
	"context"

	"github.com/sluice/sluice/loader/internal/direct"
)

// Staging is the room that Fetch needs besides e.Size.
func (e Extent) Staging() int {
	if e.Packed {
		return e.Stored
	}
	return 0
}

// Fetch reads e and unpacks it if need be, in a buffer of e.Size + e.Staging()
// bytes that begins at a multiple of Align. The result begins with the wanted bytes.
func (c *Checkpoint) Fetch(ctx context.Context, e Extent, buf []byte) ([]byte, error) {
	if !e.Packed {
		return buf[e.Lead:], c.Read(ctx, e, buf)
	}
	if err := c.Read(ctx, e, buf[e.Size:]); err != nil {
		return nil, err
	}
	return buf[e.Lead:], c.Unpack(e, buf[e.Size:], buf[:e.Size])
}

// readBuffers fetches one extent after another into the same memory.
type readBuffers struct {
	limit            *throttle
	stored, unpacked []byte
}

func (b *readBuffers) read(ctx context.Context, c *Checkpoint, e Extent) ([]byte, error) {
	data := grow(&b.stored, e.Stored)
	if err := e.read(ctx, data, b.limit); err != nil {
		return nil, err
	}
	if e.Packed {
		data = grow(&b.unpacked, e.Size)
		if err := c.Unpack(e, b.stored, data); err != nil {
			return nil, err
		}
	}
	return data[e.Lead:][:e.length], nil
}

func grow(buf *[]byte, n int) []byte {
	if len(*buf) < n {
		*buf = direct.Buffer(max(n, 2*len(*buf)))
	}
	return *buf
}
