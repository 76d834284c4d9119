package table

import (
	"errors"
	"io"
	"slices"
)

// isChat reports whether a column is a list of structs with a role and a content.
func (n *node) isChat() bool { return n.listsStructsWith("role", "content") }

func (n *node) listsStructsWith(speaker, text string) bool {
	if n.kind == listKind {
		n = n.element()
	}
	has := func(name string) bool {
		return slices.ContainsFunc(n.children, func(c *node) bool { return c.Name == name })
	}
	return n.rep == 1 && n.kind == structKind && has(speaker) && has(text)
}

// A chatVote decides whether JSON cells are conversations, so that a few bad
// rows do not change what a column is. Nulls and empty lists have no say.
type chatVote struct {
	yes, no  int64
	shareGPT bool // a message may also be a turn with a "from" and a "value"
}

func (v *chatVote) add(cell []byte) {
	if cell[0] != '[' {
		if cell[0] != 'n' {
			v.no++
		}
		return
	}
	for _, first := range members(cell) {
		if hasFields(first, "role", "content") || v.shareGPT && hasFields(first, "from", "value") {
			v.yes++
		} else {
			v.no++
		}
		return
	}
}

func (v *chatVote) carried() bool { return v.yes > 0 && v.yes >= v.no }

func hasFields(value []byte, speaker, text string) bool {
	var hasSpeaker, hasText bool
	if value[0] == '{' {
		for key := range members(value) {
			hasSpeaker = hasSpeaker || string(key) == speaker
			hasText = hasText || string(key) == text
		}
	}
	return hasSpeaker && hasText
}

// chatSample is how many rows vote on a column whose type does not say.
const chatSample = 100

// sampleChats finds the conversations that the survey has not, among the wanted
// columns: ShareGPT's, and those in JSON values or in lists of maps, which is what
// Spark makes of Python's dicts.
func (r *Reader) sampleChats(o Options) error {
	for _, name := range o.Want {
		c, err := r.schema.Column(name)
		if err != nil || c.messages || c.form != parquetForm && o.Legacy {
			continue
		}
		untyped := c.node.kind == jsonKind || c.node.kind == listKind && c.node.element().kind == mapKind
		if !untyped {
			r.schema.columns[c.index].messages = !o.Legacy && c.node.listsStructsWith("from", "value")
			continue
		}
		vote := chatVote{shareGPT: !o.Legacy}
		if err := r.sample(&vote, o.Legacy, func(row Row) { vote.add(c.AppendJSON(nil, row)) }); err != nil {
			return err
		}
		r.schema.columns[c.index].messages = vote.carried()
	}
	return nil
}

// sample lets rows vote, from the start of the reader's span, until there are enough votes. It then rewinds.
func (r *Reader) sample(v *chatVote, legacy bool, vote func(Row)) error {
	for rows := 0; v.yes+v.no < chatSample && (!legacy || rows < chatSample); rows++ {
		row, err := r.Read()
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return err
		}
		vote(row)
	}
	return r.Rewind()
}

// MostTexts asks what kind each of a column's first texts is, where "" is no kind. If at least
// half have one, it returns the last. Nulls and empty texts have no say. It rewinds the reader.
func (r *Reader) MostTexts(c Column, kindOf func(text []byte) string) (kind string, err error) {
	if c.node.kind != stringKind {
		return "", nil
	}
	var vote chatVote
	err = r.sample(&vote, false, func(row Row) {
		text, err := c.text(row.cell(c.index))
		if err != nil || len(text) == 0 || string(text) == "[]" {
			return
		}
		if found := kindOf(text); found != "" {
			kind = found
			vote.yes++
		} else {
			vote.no++
		}
	})
	if err != nil || !vote.carried() {
		return "", err
	}
	return kind, nil
}
