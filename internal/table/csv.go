package table

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode"

	"github.com/sluice/sluice/internal/excerpt"
)

// csvSource reads the rows under a CSV file's header.
type csvSource struct {
	w       *window
	options Options
	header  *header // It is nil if the file is empty.
	used    []bool  // For each name in the header, it says whether the job reads or keeps that column.
	columns int     // Only the first so many names are columns.
	// mostCells, if set, is how many cells a row may have, blank ones included.
	mostCells int
	leading   int // So many names come before the first that is not kept.

	// These describe the last record.
	record record
	text   []byte // It is valid until the window next moves.
	broken error  // It says why the record's quotes make no sense, so that only its first line was taken.

	quotes      bool // A quote has opened a cell.
	backslashes bool // The text since then has what could be an escape.
}

var errRunsOn = fmt.Errorf("a quoted cell runs past the row limit of %d MiB: shorten or %s", MaxRowBytes>>20, quoteAdvice)

// openCSV returns a source that is past the header. A fault is the reason why the header cannot be read.
func openCSV(h *handle, o Options, q quoting) (c *csvSource, fault, err error) {
	w, err := openText(h)
	if err != nil {
		return nil, nil, err
	}
	for {
		// The sample must reach past a long header, or a long run of blank rows.
		if _, _, ok := lineEnd(bytes.TrimSpace(w.data), w.eof); ok || w.full() {
			break
		}
		if err := w.fill(); err != nil {
			return nil, nil, err
		}
	}
	c = &csvSource{w: w, options: o, header: findHeader(w.data, w.eof, o, q)}
	if c.header == nil {
		return c, nil, nil
	}
	w.line += countBreaks(w.data[:c.header.offset])
	w.data = w.data[c.header.offset:]
	fault = c.record.parse(w.data, c.header.dialect, w.eof)
	switch {
	case errors.Is(fault, errMore) && c.record.lines > 1:
		fault = errUnclosed
	case errors.Is(fault, errMore):
		fault = errTooLarge
	case fault == nil:
		fault = w.checkText(w.data[:c.record.size])
	}
	if fault != nil {
		return nil, fmt.Errorf("line %d, the header: %w", w.line, fault), nil
	}
	c.header.line = w.line
	extension, _ := splitName(h.file.path)
	namedTSV := extension == ".tsv" || strings.EqualFold(o.Format, "tsv")
	c.header.tabbed = c.header.delimiter == '\t' || c.header.delimiter == '\n' && namedTSV && !o.Legacy
	c.consume()
	// Python before 3.13 does not quote a cell for a carriage return, unless its lines end in one.
	c.header.crIsText = !o.Legacy && bytes.HasSuffix(c.text, []byte("\n"))
	for i, name := range uniqueNames(c.header.names) {
		c.used = append(c.used, o.uses(name))
		if c.leading == i && o.keeps(name) {
			c.leading++
		}
	}
	return c, nil, nil
}

func surveyCSV(h *handle, s *Schema, o Options) error {
	found, err := chooseReading(h, o)
	if err != nil {
		return err
	}
	f := h.file
	f.rows = found.rows
	f.blank = found.blank
	f.recut = found.recut
	f.footprint = found.footprint
	f.source = func(h *handle) (source, error) {
		c, fault, err := openCSV(h, o, found.quoting)
		if fault != nil || err != nil {
			return nil, cmp.Or(err, fault)
		}
		c.columns = found.columns
		if !o.Legacy {
			c.mostCells = found.fewestCells
		}
		return c, nil
	}
	if found.header == nil {
		return nil
	}
	f.blank += found.header.titles
	if s.first == "" {
		s.hint = fmt.Sprintf(" (taking line %d as the header: remove it if it is a title, or add a header if there is none)",
			found.header.line)
		s.secretNames = slices.ContainsFunc(found.header.names, looksLikeCell)
	}
	var nodes []*node
	for _, name := range uniqueNames(found.header.names[:found.columns]) {
		if o.uses(name) {
			nodes = append(nodes, stringNode(name))
		} else {
			s.leaveOut(name)
		}
	}
	return s.agree(f, nodes, nil)
}

func (c *csvSource) consume() {
	c.setText(c.w.data[:c.record.size])
	c.w.data = c.w.data[c.record.size:]
	c.w.line += c.record.lines
}

func (c *csvSource) setText(text []byte) {
	c.text = text
	c.quotes = c.quotes || c.record.quoted > 0
	if c.quotes && !c.backslashes {
		c.backslashes = bytes.Contains(text, []byte(`\"`)) || bytes.Contains(text, []byte(`\\`))
	}
}

// errBlank is the fault of a record that is no row.
var errBlank = errors.New("the row is blank")

// scanRow is scan without the blank records.
func (c *csvSource) scanRow() (line int64, fault, err error) {
	for {
		line, fault, err = c.scan()
		if !errors.Is(fault, errBlank) {
			return line, fault, err
		}
	}
}

// scan moves c.record to the next record, which starts on line. A fault spoils
// that record only; err ends the file.
func (c *csvSource) scan() (line int64, fault, err error) {
	w, r := c.w, &c.record
	c.broken = nil
	for c.header != nil && (len(w.data) > 0 || !w.eof) {
		line = w.line
		fault = c.parse()
		switch {
		case errors.Is(fault, errMore) && (c.dropUnused() || !w.full()):
			if err := w.fill(); err != nil {
				return 0, nil, err
			}
			continue
		case errors.Is(fault, errMore) && r.lines > 1:
			// Where the next row starts is unknowable, so no later row can be trusted.
			return 0, nil, fmt.Errorf("line %d: %w", line, errRunsOn)
		case fault != nil:
		case r.blank():
			c.consume()
			return line, errBlank, nil
		case r.size > MaxRowBytes+1:
			c.consume()
			r.cells = r.cells[:0]
			return line, errTooLarge, nil
		case r.lines == 1 || c.countFault() == nil || c.isOneRow():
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

// parse reads the record at the start of the window.
func (c *csvSource) parse() error {
	d := c.header.dialect
	fault := c.record.parse(c.w.data, d, c.w.eof)
	if d.crIsText && !c.header.tabbed && c.record.lines == 1 && c.record.width() > len(c.header.names) {
		// The line is several rows if the file mixes line endings. Cells joined by tabs could hold all of it.
		d.crIsText = false
		return c.record.parse(c.w.data, d, c.w.eof)
	}
	return fault
}

// dropUnused makes room in a window that one line has filled, if it ends in a cell that the
// job does not use. It reports whether it did.
func (c *csvSource) dropUnused() bool {
	w, r := c.w, &c.record
	if len(w.data) < len(w.buf) || r.lines > 1 {
		return false
	}
	column := len(r.cells)
	cell := w.data[r.lastCell:]
	if r.size > 0 {
		column-- // The parser took the end of the window for that of the cell.
	}
	if column >= len(c.used) || c.used[column] {
		return false
	}
	// The cell may have ended already: at a tab if its quote turns out to be text, or at R's \".
	if c.header.delimiter == '\t' && bytes.IndexByte(cell, '\t') >= 0 ||
		c.header.quoting == rQuoting && bytes.Count(cell, quote) > 1 {
		return false
	}
	// A cut from one letter or digit to another splits no escape, and leaves the cell with something in it.
	isPlain := func(c rune) bool { return unicode.IsLetter(c) || unicode.IsDigit(c) }
	first := bytes.IndexFunc(cell, isPlain)
	last := bytes.LastIndexFunc(cell, isPlain)
	if last-first < windowBytes/4 {
		return false
	}
	c.setText(cell)
	kept := copy(cell[first+1:], cell[last:])
	w.data = w.data[:r.lastCell+first+1+kept]
	return true
}

// isOneRow reports whether no later line of a record could be a row by itself.
func (c *csvSource) isOneRow() bool {
	text := c.w.data[:c.record.size]
	_, second, _ := lineEnd(text, true)
	for line := range splitLines(text[second:]) {
		if bytes.Count(line, []byte{c.header.delimiter})+1 >= c.header.width {
			return false
		}
	}
	return !c.options.Legacy
}

// isRecut reports whether Options.Legacy may end the last record sooner: at a lone carriage
// return, or after the first line of a row that does not fit.
func (c *csvSource) isRecut(fault error) bool {
	returns := bytes.Count(c.text, []byte("\r"))
	return fault != nil && c.record.lines > 1 || returns > 0 && returns > bytes.Count(c.text, []byte("\r\n"))
}

// scanBroken takes just the first line of a record whose quotes make no sense,
// so that the rows after it are not swallowed.
func (c *csvSource) scanBroken(fault error) (_, err error) {
	if c.record.quoted > 0 {
		c.broken = fault
	}
	d := c.header.dialect
	text, err := c.w.nextLine(d.crIsText)
	c.setText(text)
	if errors.Is(err, errTooLarge) {
		c.record = record{cells: c.record.cells[:0]}
		return errTooLarge, nil
	} else if err != nil {
		return nil, err
	}
	d.quoting = noQuoting
	fits := c.record.parse(text, d, true) == nil && c.countFault() == nil
	// Tab-separated files are often written with no quoting at all.
	if fits && c.header.tabbed && c.options.Quotes == "" {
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
		return fmt.Errorf("the row has %d of the header's %d cells: add the missing ones, "+
			"or quote the cell if a line break has cut it from the row above or below", cells, c.header.width)
	}
	return c.tooManyCells()
}

func (c *csvSource) tooManyCells() error {
	return fmt.Errorf("the row has %d cells but the header has %d: quote a cell that holds %q",
		len(c.record.cells), len(c.header.names), c.header.delimiter)
}

func (c *csvSource) skip(rows int64) (err error) {
	for ; err == nil && rows > 0; rows-- {
		_, _, err = c.scanRow()
	}
	return err
}

func (c *csvSource) next() (Row, error) {
	line, fault, err := c.scanRow()
	if err != nil {
		return Row{}, err
	}
	cells := c.record.cells
	// A blank cell too many, which other rows lack, may have been pushed there by a delimiter in an earlier one.
	if fault == nil && c.mostCells > 0 && len(cells) > c.mostCells {
		fault = c.tooManyCells()
	}
	for len(cells) < c.columns {
		cells = append(cells, nil)
	}
	if width := c.record.width(); fault != nil && width > c.columns {
		fault = excerpt.Add(fault, bytes.Join(cells[c.columns:width], []byte{c.header.delimiter}))
	}
	cells = cells[:c.columns]
	if fault != nil {
		clear(cells[c.safeCells():])
	}
	if fault == nil && slices.EqualFunc(cells, c.header.names[:c.columns], isName) && c.columns > 1 {
		fault = errRepeatedHeader
	}
	used := cells[:0]
	for i, cell := range cells {
		if !c.used[i] {
			continue
		}
		if err := c.w.checkText(cell); err != nil {
			cell = bytes.ToValidUTF8(cell, replacement)
			fault = cmp.Or(fault, fmt.Errorf("cell %d: %w", i+1, err))
		}
		used = append(used, cell)
	}
	return newRow(used, line, fault), nil
}

// safeCells returns how many cells of a row that does not fit cannot hold the text of a column
// that is not kept. A delimiter pushes such text to the right, and a line break into a short row.
func (c *csvSource) safeCells() int {
	switch {
	case c.leading >= c.columns || c.options.Legacy:
		return c.columns
	case len(c.record.cells) < c.header.width && c.broken == nil:
		return 0
	}
	return c.leading
}

var errRepeatedHeader = errors.New("the row repeats the header, as when files are joined: remove it, or pass the files separately")

func isName(cell []byte, name string) bool { return string(bytes.TrimPrefix(cell, bom)) == name }
