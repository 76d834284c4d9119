package tokenizer

import (
	"errors"
	"unicode/utf8"
)

// A few characters, such as U+FDFA, are normalized to many. These limits keep the
// memory for a text in proportion to it, and only a long text of little else passes them.
const (
	maxTextGrowth = 3
	spare         = 64 << 10 // This is counted in bytes, or in tokens.
)

var errTextGrows = errors.New("once normalized, the text is over three times as long " +
	"or has more tokens than it had bytes: shorten it")

// Heap bounds what Encode takes to read so many bytes of a text, apart from the ids.
func (t *Tokenizer) Heap(size int) int64 {
	const (
		perNormalized = 4  // These hold the input and growing output of a step, or the characters that a form sorts.
		perRune       = 4  // A pattern is matched against runes.
		perPath       = 16 // Unigram has a path for each byte of a word with no place where every spelling breaks.
		perCharacter  = 32 // BPE takes this for each character in a window.
	)
	bytes := 0
	if len(t.normalizers) > 0 {
		bytes = perNormalized
	}
	for _, s := range t.splitters {
		switch s := s.(type) {
		case *regexSplitter:
			bytes += perRune
		case byteLevelSplitter:
			bytes += 2
		case metaspaceSplitter:
			bytes += len(s.mark)
		}
	}
	fixed := 0
	switch model := t.model.(type) {
	case *unigram:
		bytes += perPath
	case *bpe:
		fixed = perCharacter * min(size, model.window())
	}
	return int64(fixed+size) + int64(float64(size)*float64(bytes)*min(t.growth(), maxTextGrowth))
}

func (t *Tokenizer) growth() float64 {
	growth := 1.0
	for _, n := range t.normalizers {
		growth *= n.growth
	}
	return growth
}

// growsTooLong normalizes a text a little at a time, to see whether all of it would be too long.
func (t *Tokenizer) growsTooLong(text []byte) bool {
	const step = 4 << 10
	room := maxTextGrowth*len(text) + spare
	if len(text) < step || t.growth()*float64(len(text)) <= float64(room) {
		return false
	}
	for len(text) > 0 && room >= 0 {
		end := min(step, len(text))
		for end < len(text) && !utf8.RuneStart(text[end]) {
			end++
		}
		room -= len(t.normalize(text[:end]))
		text = text[end:]
	}
	return room < 0
}
