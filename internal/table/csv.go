package table

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
)

// csvSource reads the rows under a CSV file's header.
type csvSource struct {
	w       *window
	header  *header // nil if the file is empty
	record  record
	columns int
}

func openCSV(h *handle, want []string) (*csvSource, error) {
	w, err := openText(h)
	if err != nil {
		return nil, err
	}
	c := &csvSource{w: w}
	for {
		// The sample must reach past a long header, or a long run of blank rows.
		if _, _, ok := lineEnd(bytes.TrimSpace(w.data), w.eof); ok || w.full() {
			break
		}
		if err := w.fill(); err != nil {
			return nil, err
		}
	}
	if c.header = findHeader(c.w.data, c.w.eof, want); c.header == nil {
		return c, nil
	}
	c.w.line += countBreaks(c.w.data[:c.header.offset])
	c.w.data = c.w.data[c.header.offset:]
	err = c.record.parse(c.w.data, c.header.dialect, c.w.eof, false)
	switch {
	case errors.Is(err, errMore) && c.record.lines > 1:
		err = errUnclosed
	case errors.Is(err, errMore):
		err = errTooLarge
	case err == nil:
		err = c.w.checkText(c.w.data[:c.record.size])
	}
	if err != nil {
		return nil, fmt.Errorf("line %d, the header: %w", c.w.line, err)
	}
	c.consume()
	return c, nil
}

func surveyCSV(h *handle, s *Schema, o Options) error {
	f := h.file
	c, err := openCSV(h, o.Want)
	if err != nil {
		return err
	}
	if c.header != nil && s.first == "" {
		s.hint = fmt.Sprintf(" (taking line %d as the header: remove it if it is not)", c.w.line-c.record.lines)
	}
	columns := 0
	f.source = func(h *handle) (source, error) {
		c, err := openCSV(h, o.Want)
		if err != nil {
			return nil, err
		}
		c.columns = columns
		return c, nil
	}
	for {
		_, _, err := c.scan()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return err
		}
		f.rows, columns = f.rows+1, max(columns, c.record.width())
	}
	f.footprint = c.w.footprint() + int64(cap(c.record.cells))*64
	if c.header == nil {
		return nil
	}
	// Trailing delimiters make columns with neither a name nor a value.
	columns = max(c.header.width, min(columns, len(c.header.names)))
	var nodes []*node
	for _, name := range uniqueNames(c.header.names[:columns]) {
		nodes = append(nodes, stringNode(name))
	}
	return s.agree(f, nodes, nil)
}

func (c *csvSource) consume() {
	c.w.data = c.w.data[c.record.size:]
	c.w.line += c.record.lines
}

// scan moves c.record to the next row, which starts on line. A fault spoils
// that row only; err ends the file.
func (c *csvSource) scan() (line int64, fault, err error) {
	w, r := c.w, &c.record
	for c.header != nil && (len(w.data) > 0 || !w.eof) {
		line, fault = w.line, r.parse(w.data, c.header.dialect, w.eof, false)
		switch {
		case errors.Is(fault, errMore) && !w.full():
			if err := w.fill(); err != nil {
				return 0, nil, err
			}
			continue
		case errors.Is(fault, errMore) && r.lines > 1:
			// Where the next row starts is unknowable, so no later row can be trusted.
			return 0, nil, fmt.Errorf("line %d: a quoted cell runs past the row limit of %d MiB: close its quote, or shorten it", line, MaxRowBytes>>20)
		case fault != nil:
		case r.blank():
			c.consume()
			continue
		case r.size > MaxRowBytes+1:
			c.consume()
			r.cells = r.cells[:0]
			return line, errTooLarge, nil
		case r.lines == 1 || c.countFault() == nil:
			c.consume()
			return line, c.countFault(), nil
		default:
			fault = fmt.Errorf("a quote seems not to be closed: read on to line %d, %w", line+r.lines-1, c.countFault())
		}
		fault, err = c.scanBroken(fault)
		return line, fault, err
	}
	return 0, nil, io.EOF
}

// scanBroken takes just the first line of a record whose quotes make no sense,
// so that the rows after it are not swallowed.
func (c *csvSource) scanBroken(fault error) (_, err error) {
	text, err := c.w.nextLine()
	if errors.Is(err, errTooLarge) {
		c.record.cells, c.record.size = c.record.cells[:0], 0
		return errTooLarge, nil
	} else if err != nil {
		return nil, err
	}
	// Tab-separated files are often written with no quoting at all.
	if c.record.parse(text, c.header.dialect, true, true) == nil && c.header.delimiter == '\t' && c.countFault() == nil {
		return nil, nil
	}
	return fault, nil
}

func (c *csvSource) countFault() error {
	cells := len(c.record.cells)
	switch {
	case c.header.holds(cells, c.record.width()):
		return nil
	case cells < c.header.width:
		return fmt.Errorf("the row has %d of the header's %d cells: add the missing ones, or quote a cell that holds a line break", cells, c.header.width)
	}
	return fmt.Errorf("the row has %d cells but the header has %d: quote a cell that holds %q", cells, len(c.header.names), c.header.delimiter)
}

func (c *csvSource) skip(rows int64) (err error) {
	for ; err == nil && rows > 0; rows-- {
		_, _, err = c.scan()
	}
	return err
}

func (c *csvSource) next() (Row, error) {
	line, fault, err := c.scan()
	if err != nil {
		return Row{}, err
	}
	cells := c.record.cells
	for len(cells) < c.columns {
		cells = append(cells, nil)
	}
	if width := c.record.width(); fault != nil && width > c.columns {
		fault = quoting(fault, "the cells left over read", bytes.Join(cells[c.columns:width], []byte{c.header.delimiter}))
	}
	cells = cells[:c.columns]
	if fault == nil && slices.EqualFunc(cells, c.header.names[:c.columns], isName) && c.columns > 1 {
		fault = errRepeatedHeader
	}
	for i, cell := range cells {
		if err := c.w.checkText(cell); err != nil {
			cells[i], fault = bytes.ToValidUTF8(cell, replacement), cmp.Or(fault, fmt.Errorf("cell %d: %w", i+1, err))
		}
	}
	return newRow(cells, line, fault), nil
}

var errRepeatedHeader = errors.New("the row repeats the header, as when files are joined: remove it, or pass the files separately")

func isName(cell []byte, name string) bool { return string(bytes.TrimPrefix(cell, bom)) == name }
