package parquet

import "encoding/binary"

// Parquet's encodings of integers (Encodings.md), decoded one value at a time,
// so that no count in a file decides how much memory is taken.

var le = binary.LittleEndian

// A cursor reads through a page. Past the end it sets bad and gives zeros.
type cursor struct {
	data []byte
	bad  bool
}

func (c *cursor) take(n uint64) (b []byte) {
	if n > uint64(len(c.data)) {
		c.data = nil
		c.bad = true
		return nil
	}
	b = c.data[:n]
	c.data = c.data[n:]
	return b
}

// fixed reads a little-endian integer of so many bytes.
func (c *cursor) fixed(size uint64) uint64 {
	x, _ := unpack(c.take(size), 0, 8*size)
	return x
}

// prefixed reads a four-byte length and that many bytes.
func (c *cursor) prefixed() []byte { return c.take(c.fixed(4)) }

func (c *cursor) uvarint() uint64 {
	x, n := binary.Uvarint(c.data)
	if n <= 0 {
		c.data = nil
		c.bad = true
		return 0
	}
	c.data = c.data[n:]
	return x
}

// zigzag returns a signed integer in two's complement.
func (c *cursor) zigzag() uint64 {
	x := c.uvarint()
	return x>>1 ^ -(x & 1)
}

// unpack returns the i-th integer of width bits, at most 64, from bits that are
// packed lowest first.
func unpack(data []byte, i, width uint64) (x uint64, ok bool) {
	start := i * width
	if start+width > 8*uint64(len(data)) {
		return 0, false
	}
	for at := start; at < start+width; at += 8 - at%8 {
		x |= uint64(data[at/8]>>(at%8)) << (at - start)
	}
	return x & (1<<width - 1), true
}

// rleDecoder reads the hybrid of repeated and bit-packed runs.
type rleDecoder struct {
	cursor
	width       uint64
	index, size uint64 // These are the place in the current run, and its length.
	isPacked    bool
	packed      []byte
	repeated    uint64
}

func (r *rleDecoder) next() (uint64, bool) {
	for r.index == r.size {
		header := r.uvarint()
		if r.bad || header >= 1<<32 || r.width > 32 {
			return 0, false
		}
		r.index = 0
		r.size = header >> 1
		r.isPacked = header&1 == 1
		if r.isPacked {
			// Some writers leave out the padding of the last group.
			r.packed = r.take(min(r.size*r.width, uint64(len(r.data))))
			r.size = 8 * r.size
		} else {
			r.repeated = r.fixed((r.width + 7) / 8)
		}
	}
	r.index++
	if r.isPacked {
		return unpack(r.packed, r.index-1, r.width)
	}
	return r.repeated, !r.bad
}

// deltaDecoder reads DELTA_BINARY_PACKED. Its sums wrap, and a 32-bit value is their low half.
type deltaDecoder struct {
	cursor
	miniblocks, perMiniblock uint64
	left                     uint64 // So many values are still to come.
	value                    uint64
	started                  bool

	minDelta     uint64
	widths       []byte // These are the bit widths of the block's miniblocks to come.
	packed       []byte
	width, index uint64
}

func newDeltaDecoder(c cursor) deltaDecoder {
	perBlock := c.uvarint()
	miniblocks := c.uvarint()
	count := c.uvarint()
	first := c.zigzag()
	hasBlocks := perBlock < 1<<32 && miniblocks > 0 && perBlock/miniblocks > 0
	if c.bad || !hasBlocks || perBlock%(8*min(miniblocks, perBlock)) != 0 {
		return deltaDecoder{cursor: cursor{bad: true}}
	}
	size := perBlock / miniblocks
	return deltaDecoder{cursor: c, miniblocks: miniblocks, perMiniblock: size, index: size, left: count, value: first}
}

func (d *deltaDecoder) startMiniblock() {
	if len(d.widths) == 0 {
		d.minDelta = d.zigzag()
		d.widths = d.take(d.miniblocks)
	}
	d.bad = d.bad || d.widths[0] > 64
	if !d.bad {
		d.width = uint64(d.widths[0])
		d.widths = d.widths[1:]
		d.index = 0
		d.packed = d.take(min(d.perMiniblock*d.width/8, uint64(len(d.data))))
	}
}

func (d *deltaDecoder) next() (uint64, bool) {
	if d.left == 0 {
		return 0, false
	}
	d.left--
	if !d.started {
		d.started = true
		return d.value, true
	}
	if d.index == d.perMiniblock {
		d.startMiniblock()
	}
	delta, ok := unpack(d.packed, d.index, d.width)
	d.index++
	d.value += d.minDelta + delta
	return d.value, ok && !d.bad
}

// after returns what follows the values of d, none of which has been read.
func (d deltaDecoder) after() cursor {
	for left := max(d.left, 1) - 1; left > 0 && !d.bad; left -= min(left, d.perMiniblock) {
		d.startMiniblock()
	}
	return d.cursor
}
