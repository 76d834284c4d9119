package table

import (
	"bytes"
	"errors"
	"fmt"
	"io"
)

// jsonlSource reads a file of one JSON object per line.
type jsonlSource struct {
	w      *window
	places map[string]int // of the columns
	cells  [][]byte
}

var errNotObject = errors.New(`the line is not a JSON object: write each row as {"name": value, ...} on a line of its own`)

// line returns the next line that is not blank, or errTooLarge for it.
func (j *jsonlSource) line() (line []byte, err error) {
	for len(line) == 0 && err == nil {
		line, err = j.w.nextLine()
		line = bytes.TrimSpace(bytes.TrimPrefix(line, bom))
	}
	return line, err
}

func (j *jsonlSource) skip(rows int64) error {
	for range rows {
		if _, err := j.line(); err != nil && !errors.Is(err, errTooLarge) {
			return err
		}
	}
	return nil
}

// scan returns the next object, valid until the next call. With a fault, it
// may be nil; err ends the file.
func (j *jsonlSource) scan() (object []byte, fault, err error) {
	if object, err = j.line(); errors.Is(err, errTooLarge) {
		return nil, errTooLarge, nil
	} else if err != nil {
		return nil, nil, err
	}
	if fault = j.w.checkText(object); fault != nil {
		object = bytes.ToValidUTF8(object, replacement)
	}
	if err := checkJSON(object); err != nil {
		return nil, quoting(err, "it reads", object), nil
	}
	if object[0] != '{' {
		return nil, quoting(errNotObject, "it reads", object), nil
	}
	if fault == nil {
		fault = checkSurrogates(object)
	}
	return object, fault, nil
}

func (j *jsonlSource) next() (Row, error) {
	object, fault, err := j.scan()
	if err != nil {
		return Row{}, err
	}
	clear(j.cells)
	if object != nil {
		twice := false
		for key, value := range members(object) {
			at, ok := j.places[string(key)]
			if !ok {
				return Row{}, errChanged
			}
			if j.cells[at] != nil && !twice {
				twice, fault = true, quoting(fmt.Errorf("the field %q appears twice: remove one", key), "the first is", j.cells[at])
			}
			j.cells[at] = value
		}
	}
	return newRow(j.cells, j.w.line-1, fault), nil
}

// surveyJSONL adds a file's fields to the schema. A row may leave out any
// field, so a file may too, unless the job reads it.
func surveyJSONL(h *handle, s *Schema, o Options) error {
	if s.shape == nil {
		s.shape = &shape{places: map[string]int{}}
	}
	f, root := h.file, s.shape
	f.source = func(h *handle) (source, error) {
		w, err := h.window()
		if err != nil {
			return nil, err
		}
		return &jsonlSource{w: w, places: root.places, cells: make([][]byte, len(root.fields))}, nil
	}
	w, err := openText(h)
	if err != nil {
		return err
	}
	j := &jsonlSource{w: w}
	// In an indented document, an inner line may pass for a row by itself.
	if isJSONDocument(w.data) {
		return errors.New("this is one JSON document, not JSON Lines: put each object on a line of its own, as `jq -c` does")
	}
	var firstFault error
	var objects int64
	var present []bool
	for {
		object, fault, err := j.scan()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return err
		}
		f.rows++
		if object == nil {
			if firstFault == nil {
				firstFault = fmt.Errorf("no line holds a row: line %d: %w", j.w.line-1, fault)
			}
			continue
		}
		objects++
		for key, value := range members(object) {
			if len(key) > maxNameBytes {
				return fmt.Errorf("line %d: the name of the field %.40q is over the limit of %d bytes: shorten it", j.w.line-1, key, maxNameBytes)
			}
			at := root.field(key)
			if len(root.fields) > maxColumns {
				return fmt.Errorf("line %d: the rows have more than %d different fields, which is the limit: nest those that vary under one field", j.w.line-1, maxColumns)
			}
			for len(present) <= at {
				present = append(present, false)
			}
			present[at] = true
			root.fields[at].observe(value, 0, &root.nested)
			root.fields[at].chats.add(value)
		}
	}
	f.footprint = j.w.footprint() + int64(len(root.fields))*128
	if objects == 0 {
		return firstFault
	}
	var names []string
	for at, here := range present {
		if here {
			names = append(names, root.fields[at].name)
		}
	}
	return s.agreeOnWanted(f, names, o.Want)
}

// agreeOnWanted checks that a file has the fields that the job reads, spelled
// as in the other files: another spelling would become another column.
func (s *Schema) agreeOnWanted(f *file, names, want []string) error {
	for i, name := range want {
		at := findName(names, name)
		switch {
		case !hasName(names, name):
			return fmt.Errorf("no row has the column %q: found %s", name, quoteNames(names))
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
