package notes

import (
	"cmp"
	"encoding/json"
	"slices"
)

// A pandasFrame is pandas' metadata: how to make a DataFrame of a Parquet file. See "Storing
// pandas DataFrame objects in Apache Parquet format" in pandas' guide for developers.
type pandasFrame struct {
	// An index is the name of a stored column, or else a rangeIndex.
	IndexColumns []json.RawMessage `json:"index_columns"`
	// ColumnIndexes has the type of the columns' names, for each of their levels.
	ColumnIndexes []json.RawMessage `json:"column_indexes"`
	Columns       []json.RawMessage `json:"columns"`
	Attributes    json.RawMessage   `json:"attributes,omitempty"`
	Creator       json.RawMessage   `json:"creator,omitempty"`
	Version       json.RawMessage   `json:"pandas_version,omitempty"`
}

// A rangeIndex numbers the rows without being stored.
type rangeIndex struct {
	Kind  string          `json:"kind"`
	Name  json.RawMessage `json:"name"`
	Start int64           `json:"start"`
	Stop  int64           `json:"stop"`
	Step  int64           `json:"step"`
}

// A pandasColumn is an entry of Columns or of ColumnIndexes.
type pandasColumn struct {
	Name       any    `json:"name"`
	FieldName  string `json:"field_name"`
	PandasType string `json:"pandas_type"`
	NumpyType  string `json:"numpy_type"`
	Metadata   any    `json:"metadata"`
}

// readPandas returns a frame without its columns, and those by name. It returns nil for text that is no frame.
func readPandas(text string) (*pandasFrame, map[string]json.RawMessage) {
	var f pandasFrame
	if json.Unmarshal([]byte(text), &f) != nil {
		return nil, nil
	}
	entries := map[string]json.RawMessage{}
	for _, entry := range f.Columns {
		var column pandasColumn
		if json.Unmarshal(entry, &column) == nil {
			name, _ := column.Name.(string) // Early writers gave no field_name.
			entries[cmp.Or(column.FieldName, name)] = entry
		}
	}
	f.Columns = nil
	// pandas would turn the names of the added columns into numbers, dates or tuples too, and fail.
	var level pandasColumn
	if len(f.ColumnIndexes) != 1 || json.Unmarshal(f.ColumnIndexes[0], &level) != nil || level.PandasType != "unicode" {
		f.ColumnIndexes = []json.RawMessage{}
	}
	return &f, entries
}

// describe returns pandas' metadata for an output. Columns that have no entry get pandas' usual types.
func (f *pandasFrame) describe(out Output) any {
	indexes, columns := []any{}, []any{}
	var stored []string
	for _, index := range f.IndexColumns {
		var name string
		var numbers rangeIndex
		if json.Unmarshal(index, &name) == nil {
			if slices.ContainsFunc(out.Kept, func(c Column) bool { return c.Node.Name == name }) {
				indexes = append(indexes, name)
				stored = append(stored, name)
			}
		} else if json.Unmarshal(index, &numbers) == nil {
			indexes = append(indexes, numbers.of(out))
		}
	}
	for _, c := range out.Kept {
		switch {
		case c.Notes != nil && c.Notes.pandas != nil:
			columns = append(columns, c.Notes.pandas)
		case slices.Contains(stored, c.Node.Name): // An index must have an entry.
			columns = append(columns, pandasColumn{
				Name:       c.Node.Name,
				FieldName:  c.Node.Name,
				PandasType: "object",
				NumpyType:  "object",
			})
		}
	}
	return struct {
		*pandasFrame
		IndexColumns []any `json:"index_columns"`
		Columns      []any `json:"columns"`
	}{f, indexes, columns}
}

// of returns the index of an output's rows.
func (r rangeIndex) of(out Output) rangeIndex {
	// pandas numbers the rows from 0 if the range does not fit them, as when it is of one file among several.
	if r.Step == 0 || out.Total >= 0 && r.length() != out.Total {
		r = rangeIndex{Kind: "range", Step: 1}
	}
	r.Stop = r.Start + out.End*r.Step
	r.Start += out.First * r.Step
	return r
}

func (r rangeIndex) length() int64 {
	length := (r.Stop - r.Start) / r.Step
	if (r.Stop-r.Start)%r.Step != 0 {
		length++
	}
	return length
}
