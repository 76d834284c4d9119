package table

import (
	"cmp"
	"encoding/hex"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/parquet-go/parquet-go/format"
)

// Hive, Spark, pyarrow and DuckDB split a table by the values of some columns, into
// folders such as lang=en, and leave those columns out of the files.

// hiveNull is how a folder's name spells a null.
const hiveNull = "__HIVE_DEFAULT_PARTITION__"

// A percent sign that starts no escape is itself, as it is to Hive and pyarrow.
var hiveEscape = regexp.MustCompile(`%[0-9A-Fa-f]{2}`)

func unescapeHive(text string) string {
	return hiveEscape.ReplaceAllStringFunc(text, func(escape string) string {
		decoded, _ := hex.DecodeString(escape[1:]) // The pattern matches only digits.
		return string(decoded)
	})
}

// partitionFolders returns the names such as lang=en among the folders of a file's path.
func partitionFolders(path string) []string {
	names := strings.Split(filepath.Dir(path), separator)
	return slices.DeleteFunc(names, func(name string) bool { return strings.Index(name, "=") < 1 })
}

// inOtherPartitions reports whether two files are both in partitions, and not in the same one.
func (f *finder) inOtherPartitions(a, b string) bool {
	first, second := partitionFolders(f.fsys.absolute(a)), partitionFolders(f.fsys.absolute(b))
	return len(first) > 0 && len(second) > 0 && !slices.Equal(first, second)
}

// findPartitions gives each file the values that its folders name, and returns the names
// of those columns. Folders that all the inputs are in do not count, so a table is the
// same wherever it is kept.
func (f *finder) findPartitions() (names []string, _ error) {
	if f.options.Legacy || len(f.bases) == 0 {
		return nil, nil
	}
	root := f.fsys.absolute(f.bases[0])
	for _, base := range f.bases {
		for !within(f.fsys.absolute(base), root) && root != filepath.Dir(root) {
			root = filepath.Dir(root)
		}
	}
	for _, found := range f.files {
		if found.info == nil {
			continue // Standard input is in no folder.
		}
		for _, folder := range partitionFolders(strings.TrimPrefix(f.fsys.absolute(found.path), root)) {
			spelled, value, _ := strings.Cut(folder, "=")
			name := unescapeHive(spelled)
			value = unescapeHive(value)
			if !f.options.keeps(name) {
				found.masked = strings.ReplaceAll(cmp.Or(found.masked, found.path), folder+separator, spelled+"=*"+separator)
			}
			if !utf8.ValidString(name + "=" + value) {
				return nil, fmt.Errorf("%s: the name of a folder is not UTF-8 text: rename it", found.path)
			}
			at := findName(names, name)
			if at < 0 {
				at, names = len(names), append(names, name)
			}
			for len(found.partition) <= at {
				found.partition = append(found.partition, nil)
			}
			if earlier := found.partition[at]; earlier != nil && string(earlier) != value {
				return nil, fmt.Errorf("%s: its folders give the column %q two values: rename one of them", found.path, name)
			}
			if value != hiveNull {
				found.partition[at] = []byte(value)
			}
			found.partitionKey += fmt.Sprintf("%q=%q/", name, value)
		}
	}
	return names, nil
}

// forFiles returns the options for a survey of the files themselves. They need not
// have a partition's column, but where they do it must not be left out.
func (o Options) forFiles(partitions []string) Options {
	for _, name := range partitions {
		if !o.keeps(name) && o.uses(name) {
			o.Keep = append(slices.Clip(o.Keep), name)
		}
	}
	o.Want = slices.DeleteFunc(slices.Clone(o.Want), func(name string) bool { return hasName(partitions, name) })
	return o
}

// checkPartitionFields refuses JSON files of which only some have a partition's column. The others'
// rows would be null there, whatever their folders say. In other formats, all files have the same columns.
func (s *Schema) checkPartitionFields(partitions []string) error {
	if s.shape == nil {
		return nil
	}
	for _, field := range s.shape.fields {
		if field.files < s.shape.files && hasName(partitions, field.name) {
			return fmt.Errorf("the column %q is in the names of the input's folders, and in only some of its files: "+
				"rename the folders, or leave it out with --keep", field.name)
		}
	}
	return nil
}

// addPartitions puts the partitions' columns after the files' own, and makes each
// file's values into the cells of those columns.
func (r *Reader) addPartitions(names []string, o Options) error {
	// The files' sources keep the schema that they know, which has only their columns.
	whole := *r.schema
	whole.columns = slices.Clone(whole.columns)
	cells := make([][][]byte, len(r.files))
	for at, name := range names {
		// Polars writes the column in the files as well, and there it has its true type.
		if hasName(r.schema.Names(), name) {
			continue
		}
		if !o.uses(name) {
			whole.leaveOut(name)
			continue
		}
		var values [][]byte
		for i, f := range r.files {
			value := Row{cells: f.partition}.cell(at)
			values = append(values, value)
			cells[i] = append(cells[i], value)
		}
		column, err := partitionColumn(name, values)
		if err != nil {
			return err
		}
		column.index = len(whole.columns)
		whole.columns = append(whole.columns, column)
		r.partitions = append(r.partitions, name)
	}
	for i, f := range r.files {
		f.partition = cells[i]
	}
	r.schema = &whole
	return nil
}

// partitionColumn holds integers if that loses nothing, and otherwise strings: 007 stays 007.
// Its cells are read as JSON numbers or as the cells of a CSV file, whatever the files are.
func partitionColumn(name string, values [][]byte) (Column, error) {
	text := Column{node: stringNode(name), form: csvForm}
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
	n, _, err := parseNode([]format.SchemaElement{Leaf(name, format.Int64, nil)})
	return Column{node: n, form: jsonlForm}, err
}

// addPartitionCells completes a row of f. All its rows share the bytes of those cells.
func (r *Reader) addPartitionCells(row *Row, f *file) {
	if len(f.partition) == 0 {
		return
	}
	cells := make([][]byte, len(r.schema.columns))
	copy(cells, row.cells)
	copy(cells[len(cells)-len(f.partition):], f.partition)
	row.cells = cells
}
