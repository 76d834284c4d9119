package chat

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

// str is Python's str, with which a template prints a value.
func (r *run) str(v value) string {
	switch v := v.(type) {
	case string:
		return v
	case markup:
		return string(v)
	case nil:
		return ""
	}
	f := formatter{run: r, comma: ", ", colon: ": "}
	f.value(v, "")
	return f.text.String()
}

// toJSON is transformers' tojson filter: json.dumps with ensure_ascii off.
func (r *run) toJSON(v value, c call) string {
	a := c.bind("tojson", "ensure_ascii", "indent", "separators", "sort_keys")
	f := formatter{run: r, json: true, comma: ", ", colon: ": ", ascii: truthy(a[0]), sortKeys: truthy(a[3])}
	newline := ""
	if !absent(a[1]) {
		f.indent, f.comma, newline = r.padding(a[1]), ",", "\n"
	}
	if !absent(a[2]) {
		separators := r.unpack(a[2], 2)
		f.comma, f.colon = bracketed(separators[0]), bracketed(separators[1])
	}
	f.value(v, newline)
	return f.text.String()
}

// A formatter writes Python's repr of a value, or its JSON.
type formatter struct {
	run                   *run
	text                  strings.Builder
	json, ascii, sortKeys bool
	comma, colon, indent  string
}

func (f *formatter) put(s string) {
	f.run.allocate(len(s), 1)
	f.text.WriteString(s)
}

// keywords spells each of Python's constants in Python and in JSON.
var keywords = map[value]struct{ python, json string }{
	none{}: {"None", "null"},
	true:   {"True", "true"},
	false:  {"False", "false"},
}

// value takes the line break and indent of v's level, or "" to keep to one line.
func (f *formatter) value(v value, newline string) {
	defer f.run.descend()()
	switch k := kindOf(v); {
	case k == kindString || k == kindMarkup && f.json:
		f.put(f.quote(f.run.str(v)))
	case k == kindInt:
		f.put(strconv.Itoa(v.(int)))
	case k == kindFloat:
		f.put(formatFloat(v.(float64)))
	case is(v, kindNone|kindBool) && f.json:
		f.put(keywords[v].json)
	case is(v, kindNone|kindBool):
		f.put(keywords[v].python)
	case is(v, kindList|kindTuple):
		items := f.run.iterate(v)
		opener, closer := "[", "]"
		if k == kindTuple && !f.json {
			opener, closer = "(", ")"
			if len(items) == 1 {
				closer = ",)"
			}
		}
		f.bracket(opener, closer, newline, items, f.value)
	case k == kindDict:
		f.dict(v.(*dict), newline)
	default:
		refuse("writing out a value of type %s", k)
	}
}

func (f *formatter) dict(d *dict, newline string) {
	keys := d.keys
	if f.sortKeys {
		keys = f.run.sorted(keys, nil, true, false)
	}
	f.bracket("{", "}", newline, keys, func(key value, inner string) {
		// JSON puts quotes round a key that is not a string.
		quote := ""
		if f.json && !is(key, anyText) {
			quote = `"`
		}
		f.text.WriteString(quote)
		f.value(key, "")
		f.put(quote + f.colon)
		f.value(f.run.at(d, key), inner)
	})
}

func (f *formatter) bracket(opener, closer, newline string, items []value, write func(item value, newline string)) {
	f.run.allocate(len(newline)+len(f.indent), 1)
	if len(items) == 0 {
		f.put(opener + closer)
		return
	}
	inner := newline + f.indent
	before := opener
	for _, item := range items {
		f.put(before + inner)
		write(item, inner)
		before = f.comma
	}
	f.put(newline + closer)
}

func (f *formatter) quote(s string) string {
	mark := '"'
	if !f.json && (!strings.Contains(s, "'") || strings.Contains(s, `"`)) {
		mark = '\''
	}
	out := utf8.AppendRune(make([]byte, 0, len(s)+2), mark)
	for len(s) > 0 {
		c, size := utf8.DecodeRuneInString(s)
		// JSON has a short escape for each of these, and Python writes one for the first four.
		short := strings.IndexRune("\\\n\r\t\b\f", c)
		f.run.afford(len(out), 1)
		switch {
		case s[:1] == dataStart || s[:1] == dataEnd:
			out = append(out, s[0])
		case c == mark:
			out = append(out, '\\', byte(c))
		case short >= 0 && (f.json || short < 4):
			out = append(out, '\\', `\nrtbf`[short])
		case f.json && (c < ' ' || f.ascii && c > '~'):
			for _, unit := range utf16.AppendRune(nil, c) {
				out = fmt.Appendf(out, `\u%04x`, unit)
			}
		case f.json || unicode.IsPrint(c):
			out = append(out, s[:size]...)
		case c <= 0xFF:
			out = fmt.Appendf(out, `\x%02x`, c)
		case c <= 0xFFFF:
			out = fmt.Appendf(out, `\u%04x`, c)
		default:
			out = fmt.Appendf(out, `\U%08x`, c)
		}
		s = s[size:]
	}
	return string(utf8.AppendRune(out, mark))
}

func formatFloat(x float64) string {
	if size := math.Abs(x); size != 0 && (size < 1e-4 || size >= 1e16) {
		return strconv.FormatFloat(x, 'e', -1, 64)
	}
	s := strconv.FormatFloat(x, 'f', -1, 64)
	if !strings.Contains(s, ".") {
		s += ".0"
	}
	return s
}
