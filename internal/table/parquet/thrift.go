package parquet

import (
	"bufio"
	"errors"
	"fmt"
	"io"

	"github.com/parquet-go/parquet-go/encoding/thrift"

	"github.com/sluice/sluice/internal/table/core"
)

const (
	// maxMetadataBytes bounds the entries of a file's key-value metadata that are read.
	maxMetadataBytes = 128 << 20
	// maxStringBytes bounds any other string in a footer, such as a field's name.
	maxStringBytes = 1 << 20
	// structBytes covers a field of a schema, decoded, and its chunk in a row group.
	structBytes = 1 << 10
	// maxThriftDepth is several times what Parquet's structs need.
	maxThriftDepth = 32
)

var (
	errThrift        = errors.New("its metadata is not Parquet's")
	errLargeMetadata = fmt.Errorf("its metadata is over the limit of %d MiB", maxMetadataBytes>>20)
)

// A thriftReader decodes Parquet's metadata from a part of a file. Left to
// itself, the library allocates whatever size it reads, and recurses as deep as
// it is told.
type thriftReader struct {
	protocol
	section *io.SectionReader
	buf     *bufio.Reader
	open    []int32 // For each level of nesting, this counts the structs that have not ended.
}

// protocol gives the embedded field a name other than that of its method Reader.
type protocol = thrift.Reader

func newThriftReader(h io.ReaderAt, at, end int64) *thriftReader {
	section := io.NewSectionReader(h, at, end-at)
	buf := bufio.NewReaderSize(section, 1<<10)
	return &thriftReader{protocol: new(thrift.CompactProtocol).NewReader(buf), section: section, buf: buf}
}

// offset returns the place in the file of the next byte.
func (t *thriftReader) offset() int64 {
	_, start, _ := t.section.Outer()
	read, _ := t.section.Seek(0, io.SeekCurrent) // This cannot fail.
	return start + read - int64(t.buf.Buffered())
}

func (t *thriftReader) decode(v any) error {
	t.open = t.open[:0]
	return thrift.NewDecoder(t).Decode(v)
}

// eachField goes through a struct. visit must read or skip the field's value.
func (t *thriftReader) eachField(visit func(id int16, kind thrift.Type) error) error {
	for id := int16(0); ; {
		field, err := t.protocol.ReadField()
		if err != nil || field.Type == thrift.STOP {
			return err
		}
		if !field.Delta {
			id = 0
		}
		id += field.ID
		if err := visit(id, field.Type); err != nil {
			return err
		}
	}
}

// eachItem goes through a list of structs, however long. visit must read or skip one.
func (t *thriftReader) eachItem(visit func() error) error {
	list, err := t.protocol.ReadList()
	if err == nil && list.Size > 0 && list.Type != thrift.STRUCT {
		err = errThrift
	}
	for ; err == nil && list.Size > 0; list.Size-- {
		err = visit()
	}
	return err
}

// skip passes over a field of a file's or a row group's metadata.
func (t *thriftReader) skip(kind thrift.Type) (err error) {
	switch kind {
	case thrift.TRUE, thrift.FALSE:
	case thrift.I16, thrift.I32, thrift.I64:
		_, err = t.ReadInt64()
	case thrift.BINARY:
		_, err = t.skipBytes()
	case thrift.STRUCT:
		err = t.decode(new(struct{}))
	case thrift.LIST:
		err = t.eachItem(func() error { return t.skip(thrift.STRUCT) })
	default:
		err = errThrift
	}
	return err
}

// skipBytes passes over a string, and returns where it lies in the file.
func (t *thriftReader) skipBytes() (core.Span, error) {
	size, err := t.ReadLength()
	if err != nil {
		return core.Span{}, err
	}
	start := t.offset()
	if _, err := t.buf.Discard(size); err != nil {
		return core.Span{}, errThrift
	}
	return core.Span{First: start, End: t.offset()}, nil
}

func (t *thriftReader) enter(structs int32) error {
	t.open = append(t.open, structs)
	if len(t.open) > maxThriftDepth {
		return errThrift
	}
	return nil
}

func (t *thriftReader) ReadField() (thrift.Field, error) {
	f, err := t.protocol.ReadField()
	switch last := len(t.open) - 1; {
	case err != nil:
	case f.Type == thrift.MAP || f.Type == thrift.SET:
		err = errThrift
	case f.Type == thrift.STRUCT:
		err = t.enter(1)
	case f.Type == thrift.STOP && last >= 0:
		t.open[last]--
		if t.open[last] == 0 {
			t.open = t.open[:last]
		}
	}
	return f, err
}

// ReadList only ever starts a list that is skipped: no struct that is decoded has one.
func (t *thriftReader) ReadList() (thrift.List, error) {
	l, err := t.protocol.ReadList()
	switch {
	case err != nil || l.Size == 0:
		return l, err
	case l.Type == thrift.LIST || l.Type == thrift.MAP || l.Type == thrift.SET:
		return l, errThrift
	case l.Type == thrift.STRUCT:
		return l, t.enter(l.Size)
	}
	return l, nil
}

func (t *thriftReader) ReadBytes() ([]byte, error) {
	n, err := t.ReadLength()
	if err == nil && n > maxStringBytes {
		err = errThrift
	}
	if err != nil {
		return nil, err
	}
	b := make([]byte, n)
	_, err = io.ReadFull(t.buf, b)
	return b, err
}

func (t *thriftReader) ReadString() (string, error) {
	b, err := t.ReadBytes()
	return string(b), err
}
