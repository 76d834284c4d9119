package parquet

import (
	"errors"
	"fmt"
	"math"

	"github.com/sluice/sluice/internal/table/core"
	"github.com/sluice/sluice/internal/table/datatype"
	"github.com/sluice/sluice/internal/table/input"
)

// ErrLongRow asks the Reader to make room for a row of over datatype.LongRowBytes, and to read it again.
var ErrLongRow = errors.New("the row is long")

// rowReader reads the used leaves of a row group side by side.
type rowReader struct {
	handle    *input.Handle
	footer    *footer
	widenings []datatype.Widening // There is one for each column.
	types     []*datatype.Node    // These are the table's, for each column.
	rowLimit  int
	chunks    []chunkReader
	scratch   scratch
	left      int64 // The current row group has so many rows left.
	at        int64
	buf       []byte
	cells     [][]byte
}

// newRowReader opens a file of a table whose columns have the given types.
func newRowReader(h *input.Handle, types []*datatype.Node) (input.RowReader, error) {
	foot, err := readFooter(h)
	if err != nil {
		return nil, err
	}
	if len(foot.columns) != len(types) {
		return nil, core.ErrChanged
	}
	p := &rowReader{
		handle:    h,
		footer:    foot,
		scratch:   scratch{dir: h.File.Options.SpoolDir},
		widenings: make([]datatype.Widening, len(types)),
		types:     make([]*datatype.Node, len(types)),
		rowLimit:  datatype.LongRowBytes,
	}
	if h.File.Options.AnySize {
		p.rowLimit = math.MaxInt
	} else if h.LongRows {
		p.rowLimit = core.MaxRowBytes
	}
	for i, wanted := range types {
		if order := h.File.Order; order != nil {
			i = order[i]
		}
		if !datatype.Compatible(foot.columns[i], wanted) {
			return nil, core.ErrChanged
		}
		p.widenings[i] = datatype.NewWidening(foot.columns[i], wanted)
		p.types[i] = wanted
	}
	return p, nil
}

// Close releases the scratch file.
func (p *rowReader) Close() error { return p.scratch.close() }

func (p *rowReader) startGroup() error {
	for i := range p.chunks {
		if c := &p.chunks[i]; c.left > 0 {
			const tooLong = "after row %d, column %q has more rows than its row group"
			return datatype.Damaged(fmt.Sprintf(tooLong, p.at, c.pages.leaf.Name))
		}
	}
	p.chunks = nil
	p.scratch.size = 0
	g, err := p.footer.nextGroup()
	if err != nil {
		return err
	}
	p.left = g.rows
	p.chunks = make([]chunkReader, len(g.chunks))
	for i := range p.chunks {
		p.chunks[i] = chunkReader{pages: g.pages(i), scratch: &p.scratch, rowLimit: p.rowLimit}
	}
	return nil
}

// Skip passes over the first rows.
func (p *rowReader) Skip(rows int64) (err error) {
	for err == nil && p.at < rows {
		switch {
		case p.left == 0:
			err = p.startGroup()
		case p.at+p.left <= rows:
			p.at += p.left
			p.left = 0
		default:
			err = p.readCells()
		}
	}
	return err
}

// Next returns the next row, or io.EOF.
func (p *rowReader) Next() (core.Row, error) {
	if err := p.readCells(); err != nil {
		return core.Row{}, err
	}
	o := &p.handle.File.Options
	var fault error
	var keys int
	for at, cell := range p.cells {
		if cell != nil {
			keys += p.types[at].KeyBytes(cell)
			continue
		}
		name := p.footer.columns[at].Name
		fault = fmt.Errorf("at column %q, %w", name, core.ErrTooLarge)
		// The output would have to make up a value in the cell's place.
		if !p.types[at].Optional() && o.Keeps(name) && !o.Legacy {
			const advice = "or leave the column out with --keep, since it allows no null in the cell's place"
			return core.Row{}, fmt.Errorf("row %d: %w, %s", p.at, fault, advice)
		}
	}
	row := core.NewRow(p.cells, p.at, fault)
	// A job allows 16 times a row's size for writing it, and growing a text takes 4 times its length.
	core.AddToSize(&row, keys/4)
	clear(p.cells)
	return row, nil
}

// readCells reads the next row into p.cells. A cell that takes it over the limit is nil.
func (p *rowReader) readCells() (err error) {
	if p.left == 0 {
		if err := p.startGroup(); err != nil {
			return err
		}
	}
	p.left--
	p.at++

	p.buf = p.buf[:0]
	p.cells = p.cells[:0]
	chunks := p.chunks
	for at, n := range p.footer.columns {
		start := len(p.buf)
		for i := range n.LeafCount {
			p.buf, err = chunks[i].appendRow(p.buf)
			if err != nil {
				return fmt.Errorf("row %d, column %q: %w", p.at, n.Name, p.scratch.explain(err))
			}
		}
		chunks = chunks[n.LeafCount:]
		p.buf = p.widenings[at].Apply(p.buf, start, p.rowLimit)
		cell := p.buf[start:]
		if len(p.buf) > p.rowLimit {
			if p.rowLimit == datatype.LongRowBytes {
				return ErrLongRow
			}
			p.buf = p.buf[:start]
			cell = nil
		}
		p.cells = append(p.cells, cell)
	}
	return nil
}
