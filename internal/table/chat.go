package table

import (
	"bytes"
	"errors"
	"io"
	"regexp"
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
		if err := r.sample(func(row Row) { vote.add(c.AppendJSON(nil, row)) }); err != nil {
			return err
		}
		r.schema.columns[c.index].messages = vote.carried()
	}
	return nil
}

// sample visits the first rows of the reader's span, and rewinds.
func (r *Reader) sample(visit func(Row)) error {
	for range chatSample {
		row, err := r.Read()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return err
		}
		visit(row)
	}
	return r.Rewind()
}

// The notations in which a text may spell a list of messages.
const (
	JSONText   = "JSON text"
	PythonText = "Python text" // which is what pandas writes for a list in a CSV file
)

// listOfObjects finds the quote round the first name.
var listOfObjects = regexp.MustCompile(`^\s*\[\s*\{\s*(["'])`)

// ChatNotation says in which notation at least half of a column's first texts
// spell lists of messages, or else "". It rewinds the reader.
func (r *Reader) ChatNotation(c Column) (notation string, err error) {
	if c.node.kind != stringKind {
		return "", nil
	}
	var vote chatVote
	err = r.sample(func(row Row) {
		text, err := c.text(row.cell(c.index))
		if err != nil || len(text) == 0 || string(text) == "[]" {
			return
		}
		start := listOfObjects.FindSubmatch(text)
		has := func(name string) bool { return bytes.Contains(text, slices.Concat(start[1], []byte(name), start[1])) }
		if start == nil || !(has("role") && has("content") || has("from") && has("value")) {
			vote.no++
			return
		}
		vote.yes++
		notation = map[string]string{`"`: JSONText, "'": PythonText}[string(start[1])]
	})
	if err != nil || !vote.carried() {
		return "", err
	}
	return notation, nil
}
