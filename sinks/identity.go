package sinks

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/settings"
)

// identityVersion is the version of an identity's JSON form, and of a Writer's rows in the journal.
const identityVersion = 1

// An identity is all that makes two runs of a Writer the same. It is to them what its record is to a job.
type identity struct {
	Version  int      `json:"writer"`
	Program  any      `json:"identity,omitempty"` // This is Options.Identity, as JSON gives it back.
	Columns  []string `json:"columns"`
	Table    string   `json:"table,omitempty"`
	Kept     []string `json:"kept,omitempty"`
	PartRows int64    `json:"part_rows,omitempty"`
	// JournalFirst is only in the journal, and says which of the output's rows that begins with.
	JournalFirst int64 `json:"journal_first,omitempty"`
	// Late is only in the journal too. It is a row that came after a higher one, and so is missing.
	Late *int64 `json:"late,omitempty"`
}

func newIdentity(ctx context.Context, o Options, c columns) (identity, error) {
	id := identity{Version: identityVersion, Program: o.Identity, PartRows: o.PartRows}
	for _, f := range c.own[:len(c.own)-1] {
		id.Columns = append(id.Columns, f.String())
	}
	for _, column := range c.kept {
		id.Kept = append(id.Kept, column.Name())
	}
	if o.Table != nil {
		hash, err := o.Table.Hash(ctx)
		if err != nil {
			return id, err
		}
		id.Table = fmt.Sprintf("%s, rows %d up to %d", hash, o.Table.First(), o.Table.End())
	}
	text, err := settings.Marshal(id)
	if err != nil {
		return id, fmt.Errorf("Options.Identity cannot be stored: %w", err)
	}
	return readIdentity(text), nil
}

// String spells out a field's name and type.
func (f Field) String() string {
	text := f.Name + " " + goTypes[f.Kind]
	if f.Type != nil {
		for _, e := range f.Type.Elements("") {
			text += fmt.Sprintf(" %s/%d/%d", e.Name, e.Type.V, e.NumChildren.V)
		}
	}
	return text
}

// readIdentity returns the zero value for what is no identity, such as a job's record.
func readIdentity(record []byte) (id identity) {
	decoder := json.NewDecoder(bytes.NewReader(record))
	decoder.UseNumber() // Two large seeds must not be rounded to one.
	if decoder.Decode(&id) != nil {
		return identity{}
	}
	return id
}

func (id identity) journalRecord(first int64) ([]byte, error) {
	id.JournalFirst = first
	return json.Marshal(id)
}

// changesFrom says how the identity differs from an earlier one. It is "" if they are the same.
func (id identity) changesFrom(earlier identity) string {
	if earlier.Version != id.Version {
		return "it is the work of a job, or of another version of Sluice"
	}
	all := slices.Concat(
		changes("Identity", earlier.Program, id.Program),
		changes("Columns", earlier.Columns, id.Columns),
		changes("Keep", earlier.Kept, id.Kept),
		changes("PartRows", earlier.PartRows, id.PartRows),
	)
	if earlier.Table != id.Table {
		all = append(all, "the input Table has changed")
	}
	return strings.Join(all, "; ")
}

// changes names what differs between two values. Of JSON objects, it names the fields.
func changes(name string, was, is any) (all []string) {
	if reflect.DeepEqual(was, is) {
		return nil
	}
	before, _ := was.(map[string]any)
	after, _ := is.(map[string]any)
	if before != nil && after != nil {
		both := maps.Clone(before)
		maps.Copy(both, after)
		for _, key := range slices.Sorted(maps.Keys(both)) {
			all = append(all, changes(name+"."+key, before[key], after[key])...)
		}
	}
	if all != nil {
		return all
	}
	// Both came from JSON, so they can be written as JSON.
	wasText, _ := json.Marshal(was)
	isText, _ := json.Marshal(is)
	return []string{fmt.Sprintf("%s was %.200s and is now %.200s", name, wasText, isText)}
}
