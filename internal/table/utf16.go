package table

import (
	"encoding/binary"
	"unicode/utf16"
	"unicode/utf8"

	"golang.org/x/text/transform"
)

// halfCharacter is how UTF-8 would spell a surrogate, and so is not valid UTF-8.
const halfCharacter = "\xed\xa0\x80"

// A utf16Decoder writes halfCharacter for half of a character. The library's decoder
// writes U+FFFD, which cannot be told from one that the file really has.
type utf16Decoder struct {
	transform.NopResetter
	order binary.ByteOrder
}

func (d utf16Decoder) Transform(dst, src []byte, atEOF bool) (written, read int, _ error) {
	const pairBytes = 4
	for read < len(src) {
		if len(src)-read < pairBytes && !atEOF {
			return written, read, transform.ErrShortSrc
		}
		if len(dst)-written < utf8.UTFMax {
			return written, read, transform.ErrShortDst
		}
		r, size, whole := d.first(src[read:])
		read += size
		if whole {
			written += utf8.EncodeRune(dst[written:], r)
		} else {
			written += copy(dst[written:], halfCharacter)
		}
	}
	return written, read, nil
}

// first decodes the character that starts text.
func (d utf16Decoder) first(text []byte) (r rune, size int, whole bool) {
	if len(text) < 2 {
		return 0, len(text), false
	}
	r = rune(d.order.Uint16(text))
	if !utf16.IsSurrogate(r) {
		return r, 2, true
	}
	if len(text) >= 4 {
		if pair := utf16.DecodeRune(r, rune(d.order.Uint16(text[2:]))); pair != utf8.RuneError {
			return pair, 4, true
		}
	}
	return 0, 2, false
}
