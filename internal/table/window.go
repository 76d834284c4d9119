package table

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"iter"
)

const (
	windowBytes = 64 << 10
	// largeWindowBytes is the size from which a window no longer fits in what any budget has to spare.
	largeWindowBytes = 1 << 20
)

// A window is a view of a text file from the current row on. It grows to hold
// a row, up to the limit.
type window struct {
	handle *handle
	r      io.Reader
	buf    []byte
	data   []byte // read and not yet consumed
	eof    bool
	line   int64 // of data[0]
}

// window returns a window that is filled from the start of the file's text.
func (h *handle) window() (*window, error) {
	r, err := h.content()
	if err != nil {
		return nil, err
	}
	w := &window{handle: h, r: h.file.charset.decode(r), buf: make([]byte, windowBytes), line: 1}
	return w, w.fill()
}

// full reports whether the window holds more than any row may.
func (w *window) full() bool { return len(w.data) >= MaxRowBytes+2 }

// fill reads on. The window must not be full.
func (w *window) fill() error {
	// A few compressed bytes can fill many windows.
	if err := context.Cause(w.handle.ctx); err != nil {
		return err
	}
	if len(w.data) == len(w.buf) {
		size := 2 * len(w.buf)
		if size >= MaxRowBytes {
			size = MaxRowBytes + 2 // room for the line break
		}
		if err := w.handle.beforeGrowing(size); err != nil {
			return err
		}
		w.buf = make([]byte, size)
	}
	kept := copy(w.buf, w.data)
	n, err := io.ReadFull(w.r, w.buf[kept:])
	w.data = w.buf[:kept+n]
	w.eof = errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)
	if w.eof {
		return nil
	}
	return err
}

// beforeGrowing makes room for a window of the given size, while a file is surveyed.
func (h *handle) beforeGrowing(size int) error {
	if h.besides == 0 || size < largeWindowBytes {
		return nil
	}
	o := h.file.options
	if o.Reclaim != nil {
		o.Reclaim() // The smaller windows, and those of other readings, are garbage.
	}
	err := o.check(h.besides + windowFootprint(size))
	if err == nil {
		return nil
	}
	// The advice must get the next try through the file, whatever rows are still to come.
	return cmp.Or(o.check(h.besides+windowFootprint(MaxRowBytes+2)), err)
}

// lineEnd returns where the first line of data ends and the next begins, after
// LF, CRLF or CR. ok is false if that depends on text that is still to come.
func lineEnd(data []byte, eof bool) (end, next int, ok bool) {
	for i, c := range data {
		switch {
		case c > '\r':
		case c == '\n':
			return i, i + 1, true
		case c == '\r' && i+1 < len(data) && data[i+1] == '\n':
			return i, i + 2, true
		case c == '\r':
			return i, i + 1, eof || i+1 < len(data)
		}
	}
	return len(data), len(data), eof
}

// isLoneCR reports whether data has a carriage return at an offset, and then anything but a line feed.
func isLoneCR(data []byte, at int) bool {
	return at+1 < len(data) && data[at] == '\r' && data[at+1] != '\n'
}

// splitLines yields the lines of text that are not empty.
func splitLines(text []byte) iter.Seq[[]byte] {
	return bytes.FieldsFuncSeq(text, func(c rune) bool { return c == '\n' || c == '\r' })
}

// nextLine consumes a line, which is valid until the window next moves. A line
// over the limit is skipped, and reported as errTooLarge.
func (w *window) nextLine(crIsText bool) ([]byte, error) {
	for skipped := false; ; {
		end, next, ok := lineEnd(w.data, w.eof)
		for crIsText && isLoneCR(w.data, end) {
			from := next
			end, next, ok = lineEnd(w.data[from:], w.eof)
			end += from
			next += from
		}
		if ok {
			line := w.data[:end]
			w.data = w.data[next:]
			w.line++
			switch {
			case skipped || end > MaxRowBytes:
				return nil, errTooLarge
			case next == 0:
				return nil, io.EOF
			}
			return line, nil
		}
		if w.full() {
			w.data, skipped = w.data[end:], true
		}
		if err := w.fill(); err != nil {
			return nil, err
		}
	}
}

func (w *window) footprint() int64 { return windowFootprint(len(w.buf)) }

// windowFootprint covers a window and one working copy of its widest row. For a large window
// it covers the row too, since a job reads its rows once before it knows what they need.
func windowFootprint(size int) int64 {
	copies := int64(2)
	if size >= largeWindowBytes {
		copies++
	}
	return copies*int64(size) + 16<<10
}

// checkText returns an error if text from the window is not valid in the
// file's encoding.
func (w *window) checkText(text []byte) error { return w.handle.file.charset.check(text) }
