package parquet

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"iter"
	"os"

	"github.com/parquet-go/parquet-go/format"

	"github.com/sluice/sluice/internal/table/datatype"
	"github.com/sluice/sluice/internal/table/input"
	"github.com/sluice/sluice/internal/table/notes"
)

// heldDictionaryBytes is the size above which a dictionary of byte arrays waits on
// disk. pyarrow looks at a dictionary's size only every 1,024 values, so that of a
// column of images may take hundreds of megabytes.
const heldDictionaryBytes = 4 << 20

// A dictionary is a page of PLAIN values, found by number.
type dictionary struct {
	leaf   *datatype.Node
	count  uint64
	starts []uint32 // Each byte array starts at one of these offsets.
	data   []byte
	spool  *io.SectionReader // If set, this has the page in place of data.
}

func newDictionary(leaf *datatype.Node, data []byte, count int64) (dictionary, error) {
	d := dictionary{leaf: leaf, data: data, count: uint64(count)}
	if leaf.ValueSize() > 0 {
		return d, nil
	}
	if 4*count > int64(len(data)) {
		return dictionary{}, errPageSize
	}
	d.starts = make([]uint32, count)
	c := cursor{data: data}
	for i := range d.starts {
		d.starts[i] = uint32(len(data) - len(c.data))
		c.prefixed()
	}
	return d, nil
}

func (d *dictionary) value(i uint64) (value []byte, ok bool) {
	c := cursor{data: d.data}
	switch size := uint64(d.leaf.ValueSize()); {
	case d.leaf.Type.V == format.Boolean:
		bit, ok := unpack(d.data, i, 1)
		return booleans[bit], ok
	case size == 0:
		c.take(uint64(d.starts[i]))
		value = c.prefixed()
	default:
		c.take(i * size)
		value = c.take(size)
	}
	return value, !c.bad
}

// spooledValue returns where a value lies in the spool.
func (d *dictionary) spooledValue(i uint64) (at int64, size int) {
	at = int64(d.starts[i]) + 4
	return at, int(int64(d.starts[i+1]) - at)
}

// A scratch is a file without a name for the large dictionaries of one row group.
type scratch struct {
	dir  string
	file *os.File // This is nil until it is needed.
	size int64
	err  error // The file could not be made or written.
}

func (s *scratch) Write(data []byte) (n int, _ error) {
	if s.file == nil {
		s.file, s.err = input.CreateNameless(s.dir)
	}
	if s.err == nil {
		n, s.err = s.file.WriteAt(data, s.size)
	}
	s.size += int64(n)
	return n, s.err
}

// explain tells a failure of the scratch file from damage to the input.
func (s *scratch) explain(err error) error {
	if s.err != nil {
		return fmt.Errorf("keeping a large dictionary on disk: %w", s.err)
	}
	return datatype.Damaged(err)
}

func (s *scratch) close() error {
	if s.file == nil {
		return nil
	}
	return s.file.Close()
}

// spoolDictionary copies a page of byte arrays to the scratch file, and notes where each starts.
func (s *scratch) spoolDictionary(p *page, raw io.Reader) (dictionary, error) {
	base := s.size
	r := bufio.NewReaderSize(io.TeeReader(io.LimitReader(raw, p.raw), s), input.WindowBytes)
	d := dictionary{count: uint64(p.count), starts: make([]uint32, 1, p.count+1)}
	for i := range p.count {
		prefix, err := r.Peek(4)
		if err != nil {
			return dictionary{}, err
		}
		size := 4 + min(le.Uint32(prefix), maxPageBytes)
		if _, err := r.Discard(int(size)); err != nil {
			return dictionary{}, err
		}
		d.starts = append(d.starts, d.starts[i]+size)
	}
	d.spool = io.NewSectionReader(s.file, base, s.size-base)
	// A gzip stream is checked against its sum only at its end.
	_, err := io.Copy(io.Discard, io.LimitReader(raw, 1))
	return d, err
}

var errNoSmallDictionary = errors.New("the chunk does not start with a small dictionary")

// dictionaryValues yields the byte arrays in the dictionary of one of a group's leaves, if
// that is small enough for them to be a column's categories. An error ends them.
func (g RowGroup) dictionaryValues(leaf int) iter.Seq2[[]byte, error] {
	return func(yield func([]byte, error) bool) {
		pages := g.pages(leaf)
		p, err := pages.next()
		if err != nil || p.PageType != format.DictionaryPage || max(p.raw, p.body.Size()) > notes.MaxCategoryBytes {
			yield(nil, errNoSmallDictionary)
			return
		}
		data, err := decompressWhole(nil, p.codec, p.body, p.raw)
		if err != nil {
			yield(nil, err)
			return
		}
		page := cursor{data: data}
		for range p.count {
			value := page.prefixed()
			if page.bad {
				yield(nil, errPageSize)
				return
			}
			if !yield(value, nil) {
				return
			}
		}
	}
}
