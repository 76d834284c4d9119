package table

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/parquet-go/parquet-go/format"
)

// mostNames is how many names of columns a message lists.
const mostNames = 50

// Schema lists the columns of a table that the job reads or keeps.
type Schema struct {
	form        form
	columns     []Column
	first       string   // the file that set the columns
	hint        string   // for a user who finds the columns surprising
	secretNames bool     // The names may be a row, so no message lists them.
	shape       *shape   // of JSON Lines rows, until finish
	spellings   []string // of the JSON fields that the job reads
	unused      []string // These are the first few columns that were left out.

	// These are about Parquet files.
	metadata      map[string]string
	metadataFrom  *file
	frame         *frame // This is nil if pandas wrote no file.
	hasArrow      bool   // Some file has Arrow's schema.
	categoryBytes int64
}

// uses reports whether the job reads or keeps a column. Every format leaves the
// others out of the schema and of its rows, and tells Schema.leaveOut of them.
func (o Options) uses(name string) bool {
	// An old job's rows could fail for any of their cells, and still do.
	return o.keeps(name) || o.Legacy || hasName(o.Want, name)
}

func (o Options) keeps(name string) bool { return o.Keep == nil || hasName(o.Keep, name) }

// leaveOut notes an unused column, so that a user who mistypes a name is shown it.
func (s *Schema) leaveOut(name string) {
	if len(s.unused) <= mostNames && !slices.Contains(s.unused, name) {
		s.unused = append(s.unused, name)
	}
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
		names := quoteNames(slices.Concat(s.Names(), s.unused))
		if len(s.unused) > mostNames {
			names += " at least"
		}
		if s.secretNames {
			names = "names that look like the cells of a row"
		}
		return Column{}, fmt.Errorf("%s has no column %q: found %s%s", s.first, name, names, s.hint)
	case 1:
		return found, nil
	}
	return Column{}, fmt.Errorf("%s: column %q could be any of %s: spell it exactly", s.first, name, quoteNames(near))
}

// Metadata returns one of Sluice's own entries in the key-value metadata of the
// first Parquet file that has the table's very types, or "".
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
	if len(names) == 0 {
		return "no columns"
	}
	var quoted []string
	for _, name := range names[:min(len(names), mostNames)] {
		quoted = append(quoted, fmt.Sprintf("%.80q", name))
	}
	if len(names) > mostNames {
		quoted = append(quoted, strconv.Itoa(len(names)-mostNames)+" more")
	}
	return strings.Join(quoted, ", ")
}

func (s *Schema) add(n *node) { s.columns = append(s.columns, s.newColumn(n, len(s.columns))) }

func (s *Schema) newColumn(n *node, index int) Column {
	c := Column{node: n, index: index, form: s.form, tokenIDs: n.isIntList(), messages: n.isChat()}
	if s.form == parquetForm {
		c.notes = &notes{}
	}
	return c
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
	if o.Legacy {
		for _, c := range s.columns {
			c.node.walk(func(n *node) { n.legacy = true })
		}
	}
	// Empty text files name no columns, yet a job over them is simply empty.
	if len(s.columns) == 0 && len(s.unused) == 0 && rows == 0 {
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
	return n + s.NotesSize()
}

func stringNode(name string) *node {
	return &node{SchemaElement: Leaf(name, format.ByteArray, &format.StringType{}), def: 1, leaves: 1, kind: stringKind}
}
