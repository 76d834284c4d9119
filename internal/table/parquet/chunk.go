package parquet

import (
	"bufio"
	"cmp"
	"errors"
	"hash/crc32"
	"io"
	"math/bits"

	"github.com/parquet-go/parquet-go/format"

	"github.com/sluice/sluice/internal/table/datatype"
)

var errPageSize = errors.New("a page does not hold what its header says")

// A chunkReader reads a column chunk entry by entry. The Parquet library's
// reader does not serve here: it holds several copies of a whole page, cannot be
// given Hadoop's LZ4, and allocates whatever a damaged page asks for.
type chunkReader struct {
	pages        pageReader
	decompressor decompressor
	dictionary   dictionary
	scratch      *scratch
	rowLimit     int

	left       int64 // The page has so many entries left, the peeked one included.
	reps, defs rleDecoder
	rep        byte
	peeked     bool

	// A page's values come from the first of these that is set.
	indexes *rleDecoder   // These point into a dictionary that is on disk.
	values  valueDecoder  // This decodes a page that is held whole.
	stream  *bufio.Reader // This reads a page that is streamed.
	unread  int64         // The stream has so many bytes left.
}

// appendRow appends the leaf's entries for one row.
func (c *chunkReader) appendRow(dst []byte) ([]byte, error) {
	start := len(dst)
	dst = append(dst, 0, 0, 0, 0)
	for first := true; ; first = false {
		more, err := c.peek()
		switch starts := c.rep == 0; {
		case err != nil:
			return nil, err
		case first && (!more || !starts):
			return nil, errors.New("the column has fewer rows than its row group")
		case !first && (!more || starts):
			le.PutUint32(dst[start:], uint32(len(dst)-start-4))
			return dst, nil
		}
		dst, err = c.take(dst)
		if err != nil {
			return nil, err
		}
	}
}

// peek reads the next entry's repetition level, if there is one.
func (c *chunkReader) peek() (more bool, err error) {
	for c.left == 0 {
		if err := c.endStream(); err != nil {
			return false, err
		}
		if c.pages.left == 0 {
			return false, nil
		}
		if err := c.startPage(); err != nil {
			return false, err
		}
	}
	if !c.peeked {
		c.rep, err = nextLevel(&c.reps, c.pages.leaf.RepLevel)
	}
	c.peeked = true
	return true, err
}

func nextLevel(levels *rleDecoder, most byte) (byte, error) {
	if most == 0 {
		return 0, nil
	}
	level, ok := levels.next()
	if !ok || level > uint64(most) {
		return 0, errPageSize
	}
	return byte(level), nil
}

func (c *chunkReader) take(dst []byte) ([]byte, error) {
	c.left--
	c.peeked = false
	leaf := c.pages.leaf
	def, err := nextLevel(&c.defs, leaf.DefLevel)
	switch {
	case err != nil:
		return nil, err
	case def < leaf.DefLevel:
		dst, _ = datatype.GrowEntry(dst, c.rowLimit, c.rep, def, 0)
		return dst, nil
	case c.indexes != nil:
		i, ok := c.indexes.next()
		if !ok || i >= c.dictionary.count {
			return nil, errPageSize
		}
		at, size := c.dictionary.spooledValue(i)
		dst, place := datatype.GrowEntry(dst, c.rowLimit, c.rep, def, size)
		_, err := io.ReadFull(io.NewSectionReader(c.dictionary.spool, at, int64(size)), place)
		return dst, err
	case c.values != nil:
		value, ok := c.values()
		if !ok {
			return nil, errPageSize
		}
		dst, place := datatype.GrowEntry(dst, c.rowLimit, c.rep, def, len(value))
		copy(place, value)
		return dst, nil
	}
	size, err := c.claim(int64(leaf.ValueSize()))
	if err != nil {
		return nil, err
	}
	dst, place := datatype.GrowEntry(dst, c.rowLimit, c.rep, def, size)
	_, err = io.ReadFull(c.stream, place)
	if err == nil {
		_, err = c.stream.Discard(size - len(place))
	}
	return dst, err
}

// endStream reads on to the end of a streamed page, where gzip checks its sum.
func (c *chunkReader) endStream() error {
	if c.stream == nil || c.values != nil {
		return nil
	}
	_, err := c.stream.Discard(int(c.unread) + 1)
	c.unread = 0
	if errors.Is(err, io.EOF) {
		return nil
	}
	return cmp.Or(err, errPageSize)
}

func (c *chunkReader) startPage() error {
	p, err := c.pages.next()
	if err != nil {
		return err
	}
	if p.crc != 0 {
		sum := crc32.NewIEEE()
		if _, err := io.Copy(sum, p.stored); err != nil || sum.Sum32() != p.crc {
			return errors.Join(err, errors.New("a page fails its checksum"))
		}
	}
	leaf := c.pages.leaf
	if p.PageType == format.DictionaryPage {
		c.dictionary, err = c.readDictionary(&p)
		return err
	}
	c.indexes = nil
	levels := make([]byte, p.repBytes+p.defBytes)
	if _, err := io.ReadFull(io.NewSectionReader(p.stored, 0, int64(len(levels))), levels); err != nil {
		return err
	}
	c.left = p.count
	c.reps = rleDecoder{cursor: cursor{data: levels[:p.repBytes]}, width: uint64(bits.Len8(leaf.RepLevel))}
	c.defs = rleDecoder{cursor: cursor{data: levels[p.repBytes:]}, width: uint64(bits.Len8(leaf.DefLevel))}
	if p.streamed(leaf) {
		return c.startStream(&p)
	}
	data, err := c.decompressor.decompress(p.codec, p.body, p.raw)
	if err != nil {
		return err
	}
	body := cursor{data: data}
	for _, l := range c.levelsInBody(&p) {
		l.data = body.prefixed()
	}
	c.values = newValueDecoder(p.encoding, leaf, body, &c.dictionary)
	if c.dictionary.spool != nil && (p.encoding == format.RLEDictionary || p.encoding == plainDictionary) {
		c.indexes = newIndexes(body)
	}
	return nil
}

func (c *chunkReader) readDictionary(p *page) (dictionary, error) {
	if !p.streamed(c.pages.leaf) {
		data, err := decompressWhole(nil, p.codec, p.body, p.raw)
		if err != nil {
			return dictionary{}, err
		}
		return newDictionary(c.pages.leaf, data, p.count)
	}
	raw, err := new(decompressor).stream(p.codec, p.body, p.raw)
	if err != nil {
		return dictionary{}, err
	}
	return c.scratch.spoolDictionary(p, raw)
}

func (c *chunkReader) levelsInBody(p *page) (levels []*rleDecoder) {
	for _, l := range []*rleDecoder{&c.reps, &c.defs} {
		if p.PageType == format.DataPage && l.width > 0 {
			levels = append(levels, l)
		}
	}
	return levels
}

func (c *chunkReader) startStream(p *page) error {
	raw, err := c.decompressor.stream(p.codec, p.body, p.raw)
	if err != nil {
		return err
	}
	if c.stream == nil {
		c.stream = bufio.NewReader(nil)
	}
	c.stream.Reset(raw)
	c.values = nil
	c.unread = p.raw
	for _, l := range c.levelsInBody(p) {
		size, err := c.claim(0)
		if err != nil || int64(size) > levelBytes(1, p.count) {
			return errors.Join(err, errPageSize)
		}
		l.data = make([]byte, size)
		if _, err := io.ReadFull(c.stream, l.data); err != nil {
			return err
		}
	}
	return nil
}

// claim accounts for the next size bytes of a streamed page; with size 0, for a
// length prefix and the bytes that it announces.
func (c *chunkReader) claim(size int64) (int, error) {
	if size == 0 {
		prefix, err := c.stream.Peek(4)
		if err != nil {
			return 0, err
		}
		size = int64(le.Uint32(prefix))
		c.unread -= 4
		_, _ = c.stream.Discard(4) // They are buffered.
	}
	c.unread -= size
	if c.unread < 0 {
		return 0, errPageSize
	}
	return int(size), nil
}
