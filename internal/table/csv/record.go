package csv

import (
	"bytes"
	"errors"
	"slices"

	"github.com/sluice/sluice/internal/table/core"
	"github.com/sluice/sluice/internal/table/input"
)

// A quoting is a way to write a cell that holds a delimiter, a line break or a quote.
type quoting uint8

const (
	// doubleQuoting puts the cell in quotes and writes each quote in it twice, as RFC 4180 has it.
	doubleQuoting quoting = iota
	// sparkQuoting puts the cell in quotes, and a backslash before each quote and backslash in it.
	sparkQuoting
	// rQuoting is that of R's write.table, which puts a backslash before quotes only.
	rQuoting
	// noQuoting has no such way, so every quote is text.
	noQuoting
)

// A dialect says how a CSV file separates its cells.
type dialect struct {
	delimiter byte // It is '\n' for a file of one column, which has none.
	padded    bool // Spaces follow each delimiter.
	quoting   quoting
	crIsText  bool // A carriage return ends a line only before a line feed.
}

// isBoundary reports whether c can come between two cells.
func (d dialect) isBoundary(c byte) bool { return c == d.delimiter || c == '\n' || c == '\r' }

// A record is the cells of one CSV row.
//
// encoding/csv does not serve here: it has no bound on a record's size, cannot
// go back to the line after an unclosed quote, knows no backslash escapes, and
// accepts a quote inside a cell (5" disk) only in a mode that also lets an
// unclosed one swallow rows.
type record struct {
	cells    [][]byte // They are valid until the next parse.
	size     int      // This counts the bytes of input, with the line break.
	lines    int64
	lastCell int    // This is the offset of the last cell that parse began.
	buf      []byte // It holds the cells that had escapes.

	quoted           int  // This counts the cells in quotes.
	escapedQuote     bool // A cell had an escape for a quote.
	escapedBackslash bool // A cell had an escape for a backslash.
	irregular        bool // A quote or backslash lacks the escape that a program would give it.
	closing          bool // An unquoted cell ends as the last line of a quoted one does.
}

const quoteAdvice = "close it, or say how the file quotes with --quotes double, backslash or none"

var (
	errMore       = errors.New("the record goes on")
	errUnclosed   = errors.New("a quote opens a cell and is never closed: " + quoteAdvice)
	errAfterQuote = errors.New("a quoted cell is not closed where it should end: " + quoteAdvice)
	errTooWide    = errors.New("the row has more cells than the limit of 4096 columns")
)

// parse reads the record at the start of data.
func (r *record) parse(data []byte, d dialect, eof bool) error {
	*r = record{cells: r.cells[:0], buf: r.buf[:0], lines: 1}
	for at := 0; ; at++ {
		for d.padded && at < len(data) && data[at] == ' ' {
			at++
		}
		r.lastCell = at
		var cell []byte
		if d.quoting != noQuoting && at < len(data) && data[at] == '"' {
			r.quoted++
			end := d.closingQuote(data, at+1, eof)
			if end < 0 {
				r.lines += countBreaks(data[at:])
				if eof {
					return errUnclosed
				}
				return errMore
			}
			r.lines += countBreaks(data[at:end])
			cell = r.unescape(data[at+1:end], d.quoting)
			at = end + 1
			for at < len(data) && data[at] == ' ' && d.delimiter != '\t' && d.delimiter != ' ' {
				at++
			}
		} else {
			cell = data[at : at+d.plainCellSize(data[at:])]
			at += len(cell)
			if quotes := bytes.Count(cell, quote); quotes > 0 && d.quoting != noQuoting {
				r.irregular = true
				r.closing = r.closing || quotes%2 == 1 && bytes.HasSuffix(cell, quote)
			}
		}
		if len(r.cells) < core.MaxColumns {
			r.cells = append(r.cells, cell)
		} else if len(cell) > 0 {
			return errTooWide
		}
		if at == len(data) || data[at] == '\n' || data[at] == '\r' {
			_, next, ok := input.LineEnd(data[at:], eof)
			r.size = at + next
			if !ok {
				return errMore
			}
			return nil
		}
		if data[at] != d.delimiter {
			return errAfterQuote
		}
	}
}

var quote = []byte{'"'}

// plainCellSize returns the length of the unquoted cell that starts data.
func (d dialect) plainCellSize(data []byte) int {
	for at, c := range data {
		if d.isBoundary(c) && (!d.crIsText || !input.IsLoneCR(data, at)) {
			return at
		}
	}
	return len(data)
}

// closingQuote returns the offset of the quote that ends the cell whose text
// begins at start, or -1 if data does not reach far enough to show it.
func (d dialect) closingQuote(data []byte, start int, eof bool) int {
	if d.quoting == rQuoting {
		return d.closingQuoteOfR(data, start, eof)
	}
	for at := nextQuote(data, start); at >= 0; at = nextQuote(data, at+1) {
		if d.quoting == sparkQuoting {
			backslashes := at - len(bytes.TrimRight(data[:at], `\`))
			if backslashes%2 == 0 {
				return at
			}
		} else if bytes.HasPrefix(data[at+1:], quote) {
			at++
		} else {
			return at
		}
	}
	return -1
}

// closingQuoteOfR is closingQuote for R, which leaves a backslash at the end of a cell as it
// is. So \" is the cell's end if the next quote that has no backslash opens another cell.
func (d dialect) closingQuoteOfR(data []byte, start int, eof bool) int {
	escaped := -1
	at := nextQuote(data, start)
	for at >= 0 && data[at-1] == '\\' {
		escaped = at
		at = nextQuote(data, at+1)
	}
	if escaped < 0 || escaped+1 < len(data) && !d.isBoundary(data[escaped+1]) {
		return at
	}
	// Quotes open and close cells in turn, so the first that can only do one settles those before it.
	ifOpening, ifClosing := escaped, at
	for ; at >= 0 && (at+1 < len(data) || eof); at = nextQuote(data, at+1) {
		if !d.isBoundary(data[at-1]) {
			return ifClosing
		}
		if at+1 < len(data) && !d.isBoundary(data[at+1]) {
			return ifOpening
		}
		ifOpening, ifClosing = ifClosing, ifOpening
	}
	if !eof {
		return -1
	}
	return ifOpening // The end of the file comes after a closing quote, as an opening one does.
}

func nextQuote(data []byte, from int) int {
	n := bytes.IndexByte(data[from:], '"')
	if n < 0 {
		return -1
	}
	return from + n
}

// unescape returns the cell that the text between two quotes stands for.
func (r *record) unescape(text []byte, q quoting) []byte {
	escape := byte('\\')
	if q == doubleQuoting {
		escape = '"'
	}
	at := bytes.IndexByte(text, escape)
	if at < 0 {
		return text
	}
	start := len(r.buf)
	r.buf = slices.Grow(r.buf, len(text))
	for ; at >= 0; at = bytes.IndexByte(text, escape) {
		r.buf = append(r.buf, text[:at]...)
		text = text[at:]
		switch {
		case len(text) > 1 && text[1] == '"':
			r.escapedQuote = true
			text = text[1:]
		case len(text) > 1 && text[1] == '\\' && q == sparkQuoting:
			r.escapedBackslash = true
			text = text[1:]
		case q == sparkQuoting:
			r.irregular = true
		}
		r.buf = append(r.buf, text[0])
		text = text[1:]
	}
	r.buf = append(r.buf, text...)
	return r.buf[start:]
}

func countBreaks(text []byte) int64 {
	return int64(bytes.Count(text, []byte("\n")) + bytes.Count(text, []byte("\r")) - bytes.Count(text, []byte("\r\n")))
}

// width returns the number of cells up to the last that is not blank.
func (r *record) width() int {
	n := len(r.cells)
	for n > 0 && len(bytes.TrimSpace(r.cells[n-1])) == 0 {
		n--
	}
	return n
}

// blank reports whether the record is an empty row. A lone "" is not: that is
// how a table of one column writes an empty string.
func (r *record) blank() bool { return r.width() == 0 && (len(r.cells) > 1 || r.quoted == 0) }
