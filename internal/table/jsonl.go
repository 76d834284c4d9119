package table

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"strconv"

	"github.com/sluice/sluice/internal/excerpt"
)

// jsonlSource reads the JSON objects of a file: one to a line, in an array, or indented.
type jsonlSource struct {
	jsonScanner
	options Options
	used    map[string]bool // It remembers what options.uses said of the first names.
	line    int64           // The last row starts here.
	blank   int64           // This counts the blank lines so far.

	namesListed int // This is the size that used had when the schema was last told of unused names.

	places map[string]int // of the columns
	cells  [][]byte
}

const rowsAdvice = `write an object for each row, one to a line or all in one array, as pandas does with to_json(orient="records")`

var (
	errNotObject = errors.New(`the row is not a JSON object: write it as {"name": value, ...}`)
	errTangled   = errors.New("not valid JSON: a string or bracket is not closed where it should be")
)

func openJSON(h *handle, o Options) (*jsonlSource, error) {
	w, err := openText(h)
	if err != nil {
		return nil, err
	}
	j := &jsonlSource{options: o, used: map[string]bool{}}
	j.jsonScanner = jsonScanner{w: w, uses: j.isUsed, document: !o.Legacy && isJSONDocument(w.data)}
	return j, nil
}

func (j *jsonlSource) keepsAll() bool { return j.options.Keep == nil || j.options.Legacy }

func (j *jsonlSource) isUsed(key []byte) bool {
	if j.keepsAll() {
		return true
	}
	used, known := j.used[string(key)]
	if !known {
		used = j.options.uses(string(key))
		if len(j.used) < 256 && len(key) <= 256 {
			j.used[string(key)] = used
		}
	}
	return used
}

// text returns the next row that is not blank, or errTooLarge for it.
func (j *jsonlSource) text() ([]byte, error) {
	if j.document {
		if err := j.seekRow(); err != nil {
			return nil, err
		}
		j.line = j.w.line
		return j.jsonScanner.next()
	}
	for {
		j.line = j.w.line
		line, err := j.nextLine()
		line = bytes.TrimSpace(bytes.TrimPrefix(line, bom))
		if len(line) > 0 || err != nil {
			return line, err
		}
		j.blank++
	}
}

func (j *jsonlSource) nextLine() ([]byte, error) {
	// With no field to leave out, there is no need to look inside the line.
	if j.keepsAll() {
		j.exact = true
		return j.w.nextLine(false)
	}
	return j.jsonScanner.next()
}

func (j *jsonlSource) skip(rows int64) error {
	for range rows {
		if _, err := j.text(); err != nil && !errors.Is(err, errTooLarge) {
			return err
		}
	}
	return nil
}

// scan returns the next object, valid until the next call, or else the fault that
// spoils its row. An error ends the file.
func (j *jsonlSource) scan() (object []byte, fault, err error) {
	object, err = j.text()
	switch {
	case errors.Is(err, errTooLarge):
		fault = err
	case err != nil:
		return nil, nil, err
	default:
		fault = checkJSON(object)
	}
	if syntax, ok := errors.AsType[*jsonError](fault); ok && !j.exact {
		syntax.offset = 0
	}
	if j.tangled && (fault == nil || j.document) {
		fault = errTangled
	}
	switch {
	case errors.Is(fault, errTooLarge):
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
func (j *jsonlSource) fields(object []byte, visit func(key, value []byte)) (fault error) {
	if j.w.checkText(object) != nil {
		for key, value := range members(object) {
			if j.isUsed(key) {
				fault = cmp.Or(fault, j.w.checkText(key), j.w.checkText(value))
			}
		}
		object = bytes.ToValidUTF8(object, replacement)
	}
	for key, value := range members(object) {
		if j.isUsed(key) {
			visit(key, value)
		}
	}
	return fault
}

func (j *jsonlSource) next() (Row, error) {
	object, fault, err := j.scan()
	if err != nil {
		return Row{}, err
	}
	clear(j.cells)
	if object != nil {
		fault, err = j.setCells(object)
	}
	return newRow(j.cells, j.line, fault), err
}

func (j *jsonlSource) setCells(object []byte) (fault, err error) {
	textFault := j.fields(object, func(key, value []byte) {
		at, ok := j.places[string(key)]
		if !ok {
			err = errChanged
			return
		}
		if fault == nil && j.cells[at] != nil {
			fault = excerpt.Add(fmt.Errorf("the field %q appears twice: remove one", key), j.cells[at])
		}
		if half := findSurrogate(value); fault == nil && half >= 0 {
			fault = fmt.Errorf("the field %q has half of a character, as left by cutting a string short: remove it", key)
			fault = excerpt.Add(fault, value[half:half+6])
		}
		j.cells[at] = value
	})
	if fault == nil && j.keepsAll() && findSurrogate(object) >= 0 {
		fault = errors.New("the name of a field has half of a character: rename it")
	}
	return cmp.Or(textFault, fault), err
}

// surveyJSONL adds a file's fields to the schema. A row may leave out any
// field, so a file may too, unless the job reads it.
func surveyJSONL(h *handle, s *Schema, o Options) error {
	if s.shape == nil {
		s.shape = &shape{places: map[string]int{}, legacy: o.Legacy}
	}
	f, root := h.file, s.shape
	f.source = func(h *handle) (source, error) {
		j, err := openJSON(h, o)
		if err != nil {
			return nil, err
		}
		j.places = root.places
		j.cells = make([][]byte, len(root.fields))
		return j, nil
	}
	j, err := openJSON(h, o)
	if err != nil {
		return err
	}
	var firstFault error
	var objects int64
	var wholeTable bool
	present := make([]bool, maxColumns)
	for {
		object, fault, err := j.scan()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return err
		}
		f.rows++
		if object == nil {
			firstFault = cmp.Or(firstFault, fmt.Errorf("line %d: %s", j.line, excerpt.Remove(fault.Error())))
			continue
		}
		objects++
		wholeTable = f.rows == 1 && !j.inArray && !o.Legacy && holdsColumns(object, o.Want, saysLines(f.path))
		if err := j.observe(object, s, present); err != nil {
			return fmt.Errorf("line %d: %w", j.line, err)
		}
	}
	f.blank = j.blank
	f.footprint = j.w.footprint() + 2*int64(cap(j.row)) + int64(len(root.fields))*128 + int64(len(j.used))*320
	switch {
	case f.rows == 0:
		return nil
	case objects == 0:
		return fmt.Errorf("no line holds a row: %w; %s", firstFault, rowsAdvice)
	case wholeTable && f.rows == 1:
		return fmt.Errorf("the file's one object seems to hold whole columns: %s. If it is one row, put it between [ and ]", rowsAdvice)
	}
	root.files++
	var names []string
	for at, field := range root.fields {
		if present[at] {
			names = append(names, field.name)
			field.files++
		}
	}
	err = s.agreeOnWanted(f, names, o.Want)
	if err != nil && f.rows == 1 {
		return fmt.Errorf("%w. If the file's one object is a whole table, %s", err, rowsAdvice)
	}
	return err
}

// observe adds an object's fields to the schema's shape, and marks their places as present.
func (j *jsonlSource) observe(object []byte, s *Schema, present []bool) (err error) {
	root := s.shape
	if len(j.used) > j.namesListed {
		j.namesListed = len(j.used)
		for key := range members(object) {
			if !j.isUsed(key) && len(key) <= maxNameBytes {
				s.leaveOut(string(key))
			}
		}
	}
	// A fault in the text spoils only its row, when that is read.
	_ = j.fields(object, func(key, value []byte) {
		if err != nil {
			return
		}
		if len(key) > maxNameBytes {
			err = fmt.Errorf("the name of a field is over the limit of %d bytes: shorten it", maxNameBytes)
			return
		}
		at := root.field(key)
		if len(root.fields) > maxColumns {
			err = fmt.Errorf("the rows have more than %d different fields, which is the limit: "+
				"nest those that vary under one field, or if the fields are rows, %s", maxColumns, rowsAdvice)
			return
		}
		present[at] = true
		root.fields[at].observe(value, 0, &root.nested)
		if !isNaN(value) || j.options.Legacy {
			root.fields[at].chats.add(value)
		}
	})
	return err
}

// saysLines reports whether a file's name says that each line is a row.
func saysLines(path string) bool {
	extension, _ := splitName(path)
	return extension == ".jsonl" || extension == ".ndjson"
}

// holdsColumns reports whether an object looks like a whole table, by column. Either each field is an object
// that starts with the same key, as pandas writes by default, or each is a list and the job would read one of
// several texts. If the file is said to be lines, only what is typical of pandas counts.
func holdsColumns(object []byte, want []string, saidToBeLines bool) bool {
	var fields, objects, lists int
	var firstKey []byte
	listOfTexts := false
	for name, value := range members(object) {
		fields++
		switch value[0] {
		case '{':
			objects++
			for key := range members(value) {
				if firstKey != nil && !bytes.Equal(key, firstKey) {
					return false
				}
				firstKey = key
				break
			}
		case '[':
			lists++
			items, texts := 0, 0
			for _, item := range members(value) {
				items++
				if item[0] == '"' || item[0] == '[' {
					texts++
				}
			}
			listOfTexts = listOfTexts || items > 1 && texts > 0 && hasName(want, string(name))
		}
	}
	if saidToBeLines {
		_, err := strconv.Atoi(string(firstKey))
		return objects == fields && (fields > 1 || err == nil)
	}
	return fields > 0 && objects == fields || lists == fields && listOfTexts
}

// agreeOnWanted checks that a file has the fields that the job reads, spelled
// as in the other files: another spelling would become another column.
func (s *Schema) agreeOnWanted(f *file, names, want []string) error {
	for i, name := range want {
		at := findName(names, name)
		switch {
		case !hasName(names, name):
			return fmt.Errorf("no row has the column %q: found %s", name, quoteNames(append(names, s.unused...)))
		case at >= 0:
			name = names[at]
		}
		if i == len(s.spellings) {
			s.first, s.spellings = f.path, append(s.spellings, name)
		} else if name != s.spellings[i] {
			return fmt.Errorf("has the field %q, which is %q in %s: spell it the same in all input files", name, s.spellings[i], s.first)
		}
	}
	return nil
}
