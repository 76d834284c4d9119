package guess

import (
	"math/bits"
	"unsafe"
)

// A context is what a table knows a place in a text by.
type context struct {
	length   int  // So many tokens come before the place.
	row      bool // It is in one row.
	position bool // It is at one position.
	// heard says that the context learns from the samples after wrong guesses, and not from the rows' outputs.
	heard bool
}

var contexts = [...]context{
	{length: 1},
	{length: 2},
	{length: 3},
	{length: 5},
	{heard: true, length: 1},
	{heard: true, length: 2},
	{heard: true, length: 1, row: true},
	{heard: true, row: true, position: true},
}

// A table remembers which token has mostly followed each context. A new context takes the place of any
// other with its index, so the table never grows.
type table []entry

type entry struct {
	token int32
	check uint16 // These bits of the context's hash tell it from others with its index.
	// The context has come seen times. Token has followed it lead more times than it has been contradicted.
	seen, lead uint8
}

// maxSeen is where the counts are halved, so that they follow a change in the outputs.
const maxSeen = 32

func newTable(bytes int) table { return make(table, bytes/int(unsafe.Sizeof(entry{}))) }

// place returns where one of a text's contexts belongs, and its check. The table must not be empty.
func (t table) place(text *Text, kind int) (e *entry, check uint16) {
	c, hash := contexts[kind], uint64(kind)
	mix := func(n int64) {
		hash = (hash + uint64(n) + 1) * 0x9e3779b97f4a7c15
		hash ^= hash >> 29
	}
	mix(0)
	for _, token := range text.Tokens[max(0, len(text.Tokens)-c.length):] {
		mix(int64(token))
	}
	if c.row {
		mix(text.Row)
	}
	if c.position {
		mix(int64(len(text.Tokens)))
	}
	// What is heard has a half to itself, since there is much more of it.
	half := uint64(len(t)) / 2
	index, _ := bits.Mul64(hash, half)
	if c.heard {
		index += half
	}
	return &t[index], uint16(hash)
}

// lookUp returns the entry of one of a text's contexts, if the table has it.
func (t table) lookUp(text *Text, kind int) (_ entry, found bool) {
	if len(t) == 0 {
		return entry{}, false
	}
	e, check := t.place(text, kind)
	return *e, e.seen > 0 && e.check == check
}

// add counts a token that has followed a text, in the contexts that are heard or in the others.
func (t table) add(text *Text, next int32, heard bool) {
	for kind, c := range contexts {
		if c.heard != heard || len(t) == 0 {
			continue
		}
		e, check := t.place(text, kind)
		if e.check != check {
			*e = entry{check: check}
		}
		e.vote(next)
	}
}

// vote is Boyer and Moore's vote for a majority.
func (e *entry) vote(token int32) {
	switch {
	case e.token == token:
		e.lead++
	case e.lead == 0:
		e.token, e.lead = token, 1
	default:
		e.lead--
	}
	e.seen++
	if e.seen == maxSeen {
		e.seen, e.lead = e.seen/2, e.lead/2
	}
}

// shares is the grades of an entry's lead, as a part of the times that it has been seen.
const shares = 5

// grade is from 1 to 25, for how often the context has come and how clearly its token leads.
func (e entry) grade() uint8 {
	return 1 + shares*uint8(bits.Len8(e.seen)-1) + (shares-1)*e.lead/e.seen
}

// tablePrior is the weight of a grade before anything has been learnt.
func tablePrior(grade int) float64 {
	if grade == 0 {
		return 0
	}
	often, share := (grade-1)/shares, (grade-1)%shares
	return 0.1 * float64((often+2)*share)
}
