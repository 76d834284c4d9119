package reasoning

// A Choice says which tokens may come next in a reply whose answer a grammar holds.
type Choice int

// Each choice is some tokens that a grammar knows of, and those of [Format.Besides].
const (
	// Answer is what the grammar allows.
	Answer Choice = iota
	// Thought is any token that does not end the row, since there is no answer yet.
	Thought
	// First is the start of the answer or of the thinking, or the white space that goes before thinking.
	First
	// Second is the same after that white space, which comes only once.
	Second
	// Gap is the start of the answer, or the line breaks that follow thinking.
	Gap
	// Choices is their number.
	Choices
)

// Choice says what may follow the reply so far.
func (r *Reply) Choice() Choice {
	switch {
	case r.state == thinking || r.state == header:
		return Thought
	case r.state == undecided && !r.waited:
		return First
	case r.state == undecided:
		return Second
	case r.state == closed && !r.waited:
		return Gap
	}
	return Answer
}

// Besides lists the tokens that a choice adds to a grammar's own.
func (f *Format) Besides(c Choice) (tokens []int32) {
	switch {
	case c == Gap:
		for _, gap := range []string{"\n", "\n\n"} {
			if ids := f.encode(gap); len(ids) > 0 {
				tokens = append(tokens, ids[len(ids)-1]) // Some tokenizers put a space before any text.
			}
		}
	case f.isSpelled(): // Such a model thinks under a grammar only if its prompt has begun that.
	case c == Thought:
		tokens = []int32{f.closeID}
	case c == First:
		tokens = []int32{f.openID, f.opening[0]}
	case c == Second:
		tokens = []int32{f.openID}
	}
	return tokens
}
