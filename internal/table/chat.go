package table

import (
	"errors"
	"io"
	"slices"
)

// isChat reports whether a Parquet column is a list of structs with a role and
// a content.
func (n *node) isChat() bool {
	if n.kind == listKind {
		n = n.element()
	}
	has := func(name string) bool {
		return slices.ContainsFunc(n.children, func(c *node) bool { return c.Name == name })
	}
	return n.rep == 1 && n.kind == structKind && has("role") && has("content")
}

// A chatVote decides whether JSON cells are conversations, so that a few bad
// rows do not change what a column is. Nulls and empty lists have no say.
type chatVote struct{ yes, no int64 }

func (v *chatVote) add(cell []byte) {
	if cell[0] != '[' {
		if cell[0] != 'n' {
			v.no++
		}
		return
	}
	for _, first := range members(cell) {
		if isMessage(first) {
			v.yes++
		} else {
			v.no++
		}
		return
	}
}

func (v *chatVote) carried() bool { return v.yes > 0 && v.yes >= v.no }

func isMessage(value []byte) bool {
	var role, content bool
	if value[0] == '{' {
		for key := range members(value) {
			role, content = role || string(key) == "role", content || string(key) == "content"
		}
	}
	return role && content
}

// chatSample is how many rows vote on a Parquet column whose type does not say.
const chatSample = 100

// sampleChats looks at the first rows of the wanted Parquet columns that hold
// JSON text, or lists of maps, which is what Spark makes of Python's dicts.
func (r *Reader) sampleChats(o Options) error {
	for _, name := range o.Want {
		c, err := r.schema.Column(name)
		if err != nil || c.form != parquetForm || c.node.kind != jsonKind && (c.node.kind != listKind || c.node.element().kind != mapKind) {
			continue
		}
		var vote chatVote
		for range chatSample {
			row, err := r.Read()
			if errors.Is(err, io.EOF) {
				break
			} else if err != nil {
				return err
			}
			vote.add(c.AppendJSON(nil, row))
		}
		r.schema.columns[c.index].messages = vote.carried()
		if err := r.Rewind(); err != nil {
			return err
		}
	}
	return nil
}
