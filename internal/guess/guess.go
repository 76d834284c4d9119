// Package guess predicts a row's next token without the model, so that a pass can try it.
//
// A guess has four sources: what followed a like place in the row's own text, what followed the same few
// tokens in the outputs of all rows, what the model chose after such tokens where they were wrong guesses,
// and what a schema forces. A logistic model weighs their evidence, and learns from each token that a row
// really chooses. So its chances follow the rate at which guesses are accepted.
//
// It handles integers and never touches a tensor. A [Predictor] belongs to one goroutine.
package guess

import (
	"math"
	"slices"
)

// A Text is a row so far.
type Text struct {
	Row    int64 // This tells the row from others.
	Tokens []int32
	Prompt int      // So many of the tokens are the prompt.
	Mask   []uint64 // If this is set, it has a bit for each token that may come next.
	// Respelled, unless it is 0, is the last token with a space before it. A word that is copied to the start
	// of a line or of a quotation loses its space, and so becomes another token.
	Respelled int32
	// IsForced says that a schema leaves little choice but the token Forced.
	Forced   int32
	IsForced bool
}

func (t *Text) allows(token int32) bool {
	return t.Mask == nil || int(token/64) < len(t.Mask) && t.Mask[token/64]>>(token%64)&1 == 1
}

// The kinds of evidence for a candidate. Each has a grade, which is 0 if there is none.
const (
	byLikeness = iota // This is how alike the place is at which the row has it.
	byVotes           // This is how often the row has it after the same token.
	bySchema
	byTable // This is how often it has followed the same context. Each of the contexts has one.
	kinds   = byTable + len(contexts)
	grades  = 64
)

const (
	// maxCandidates bounds the work of one guess.
	maxCandidates = 24
	// learningRate is how far one token moves a weight.
	learningRate = 0.1
	// A token's own weights are seldom moved, so they move further. Tokens share so many of them.
	tokenRate, tokenWeights = 0.25, 1024
)

// A candidate is a token that may come next.
type candidate struct {
	token    int32
	evidence [kinds]uint8
	votes    int
	chance   float64
}

// A Predictor guesses, and learns from what comes.
type Predictor struct {
	table   table
	weights [kinds][grades]float64
	// These weights are by token: for the candidate, and for the token before one that the row lacks or has.
	byToken    [tokenWeights]float32
	byLast     [tokenWeights][2]float32
	candidates []candidate
}

// New returns a predictor whose table takes at most so many bytes. With none, it guesses from each row alone.
func New(bytes int) *Predictor {
	p := &Predictor{table: newTable(bytes)}
	for grade := range grades {
		p.weights[byLikeness][grade] = likenessPrior(grade)
		for kind := range contexts {
			p.weights[byTable+kind][grade] = tablePrior(grade)
		}
	}
	p.weights[bySchema][1] = 3
	return p
}

// Guess returns the likeliest token to follow a text, and its chance. That is 0 if there is none.
func (p *Predictor) Guess(t *Text) (token int32, chance float64) {
	p.weigh(t)
	for _, c := range p.candidates {
		if c.chance > chance {
			token, chance = c.token, c.chance
		}
	}
	return token, chance
}

// Learn takes the token that has really followed a text.
func (p *Predictor) Learn(t *Text, token int32) {
	p.weigh(t)
	for _, c := range p.candidates {
		miss := -c.chance
		if c.token == token {
			miss++
		}
		own, last := p.tokenWeightsOf(t, &c)
		*own += float32(tokenRate * miss)
		*last += float32(tokenRate * miss)
		for kind, grade := range c.evidence {
			if grade > 0 || kind == byLikeness { // That weight of grade 0 is the bias.
				p.weights[kind][grade] += learningRate * miss
			}
		}
	}
	p.table.add(t, token, false)
}

// Hear takes the token that the model chose after a text that ends in wrong guesses.
// The row may yet come to those words, or another row may.
func (p *Predictor) Hear(t *Text, token int32) { p.table.add(t, token, true) }

func (p *Predictor) tokenWeightsOf(t *Text, c *candidate) (own, last *float32) {
	inRow := min(c.evidence[byLikeness], 1)
	return &p.byToken[c.token%tokenWeights], &p.byLast[t.Tokens[len(t.Tokens)-1]%tokenWeights][inRow]
}

// weigh lists the candidates, with their chances. They compete with each other, and with all the other tokens.
func (p *Predictor) weigh(t *Text) {
	p.candidates = p.candidates[:0]
	if t.IsForced {
		if c := p.find(t, t.Forced); c != nil {
			c.evidence[bySchema] = 1
		}
	}
	for kind := range contexts {
		e, found := p.table.lookUp(t, kind)
		if !found {
			continue
		}
		if c := p.find(t, e.token); c != nil {
			c.evidence[byTable+kind] = e.grade()
		}
	}
	p.searchRow(t)
	total := 1.0
	for i := range p.candidates {
		c := &p.candidates[i]
		own, last := p.tokenWeightsOf(t, c)
		logit := float64(*own + *last)
		for kind, grade := range c.evidence {
			logit += p.weights[kind][grade]
		}
		c.chance = math.Exp(logit)
		total += c.chance
	}
	for i := range p.candidates {
		p.candidates[i].chance /= total
	}
}

// find returns a token's candidate, or nil if it may not come next or there is no room for it.
func (p *Predictor) find(t *Text, token int32) *candidate {
	if i := slices.IndexFunc(p.candidates, func(c candidate) bool { return c.token == token }); i >= 0 {
		return &p.candidates[i]
	}
	if len(p.candidates) == maxCandidates || !t.allows(token) {
		return nil
	}
	p.candidates = append(p.candidates, candidate{token: token})
	return &p.candidates[len(p.candidates)-1]
}
