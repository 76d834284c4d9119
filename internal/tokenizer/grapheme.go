package tokenizer

import "unicode/utf8"

const (
	nonJoiner = '\u200C'
	joiner    = '\u200D'
)

// The Hangul jamo by their place in a syllable. Kirat Rai's vowels count as Hangul's.
var (
	jamoLeading  = runeSet{0x1100, 0x1160, 0xA960, 0xA97D}
	jamoVowel    = runeSet{0x1160, 0x11A8, 0xD7B0, 0xD7C7, 0x16D63, 0x16D64, 0x16D67, 0x16D6B}
	jamoTrailing = runeSet{0x11A8, 0x1200, 0xD7CB, 0xD7FC}
	syllables    = runeSet{0xAC00, 0xD7A4}
)

// graphemeBreak reports whether an extended grapheme cluster (Unicode annex 29)
// ends before text[at]. It does not pair the halves of flags, which are too long
// to matter to a [charsmap].
func graphemeBreak(text []byte, at int) bool {
	if at == 0 || at == len(text) {
		return true
	}
	left, size := utf8.DecodeLastRune(text[:at])
	right, _ := utf8.DecodeRune(text[at:])
	isControl := func(r rune) bool { return r < ' ' || r == 0x7F || graphemeControl.has(r) }
	switch {
	case left|right < utf8.RuneSelf:
		return left != '\r' || right != '\n'
	case isControl(left) || isControl(right):
		return true
	case graphemeExtend.has(right) || graphemeSpacing.has(right) || graphemePrepend.has(left):
		return false
	case left == joiner && pictographs.has(right):
		base, _ := baseOf(text[:at-size], graphemeExtend.has)
		return !pictographs.has(base)
	case consonants.has(right):
		isMark := func(r rune) bool { return r == joiner || r != nonJoiner && graphemeExtend.has(r) }
		base, linked := baseOf(text[:at], isMark)
		return !linked || !consonants.has(base)
	case jamoVowel.has(right):
		const endings = 28 // A syllable has one of this many endings, the first being none.
		openSyllable := syllables.has(left) && (left-syllables[0])%endings == 0
		return !jamoLeading.has(left) && !jamoVowel.has(left) && !openSyllable
	case jamoTrailing.has(right):
		return !jamoVowel.has(left) && !jamoTrailing.has(left) && !syllables.has(left)
	}
	return !jamoLeading.has(left) || !jamoLeading.has(right) && !syllables.has(right)
}

// baseOf returns the last character of text that is not a mark, and whether a
// conjunct linker is among the marks after it.
func baseOf(text []byte, isMark func(rune) bool) (base rune, linked bool) {
	for len(text) > 0 {
		r, size := utf8.DecodeLastRune(text)
		if !isMark(r) {
			return r, linked
		}
		text = text[:len(text)-size]
		linked = linked || linkers.has(r)
	}
	return 0, linked
}
