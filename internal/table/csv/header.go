package csv

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/sluice/sluice/internal/table/core"
	"github.com/sluice/sluice/internal/table/input"
)

// sampleRecords is how far into a CSV file its header is looked for.
const sampleRecords = 50

// A header is a record that might name a CSV file's columns.
type header struct {
	dialect
	names      []string
	width      int  // This counts the cells up to the last that is not blank.
	filled     int  // This counts the cells that are not blank.
	afterBlank bool // A blank row comes before it.
	offset     int  // The record starts here in the sample.
	score      int  // This counts the later records of the same width, less those of another.

	line      int64
	titles    int64 // This counts the records above it that are not blank.
	quoted    bool  // Every name is in quotes.
	tabbed    bool  // The file is tab-separated. If it has one column, only its name can say so.
	rowNames  bool  // The first name is a blank one that the file does not have.
	ambiguous bool  // A header of one column further up would do as well.
}

// spacedNames matches the header that R's write.table writes unless it is given a delimiter.
var spacedNames = regexp.MustCompile(`^"[^"]*"( "[^"]*")+$`)

// findHeader picks the header and dialect from the start of a file. It returns
// nil if the sample has no row.
func findHeader(sample []byte, eof bool, o core.Options, q quoting) *header {
	want := o.Want
	delimiters := []byte(",\t;|")
	start := 0
	end, next, _ := input.LineEnd(sample, true)
	if hint := bytes.Trim(sample[:end], `"`); len(hint) >= 5 && strings.EqualFold(string(hint[:4]), "sep=") {
		delimiters = hint[4:5]
		start = next
	}
	if !o.Legacy {
		if spacedNames.Match(sample[:end]) {
			delimiters = []byte(" ")
		}
		for _, delimiter := range slices.Concat(delimiters, []byte(" ")) {
			h := headerOverRowNames(sample, dialect{delimiter: delimiter, quoting: q}, eof)
			if h != nil && h.has(want) {
				return h
			}
		}
	}
	var wanted, lone, tabular, first *header
	for _, delimiter := range delimiters {
		records := sampleHeaders(sample, start, dialect{delimiter: delimiter, quoting: q}, eof)
		for i, h := range records {
			if i == 0 && h.better(first) {
				first = h
			}
			if slices.ContainsFunc(records[:i], func(above *header) bool { return !above.couldTitle(h, want) }) {
				continue
			}
			if h.width > 1 && h.score >= 0 && h.better(tabular) {
				tabular = h
			}
			switch {
			case len(want) == 0 || !h.has(want):
			case h.width == 1 && h.better(lone):
				lone = h
			case h.width > 1 && h.better(wanted):
				wanted = h
			}
		}
	}
	// Inside a wider table, a lone name is part of a row.
	if lone != nil && tabular != nil && tabular.offset < lone.offset {
		lone = nil
	}
	// A lone name is a title only if a table with that column follows it.
	if lone != nil && (wanted == nil || wanted.score <= 0 && lone.offset <= wanted.offset) {
		wanted = lone
	}
	if lone != nil && lone.offset < wanted.offset {
		wanted.ambiguous = wanted.titles > lone.titles+1 && !wanted.afterBlank
	}
	for _, h := range []*header{wanted, tabular, first} {
		if h != nil {
			if len(h.names) == 1 {
				h.delimiter = '\n'
			}
			return h
		}
	}
	return nil
}

// headerOverRowNames returns the first record if it is a header as R's write.table writes it:
// its names are in quotes, and each row starts with a quoted cell that has no name.
func headerOverRowNames(sample []byte, d dialect, eof bool) *header {
	var r record
	if r.parse(sample, d, eof) != nil || r.quoted != len(r.cells) {
		return nil
	}
	h := &header{dialect: d, names: []string{""}, width: r.width() + 1, quoted: true}
	for _, cell := range r.cells {
		h.names = append(h.names, string(cell))
	}
	for range sampleRecords {
		sample = bytes.TrimLeft(sample[r.size:], "\r\n")
		err := r.parse(sample, d, eof)
		if len(sample) == 0 || errors.Is(err, errMore) {
			break
		}
		if err != nil || sample[0] != '"' || len(r.cells) != len(h.names) {
			return nil
		}
		// A delimiter at the end of each row makes one more cell too.
		h.rowNames = h.rowNames || r.lastCell < len(bytes.TrimRight(sample[:r.size], "\r\n"))
	}
	if !h.rowNames {
		return nil
	}
	return h
}

// sampleHeaders parses the first records that are not blank.
func sampleHeaders(sample []byte, at int, d dialect, eof bool) []*header {
	var headers []*header
	var r record
	blank := false
	for at < len(sample) && len(headers) < sampleRecords {
		h := &header{dialect: d, offset: at, titles: int64(len(headers))}
		end, next, _ := input.LineEnd(sample[at:], true)
		line := sample[at : at+end]
		count := bytes.Count(line, []byte{d.delimiter})
		h.padded = count > 0 && count == bytes.Count(line, []byte{d.delimiter, ' '})
		err := r.parse(sample[at:], h.dialect, eof)
		if errors.Is(err, errMore) && len(headers) > 0 {
			break
		}
		if err != nil {
			literal := h.dialect
			literal.quoting = noQuoting
			_ = r.parse(sample[at:at+next], literal, true) // At worst it keeps the first cells.
			r.size = next
		}
		at += r.size
		h.width = r.width()
		h.quoted = r.quoted > 0 && r.quoted >= h.width
		h.afterBlank = blank
		blank = h.width == 0
		if blank {
			continue
		}
		for _, cell := range r.cells {
			h.names = append(h.names, string(cell))
			if len(bytes.TrimSpace(cell)) > 0 {
				h.filled++
			}
		}
		for _, above := range headers {
			if above.fitsRow(len(h.names), h.width) {
				above.score++
			} else {
				above.score--
			}
		}
		headers = append(headers, h)
	}
	return headers
}

// fitsRow reports whether a record of so many cells, blank after width, is a row
// under h.
func (h *header) fitsRow(cells, width int) bool { return cells >= h.width && width <= len(h.names) }

// looksLikeRows reports whether most lines of text have the header's number of cells, if quotes
// are text, and the first and last have no fewer. Under a header of one column any line has, so
// that says nothing.
func (h *header) looksLikeRows(text []byte) bool {
	delimiter := []byte{h.delimiter}
	lines, rows, cells := 0, 0, 0
	for line := range input.SplitLines(text) {
		cells = bytes.Count(line, delimiter) + 1
		if lines == 0 && cells < h.width {
			return false
		}
		lines++
		// In prose, a comma comes before a space or ends the line.
		prose := 0
		if !h.padded && h.delimiter != '\t' {
			prose = bytes.Count(line, []byte{h.delimiter, ' '})
			if h.width == 2 && bytes.HasSuffix(line, delimiter) {
				prose++
			}
		}
		if h.fitsRow(cells-prose, cells-prose) {
			rows++
		}
	}
	return h.width > 1 && cells >= h.width && 2*rows > lines
}

// couldTitle reports whether h can be passed over as a title or note above the
// real header. A record as wide as the header would be data, unless the header is
// the job's one column and a blank row sets it apart.
func (h *header) couldTitle(real *header, want []string) bool {
	if h.width == 1 && real.width == 1 {
		return real.afterBlank && len(want) > 0 && real.has(want)
	}
	return h.width < real.width || h.filled == 1 && real.filled > 1
}

func (h *header) has(want []string) bool {
	return !slices.ContainsFunc(want, func(name string) bool { return !core.HasName(h.names, name) })
}

// better prefers the earlier record and, for two readings of one record, the
// one that splits it and that the rows below agree with.
func (h *header) better(old *header) bool {
	switch {
	case old == nil:
		return true
	case h.offset != old.offset:
		return h.offset < old.offset
	case len(h.names) == 1 || len(old.names) == 1 || h.score == old.score:
		return len(h.names) > len(old.names)
	}
	return h.score > old.score
}

// looksLikeCell reports whether a name is a number or a long text, as the cells in the first row
// of a file with no header often are. It decides only what a message may quote.
func looksLikeCell(name string) bool {
	const longName = 40
	_, err := strconv.ParseFloat(name, 64)
	return err == nil || utf8.RuneCountInString(name) > longName
}

// uniqueNames trims names, calls blank ones after their place, and numbers
// repeated ones.
func uniqueNames(names []string) []string {
	taken := map[string]bool{}
	for _, name := range names {
		taken[strings.TrimSpace(name)] = true
	}
	unique := make([]string, len(names))
	seen := map[string]bool{}
	for i, name := range names {
		name = strings.TrimSpace(name)
		unique[i] = name
		if name == "" || seen[name] {
			if name == "" {
				name = fmt.Sprintf("column_%d", i+1)
			}
			unique[i] = name
			for n := 2; taken[unique[i]]; n++ {
				unique[i] = fmt.Sprintf("%s_%d", name, n)
			}
		}
		taken[unique[i]] = true
		seen[unique[i]] = true
	}
	return unique
}
