package chat

import (
	"sort"
	"strings"
	"unicode/utf8"

	"github.com/sluice/sluice/internal/tokenizer"
)

// In a template's strings, these bytes bracket the text that is data. UTF-8 has no
// use for them, so neither a row nor a template can write one. The pairs are never
// empty or nested, so joining, printing and testing for truth need no care. Every
// other operation looks at the text without them, and puts them back in its result.
const (
	dataStart = "\xfe"
	dataEnd   = "\xff"
)

// A traced is a text, and the spans of it that are data.
type traced struct {
	text string
	data []tokenizer.Span
}

// asData brackets all of a text.
func asData(text string) string {
	if text == "" {
		return ""
	}
	return dataStart + text + dataEnd
}

// trace takes the brackets out of s.
func trace(s string) traced {
	switch {
	case !strings.Contains(s, dataStart):
		return traced{text: s}
	case s[:1] == dataStart && strings.Index(s, dataEnd) == len(s)-1:
		return traced{s[1 : len(s)-1], []tokenizer.Span{{End: len(s) - 2}}}
	}
	var text strings.Builder
	var spans []tokenizer.Span
	text.Grow(len(s))
	for s != "" {
		before, rest, _ := strings.Cut(s, dataStart)
		data, rest, _ := strings.Cut(rest, dataEnd)
		text.WriteString(before)
		text.WriteString(data)
		if before == "" && spans != nil {
			spans[len(spans)-1].End = text.Len()
		} else if data != "" {
			spans = append(spans, tokenizer.Span{Start: text.Len() - len(data), End: text.Len()})
		}
		s = rest
	}
	return traced{text.String(), spans}
}

// cut returns t.text[from:to] with its brackets.
func (t traced) cut(from, to int) string {
	spans := t.data[sort.Search(len(t.data), func(i int) bool { return t.data[i].End > from }):]
	spans = spans[:sort.Search(len(spans), func(i int) bool { return spans[i].Start >= to })]
	if from == to || len(spans) == 0 {
		return t.text[from:to]
	}
	var out strings.Builder
	out.Grow(to - from + 2*len(spans))
	for _, s := range spans {
		start, end := max(s.Start, from), min(s.End, to)
		out.WriteString(t.text[from:start])
		out.WriteString(dataStart)
		out.WriteString(t.text[start:end])
		out.WriteString(dataEnd)
		from = end
	}
	out.WriteString(t.text[from:to])
	return out.String()
}

func (t traced) whole() string { return t.cut(0, len(t.text)) }

// respell applies a change in which the length of a part does not depend on its neighbours.
func (t traced) respell(change func(string) string) string {
	out := traced{change(t.text), t.data}
	if len(t.data) == 1 && t.data[0] == (tokenizer.Span{End: len(t.text)}) {
		return asData(out.text)
	}
	out.data = make([]tokenizer.Span, len(t.data))
	done, at := 0, 0
	for i, s := range t.data {
		start := at + len(change(t.text[done:s.Start]))
		done, at = s.End, start+len(change(t.text[s.Start:s.End]))
		out.data[i] = tokenizer.Span{Start: start, End: at}
	}
	return out.whole()
}

// read pays for looking through a string, and traces it.
func (r *run) read(s string) traced {
	t := trace(s)
	r.work(len(s)/bytesPerStep + len(t.data)/4)
	return t
}

// bracketed returns a string value with its brackets, to be put whole into another.
func bracketed(v value) string { return want(v, kindString).(string) }

// text returns a string or markup as Python sees it, to be looked at and not written.
func (r *run) text(v value) string {
	if m, ok := v.(markup); ok {
		return r.read(string(m)).text
	}
	return r.read(bracketed(v)).text
}

// piece pays for t.text[from:to] as an item of a list.
func (r *run) piece(t traced, from, to int) value {
	r.allocate(1, 2*bytesPerItem+to-from)
	return t.cut(from, to)
}

func (r *run) characters(t traced) []value {
	var items []value
	for i, c := range t.text {
		items = append(items, r.piece(t, i, i+utf8.RuneLen(c)))
	}
	return items
}
