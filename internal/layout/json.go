package layout

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"regexp"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// FloatTag is the key of the object, such as {"__float__": "Infinity"}, that
// transformers 5 writes for a number that JSON lacks.
const FloatTag = "__float__"

// Strings are matched too, so that words inside them are passed over.
var stringOrNonFinite = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|-?Infinity|NaN`)

// ReadJSON decodes a file into v, with untyped numbers as json.Number. It takes
// a byte order mark, and reads Python's bare Infinity and NaN as FloatTag objects.
// The file may have up to most values.
func ReadJSON(folder fs.FS, name string, most int, v any) error {
	text, err := fs.ReadFile(folder, name)
	if err != nil {
		return err
	}
	text, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), text)
	if err == nil {
		err = CheckValues(text, most)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	if !json.Valid(text) {
		text = stringOrNonFinite.ReplaceAllFunc(text, func(m []byte) []byte {
			if m[0] == '"' || most == 0 { // Words with no commas between them have not been counted.
				return m
			}
			most--
			return fmt.Appendf(nil, "{%q:%q}", FloatTag, m)
		})
		var syntax *json.SyntaxError
		if errors.As(json.Unmarshal(text, &struct{}{}), &syntax) {
			line := 1 + bytes.Count(text[:syntax.Offset], []byte("\n"))
			return fmt.Errorf("%s, line %d: not valid JSON: %w", name, line, syntax)
		}
	}
	dec := json.NewDecoder(bytes.NewReader(text))
	dec.UseNumber()
	if err := dec.Decode(v); err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return nil
}

// CheckValues refuses JSON that may hold more than most values: decoded, three
// bytes of text can take hundreds. It counts the marks that come before a value,
// even in strings, which is quick and never too few.
func CheckValues(text []byte, most int) error {
	if bytes.Count(text, []byte(","))+bytes.Count(text, []byte("["))+bytes.Count(text, []byte("{")) > most {
		return fmt.Errorf("it is over the limit of %d values", most)
	}
	return nil
}
