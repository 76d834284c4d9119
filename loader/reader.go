package loader

import (
	"context"
	"fmt"
	"io"
	"sync"
)

// Reader returns a reader of a tensor's bytes, unpacked if they are in a pack. It is the easy
// way to read a tensor: it takes any buffer and any offset, and needs no closing.
//
// It fetches a mebibyte of the tensor at a time into buffers of its own, and its fetches fail
// once ctx is done. For parallel reads with no copy, use [Checkpoint.Extent].
func (c *Checkpoint) Reader(ctx context.Context, name string) (*io.SectionReader, error) {
	t, ok := c.Tensor(name)
	if !ok {
		return nil, fmt.Errorf("%s has no tensor %q", c.name, name)
	}
	r := &tensorReader{ctx: ctx, checkpoint: c, tensor: t, buffers: readBuffers{limit: &c.throttle}}
	return io.NewSectionReader(r, 0, t.Bytes), nil
}

// readerWindow is how much of a tensor a tensorReader holds.
const readerWindow = 1 << 20

// A tensorReader keeps the window that it fetched last, so that small reads in order cost little.
type tensorReader struct {
	ctx        context.Context
	checkpoint *Checkpoint
	tensor     Tensor

	mu      sync.Mutex
	buffers readBuffers
	start   int64  // This is the window's offset in the tensor.
	window  []byte // It is nil before the first fetch, and after one that failed.
}

// ReadAt relies on its SectionReader to ask only for bytes that the tensor has.
func (r *tensorReader) ReadAt(p []byte, offset int64) (n int, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for n < len(p) {
		at := offset + int64(n)
		start := at - at%readerWindow
		if r.window == nil || r.start != start {
			extent := r.checkpoint.Extent(r.tensor, start, min(readerWindow, r.tensor.Bytes-start))
			r.start = start
			r.window, err = r.buffers.read(r.ctx, r.checkpoint, extent)
			if err != nil {
				return n, err
			}
		}
		n += copy(p[n:], r.window[at-start:])
	}
	return n, nil
}
