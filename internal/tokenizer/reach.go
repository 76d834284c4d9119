package tokenizer

import (
	"math"
	"slices"
	"unicode/utf8"
)

// unlimited is the reach of a tokenizer that drops white space or other
// characters, or makes one unknown token of a whole word.
const unlimited = 0

// MinTokens returns the fewest tokens that can spell a text of that many bytes,
// which is 0 for a tokenizer that drops parts of a text as a rule. With any other,
// a text has fewer only if it has bytes that the vocabulary lacks, or white space
// that an added token takes.
func (t *Tokenizer) MinTokens(bytes int) int {
	if t.reach == unlimited {
		return 0
	}
	return (bytes + t.reach - 1) / t.reach
}

// Horizon returns the bytes of a text in which to look for that many of its
// tokens. It bounds the memory that a text with next to no tokens can take.
func (t *Tokenizer) Horizon(tokens int) int {
	const least, perToken = 256 << 10, 16
	return least + (min(tokens, maxTextBytes)+t.lookahead)*min(max(t.reach, perToken), maxTextBytes)
}

func (t *Tokenizer) measureReach() int {
	is := func(kind func(splitter) bool) bool { return slices.ContainsFunc(t.splitters, kind) }
	if _, ok := t.model.(*bpe); !ok || is(func(s splitter) bool { _, ok := s.(wordSplitter); return ok }) {
		return unlimited
	}
	width := func(token []byte) int { return len(token) }
	if is(func(s splitter) bool { _, ok := s.(byteLevelSplitter); return ok }) {
		width = utf8.RuneCount
	}
	reach := 1
	for id := range t.vocab.start {
		reach = max(reach, width(t.vocab.token(int32(id))))
	}
	for _, a := range t.added.tokens {
		reach = max(reach, len(a.Content))
	}
	for _, n := range t.normalizers {
		reach = min(reach*n.shrink, math.MaxInt32)
	}
	return reach
}

// measureLookahead bounds how many words, or stretches of one, can change when a text
// is cut short: those of a token that the cut goes through, and of the last character.
func (t *Tokenizer) measureLookahead() int {
	longest := t.vocab.longest
	for _, a := range t.added.tokens {
		longest = max(longest, len(a.Content), len(t.normalize([]byte(a.Content))))
	}
	return longest + maxGrowth
}
