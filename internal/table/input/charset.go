package input

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/htmlindex"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/sluice/sluice/internal/table/rawjson"
)

// BOM is the byte order mark, which is also found where files were joined.
var BOM = []byte("\uFEFF")

// A charset is the encoding of text that has no byte order mark.
type charset struct {
	encoding encoding.Encoding
	name     string // It is "" for Unicode's encodings.
}

func findCharset(label string) (charset, error) {
	if label == "" {
		label = "utf-8"
	}
	e, err := htmlindex.Get(label)
	if err != nil || e == encoding.Replacement {
		return charset{}, fmt.Errorf("unknown --encoding %q: "+
			"use a name such as windows-1252, latin1, shift_jis, gbk or utf-16le", label)
	}
	switch name, _ := htmlindex.Name(e); {
	case name == "utf-8":
		return charset{encoding: encoding.Nop}, nil // The decoder of UTF-8 would hide invalid bytes.
	case strings.HasPrefix(name, "utf-"):
		return charset{encoding: e}, nil
	}
	return charset{encoding: e, name: label}, nil
}

func (c charset) decode(r io.Reader) io.Reader {
	return transform.NewReader(r, unicode.BOMOverride(c.encoding.NewDecoder()))
}

// check returns an error if decoded text came from bytes that are not valid.
func (c charset) check(text []byte) error {
	// Decoders write U+FFFD for such bytes.
	if c.name != "" && bytes.Contains(text, rawjson.Replacement) {
		return fmt.Errorf("the text is not %s: pass the file's encoding with --encoding", c.name)
	}
	if utf8.Valid(text) {
		return nil
	}
	for {
		r, size := utf8.DecodeRune(text)
		if r == utf8.RuneError && size == 1 {
			return fmt.Errorf("the text is not UTF-8 (byte 0x%02X): "+
				"pass the file's encoding, as in --encoding windows-1252", text[0])
		}
		text = text[size:]
	}
}

// OpenText returns the window of a file whose first bytes can be rows of text.
func OpenText(h *Handle) (*Window, error) {
	w, err := h.window()
	if err == nil && bytes.IndexByte(w.Data[:min(len(w.Data), 16)], 0) >= 0 {
		err = errors.New("line 1 holds NUL bytes, as a binary file or UTF-16 without a byte order mark does: " +
			"for the latter, pass --encoding utf-16le or utf-16be")
	}
	return w, err
}
