package csv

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
	"github.com/sluice/sluice/internal/table/core"
	"github.com/sluice/sluice/internal/table/input"
	"github.com/sluice/sluice/internal/table/rawjson"
)

// rowReader reads the rows under a CSV file's header.
type rowReader struct {
	w       *input.Window
	options core.Options
	header  *header // It is nil if the file is empty.
	used    []bool  // For each name in the header, it says whether the job reads or keeps that column.
	columns int     // Only the first so many names are columns.
	// maxCells, if set, is how many cells a row may have, blank ones included.
	maxCells    int
	leadingKept int // So many names come before the first that is not kept.

	// These describe the last record.
	record     record
	text       []byte // It is valid until the window next moves.
	quoteFault error  // It says why the record's quotes make no sense, so that only its first line was taken.

	quotes      bool // A quote has opened a cell.
	backslashes bool // The text since then has what could be an escape.
}

var errRunsOn = fmt.Errorf("a quoted cell runs past the row limit of %d MiB: shorten or %s",
	core.MaxRowBytes>>20, quoteAdvice)

// newRowReader returns a reader that is past the header. A fault is the reason why the header cannot be read.
func newRowReader(h *input.Handle, o core.Options, q quoting) (c *rowReader, fault, err error) {
	w, err := input.OpenText(h)
	if err != nil {
		return nil, nil, err
	}
	for {
		// The sample must reach past a long header, or a long run of blank rows.
		if _, _, ok := input.LineEnd(bytes.TrimSpace(w.Data), w.Eof); ok || w.Full() {
			break
		}
		if err := w.Fill(); err != nil {
			return nil, nil, err
		}
	}
	c = &rowReader{w: w, options: o, header: findHeader(w.Data, w.Eof, o, q)}
	if c.header == nil {
		return c, nil, nil
	}
	w.Line += countBreaks(w.Data[:c.header.offset])
	w.Data = w.Data[c.header.offset:]
	fault = c.record.parse(w.Data, c.header.dialect, w.Eof)
	switch {
	case errors.Is(fault, errMore) && c.record.lines > 1:
		fault = errUnclosed
	case errors.Is(fault, errMore):
		fault = core.ErrTooLarge
	case fault == nil:
		fault = w.CheckText(w.Data[:c.record.size])
	}
	if fault != nil {
		return nil, fmt.Errorf("line %d, the header: %w", w.Line, fault), nil
	}
	c.header.line = w.Line
	extension, _ := input.SplitName(h.File.Path)
	namedTSV := extension == ".tsv" || strings.EqualFold(o.Format, "tsv")
	c.header.tabbed = c.header.delimiter == '\t' || c.header.delimiter == '\n' && namedTSV && !o.Legacy
	c.consume()
	// Python before 3.13 does not quote a cell for a carriage return, unless its lines end in one.
	c.header.crIsText = !o.Legacy && bytes.HasSuffix(c.text, []byte("\n"))
	for i, name := range uniqueNames(c.header.names) {
		c.used = append(c.used, o.Uses(name))
		if c.leadingKept == i && o.Keeps(name) {
			c.leadingKept++
		}
	}
	return c, nil, nil
}

func (c *rowReader) consume() {
	c.setText(c.w.Data[:c.record.size])
	c.w.Data = c.w.Data[c.record.size:]
	c.w.Line += c.record.lines
}

func (c *rowReader) setText(text []byte) {
	c.text = text
	c.quotes = c.quotes || c.record.quoted > 0
	if c.quotes && !c.backslashes {
		c.backslashes = bytes.Contains(text, []byte(`\"`)) || bytes.Contains(text, []byte(`\\`))
	}
}

// errBlank is the fault of a record that is no row.
var errBlank = errors.New("the row is blank")

// scanRow is scan without the blank records.
func (c *rowReader) scanRow() (line int64, fault, err error) {
	for {
		line, fault, err = c.scan()
		if !errors.Is(fault, errBlank) {
			return line, fault, err
		}
	}
}

// scan moves c.record to the next record, which starts on line. A fault spoils
// that record only; err ends the file.
func (c *rowReader) scan() (line int64, fault, err error) {
	w := c.w
	r := &c.record
	c.quoteFault = nil
	for c.header != nil && (len(w.Data) > 0 || !w.Eof) {
		line = w.Line
		fault = c.parse()
		switch {
		case errors.Is(fault, errMore) && (c.dropUnused() || !w.Full()):
			if err := w.Fill(); err != nil {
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
		case r.size > core.MaxRowBytes+1:
			c.consume()
			r.cells = r.cells[:0]
			return line, core.ErrTooLarge, nil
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
func (c *rowReader) parse() error {
	d := c.header.dialect
	fault := c.record.parse(c.w.Data, d, c.w.Eof)
	if d.crIsText && !c.header.tabbed && c.record.lines == 1 && c.record.width() > len(c.header.names) {
		// The line is several rows if the file mixes line endings. Cells joined by tabs could hold all of it.
		d.crIsText = false
		return c.record.parse(c.w.Data, d, c.w.Eof)
	}
	return fault
}

// dropUnused makes room in a window that one line has filled, if it ends in a cell that the
// job does not use. It reports whether it did.
func (c *rowReader) dropUnused() bool {
	w := c.w
	r := &c.record
	if len(w.Data) < len(w.Buf) || r.lines > 1 {
		return false
	}
	column := len(r.cells)
	cell := w.Data[r.lastCell:]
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
	if last-first < input.WindowBytes/4 {
		return false
	}
	c.setText(cell)
	kept := copy(cell[first+1:], cell[last:])
	w.Data = w.Data[:r.lastCell+first+1+kept]
	return true
}

// isOneRow reports whether no later line of a record could be a row by itself.
func (c *rowReader) isOneRow() bool {
	text := c.w.Data[:c.record.size]
	_, second, _ := input.LineEnd(text, true)
	for line := range input.SplitLines(text[second:]) {
		if bytes.Count(line, []byte{c.header.delimiter})+1 >= c.header.width {
			return false
		}
	}
	return !c.options.Legacy
}

// differsUnderLegacy reports whether Options.Legacy may end the last record sooner: at a lone carriage
// return, or after the first line of a row that does not fit.
func (c *rowReader) differsUnderLegacy(fault error) bool {
	returns := bytes.Count(c.text, []byte("\r"))
	return fault != nil && c.record.lines > 1 || returns > 0 && returns > bytes.Count(c.text, []byte("\r\n"))
}

// scanBroken takes just the first line of a record whose quotes make no sense,
// so that the rows after it are not swallowed.
func (c *rowReader) scanBroken(fault error) (_, err error) {
	if c.record.quoted > 0 {
		c.quoteFault = fault
	}
	d := c.header.dialect
	text, err := c.w.NextLine(d.crIsText)
	c.setText(text)
	if errors.Is(err, core.ErrTooLarge) {
		c.record = record{cells: c.record.cells[:0]}
		return core.ErrTooLarge, nil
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

func (c *rowReader) countFault() error {
	cells := len(c.record.cells)
	switch {
	case c.header.fitsRow(cells, c.record.width()):
		return nil
	case cells < c.header.width:
		return fmt.Errorf("the row has %d of the header's %d cells: add the missing ones, "+
			"or quote the cell if a line break has cut it from the row above or below", cells, c.header.width)
	}
	return c.tooManyCells()
}

func (c *rowReader) tooManyCells() error {
	return fmt.Errorf("the row has %d cells but the header has %d: quote a cell that holds %q",
		len(c.record.cells), len(c.header.names), c.header.delimiter)
}

// Skip passes over the first rows.
func (c *rowReader) Skip(rows int64) (err error) {
	for ; err == nil && rows > 0; rows-- {
		_, _, err = c.scanRow()
	}
	return err
}

// Next returns the next row, or io.EOF.
func (c *rowReader) Next() (core.Row, error) {
	line, fault, err := c.scanRow()
	if err != nil {
		return core.Row{}, err
	}
	cells := c.record.cells
	// A blank cell too many, which other rows lack, may have been pushed there by a delimiter in an earlier one.
	if fault == nil && c.maxCells > 0 && len(cells) > c.maxCells {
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
		if err := c.w.CheckText(cell); err != nil {
			cell = bytes.ToValidUTF8(cell, rawjson.Replacement)
			fault = cmp.Or(fault, fmt.Errorf("cell %d: %w", i+1, err))
		}
		used = append(used, cell)
	}
	return core.NewRow(used, line, fault), nil
}

// safeCells returns how many cells of a row that does not fit cannot hold the text of a column
// that is not kept. A delimiter pushes such text to the right, and a line break into a short row.
func (c *rowReader) safeCells() int {
	switch {
	case c.leadingKept >= c.columns || c.options.Legacy:
		return c.columns
	case len(c.record.cells) < c.header.width && c.quoteFault == nil:
		return 0
	}
	return c.leadingKept
}

var errRepeatedHeader = errors.New("the row repeats the header, as when files are joined: " +
	"remove it, or pass the files separately")

func isName(cell []byte, name string) bool { return string(bytes.TrimPrefix(cell, input.BOM)) == name }
