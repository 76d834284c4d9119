package prompt

import "github.com/sluice/sluice/internal/tokenizer"

// Heap bounds what it takes to tokenize a rendered text of the given size, for a
// limit on its tokens that is 0 if there is none.
func Heap(tok *tokenizer.Tokenizer, size, limit int) int64 {
	const perToken = 9 // An id is held in an array and in the one that it grows into.
	if limit <= 0 {
		return tok.Heap(size) + perToken*int64(size)
	}
	counted := limit + countPast
	read := tok.Horizon(limit + 2)
	if tok.MinTokens(1) == 0 { // A text's size cannot show that it is too long, so it is read on.
		read = tok.Horizon(counted)
	}
	return tok.Heap(min(size, read)) + perToken*int64(min(size, read))
}
