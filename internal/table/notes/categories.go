package notes

import (
	"iter"

	"github.com/parquet-go/parquet-go/format"

	"github.com/sluice/sluice/internal/arrow"
	"github.com/sluice/sluice/internal/table/datatype"
)

const (
	// MaxCategoryBytes bounds the categories of all columns together.
	MaxCategoryBytes = 2 << 20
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
func (n *Notes) Categories() []string {
	if n == nil {
		return nil
	}
	return n.categories.values
}

// AddCategories adds the values in the dictionary page of a column chunk, whose type in its file
// is given. It reads them only if the column is categorical, and an error makes its categories unknown.
func (t *Table) AddCategories(to *Notes, n *datatype.Node, dictionary iter.Seq2[[]byte, error]) {
	if to.arrow == nil || to.arrow.Index.ID == 0 || !n.Type.Valid || n.Type.V != format.ByteArray {
		return
	}
	c := &to.categories
	c.chunks++
	if !c.unknown && !c.add(dictionary, &t.categoryBytes) {
		*c = categories{chunks: c.chunks, unknown: true}
	}
}

// add reports whether the dictionary could be read, and there was room for it.
func (c *categories) add(dictionary iter.Seq2[[]byte, error], spent *int64) bool {
	if c.seen == nil {
		c.seen = map[string]bool{}
	}
	for text, err := range dictionary {
		if err != nil || *spent > MaxCategoryBytes {
			return false
		}
		if value := string(text); !c.seen[value] {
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
