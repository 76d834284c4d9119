package stages

import "bytes"

// A StopScope says where stop strings are looked for. Each includes those before it.
type StopScope int

// The scopes.
const (
	// InText is the output as it is written, without its special tokens.
	InText StopScope = iota
	// InTokens is the output with its special tokens spelled out.
	InTokens
	// AcrossPrompt also finds a stop string that begins in the prompt and ends in the output.
	AcrossPrompt
)

// spell adds the last of a row's tokens to its text. If that completes a stop
// string, it cuts the text where the earliest one begins and returns true.
func (g *Generation) spell(r *Row, tokens []int32) (stopped bool) {
	if g.Tokenizer == nil {
		return false
	}
	before := len(r.spelled)
	r.spelled = g.Tokenizer.AppendToken(r.spelled, tokens[len(tokens)-1])
	if len(g.StopStrings) == 0 {
		return false
	}
	end, stopped := g.findStop(r.spelled, g.lostSpace(r, r.spelled), before)
	if g.StopScope > InText {
		if at, found := g.findStopInTokens(r, tokens); found {
			end, stopped = min(end, at), true
		}
	}
	r.spelled = r.spelled[:end]
	return stopped
}

// lostSpace is 1 if an output begins with a space that will not be in its text.
func (g *Generation) lostSpace(r *Row, output []byte) int {
	if len(output) > 0 && output[0] == ' ' && g.Tokenizer.Text(output[:1], r.Raw) == "" {
		return 1
	}
	return 0
}

// findStop returns where the earliest stop string begins, or else the text's length.
// It takes only those that begin at start or later, and that end after the first seen bytes.
func (g *Generation) findStop(text []byte, start, seen int) (at int, found bool) {
	at = len(text)
	for _, stop := range g.StopStrings {
		from := max(start, seen-len(stop)+1)
		if i := bytes.Index(text[from:], stop); i >= 0 {
			at = min(at, from+i)
		}
	}
	return at, at < len(text)
}

// findStopInTokens spells the last few tokens again, special ones included, and
// looks for a stop string that ends in the last. It returns where that begins in the row's text.
func (g *Generation) findStopInTokens(r *Row, tokens []int32) (at int, found bool) {
	longest := 0
	for _, stop := range g.StopStrings {
		longest = max(longest, len(stop))
	}
	earliest, last := len(r.Prompt), len(tokens)-1
	if g.StopScope == AcrossPrompt {
		earliest = 0
	}
	var room [256]byte
	first, seen := last, 0
	for first > earliest && seen < longest {
		first--
		seen += len(g.Tokenizer.AppendWithSpecial(room[:0], tokens[first]))
	}
	tail := room[:0]
	for _, token := range tokens[first:] {
		tail = g.Tokenizer.AppendWithSpecial(tail, token)
	}
	start := 0
	if first == earliest {
		start = g.lostSpace(r, tail)
	}
	begins, found := g.findStop(tail, start, seen)
	if !found {
		return 0, false
	}

	// The text loses what it has of the tail from there on.
	at = len(r.spelled)
	for i, left := last, len(tail)-begins; i >= len(r.Prompt) && left > 0; i-- {
		at -= min(left, len(g.Tokenizer.AppendToken(room[:0], tokens[i])))
		left -= len(g.Tokenizer.AppendWithSpecial(room[:0], tokens[i]))
	}
	return at, true
}
