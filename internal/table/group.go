package table

import (
	"context"
	"fmt"
	"io"

	"github.com/parquet-go/parquet-go/encoding/thrift"
	"github.com/parquet-go/parquet-go/format"
)

// A columnChunk has the fields of Parquet's ColumnChunk that reading needs. The
// others are skipped: statistics may be as large as the values themselves.
type columnChunk struct {
	FilePath          string        `thrift:"1,optional"`
	MetaData          chunkMetadata `thrift:"3,optional"`
	EncryptedMetadata []byte        `thrift:"9,optional"`
}

type chunkMetadata struct {
	Type                 format.Type             `thrift:"1,required"`
	Codec                format.CompressionCodec `thrift:"4,required"`
	NumValues            int64                   `thrift:"5,required"`
	TotalCompressedSize  int64                   `thrift:"7,required"`
	DataPageOffset       int64                   `thrift:"9,required"`
	DictionaryPageOffset int64                   `thrift:"11,optional"`
}

// extent returns where the chunk lies in its file.
func (m *chunkMetadata) extent() span {
	at := m.DataPageOffset
	if d := m.DictionaryPageOffset; d > 0 && (d < at || at == 0) {
		at = d
	}
	return span{at, at + m.TotalCompressedSize}
}

// A rowGroup is one of a Parquet file's.
type rowGroup struct {
	handle   *handle
	footer   *footer
	rows     int64
	span     span          // These are its rows in the table, which eachGroup knows.
	chunks   []columnChunk // There is one for each of the footer's leaves.
	chunksAt int64         // This is where the footer lists all the chunks.
}

func (g rowGroup) pages(leaf int) pageWalk {
	return newPageWalk(g.handle, &g.chunks[leaf].MetaData, g.footer.leaves[leaf])
}

// eachExtent visits the bytes of each column chunk, whether the job uses it or not.
func (g rowGroup) eachExtent(visit func(span) error) error {
	t := g.footer.readerAt(g.chunksAt)
	return t.eachItem(func() error {
		var chunk columnChunk
		if err := t.decode(&chunk); err != nil {
			return damaged(err)
		}
		return visit(chunk.MetaData.extent())
	})
}

// nextGroup returns the next row group that has rows, or io.EOF.
func (f *footer) nextGroup() (rowGroup, error) {
	for f.groupsLeft > 0 {
		f.groupsLeft--
		g, allChunks, err := f.decodeGroup()
		switch {
		case err != nil:
			return g, damaged(err)
		case g.rows == 0:
			continue
		case g.rows < 0 || allChunks != f.allLeaves || allChunks == 0:
			return g, damaged("a row group does not fit the schema")
		}
		return g, g.check()
	}
	return rowGroup{}, io.EOF
}

func (f *footer) decodeGroup() (g rowGroup, allChunks int, err error) {
	g = rowGroup{handle: f.handle, footer: f, rows: -1, chunks: make([]columnChunk, 0, len(f.leaves))}
	t := f.groups
	decodeChunk := func() error {
		next := len(g.chunks)
		used := next < len(f.places) && f.places[next] == allChunks
		allChunks++
		if !used {
			return t.skip(thrift.STRUCT)
		}
		g.chunks = append(g.chunks, columnChunk{})
		return t.decode(&g.chunks[next])
	}
	err = t.eachField(func(id int16, kind thrift.Type) (err error) {
		switch id {
		case columnsField:
			g.chunksAt = t.offset()
			return t.eachItem(decodeChunk)
		case numRowsField:
			g.rows, err = t.ReadInt64()
			return err
		}
		return t.skip(kind)
	})
	return g, allChunks, err
}

func (g rowGroup) check() error {
	for i, leaf := range g.footer.leaves {
		switch chunk := &g.chunks[i]; {
		case chunk.FilePath != "":
			return fmt.Errorf("the rows are in another file, %.200q: name that one", chunk.FilePath)
		case len(chunk.EncryptedMetadata) > 0:
			return fmt.Errorf("column %q is encrypted, which is not supported: write a plain copy", leaf.Name)
		case chunk.MetaData.Type != leaf.Type.V || chunk.MetaData.NumValues < g.rows:
			return damaged(fmt.Sprintf("column %q does not fit its row group", leaf.Name))
		}
	}
	return nil
}

// eachGroup visits the row groups that have any of the rows. A text file has none.
func (f *file) eachGroup(ctx context.Context, rows span, visit func(rowGroup) error) error {
	if f.form != parquetForm || rows.shared(f.span()) == 0 {
		return nil
	}
	err := f.with(ctx, func(h *handle) error {
		foot, err := readFooter(h)
		for next := f.first; err == nil && next < min(rows.end, f.span().end); {
			var g rowGroup
			g, err = foot.nextGroup()
			g.span = span{next, next + g.rows}
			next = g.span.end
			if err == nil && rows.shared(g.span) > 0 {
				err = visit(g)
			}
		}
		return err
	})
	if err != nil {
		return f.fail(ctx, err)
	}
	return nil
}

// measureGroup works out, from its pages, the memory that reading a group takes.
func measureGroup(g rowGroup) error {
	f := g.handle.file
	var all chunkCost
	leaf := 0
	for _, column := range g.footer.columns {
		for range column.leaves {
			pages := g.pages(leaf)
			cost, err := pages.measure()
			if err == nil && pages.at > f.size {
				err = damaged("a column runs past the file's end")
			}
			if err != nil {
				return fmt.Errorf("column %q: %w", column.Name, err)
			}
			all.held += cost.held
			all.transient = max(all.transient, cost.transient)
			leaf++
		}
	}
	f.footprint = max(f.footprint, f.footerBytes+all.held+all.transient)
	return nil
}
