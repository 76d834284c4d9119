package table

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/parquet-go/parquet-go/format"
)

// damaged does not wrap its cause: that may be io.EOF, which a caller would take
// for the end of the rows.
func damaged(cause any) error {
	return fmt.Errorf("the file is damaged, cut short or not Parquet: %v", cause)
}

func surveyParquet(h *handle, s *Schema, o Options) error {
	f := h.file
	foot, err := readFooter(h, f.info.Size())
	if err != nil {
		return err
	}
	if err := s.agree(f, foot.columns, foot.metadata); err != nil {
		return err
	}
	f.footerAt = foot.start
	f.source = func(h *handle) (source, error) { return openParquet(h, s) }
	for f.footprint = foot.footprint + windowBytes; ; {
		g, err := foot.nextGroup()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		f.rows += g.NumRows
	}
}

// A rowGroup is one of a file's, and its place in the table.
type rowGroup struct {
	*format.RowGroup
	handle *handle
	footer *footer
	span   span
}

// extents returns where each column chunk lies in the file, in bytes, whether the job uses it or not.
func (g rowGroup) extents() []span {
	var extents []span
	for i, leaf := range g.footer.leaves {
		pages := newPageWalk(g.handle, &g.Columns[i].MetaData, leaf)
		extents = append(extents, span{pages.at, pages.end})
	}
	return extents
}

// eachGroup visits the row groups that have any of the rows. A text file has none.
func (f *file) eachGroup(ctx context.Context, rows span, visit func(rowGroup) error) error {
	if f.form != parquetForm || rows.shared(f.span()) == 0 {
		return nil
	}
	err := f.with(ctx, func(h *handle) (err error) {
		g := rowGroup{handle: h, span: span{end: f.first}}
		g.footer, err = readFooter(h, f.info.Size())
		for err == nil && g.span.end < min(rows.end, f.span().end) {
			if g.RowGroup, err = g.footer.nextGroup(); err != nil {
				return err
			}
			if g.span = (span{g.span.end, g.span.end + g.NumRows}); rows.shared(g.span) > 0 {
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

// measureGroup works out, from its page headers, the memory that reading a group takes.
func measureGroup(g rowGroup) error {
	f := g.handle.file
	held, transient := g.footer.footprint+windowBytes+g.footer.groups.spent, int64(0)
	for i, leaf := range g.footer.leaves {
		chunk := &g.Columns[i].MetaData
		pages := newPageWalk(g.handle, chunk, leaf)
		more, moment, err := pages.measure()
		if err == nil && pages.end > f.info.Size() {
			err = damaged("a column runs past the file's end")
		}
		if err != nil {
			return fmt.Errorf("column %q: %w", strings.Join(chunk.PathInSchema, "."), err)
		}
		held, transient = held+more, max(transient, moment)
	}
	f.footprint = max(f.footprint, held+transient)
	return nil
}

// parquetSource reads a row group's leaves side by side.
type parquetSource struct {
	handle    *handle
	footer    *footer
	widenings []widening // for each column
	chunks    []chunkReader
	left      int64 // rows in the current group
	at        int64
	buf       []byte
	cells     [][]byte
}

func openParquet(h *handle, s *Schema) (source, error) {
	foot, err := readFooter(h, h.file.info.Size())
	if err != nil {
		return nil, err
	}
	if len(foot.columns) != len(s.columns) {
		return nil, errChanged
	}
	p := &parquetSource{handle: h, footer: foot, widenings: make([]widening, len(s.columns))}
	for i, c := range s.columns {
		if order := h.file.order; order != nil {
			i = order[i]
		}
		if !alike(foot.columns[i], c.node) {
			return nil, errChanged
		}
		p.widenings[i] = newWidening(foot.columns[i], c.node)
	}
	return p, nil
}

func (p *parquetSource) startGroup() error {
	for i := range p.chunks {
		if c := &p.chunks[i]; c.left > 0 {
			return damaged(fmt.Sprintf("after row %d, column %q has more rows than its row group", p.at, c.pages.leaf.Name))
		}
	}
	p.chunks = nil
	g, err := p.footer.nextGroup()
	if err != nil {
		return err
	}
	p.left, p.chunks = g.NumRows, make([]chunkReader, len(g.Columns))
	for i, leaf := range p.footer.leaves {
		p.chunks[i].pages, p.chunks[i].rowLimit = newPageWalk(p.handle, &g.Columns[i].MetaData, leaf), p.handle.file.rowLimit
	}
	return nil
}

func (p *parquetSource) skip(rows int64) (err error) {
	for err == nil && p.at < rows {
		switch {
		case p.left == 0:
			err = p.startGroup()
		case p.at+p.left <= rows:
			p.at, p.left = p.at+p.left, 0
		default:
			_, err = p.next()
		}
	}
	return err
}

func (p *parquetSource) next() (row Row, err error) {
	if p.left == 0 {
		if err := p.startGroup(); err != nil {
			return Row{}, err
		}
	}
	p.left--
	p.at++

	var rowErr error
	p.buf, p.cells = p.buf[:0], p.cells[:0]
	chunks := p.chunks
	for at, n := range p.footer.columns {
		start := len(p.buf)
		for i := range n.leaves {
			if p.buf, err = chunks[i].appendRow(p.buf); err != nil {
				return Row{}, fmt.Errorf("row %d, column %q: %w", p.at, n.Name, damaged(err))
			}
		}
		chunks = chunks[n.leaves:]
		p.buf = p.widenings[at].apply(p.buf, start)
		cell := p.buf[start:]
		if len(p.buf) > p.handle.file.rowLimit {
			p.buf, cell, rowErr = p.buf[:start], nil, fmt.Errorf("at column %q, %w", n.Name, errTooLarge)
		}
		p.cells = append(p.cells, cell)
	}
	row = newRow(p.cells, p.at, rowErr)
	if clear(p.cells); cap(p.buf) > windowBytes {
		p.buf = nil
	}
	return row, nil
}
