package jsonl

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"

	"github.com/sluice/sluice/internal/excerpt"
	"github.com/sluice/sluice/internal/table/core"
	"github.com/sluice/sluice/internal/table/input"
	"github.com/sluice/sluice/internal/table/rawjson"
)

// rowReader reads the JSON objects of a file: one to a line, in an array, or indented.
type rowReader struct {
	scanner
	options core.Options
	used    map[string]bool // It remembers what options.uses said of the first names.
	line    int64           // The last row starts here.
	blank   int64           // This counts the blank lines so far.

	namesListed int // This is the size that used had when the schema was last told of unused names.

	places map[string]int // This has each column's place, by its name.
	cells  [][]byte
}

const rowsAdvice = `write an object for each row, one to a line or all in one array, ` +
	`as pandas does with to_json(orient="records")`

var (
	errNotObject = errors.New(`the row is not a JSON object: write it as {"name": value, ...}`)
	errMisquoted = errors.New("not valid JSON: a string or bracket is not closed where it should be")
)

func newRowReader(h *input.Handle, o core.Options) (*rowReader, error) {
	w, err := input.OpenText(h)
	if err != nil {
		return nil, err
	}
	j := &rowReader{options: o, used: map[string]bool{}}
	j.scanner = scanner{w: w, uses: j.isUsed, document: !o.Legacy && IsDocument(w.Data)}
	return j, nil
}

func (j *rowReader) keepsAll() bool { return j.options.Keep == nil || j.options.Legacy }

func (j *rowReader) isUsed(key []byte) bool {
	if j.keepsAll() {
		return true
	}
	used, known := j.used[string(key)]
	if !known {
		used = j.options.Uses(string(key))
		if len(j.used) < 256 && len(key) <= 256 {
			j.used[string(key)] = used
		}
	}
	return used
}

// text returns the next row that is not blank, or [core.ErrTooLarge] for it.
func (j *rowReader) text() ([]byte, error) {
	if j.document {
		if err := j.seekRow(); err != nil {
			return nil, err
		}
		j.line = j.w.Line
		return j.next()
	}
	for {
		j.line = j.w.Line
		line, err := j.nextLine()
		line = bytes.TrimSpace(bytes.TrimPrefix(line, input.BOM))
		if len(line) > 0 || err != nil {
			return line, err
		}
		j.blank++
	}
}

func (j *rowReader) nextLine() ([]byte, error) {
	// With no field to leave out, there is no need to look inside the line.
	if j.keepsAll() {
		j.exact = true
		return j.w.NextLine(false)
	}
	return j.next()
}

// Skip passes over the first rows.
func (j *rowReader) Skip(rows int64) error {
	for range rows {
		if _, err := j.text(); err != nil && !errors.Is(err, core.ErrTooLarge) {
			return err
		}
	}
	return nil
}

// scan returns the next object, valid until the next call, or else the fault that
// spoils its row. An error ends the file.
func (j *rowReader) scan() (object []byte, fault, err error) {
	object, err = j.text()
	switch {
	case errors.Is(err, core.ErrTooLarge):
		fault = err
	case err != nil:
		return nil, nil, err
	default:
		fault = rawjson.Check(object)
	}
	if syntax, ok := errors.AsType[*rawjson.SyntaxError](fault); ok && !j.exact {
		syntax.Offset = 0
	}
	if j.misquoted && (fault == nil || j.document) {
		fault = errMisquoted
	}
	switch {
	case errors.Is(fault, core.ErrTooLarge):
		return nil, fault, nil
	case fault != nil && j.document:
		// Only line breaks would say where the next row starts.
		return nil, nil, fmt.Errorf("line %d: the row that starts here is %w", j.line, fault)
	case fault == nil && object[0] == '{':
		return object, nil, nil
	}
	return nil, excerpt.Add(cmp.Or(fault, errNotObject), object), nil
}

// fields calls visit with the name and value of each field that the job uses, made valid UTF-8.
// It returns the first fault in their text.
func (j *rowReader) fields(object []byte, visit func(key, value []byte)) (fault error) {
	if j.w.CheckText(object) != nil {
		for key, value := range rawjson.Members(object) {
			if j.isUsed(key) {
				fault = cmp.Or(fault, j.w.CheckText(key), j.w.CheckText(value))
			}
		}
		object = bytes.ToValidUTF8(object, rawjson.Replacement)
	}
	for key, value := range rawjson.Members(object) {
		if j.isUsed(key) {
			visit(key, value)
		}
	}
	return fault
}

// Next returns the next row, or io.EOF.
func (j *rowReader) Next() (core.Row, error) {
	object, fault, err := j.scan()
	if err != nil {
		return core.Row{}, err
	}
	clear(j.cells)
	if object != nil {
		fault, err = j.setCells(object)
	}
	return core.NewRow(j.cells, j.line, fault), err
}

func (j *rowReader) setCells(object []byte) (fault, err error) {
	textFault := j.fields(object, func(key, value []byte) {
		at, ok := j.places[string(key)]
		if !ok {
			err = core.ErrChanged
			return
		}
		if fault == nil && j.cells[at] != nil {
			fault = excerpt.Add(fmt.Errorf("the field %q appears twice: remove one", key), j.cells[at])
		}
		if half := rawjson.FindSurrogate(value); fault == nil && half >= 0 {
			fault = fmt.Errorf("the field %q has half of a character, "+
				"as left by cutting a string short: remove it", key)
			fault = excerpt.Add(fault, value[half:half+6])
		}
		j.cells[at] = value
	})
	if fault == nil && j.keepsAll() && rawjson.FindSurrogate(object) >= 0 {
		fault = errors.New("the name of a field has half of a character: rename it")
	}
	return cmp.Or(textFault, fault), err
}
