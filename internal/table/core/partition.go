package core

import (
	"slices"
	"strconv"

	"github.com/parquet-go/parquet-go/format"

	"github.com/sluice/sluice/internal/table/datatype"
)

// ForFiles returns the options for a survey of the files themselves. They need not
// have a partition's column, but where they do it must not be left out.
func (o Options) ForFiles(partitions []string) Options {
	for _, name := range partitions {
		if !o.Keeps(name) && o.Uses(name) {
			o.Keep = append(slices.Clip(o.Keep), name)
		}
	}
	o.Want = slices.DeleteFunc(slices.Clone(o.Want), func(name string) bool { return HasName(partitions, name) })
	return o
}

// AddPartitions puts the columns that are named by folders after the files' own. For each
// file, values has a value for each of the names, or fewer. It returns the cells that each
// file's rows get, and the names of the columns that it added.
func AddPartitions(
	s *Schema,
	names []string,
	values [][][]byte,
	o Options,
) (cells [][][]byte, added []string, _ error) {
	inFiles := s.Names()
	cells = make([][][]byte, len(values))
	for at, name := range names {
		// Polars writes the column in the files as well, and there it has its true type.
		if HasName(inFiles, name) {
			continue
		}
		if !o.Uses(name) {
			s.addUnused(name)
			continue
		}
		var ofColumn [][]byte
		for i, ofFile := range values {
			value := Row{cells: ofFile}.cell(at)
			ofColumn = append(ofColumn, value)
			cells[i] = append(cells[i], value)
		}
		column, err := partitionColumn(name, ofColumn)
		if err != nil {
			return nil, nil, err
		}
		column.index = len(s.columns)
		s.columns = append(s.columns, column)
		added = append(added, name)
	}
	return cells, added, nil
}

// partitionColumn holds integers if that loses nothing, and otherwise strings: 007 stays 007.
// Its cells are read as JSON numbers or as the cells of a CSV file, whatever the files are.
func partitionColumn(name string, values [][]byte) (Column, error) {
	text := Column{node: datatype.StringNode(name), format: CSV}
	integers := 0
	for _, value := range values {
		if value == nil {
			continue
		}
		number, _ := strconv.ParseInt(string(value), 10, 64)
		if strconv.FormatInt(number, 10) != string(value) {
			return text, nil
		}
		integers++
	}
	if integers == 0 {
		return text, nil
	}
	n, _, err := datatype.Parse([]format.SchemaElement{datatype.LeafSchema(name, format.Int64, nil)})
	return Column{node: n, format: JSONL}, err
}
