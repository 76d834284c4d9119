package table

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"github.com/parquet-go/parquet-go/format"

	"github.com/sluice/sluice/internal/arrow"
)

// These are the keys under which libraries describe a Parquet file's columns. Other
// programs' entries are left behind: they describe the input, and Spark's would hide the added columns.
const (
	pandasKey   = "pandas"
	datasetsKey = "huggingface"
)

var noteKeys = []string{arrow.Key, pandasKey, datasetsKey}

// isUsefulKey reports whether an entry of a Parquet file's metadata is read.
func isUsefulKey(key string) bool {
	return slices.Contains(noteKeys, key) || key == "sluice" || key == "sluice.rows"
}

// notes is what the libraries that wrote a column say about it, beyond its Parquet type.
// Notes are kept by column, so that the output's metadata has those of its own columns alone.
type notes struct {
	arrow      *arrow.Field
	pandas     json.RawMessage // This is its entry in pandas' list of columns.
	feature    json.RawMessage // This is its feature in Hugging Face's datasets.
	labels     []string        // These are the label names in any file's feature.
	categories categories
}

// datasetsMetadata is the entry of Hugging Face's datasets.
type datasetsMetadata struct {
	Info struct {
		Features map[string]json.RawMessage `json:"features"`
	} `json:"info"`
}

// adopt adds what a file's metadata says about its columns, for each of which columns has the
// table's. As in the libraries themselves, the first file counts where files differ harmlessly.
func (s *Schema) adopt(foot *footer, columns []Column, metadata map[string]string) error {
	nodes := foot.columns
	fields := make(map[string]*arrow.Field, len(nodes))
	for _, n := range nodes {
		fields[n.Name] = n.arrowField(nil)
	}
	used, all := arrow.Decode(metadata[arrow.Key], func(name string) bool {
		_, ok := fields[name]
		return ok
	})
	// pyarrow ignores a schema that was copied from a table of other columns.
	if all == foot.allColumns {
		s.hasArrow = true
		for _, field := range used {
			fields[field.Name] = field
		}
	}
	frame, entries := readPandas(metadata[pandasKey])
	if s.frame == nil {
		s.frame = frame
	}
	var datasets datasetsMetadata
	_ = json.Unmarshal([]byte(metadata[datasetsKey]), &datasets) // What cannot be read says nothing.

	for i, n := range nodes {
		c := columns[i]
		var err error
		c.notes.arrow, err = mergeArrow(c.notes.arrow, fields[n.Name])
		if err != nil {
			return fmt.Errorf("column %q %w: %s", n.Name, err, sameColumns)
		}
		feature := datasets.Info.Features[n.Name]
		if labels := labelNames(feature); c.notes.labels == nil {
			c.notes.labels = labels
		} else if labels != nil && !slices.Equal(labels, c.notes.labels) {
			const differ = "column %q has other label names than in the files before it, from %s on: %s"
			return fmt.Errorf(differ, n.Name, s.first, sameColumns)
		}
		// The other libraries' notes are not taken apart, and so must be of the table's very type.
		if n.Name != c.Name() || n.describe() != c.node.describe() {
			continue
		}
		if c.notes.pandas == nil {
			c.notes.pandas = entries[n.Name]
		}
		if c.notes.feature == nil {
			c.notes.feature = feature
		}
	}
	return nil
}

// labelNames returns the names that a feature gives to numbers, in its lists and structs too.
func labelNames(feature json.RawMessage) (names []string) {
	var label struct{ Names []string }
	if json.Unmarshal(feature, &label) == nil && label.Names != nil {
		return label.Names
	}
	var fields map[string]json.RawMessage
	var parts []json.RawMessage
	if json.Unmarshal(feature, &fields) != nil {
		_ = json.Unmarshal(feature, &parts) // What is neither an object nor a list has no parts.
	}
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		parts = append(parts, fields[name])
	}
	for _, part := range parts {
		names = append(names, labelNames(part)...)
	}
	return names
}

// NotesSize bounds the bytes of what the input's metadata says about the table.
func (s *Schema) NotesSize() int64 {
	size := s.categoryBytes
	if s.frame != nil {
		size += int64(len(s.frame.Attributes))
	}
	for _, c := range s.columns {
		if c.notes != nil {
			size += int64(len(c.notes.pandas)+4*len(c.notes.feature)) + arrowSize(c.notes.arrow)
		}
	}
	return size
}

func arrowSize(f *arrow.Field) int64 {
	if f == nil {
		return 0
	}
	size := int64(256 + len(f.Name) + len(f.Type.Zone))
	for key, value := range f.Metadata {
		size += int64(64 + len(key) + len(value))
	}
	for _, child := range f.Children {
		size += arrowSize(child)
	}
	return size
}

// A Selection is the part of a table that an output has, and what it adds.
type Selection struct {
	Kept  []Column
	Added [][]format.SchemaElement
	// First and End are the output's rows. Total is how many the table has, or negative
	// if it is only the first of the output's shards.
	First, End, Total int64
}

// Describe returns the metadata by which Arrow, pandas and datasets know the
// columns of a Parquet output, together with the entries of own.
func (s *Schema) Describe(out Selection, own map[string]string) (map[string]string, error) {
	metadata := maps.Clone(own)
	var fields []*arrow.Field
	var datasets datasetsMetadata
	datasets.Info.Features = map[string]json.RawMessage{}
	for _, c := range out.Kept {
		var known notes
		if c.notes != nil {
			known = *c.notes
		}
		field := c.node.arrowField(known.arrow)
		if known.arrow != nil {
			known.categories.fit(field, known.arrow.Ordered, out.End > out.First)
		}
		fields = append(fields, field)
		if known.feature != nil {
			datasets.Info.Features[c.Name()] = known.feature
		}
	}
	for _, elements := range out.Added {
		n, _, err := parseNode(elements)
		if err != nil {
			return nil, err
		}
		fields = append(fields, n.arrowField(nil))
	}
	described := map[string]any{}
	if s.frame != nil {
		described[pandasKey] = s.frame.describe(out)
	}
	if len(datasets.Info.Features) > 0 {
		described[datasetsKey] = datasets
	}
	for key, value := range described {
		text, err := json.Marshal(value)
		if err != nil {
			return nil, fmt.Errorf("writing the metadata %q: %w", key, err)
		}
		metadata[key] = string(text)
	}
	if s.hasArrow {
		metadata[arrow.Key] = arrow.Encode(fields, metadata)
	}
	return metadata, nil
}
