package guess

import "math/bits"

// This file finds places in a row's own text that are like its end. An output often copies from its prompt,
// and goes on copying after a word that it has changed or added.

const (
	// searched bounds the tokens that one guess looks through.
	searched = 8192
	// longestMatch is the length at which a match is as good as any.
	longestMatch = 16
)

// The grades of likeness, from the least. A place in the prompt has the grade above that of a place in the output.
const (
	afterAdded     = 1 + 2*iota // The row's last token is an addition.
	afterChanged                // The row's last token stands for another.
	afterRespelled              // It is the same word, spelled without its space.
	matching                    // The last token matches. Longer matches have the grades above.
)

// searchRow gives the candidates their evidence from the row.
func (p *Predictor) searchRow(t *Text) {
	tokens := t.Tokens
	last := len(tokens) - 1
	// offer takes the token at a position as a candidate.
	offer := func(at int, grade int) *candidate {
		if at > last {
			return nil
		}
		c := p.find(t, tokens[at])
		if c == nil {
			return nil
		}
		if at < t.Prompt {
			grade++
		}
		c.evidence[byLikeness] = max(c.evidence[byLikeness], uint8(grade))
		return c
	}
	votes := 0
	for at := last - 1; at >= max(0, last-searched); at-- {
		if tokens[at] == tokens[last] {
			votes++
			length := matchLength(tokens, at, last)
			// A match is worth more if it goes on before the token that ends it.
			resumed := min(matchLength(tokens, at-length-1, last-length-1), 2) / 2
			if c := offer(at+1, matching+4*lengthGrade(length)+2*resumed); c != nil {
				c.votes++
			}
		} else if t.Respelled != 0 && tokens[at] == t.Respelled {
			offer(at+1, afterRespelled)
		} else if at > 0 && tokens[at-1] == tokens[last-1] && matchLength(tokens, at-1, last-1) > 1 {
			offer(at, afterAdded)
			offer(at+1, afterChanged)
		}
	}
	for i := range p.candidates {
		if c := &p.candidates[i]; c.votes > 0 {
			c.evidence[byVotes] = uint8(1 + 4*min(c.votes-1, 2) + 3*c.votes/votes)
		}
	}
}

// matchLength counts the equal tokens that end at two positions, of which the first is the earlier.
func matchLength(tokens []int32, a, b int) (length int) {
	for length < longestMatch && length <= a && tokens[a-length] == tokens[b-length] {
		length++
	}
	return length
}

// lengthGrade is from 0 to 6, and is finest for short matches.
func lengthGrade(length int) int { return min(length-1, 2+bits.Len(uint(length-1))) }

// likenessPrior is the weight of a grade before anything has been learnt.
func likenessPrior(grade int) float64 {
	if grade < matching {
		return -2.5 + 0.2*float64(grade)
	}
	return -1 + 0.6*float64((grade-matching)/4)
}
