package table

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/htmlindex"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

var (
	replacement = []byte("\uFFFD")
	bom         = []byte("\uFEFF") // also found where files were joined
)

// A charset is the encoding of text that has no byte order mark.
type charset struct {
	encoding encoding.Encoding
	label    string           // its name, unless it is one of Unicode's
	order    binary.ByteOrder // nil unless it is UTF-16
}

func findCharset(label string) (charset, error) {
	if label == "" {
		label = "utf-8"
	}
	e, err := htmlindex.Get(label)
	if err != nil || e == encoding.Replacement {
		return charset{}, fmt.Errorf("unknown --encoding %q: use a name such as windows-1252, latin1, shift_jis, gbk or utf-16le", label)
	}
	switch name, _ := htmlindex.Name(e); {
	case name == "utf-8":
		return charset{encoding: encoding.Nop}, nil // its decoder would hide invalid bytes
	case name == "utf-16le":
		return charset{encoding: e, order: binary.LittleEndian}, nil
	case name == "utf-16be":
		return charset{encoding: e, order: binary.BigEndian}, nil
	}
	return charset{encoding: e, label: label}, nil
}

// decode returns the text as UTF-8, without its byte order mark. See [Options] for legacy.
func (c charset) decode(r io.Reader, legacy bool) io.Reader {
	text := bufio.NewReaderSize(r, len(bom))
	start, _ := text.Peek(len(bom)) // The next read fails alike.
	order := c.order
	switch {
	case legacy || bytes.Equal(start, bom):
		order = nil
	case bytes.HasPrefix(start, []byte("\xff\xfe")):
		order = binary.LittleEndian
		_, _ = text.Discard(2)
	case bytes.HasPrefix(start, []byte("\xfe\xff")):
		order = binary.BigEndian
		_, _ = text.Discard(2)
	}
	if order != nil {
		return transform.NewReader(text, utf16Decoder{order: order})
	}
	return transform.NewReader(text, unicode.BOMOverride(c.encoding.NewDecoder()))
}

// check returns an error if decoded text came from bytes that are not valid.
func (c charset) check(text []byte) error {
	// Decoders write U+FFFD for such bytes.
	if c.label != "" && bytes.Contains(text, replacement) {
		return fmt.Errorf("the text is not %s: pass the file's encoding with --encoding", c.label)
	}
	if utf8.Valid(text) {
		return nil
	}
	for {
		if bytes.HasPrefix(text, []byte(halfCharacter)) {
			return errors.New("the text has half of a character, as left by cutting a string short: remove it")
		}
		r, size := utf8.DecodeRune(text)
		if r == utf8.RuneError && size == 1 {
			return fmt.Errorf("the text is not UTF-8 (byte 0x%02X): pass the file's encoding, as in --encoding windows-1252", text[0])
		}
		text = text[size:]
	}
}

// openText returns the window of a file whose first bytes can be rows of text.
func openText(h *handle) (*window, error) {
	w, err := h.window()
	if err == nil && bytes.IndexByte(w.data[:min(len(w.data), 16)], 0) >= 0 {
		err = errors.New("line 1 holds NUL bytes, as a binary file or UTF-16 without a byte order mark does: for the latter, pass --encoding utf-16le or utf-16be")
	}
	return w, err
}
