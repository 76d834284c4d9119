package table

import (
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
)

// metadataCopies is how many times its size metadata takes while it is decoded.
const metadataCopies = 6

// errLongRow asks the Reader to make room for a row of over longRowBytes, and to read it again.
var errLongRow = errors.New("the row is long")

// damaged does not wrap its cause: that may be io.EOF, which a caller would take
// for the end of the rows.
func damaged(cause any) error {
	return fmt.Errorf("the file is damaged, cut short or not Parquet: %v", cause)
}

func surveyParquet(h *handle, s *Schema, o Options) error {
	f := h.file
	foot, err := findFooter(h)
	if err != nil {
		return err
	}
	f.footerAt = foot.start
	columnBytes, err := foot.measureColumns(s)
	if err != nil {
		return err
	}
	if foot.metadataBytes() > maxMetadataBytes {
		return errLargeMetadata
	}
	f.footerBytes = columnBytes + windowBytes
	f.footprint = f.footerBytes + metadataCopies*foot.metadataBytes()
	if err := o.check(f.footprint); err != nil {
		return err
	}
	if err := foot.readColumns(); err != nil {
		return err
	}
	metadata, err := foot.readMetadata()
	if err != nil {
		return err
	}
	if err := s.agree(f, foot.columns, metadata); err != nil {
		return err
	}
	f.source = func(h *handle) (source, error) { return openParquet(h, s) }
	return surveyGroups(foot, s, metadata)
}

// surveyGroups counts a file's rows, and adds what it says about its columns to their notes.
func surveyGroups(foot *footer, s *Schema, metadata map[string]string) error {
	f := foot.handle.file
	columns := slices.Clone(s.columns) // These are in the file's order.
	for i, at := range f.order {
		columns[at] = s.columns[i]
	}
	// An old job's columns had the notes of one file only: the first with the table's very types.
	if !f.options.Legacy || s.metadataFrom == f {
		if err := s.adopt(foot, columns, metadata); err != nil {
			return err
		}
	}
	for {
		g, err := foot.nextGroup()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		f.rows += g.rows
		s.addCategories(g, columns)
	}
}

// parquetSource reads the used leaves of a row group side by side.
type parquetSource struct {
	handle    *handle
	footer    *footer
	widenings []widening // for each column
	types     []*node    // These are the table's, for each column.
	rowLimit  int
	chunks    []chunkReader
	scratch   scratch
	left      int64 // rows in the current group
	at        int64
	buf       []byte
	cells     [][]byte
}

func openParquet(h *handle, s *Schema) (source, error) {
	foot, err := readFooter(h)
	if err != nil {
		return nil, err
	}
	if len(foot.columns) != len(s.columns) {
		return nil, errChanged
	}
	p := &parquetSource{
		handle: h, footer: foot, scratch: scratch{dir: h.file.options.SpoolDir},
		widenings: make([]widening, len(s.columns)), types: make([]*node, len(s.columns)), rowLimit: longRowBytes,
	}
	if h.file.options.AnySize {
		p.rowLimit = math.MaxInt
	} else if h.longRows {
		p.rowLimit = MaxRowBytes
	}
	for i, c := range s.columns {
		if order := h.file.order; order != nil {
			i = order[i]
		}
		if !alike(foot.columns[i], c.node) {
			return nil, errChanged
		}
		p.widenings[i] = newWidening(foot.columns[i], c.node)
		p.types[i] = c.node
	}
	return p, nil
}

// Close releases the scratch file.
func (p *parquetSource) Close() error { return p.scratch.close() }

func (p *parquetSource) startGroup() error {
	for i := range p.chunks {
		if c := &p.chunks[i]; c.left > 0 {
			return damaged(fmt.Sprintf("after row %d, column %q has more rows than its row group", p.at, c.pages.leaf.Name))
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

func (p *parquetSource) skip(rows int64) (err error) {
	for err == nil && p.at < rows {
		switch {
		case p.left == 0:
			err = p.startGroup()
		case p.at+p.left <= rows:
			p.at, p.left = p.at+p.left, 0
		default:
			err = p.readCells()
		}
	}
	return err
}

func (p *parquetSource) next() (Row, error) {
	if err := p.readCells(); err != nil {
		return Row{}, err
	}
	o := &p.handle.file.options
	var fault error
	var keys int
	for at, cell := range p.cells {
		if cell != nil {
			keys += p.types[at].keyBytes(cell)
			continue
		}
		name := p.footer.columns[at].Name
		fault = fmt.Errorf("at column %q, %w", name, errTooLarge)
		// The output would have to make up a value in the cell's place.
		if !p.types[at].optional() && o.keeps(name) && !o.Legacy {
			const advice = "or leave the column out with --keep, since it allows no null in the cell's place"
			return Row{}, fmt.Errorf("row %d: %w, %s", p.at, fault, advice)
		}
	}
	row := newRow(p.cells, p.at, fault)
	// A job allows 16 times a row's size for writing it, and growing a text takes 4 times its length.
	row.bytes += keys / 4
	clear(p.cells)
	return row, nil
}

// readCells reads the next row into p.cells. A cell that takes it over the limit is nil.
func (p *parquetSource) readCells() (err error) {
	if p.left == 0 {
		if err := p.startGroup(); err != nil {
			return err
		}
	}
	p.left--
	p.at++

	p.buf, p.cells = p.buf[:0], p.cells[:0]
	chunks := p.chunks
	for at, n := range p.footer.columns {
		start := len(p.buf)
		for i := range n.leaves {
			p.buf, err = chunks[i].appendRow(p.buf)
			if err != nil {
				return fmt.Errorf("row %d, column %q: %w", p.at, n.Name, p.scratch.blame(err))
			}
		}
		chunks = chunks[n.leaves:]
		p.buf = p.widenings[at].apply(p.buf, start, p.rowLimit)
		cell := p.buf[start:]
		if len(p.buf) > p.rowLimit {
			if p.rowLimit == longRowBytes {
				return errLongRow
			}
			p.buf = p.buf[:start]
			cell = nil
		}
		p.cells = append(p.cells, cell)
	}
	return nil
}
