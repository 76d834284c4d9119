package table

import (
	"github.com/parquet-go/parquet-go/format"

	"github.com/sluice/sluice/internal/arrow"
)

const (
	// mostCategoryBytes bounds the categories of all columns together.
	mostCategoryBytes = 2 << 20
	// categoryBytes is what a category takes besides its text.
	categoryBytes = 64
)

// categories are the values of a column that Arrow calls a dictionary, and pandas
// categorical. Arrow's schema does not list them: their order, and those that no
// row has, are only in the dictionary pages of the column's chunks.
type categories struct {
	values []string
	seen   map[string]bool
	chunks int
	// unknown says that there are too many, or that a chunk has no dictionary.
	unknown bool
}

// Categories returns the values of a categorical column in their order, or nil if those are not known.
func (c Column) Categories() []string {
	if c.notes == nil {
		return nil
	}
	return c.notes.categories.values
}

// addCategories adds those of a row group. columns has the table's column for each of the file's.
func (s *Schema) addCategories(g rowGroup, columns []Column) {
	leaf := 0
	for i, n := range g.footer.columns {
		notes := columns[i].notes
		if notes.arrow != nil && notes.arrow.Index.ID != 0 && n.Type.Valid && n.Type.V == format.ByteArray {
			c := &notes.categories
			c.chunks++
			if !c.unknown && !c.add(g.pages(leaf), &s.categoryBytes) {
				*c = categories{chunks: c.chunks, unknown: true}
			}
		}
		leaf += n.leaves
	}
}

// add reports whether a chunk has a dictionary for which there is room. Damage is left for reading the rows to report.
func (c *categories) add(pages pageWalk, spent *int64) bool {
	p, err := pages.next()
	if err != nil || p.PageType != format.DictionaryPage || max(p.raw, p.body.Size()) > mostCategoryBytes {
		return false
	}
	data, err := inflateWhole(nil, p.codec, p.body, p.raw)
	if err != nil {
		return false
	}
	if c.seen == nil {
		c.seen = map[string]bool{}
	}
	page := cursor{data: data}
	for range p.count {
		value := string(page.prefixed())
		if page.bad || *spent > mostCategoryBytes {
			return false
		}
		if !c.seen[value] {
			c.seen[value] = true
			c.values = append(c.values, value)
			*spent += categoryBytes + int64(len(value))
		}
	}
	return true
}

// fit corrects the Arrow field of an output's column, whose row groups are not the input's.
func (c *categories) fit(field *arrow.Field, ordered, hasRows bool) {
	// Without its categories, a reader would take the order of the rows for theirs.
	field.Ordered = ordered && (c.values != nil || !hasRows)
	// pandas gives each file the narrowest codes that do, and pyarrow fails if they then overflow.
	bits, signed := field.Index.Parameters[0], field.Index.Parameters[1]
	if signed != 1 || bits != 8 && bits != 16 {
		return
	}
	if c.unknown && c.chunks > 1 || len(c.values) > 1<<(bits-1) {
		field.Index.Parameters[0] = 32
	}
}
