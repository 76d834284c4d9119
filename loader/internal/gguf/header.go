package gguf

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"math/bits"
	"slices"

	"github.com/sluice/sluice/internal/dtype"
	"github.com/sluice/sluice/internal/parsecost"
)

// A file, in versions 2 and 3, is little-endian throughout:
//
//	"GGUF", version uint32, tensors uint64, keys uint64
//	each key:    name string, kind uint32, value
//	each tensor: name string, axes uint32, sizes []uint64, type uint32, offset uint64
//	padding to general.alignment, then the data that the offsets count from
//
// A string is a uint64 length and bytes. An array is a kind, a uint64 count and
// values. Sizes start with the innermost axis.

const (
	maxHeader  = 256 << 20 // This is sixteen times the largest real header.
	maxKeys    = 1 << 14
	maxTensors = 1 << 18 // Each expert is counted.
	maxName    = 1 << 8
	maxAxes    = 4
)

// entryHeap bounds the memory of a key or a tensor, in all the lists that it is put in.
const entryHeap = 1024

var errTooManyTensors = fmt.Errorf("it is over the limit of %d tensors", maxTensors)

// kind is the type of a value in the metadata.
type kind uint32

const (
	kindUint8 kind = iota
	kindInt8
	kindUint16
	kindInt16
	kindUint32
	kindInt32
	kindFloat32
	kindBool
	kindString
	kindArray
	kindUint64
	kindInt64
	kindFloat64
)

// widths has the bytes of each kind, and for a string the fewest.
var widths = map[kind]int64{
	kindUint8: 1, kindInt8: 1, kindBool: 1, kindUint16: 2, kindInt16: 2, kindUint32: 4, kindInt32: 4,
	kindFloat32: 4, kindUint64: 8, kindInt64: 8, kindFloat64: 8, kindString: 8,
}

// text and array are values that stay on disk until they are asked for.
type (
	text  struct{ offset, length int64 }
	array struct {
		kind                  kind
		count, offset, length int64
	}
)

// cursor decodes a part of a file. After an error, which it keeps, it gives zeros.
type cursor struct {
	in      io.Reader
	at, end int64
	buf     []byte
	err     error
}

func (f File) cursor(offset, length int64) *cursor {
	return &cursor{in: f.Section(offset, length), at: offset, end: offset + length, buf: make([]byte, 4096)}
}

func (c *cursor) fail(format string, args ...any) {
	if c.err == nil {
		c.err = fmt.Errorf(format, args...)
	}
}

// has reports whether count items of a width can follow.
func (c *cursor) has(count uint64, width int64) bool {
	switch {
	case count <= uint64((c.end-c.at)/width):
	case c.end == maxHeader:
		c.fail("the header is over the limit of %d MiB", maxHeader>>20)
	default:
		c.fail("truncated: what begins at byte %d does not end by byte %d; fetch the file again", c.at, c.end)
	}
	return c.err == nil
}

// bytes returns the next n bytes, which the next call overwrites.
func (c *cursor) bytes(n int64) []byte {
	if !c.has(uint64(n), 1) {
		return nil
	}
	c.buf = slices.Grow(c.buf[:0], int(n))[:n]
	_, c.err = io.ReadFull(c.in, c.buf)
	if c.err != nil {
		return nil
	}
	c.at += n
	return c.buf
}

func (c *cursor) skip(count uint64, width int64) {
	for left := int64(count) * width; left != 0 && c.has(uint64(left), 1); {
		left -= int64(len(c.bytes(min(left, int64(cap(c.buf))))))
	}
}

func (c *cursor) uint(width int64) uint64 {
	var wide [8]byte
	copy(wide[:], c.bytes(width))
	return binary.LittleEndian.Uint64(wide[:])
}

func (c *cursor) string(most int64) []byte {
	n := c.uint(8)
	if n > uint64(most) {
		c.fail("a string of %d bytes, at byte %d, is over the limit of %d", n, c.at, most)
	}
	return c.bytes(int64(n))
}

func (c *cursor) integer(k kind) int64 {
	width := widths[k]
	n := int64(c.uint(width))
	if k == kindInt8 || k == kindInt16 || k == kindInt32 {
		return n << (64 - 8*width) >> (64 - 8*width)
	}
	return n
}

func (c *cursor) float32() float32 { return math.Float32frombits(uint32(c.uint(4))) }

// value returns an int64, float32, float64, bool, text or array.
func (c *cursor) value(k kind) any {
	switch k {
	case kindFloat32:
		return c.float32()
	case kindFloat64:
		return math.Float64frombits(c.uint(8))
	case kindBool:
		return c.uint(1) != 0
	case kindString:
		n := c.uint(8)
		c.skip(n, 1)
		return text{c.at - int64(n), int64(n)}
	case kindArray:
		return c.array()
	}
	if widths[k] == 0 {
		c.fail("a value has the unknown type %d", k)
		return nil
	}
	return c.integer(k)
}

func (c *cursor) array() array {
	k := kind(c.uint(4))
	count := c.uint(8)
	a := array{kind: k, count: int64(count), offset: c.at}
	switch {
	case widths[k] == 0:
		c.fail("an array of values of type %d is not supported", k)
	case !c.has(count, widths[k]):
	case k == kindString:
		for ; count > 0 && c.err == nil; count-- {
			c.skip(c.uint(8), 1)
		}
	default:
		c.skip(count, widths[k])
	}
	a.length = c.at - a.offset
	return a
}

// parse reads one file's header. The tensors are in the order of their data.
func parse(f File, parsed *parsecost.Counter) (*metadata, []Tensor, error) {
	c := f.cursor(0, min(f.Size, maxHeader))
	switch start := string(c.bytes(4)); {
	case start == "vers":
		c.fail("this is a Git LFS pointer, not the weights; run `git lfs pull` in its folder")
	case start != Magic:
		c.fail("not a GGUF file: it begins %q", start)
	}
	switch version := uint32(c.uint(4)); {
	case bits.ReverseBytes32(version) == 3:
		c.fail("big-endian GGUF is not supported")
	case version != 2 && version != 3:
		c.fail("GGUF version %d is not supported, only 2 and 3", version)
	}
	count, keys := c.uint(8), c.uint(8)
	switch {
	case c.err != nil:
		return nil, nil, c.err
	case count > maxTensors:
		return nil, nil, errTooManyTensors
	case keys > maxKeys:
		return nil, nil, fmt.Errorf("it is over the limit of %d metadata keys", maxKeys)
	}
	if err := parsed.Take(int64(count+keys) * entryHeap); err != nil {
		return nil, nil, err
	}
	meta := &metadata{file: f, parsed: parsed, values: map[string]any{}}
	for range keys {
		key := string(c.string(maxName))
		if meta.has(key) {
			c.fail("it appears twice")
		}
		meta.values[key] = c.value(kind(c.uint(4)))
		if c.err != nil {
			return nil, nil, fmt.Errorf("metadata key %q: %w", key, c.err)
		}
	}
	var tensors []Tensor
	for range count {
		t := c.tensor()
		tensors = append(tensors, t)
		if c.err != nil {
			return nil, nil, fmt.Errorf("tensor %q: %w", t.Name, c.err)
		}
	}
	align := get[int64](meta, "general.alignment", 32)
	if align <= 0 || align > maxHeader || align&(align-1) != 0 {
		return nil, nil, fmt.Errorf("general.alignment is %d, and must be a power of two", align)
	}
	return meta, tensors, cmp.Or(meta.err, place(tensors, (c.at+align-1)&-align, f.Size, align))
}

func (c *cursor) tensor() Tensor {
	t := Tensor{Name: string(c.string(maxName))}
	axes := c.uint(4)
	if axes > maxAxes {
		c.fail("it has %d axes, and may have %d", axes, maxAxes)
		return t
	}
	t.Shape = make([]int, axes)
	for i := range slices.Backward(t.Shape) {
		t.Shape[i] = int(c.uint(8))
	}
	t.Type = typeName(uint32(c.uint(4)))
	t.Offset = int64(c.uint(8))
	var err error
	t.Bytes, err = dtype.Bytes(dtype.Type(t.Type), t.Shape)
	c.err = cmp.Or(c.err, err)
	return t
}

// place sorts tensors, and makes their offsets count from the start of the file.
func place(tensors []Tensor, start, size, align int64) error {
	slices.SortStableFunc(tensors, func(a, b Tensor) int { return cmp.Compare(a.Offset, b.Offset) })
	end := int64(0)
	for i := range tensors {
		t := &tensors[i]
		var err error
		switch {
		case t.Offset < 0 || t.Offset%align != 0:
			err = fmt.Errorf("its offset, %d, is not a multiple of %d within the file", uint64(t.Offset), align)
		case t.Offset < end:
			err = fmt.Errorf("it overlaps tensor %q", tensors[i-1].Name)
		case t.Offset > size-start-t.Bytes:
			err = errors.New("truncated: the file ends before it does; fetch the file again")
		}
		if err != nil {
			return fmt.Errorf("tensor %q: %w", t.Name, err)
		}
		end = t.Offset + t.Bytes
		t.Offset += start
	}
	return nil
}
