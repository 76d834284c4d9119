package pqfile

import (
	"bufio"
	"encoding/binary"
	"io"
	"maps"
	"slices"

	"github.com/parquet-go/parquet-go/encoding/thrift"
	"github.com/parquet-go/parquet-go/format"
)

const (
	magic      = "PAR1"
	copyBuffer = 64 << 10
)

// A File writes one Parquet file.
type File struct {
	out    *bufio.Writer
	offset int64
	meta   format.FileMetaData
}

// NewFile starts a file, whose groups must all have this schema.
func NewFile(out io.Writer, schema []Column) *File {
	// Hiding a file's ReadFrom makes copies go through our buffer, not a new one each.
	f := &File{out: bufio.NewWriterSize(struct{ io.Writer }{out}, copyBuffer), offset: int64(len(magic))}
	f.meta = format.FileMetaData{
		Version:   1,
		RowGroups: []format.RowGroup{},
		CreatedBy: "sluice",
		Schema:    []format.SchemaElement{{Name: "schema", NumChildren: thrift.New(int32(len(schema)))}},
	}
	for _, column := range schema {
		f.meta.Schema = append(f.meta.Schema, column...)
	}
	_, _ = f.out.WriteString(magic) // It only fills the buffer.
	return f
}

// Add writes the rows of g, if it has any, as a row group. It leaves g as it is,
// so g may take more rows and be added to another file, whose bytes are then the
// same as if this one had never been written.
func (f *File) Add(g *Group) error {
	if g.rows == 0 {
		return nil
	}
	group := format.RowGroup{NumRows: g.rows, FileOffset: f.offset, Ordinal: int16(len(f.meta.RowGroups))}
	for _, l := range g.leaves {
		chunk := l.chunk
		dictionary, err := g.dictionaryPage(l, &chunk)
		if err == nil {
			_, err = f.out.Write(dictionary)
		}
		if err != nil {
			return err
		}
		if dictionary != nil {
			chunk.DictionaryPageOffset = f.offset
		}
		chunk.DataPageOffset = f.offset + int64(len(dictionary))
		for _, page := range l.pages {
			spilled := io.NewSectionReader(g.spill, page.offset, page.size)
			if _, err := io.CopyN(f.out, spilled, page.size); err != nil {
				return err
			}
		}
		open, err := g.encodePage(l, &chunk)
		if err == nil {
			_, err = f.out.Write(open)
		}
		if err != nil {
			return err
		}
		f.offset += chunk.TotalCompressedSize
		group.Columns = append(group.Columns, format.ColumnChunk{MetaData: chunk})
		group.TotalByteSize += chunk.TotalUncompressedSize
		group.TotalCompressedSize += chunk.TotalCompressedSize
	}
	f.meta.RowGroups = append(f.meta.RowGroups, group)
	f.meta.NumRows += g.rows
	return nil
}

// Size is the number of bytes so far, and so where the footer would begin.
func (f *File) Size() int64 { return f.offset }

// FooterOf returns where the footer of a file of the given size begins, or -1.
func FooterOf(file io.ReaderAt, size int64) int64 {
	var length uint32
	end := size - int64(4+len(magic))
	if end < 0 || binary.Read(io.NewSectionReader(file, end, 4), le, &length) != nil {
		return -1
	}
	return end - int64(length)
}

// Close writes the footer.
func (f *File) Close(metadata map[string]string) error {
	for _, key := range slices.Sorted(maps.Keys(metadata)) {
		f.meta.KeyValueMetadata = append(f.meta.KeyValueMetadata, format.KeyValue{Key: key, Value: metadata[key]})
	}
	footer, err := thrift.Marshal(new(thrift.CompactProtocol), &f.meta)
	if err != nil {
		return err
	}
	footer = append(binary.LittleEndian.AppendUint32(footer, uint32(len(footer))), magic...)
	if _, err := f.out.Write(footer); err != nil {
		return err
	}
	return f.out.Flush()
}
