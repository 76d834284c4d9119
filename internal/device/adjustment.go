package device

import (
	"cmp"
	"slices"
)

// An Adjustment changes one token's logit before sampling. Every penalty, bias and
// ban is a list of these. The order of the three steps is that of transformers
// and vLLM: a logit bias, the repetition penalty, then the additive penalties.
type Adjustment struct {
	Token   int32
	Bias    float32 // This is added first. -∞ bans the token.
	Penalty float32 // This then divides a positive logit, or multiplies a negative one. 1 changes nothing.
	Offset  float32 // This is added last. -∞ bans the token.

	// Original is scratch, where the device may keep the model's own logit from one
	// slice of the head to the next. So two samples of a wave never share a list.
	Original float32
}

// Apply returns the adjusted logit.
func (a *Adjustment) Apply(logit float32) float32 {
	logit += a.Bias
	if logit < 0 {
		// The conversion keeps the compiler from fusing the product with the sum.
		return float32(logit*a.Penalty) + a.Offset
	}
	return logit/a.Penalty + a.Offset
}

// FindAdjustment returns where a token is, or belongs, in a list that is in order of token.
func FindAdjustment(list []Adjustment, token int32) (at int, found bool) {
	return slices.BinarySearchFunc(list, token, func(a Adjustment, token int32) int {
		return cmp.Compare(a.Token, token)
	})
}
