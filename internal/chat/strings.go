package chat

import (
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/cases"
	"golang.org/x/text/language"
)

// The operations of this file look at a text without its brackets, and return strings that have them.

func (r *run) strip(t traced, chars value, left, right bool) string {
	strips := isSpace
	if !absent(chars) {
		set := r.text(chars)
		strips = func(c rune) bool {
			r.work(len(set) / bytesPerStep)
			return strings.ContainsRune(set, c)
		}
	}
	kept := t.text
	if left {
		kept = strings.TrimLeftFunc(kept, strips)
	}
	from := len(t.text) - len(kept)
	if right {
		kept = strings.TrimRightFunc(kept, strips)
	}
	r.work((len(t.text) - len(kept)) / 16)
	return t.cut(from, from+len(kept))
}

func (r *run) recase(t traced, how string) string {
	r.work(1 + len(t.text)/16 + 4*len(t.data))
	return t.respell(func(s string) string { return recase(s, how) })
}

// titleFilter is the way of recasing that differs from the method title in where a word starts.
const titleFilter = "the title filter"

func recase(s, how string) string {
	switch how {
	case "upper":
		return cases.Upper(language.Und).String(s)
	case "lower":
		return cases.Lower(language.Und).String(s)
	}
	out := []byte(strings.ToLower(s))
	startsWord := true
	for i, c := range s {
		if c >= utf8.RuneSelf {
			refuse("%s of text that is not ASCII", how)
		}
		isLetter := 'a' <= out[i] && out[i] <= 'z'
		if startsWord && isLetter {
			out[i] -= 'a' - 'A'
		}
		startsWord = how == "title" && !isLetter ||
			how == titleFilter && (isSpace(c) || strings.ContainsRune("-({[<", c))
	}
	return string(out)
}

// words is split without a separator.
func (r *run) words(t traced, cuts int) (parts []value) {
	if cuts >= 0 {
		refuse("split with maxsplit and no separator")
	}
	r.work(len(t.text) / 64)
	end := 0
	for word := range strings.FieldsFuncSeq(t.text, isSpace) {
		start := end + strings.Index(t.text[end:], word)
		end = start + len(word)
		parts = append(parts, r.piece(t, start, end))
	}
	return parts
}

// split cuts at every separator if cuts is negative.
func (r *run) split(t traced, sep string, cuts int, fromRight bool) (parts []value) {
	if sep == "" {
		fail("the separator of split is empty")
	}
	index := strings.Index
	if fromRight {
		index = strings.LastIndex
	}
	from, to := 0, len(t.text)
	for at := index(t.text, sep); at >= 0 && len(parts) != cuts; at = index(t.text[from:to], sep) {
		if fromRight {
			parts = append(parts, r.piece(t, at+len(sep), to))
			to = at
		} else {
			parts = append(parts, r.piece(t, from, from+at))
			from += at + len(sep)
		}
	}
	parts = append(parts, r.piece(t, from, to))
	if fromRight {
		slices.Reverse(parts)
	}
	return parts
}

// replace replaces every match if count is negative.
func (r *run) replace(t traced, old, by string, count int) string {
	var out strings.Builder
	done := 0
	for n := 0; n != count; n++ {
		at := strings.Index(t.text[done:], old)
		if old == "" && n > 0 {
			// The empty string is found once more after each character.
			if done == len(t.text) {
				break
			}
			_, at = utf8.DecodeRuneInString(t.text[done:])
		}
		if at < 0 {
			break
		}
		r.allocate(1, len(by))
		out.WriteString(t.cut(done, done+at))
		out.WriteString(by)
		done += at + len(old)
	}
	out.WriteString(t.cut(done, len(t.text)))
	return out.String()
}

func (r *run) join(items []value, sep string, text func(value) string) string {
	var out strings.Builder
	for i, item := range items {
		part := text(item)
		r.allocate(len(part)+len(sep), 1)
		if i > 0 {
			out.WriteString(sep)
		}
		out.WriteString(part)
	}
	return out.String()
}

// format is str.format, for the fields {}, {0} and {name}.
func (r *run) format(t traced, c call) string {
	r.work(len(t.text) / 16)
	var parts []value
	automatic, numbered := 0, false
	for done := 0; done < len(t.text); {
		rest := t.text[done:]
		switch at := strings.IndexAny(rest, "{}"); {
		case at != 0:
			if at < 0 {
				at = len(rest)
			}
			parts = append(parts, r.piece(t, done, done+at))
			done += at
		case strings.HasPrefix(rest, "{{") || strings.HasPrefix(rest, "}}"):
			parts = append(parts, r.piece(t, done, done+1))
			done += len("{{")
		default:
			field, _, closed := strings.Cut(rest[1:], "}")
			done += len(field) + len("{}")
			if field == "" {
				field = strconv.Itoa(automatic)
				automatic++
			} else if _, err := strconv.Atoi(field); err == nil {
				numbered = true
			}
			if rest[0] == '}' || !closed || numbered && automatic > 0 {
				fail("a format has a single brace, or numbers only some of its fields")
			}
			parts = append(parts, r.formatField(field, c))
		}
	}
	return r.join(parts, "", r.str)
}

func (r *run) formatField(field string, c call) value {
	r.work(len(c.names))
	r.allocate(1, bytesPerItem)
	if i := slices.Index(c.names, field); i >= 0 {
		return c.named[i]
	}
	i, err := strconv.ParseUint(field, 10, 31)
	if err != nil || int(i) >= len(c.args) {
		refuse("the format field {%.40s}, which is not the name or number of an argument,", field)
	}
	return c.args[i]
}

// lineBreaks are those of Python's str.splitlines.
const lineBreaks = "\n\r\v\f\x1c\x1d\x1e\u0085\u2028\u2029"

// indent pads each line. The first line and the blank ones are padded only on request.
func (r *run) indent(t traced, pad string, first, blank bool) string {
	r.work(len(t.text) / 16)
	t.text += "\n"
	var out strings.Builder
	for at := 0; at < len(t.text); {
		end := at + strings.IndexAny(t.text[at:], lineBreaks)
		_, size := utf8.DecodeRuneInString(t.text[end:])
		if strings.HasPrefix(t.text[end:], "\r\n") {
			size = 2
		}
		r.allocate(1, len(pad))
		if at > 0 {
			out.WriteString("\n")
		}
		if at == 0 && first || at > 0 && (blank || end > at) {
			out.WriteString(pad)
		}
		out.WriteString(t.cut(at, end))
		at = end + size
	}
	return out.String()
}

// padding reads an indent given as a string or as a number of spaces, of which there are 4 unless it is given.
func (r *run) padding(width value) string {
	switch width := width.(type) {
	case nil:
		return "    "
	case string:
		return width
	}
	return r.repeat(" ", integer(width))
}
