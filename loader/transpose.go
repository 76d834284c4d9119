package loader

import (
	"context"
	"fmt"
	"slices"
	"unsafe"

	"github.com/sluice/sluice/loader/internal/direct"
)

// Transposed is a view of an F32, F16 or BF16 matrix, or of a stack of them, with its last two
// axes swapped. Its extents must be whole rows of one matrix of the view, and are packed. Such
// rows are columns on disk, so even a few of them cost a read of nearly the whole
// matrix. For any other tensor the result has no shape, and Read refuses it.
func (c *Checkpoint) Transposed(t Tensor) Tensor {
	if t.at == nil || len(t.Shape) < 2 || t.Type != F32 && t.Type != F16 && t.Type != BF16 {
		return Tensor{Name: t.Name, Type: t.Type}
	}
	last := len(t.Shape) - 1
	rows, columns := t.Shape[last-1], t.Shape[last]
	at := *t.at
	at.transposed = nil
	if t.at.transposed == nil {
		at.transposed = &storedMatrix{rows: int64(rows), columns: int64(columns), width: int64(t.Type.Size())}
	}
	t.Shape = slices.Concat(t.Shape[:last-1], []int{columns, rows})
	t.at = &at
	return t
}

// transposeInMemory is for a matrix of few rows whose columns will be read one at a time. It reads
// a row at a time, since a buffer for the whole would stay resident, and uncounted, after its use.
func (c *Checkpoint) transposeInMemory(ctx context.Context, t Tensor) (Tensor, error) {
	view := c.Transposed(t)
	if len(view.Shape) != 2 || t.Bytes == 0 {
		return view, fmt.Errorf("tensor %q is not a matrix of floats", t.Name)
	}
	m := view.at.transposed
	size, rowBytes := direct.Up(t.Bytes), m.columns*m.width
	// Half as much again is for the collector's slack.
	if err := c.parsed.Take(size + size/2 + rowBytes); err != nil {
		return view, err
	}
	view.at = &location{name: t.Name, bytes: t.Bytes, memory: make([]byte, size)}
	buffers := readBuffers{limit: new(throttle), stored: NewBuffer(int(direct.Up(rowBytes)) + Align)}
	for row := range m.rows {
		data, err := buffers.read(ctx, c, c.Extent(t, row*rowBytes, rowBytes))
		if err != nil {
			return view, err
		}
		m.copyBand(view.at.memory[row*m.width:], data, 1, m.columns)
	}
	return view, nil
}

// storedMatrix is the stored form of a transposed view.
type storedMatrix struct{ rows, columns, width int64 }

func (m *storedMatrix) bytes() int64 { return m.rows * m.columns * m.width }

// holds reports whether a range of the view is whole rows of one of its matrices.
func (m *storedMatrix) holds(offset, length int64) bool {
	row := m.rows * m.width
	return length == 0 || offset%row == 0 && length%row == 0 && offset%m.bytes()+length <= m.bytes()
}

// source is the range of the stored tensor that has, for count rows from first,
// the columns that e wants.
func (m *storedMatrix) source(e Extent, first, count int64) (offset, length int64) {
	stride := m.columns * m.width
	within := e.offset % m.bytes()
	return e.offset - within + first*stride + within/m.rows, (count-1)*stride + e.length/m.rows
}

// band is how many stored rows of a pack are decoded at once: several blocks,
// since those at its edges are decoded twice.
func (m *storedMatrix) band() int64 { return min(m.rows, max(tile, 2<<20/(m.columns*m.width))) }

// locateTransposed makes room for the stored bytes and, after them, for one decoded band.
func (e *Extent) locateTransposed() {
	m := e.at.transposed
	e.locate(m.source(*e, 0, m.rows))
	if e.Packed {
		_, band := m.source(*e, 0, m.band())
		e.Stored += int(direct.Up(band)) + Align
	}
	e.Packed = true
	e.Lead = 0
	e.Size = int(direct.Up(e.length))
}

func (e Extent) unpackTransposed(stored, dst []byte) error {
	m, packed := e.at.transposed, e.at.packed
	for first := int64(0); first < m.rows; first += m.band() {
		count := min(m.band(), m.rows-first)
		offset, length := m.source(e, first, count)
		var src []byte
		if packed == nil {
			src = stored[e.at.offset+offset-e.start:]
		} else {
			span := packed.Span(offset, length)
			scratch := stored[e.fetched:e.Stored]
			if err := packed.Decode(span, stored[span.Start-e.start:], scratch); err != nil {
				return err
			}
			src = scratch[offset-span.From:]
		}
		m.copyBand(dst[first*m.width:], src, count, e.length/m.rows/m.width)
	}
	return nil
}

// copyBand turns some columns of some stored rows into rows of the view.
func (m *storedMatrix) copyBand(dst, src []byte, rows, columns int64) {
	copyValues := transpose[[2]byte]
	if m.width == 4 {
		copyValues = transpose[[4]byte]
	}
	copyValues(dst, src, int(rows), int(columns), int(m.rows), int(m.columns))
}

// tile is how many rows are transposed together: their cache lines stay in L1 until
// all their columns are used, even when a stride of a power of two puts them in one set.
const tile = 8

// transpose copies rows by columns values. They are arrays of bytes, since a
// file need not align them.
func transpose[T [2]byte | [4]byte](dst, src []byte, rows, columns, dstStride, srcStride int) {
	const across = 64 // This few columns keep the lines being written in cache too.
	to, from := values[T](dst), values[T](src)
	for left := 0; left < columns; left += across {
		n := min(across, columns-left)
		r := 0
		row := func(r int) []T { return from[r*srcStride+left:][:n] }
		for ; r+tile <= rows; r += tile {
			a := row(r)
			b := row(r + 1)
			c := row(r + 2)
			d := row(r + 3)
			e := row(r + 4)
			f := row(r + 5)
			g := row(r + 6)
			h := row(r + 7)
			for i := range a {
				out := to[(left+i)*dstStride+r:][:tile]
				out[0] = a[i]
				out[1] = b[i]
				out[2] = c[i]
				out[3] = d[i]
				out[4] = e[i]
				out[5] = f[i]
				out[6] = g[i]
				out[7] = h[i]
			}
		}
		for ; r < rows; r++ {
			for i, v := range row(r) {
				to[(left+i)*dstStride+r] = v
			}
		}
	}
}

func values[T any](b []byte) []T {
	var v T
	return unsafe.Slice((*T)(unsafe.Pointer(unsafe.SliceData(b))), len(b)/int(unsafe.Sizeof(v)))
}
