package sinks

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/table"
)

// Kind is the type of a result column.
type Kind int

// The kinds, with the Go type that Write takes for each.
const (
	String      Kind = iota // string
	Int32                   // int32
	Float32                 // float32
	Float64                 // float64
	Int32List               // []int32
	Float32List             // []float32
	Bool                    // bool
	JSON                    // json.RawMessage: valid, on one line, with no space around it

	rowNumber // int64
)

var goTypes = [...]string{"string", "int32", "float32", "float64", "[]int32", "[]float32", "bool", "json.RawMessage", "int64"}

func (k Kind) holds(value any) bool {
	switch value.(type) {
	case string:
		return k == String
	case json.RawMessage:
		return k == JSON
	case bool:
		return k == Bool
	case int32:
		return k == Int32
	case float32:
		return k == Float32
	case float64:
		return k == Float64
	case []int32:
		return k == Int32List
	case []float32:
		return k == Float32List
	}
	return value == nil
}

// Field is a result column.
type Field struct {
	Name string
	Kind Kind
	Type *table.Type // of a JSON column, and of no other
}

// Layout describes an output.
type Layout struct {
	// Source is the input, of whose span the output has the first Rows. The output
	// reads a clone of it, and never replaces one of its files.
	Source *table.Reader
	Rows   int64
	// Limited says that the same job may come back for more rows.
	Limited bool
	// Keep names the input columns that pass through, which stay in the input's
	// order. Nil keeps all; an empty slice keeps none.
	Keep []string
	// RowNumber adds the int64 column "row": the number in the whole input.
	RowNumber bool
	Results   []Field
	// Prefix goes before the name of each column that is not the input's.
	Prefix string
	// Line, if set, appends a row's line of a JSON Lines output, in place of its
	// columns. It is given the results, and then the error as a string or nil.
	Line func(dst []byte, row table.Row, values []any) []byte
}

// columns is a checked Layout.
type columns struct {
	input   *table.Schema
	kept    []table.Column
	own     []Field // "row", the results, "error"
	results []Field
}

func (l Layout) columns() (columns, error) {
	c := columns{input: l.Source.Schema(), results: slices.Clone(l.Results)}
	if l.RowNumber {
		c.own = append(c.own, Field{Name: "row", Kind: rowNumber})
	}
	for _, f := range l.Results {
		if f.Kind < String || f.Kind >= rowNumber {
			return c, fmt.Errorf("result column %q has the unknown kind %d", f.Name, f.Kind)
		}
		if (f.Kind == JSON) != (f.Type != nil) {
			return c, fmt.Errorf("result column %q must have a type if it is JSON, and only then", f.Name)
		}
	}
	c.own = append(append(c.own, l.Results...), Field{Name: "error", Kind: String})
	for i, f := range c.own {
		if c.own[i].Name = l.Prefix + f.Name; clashes(c.own[:i], c.own[i].Name) {
			return c, fmt.Errorf("two result columns are named %q", f.Name)
		}
	}

	keep := map[int]bool{}
	for _, name := range l.Keep {
		column, err := c.input.Column(name)
		if err != nil {
			return c, fmt.Errorf("--keep: %w", err)
		}
		keep[column.Index()] = true
	}
	var clashing, others []string
	for _, column := range c.input.Columns() {
		switch name := column.Name(); {
		case l.Keep != nil && !keep[column.Index()]:
		case clashes(c.own, name):
			clashing = append(clashing, fmt.Sprintf("%q", name))
		default:
			c.kept, others = append(c.kept, column), append(others, name)
		}
	}
	if len(clashing) > 0 {
		return c, fmt.Errorf("the input and the job's results both have a column %s: rename the results with --output-prefix, as in --output-prefix %ssluice_, or leave it out with --keep %q",
			strings.Join(clashing, " and "), l.Prefix, strings.Join(others, ","))
	}
	return c, nil
}

// clashes ignores case, because SQL engines do: a query for "output" would
// find the input's "Output".
func clashes(fields []Field, name string) bool {
	return slices.ContainsFunc(fields, func(f Field) bool { return strings.EqualFold(f.Name, name) })
}

// ownValues appends a value for each of c.own, from a row's data in the journal.
func (c columns) ownValues(dst []any, row int64, data []byte, failed bool) ([]any, error) {
	if c.own[0].Kind == rowNumber {
		dst = append(dst, row)
	}
	if failed {
		return append(append(dst, make([]any, len(c.results))...), string(data)), nil
	}
	dst, err := readResults(dst, c.results, data)
	return append(dst, nil), err
}
