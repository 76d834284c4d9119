package stages

import "bytes"

// A stopScope says where stop strings are looked for. Each includes those before it.
type stopScope int

// The scopes.
const (
	// inText is the output as it is written, without its special tokens.
	inText stopScope = iota
	// inTokens is the output with its special tokens spelled out.
	inTokens
	// acrossPrompt also finds a stop string that begins in the prompt and ends in the output.
	acrossPrompt
)

// cutAtStop reports whether the last of a row's tokens has completed a stop string. If so, it cuts
// the answer where the earliest one begins. The answer had so many bytes before that token.
func (g *generator) cutAtStop(tokens []int32, before int) (stopped bool) {
	if len(g.stopStrings) == 0 {
		return false
	}
	end, stopped := g.findStop(g.spelled, g.lostSpace(g.spelled), before)
	if g.stopScope > inText && g.verbatimFrom < len(tokens) {
		if at, found := g.findStopInTokens(tokens); found {
			end = min(end, at)
			stopped = true
		}
	}
	g.spelled = g.spelled[:end]
	return stopped
}

// lostSpace is 1 if an output begins with a space that will not be in its text.
func (g *generator) lostSpace(output []byte) int {
	if len(output) > 0 && output[0] == ' ' && g.tokenizer.Text(output[:1], g.raw) == "" {
		return 1
	}
	return 0
}

// findStop returns where the earliest stop string begins, or else the text's length.
// It takes only those that begin at start or later, and that end after the first seen bytes.
func (g *generator) findStop(text []byte, start, seen int) (at int, found bool) {
	at = len(text)
	for _, stop := range g.stopStrings {
		from := max(start, seen-len(stop)+1)
		if i := bytes.Index(text[from:], stop); i >= 0 {
			at = min(at, from+i)
		}
	}
	return at, at < len(text)
}

// findStopInTokens spells the last few tokens again, special ones included, and
// looks for a stop string that ends in the last. It returns where that begins in the row's text.
func (g *generator) findStopInTokens(tokens []int32) (at int, found bool) {
	longest := 0
	for _, stop := range g.stopStrings {
		longest = max(longest, len(stop))
	}
	earliest, last := g.promptTokens, len(tokens)-1
	if g.stopScope == acrossPrompt {
		earliest = 0
	}
	earliest = max(earliest, g.verbatimFrom)
	var room [256]byte
	first, seen := last, 0
	for first > earliest && seen < longest {
		first--
		seen += len(g.tokenizer.AppendWithSpecial(room[:0], tokens[first]))
	}
	tail := room[:0]
	for _, token := range tokens[first:] {
		tail = g.tokenizer.AppendWithSpecial(tail, token)
	}
	start := 0
	if first == earliest {
		start = g.lostSpace(tail)
	}
	begins, found := g.findStop(tail, start, seen)
	if !found {
		return 0, false
	}

	// The text loses what it has of the tail from there on.
	at = len(g.spelled)
	for i, left := last, len(tail)-begins; i >= g.promptTokens && left > 0; i-- {
		at -= min(left, len(g.tokenizer.AppendToken(room[:0], tokens[i])))
		left -= len(g.tokenizer.AppendWithSpecial(room[:0], tokens[i]))
	}
	return at, true
}
