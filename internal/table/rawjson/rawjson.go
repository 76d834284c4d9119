package rawjson

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

// Replacement is the character that stands for bytes which are not UTF-8.
var Replacement = []byte("\uFFFD")

// A SyntaxError says why text is not JSON, without quoting any of it.
type SyntaxError struct {
	Offset int64 // It is 0 if it is not known.
	cause  string
}

func (e *SyntaxError) Error() string {
	if e.Offset == 0 {
		return fmt.Sprintf("not valid JSON (%s)", e.cause)
	}
	return fmt.Sprintf("not valid JSON at byte %d (%s)", e.Offset, e.cause)
}

// Check accepts JSON, and also the NaN and Infinity that Python writes.
func Check(text []byte) error {
	if json.Valid(text) {
		return nil
	}
	text = bytes.Clone(text)
	for i := 0; i < len(text); i++ {
		if text[i] == '"' {
			i += stringEnd(text[i:]) - 1
		} else if word := nonFinite(text[i:]); word != "" {
			// Put a valid value of the same length in the word's place.
			copy(text[i:i+len(word)], "[]       ")
		}
	}
	var syntax *json.SyntaxError
	if !errors.As(json.Unmarshal(text, new(json.RawMessage)), &syntax) {
		return nil
	}
	// The library's message quotes the character that it stopped at.
	cause := syntax.Error()
	if end := strings.LastIndex(cause, "' "); strings.HasPrefix(cause, "invalid character") {
		cause = "invalid character" + cause[end+1:]
	}
	return &SyntaxError{Offset: syntax.Offset, cause: cause}
}

// nonFinite returns the word that starts text, if it is one of Python's for a float that JSON lacks.
func nonFinite(text []byte) string {
	for _, word := range [...]string{"NaN", "Infinity", "-Infinity"} {
		if text[0] == word[0] && bytes.HasPrefix(text, []byte(word)) {
			return word
		}
	}
	return ""
}

// IsNaN reports whether a value is Python's NaN.
func IsNaN(value []byte) bool { return string(value) == "NaN" }

// StrictJSON returns a value as every JSON parser accepts it. NaN, which stands for a missing value,
// becomes null, an infinity a string, and half of a character U+FFFD. If there is none of these,
// it returns text itself.
func StrictJSON(text []byte) []byte {
	var strict []byte
	copied := 0
	replace := func(at, size int, with string) {
		strict = append(append(strict, text[copied:at]...), with...)
		copied = at + size
	}
	for i := 0; i < len(text); i++ {
		if text[i] == '"' {
			end := i + stringEnd(text[i:])
			for half := FindSurrogate(text[i:end]); half >= 0; half = FindSurrogate(text[i:end]) {
				replace(i+half, 6, `\ufffd`)
				i = copied
			}
			i = end - 1
		} else if word := nonFinite(text[i:]); word == "NaN" {
			replace(i, len(word), "null")
			i = copied - 1
		} else if word != "" {
			replace(i, len(word), strconv.Quote(word))
			i = copied - 1
		}
	}
	if strict == nil {
		return text
	}
	return append(strict, text[copied:]...)
}

// stringEnd returns the length of the string that starts text.
func stringEnd(text []byte) int {
	for i := 1; i < len(text); i++ {
		switch text[i] {
		case '\\':
			i++
		case '"':
			return i + 1
		}
	}
	return len(text)
}

// valueEnd returns the length of the value that starts text.
func valueEnd(text []byte) int {
	depth := 0
	for i := 0; i < len(text); i++ {
		switch text[i] {
		case '"':
			i += stringEnd(text[i:]) - 1
		case '[', '{':
			depth++
		case ']', '}':
			depth--
			if depth < 0 {
				return i
			}
		case ',', ':', ' ', '\t', '\r', '\n':
			if depth == 0 {
				return i
			}
		}
	}
	return len(text)
}

// Members yields the decoded keys and the values of an object, or nil and the
// items of an array.
func Members(text []byte) iter.Seq2[[]byte, []byte] {
	return func(yield func(key, value []byte) bool) {
		rest := text[1:]
		cut := func() (value []byte) {
			rest = bytes.TrimLeft(rest, ",: \t\r\n")
			end := valueEnd(rest)
			value = rest[:end]
			rest = rest[end:]
			return value
		}
		for value := cut(); len(value) > 0; value = cut() {
			var key []byte
			if text[0] == '{' {
				key = Unquote(value)
				value = cut()
			}
			if !yield(key, value) {
				return
			}
		}
	}
}

// Unquote decodes a string. The result may share its bytes with text.
func Unquote(text []byte) []byte {
	if bytes.IndexByte(text, '\\') < 0 {
		return text[1 : len(text)-1]
	}
	var s string
	_ = json.Unmarshal(text, &s) // The text has been checked.
	return []byte(s)
}

// FindSurrogate returns the offset of the first escape for half of a character, which
// decoding would silently replace, or -1.
func FindSurrogate(text []byte) int {
	escape := func(b []byte) rune {
		if len(b) < 6 || b[0] != '\\' || b[1] != 'u' {
			return 0
		}
		r, _ := strconv.ParseUint(string(b[2:6]), 16, 16)
		return rune(r)
	}
	for rest := text; ; {
		at := bytes.IndexByte(rest, '\\')
		if at < 0 {
			return -1
		}
		rest = rest[at:]
		if r := escape(rest); !utf16.IsSurrogate(r) {
			rest = rest[2:]
		} else if utf16.DecodeRune(r, escape(rest[6:])) != utf8.RuneError {
			rest = rest[12:]
		} else {
			return len(text) - len(rest)
		}
	}
}

// AppendCompact appends text without white space between its tokens or needless
// escapes, so that a prompt does not depend on which program wrote the file.
func AppendCompact(dst, text []byte) []byte {
	for i := 0; i < len(text); i++ {
		switch text[i] {
		case '"':
			end := i + stringEnd(text[i:])
			if s := text[i:end]; FindSurrogate(s) < 0 {
				dst = AppendString(dst, Unquote(s))
			} else {
				dst = append(dst, s...)
			}
			i = end - 1
		case ' ', '\t', '\r', '\n':
		default:
			dst = append(dst, text[i])
		}
	}
	return dst
}

// AppendString appends text as a JSON string. Bytes that are not UTF-8
// become U+FFFD.
func AppendString(dst, text []byte) []byte {
	if !utf8.Valid(text) {
		text = bytes.ToValidUTF8(text, Replacement)
	}
	dst = append(dst, '"')
	for _, c := range text {
		switch {
		case c == '"' || c == '\\':
			dst = append(dst, '\\', c)
		case c >= ' ':
			dst = append(dst, c)
		case c == '\n':
			dst = append(dst, `\n`...)
		case c == '\t':
			dst = append(dst, `\t`...)
		case c == '\r':
			dst = append(dst, `\r`...)
		default:
			dst = fmt.Appendf(dst, `\u%04x`, c)
		}
	}
	return append(dst, '"')
}
