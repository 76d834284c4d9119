package table

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/parquet-go/parquet-go/format"
)

// Schema lists the columns of a table.
type Schema struct {
	form      form
	columns   []Column
	first     string // the file that set the columns
	hint      string // for a user who finds the columns surprising
	metadata  map[string]string
	shape     *shape   // of JSON Lines rows, until finish
	spellings []string // of the JSON fields that the job reads
}

// Names returns the names of the columns, in order.
func (s *Schema) Names() []string {
	names := make([]string, len(s.columns))
	for i, c := range s.columns {
		names[i] = c.Name()
	}
	return names
}

// Columns returns the columns, in order.
func (s *Schema) Columns() []Column { return slices.Clone(s.columns) }

// Equal reports whether two tables have the same columns, of the same types and in the same order.
func (s *Schema) Equal(other *Schema) bool {
	return slices.EqualFunc(s.columns, other.columns, func(a, b Column) bool {
		return a.Name() == b.Name() && a.node.describe() == b.node.describe()
	})
}

// Column finds a column by its name or, failing that, by the one name that
// differs only in case or surrounding space.
func (s *Schema) Column(name string) (Column, error) {
	var near []string
	var found Column
	for _, c := range s.columns {
		if c.Name() == name {
			return c, nil
		}
		if sameName(c.Name(), name) {
			near, found = append(near, c.Name()), c
		}
	}
	switch len(near) {
	case 0:
		return Column{}, fmt.Errorf("%s has no column %q: found %s%s", s.first, name, quoteNames(s.Names()), s.hint)
	case 1:
		return found, nil
	}
	return Column{}, fmt.Errorf("%s: column %q could be any of %s: spell it exactly", s.first, name, quoteNames(near))
}

// Metadata returns an entry of the key-value metadata of the first Parquet file
// that has the table's own types, or "".
func (s *Schema) Metadata(key string) string { return s.metadata[key] }

func sameName(a, b string) bool {
	return strings.EqualFold(strings.TrimSpace(a), strings.TrimSpace(b))
}

func hasName(names []string, name string) bool {
	return slices.ContainsFunc(names, func(n string) bool { return sameName(n, name) })
}

// findName returns the place of name or else of the one name like it, or -1.
func findName(names []string, name string) int {
	if at := slices.Index(names, name); at >= 0 {
		return at
	}
	at := slices.IndexFunc(names, func(n string) bool { return sameName(n, name) })
	if hasName(names[at+1:], name) {
		return -1
	}
	return at
}

func quoteNames(names []string) string {
	const most = 50
	if len(names) == 0 {
		return "no columns"
	}
	var quoted []string
	for _, name := range names[:min(len(names), most)] {
		quoted = append(quoted, fmt.Sprintf("%.80q", name))
	}
	if len(names) > most {
		quoted = append(quoted, strconv.Itoa(len(names)-most)+" more")
	}
	return strings.Join(quoted, ", ")
}

func (s *Schema) add(n *node) { s.columns = append(s.columns, s.newColumn(n, len(s.columns))) }

func (s *Schema) newColumn(n *node, index int) Column {
	return Column{node: n, index: index, form: s.form, tokenIDs: n.isIntList(), messages: n.isChat()}
}

// finish settles the columns once every file has been surveyed.
func (s *Schema) finish(path string, rows int64, o Options) error {
	if s.first == "" {
		s.first = path
	}
	if s.shape != nil {
		for _, field := range s.shape.fields {
			n, _, err := parseNode(field.elements(nil, field.name))
			if err != nil {
				return err
			}
			s.add(n)
			c := &s.columns[len(s.columns)-1]
			c.tokenIDs, c.messages = field.mostlyIntLists(), field.chats.carried()
		}
		s.shape = nil
	}
	// Empty text files name no columns, yet a job over them is simply empty.
	if len(s.columns) == 0 && rows == 0 {
		for _, name := range o.Want {
			if _, err := s.Column(name); err != nil {
				s.add(stringNode(name))
			}
		}
	}
	return nil
}

func (s *Schema) footprint() (n int64) {
	for _, c := range s.columns {
		c.node.walk(func(part *node) { n += 512 + 2*int64(len(part.Name)) })
	}
	for _, value := range s.metadata {
		n += int64(len(value))
	}
	return n
}

func stringNode(name string) *node {
	return &node{SchemaElement: Leaf(name, format.ByteArray, &format.StringType{}), def: 1, leaves: 1, kind: stringKind}
}
