package decoding

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/sluice/sluice/internal/device"
)

const vocabulary = 6

// plainly applies the rules to a whole row of logits, one after another, as transformers does.
func plainly(r *Rules, tokens []int32, generated int, logits []float32) {
	for token := range int32(vocabulary) {
		longer := append(slices.Clone(tokens), token)
		for _, bias := range r.Biases {
			if hasSuffix(longer, bias.Tokens) {
				logits[token] += bias.Amount
			}
		}
		if penalty := float32(r.RepetitionPenalty); penalty > 0 && slices.Contains(tokens, token) {
			if logits[token] < 0 {
				logits[token] *= penalty
			} else {
				logits[token] /= penalty
			}
		}
		repeats := false
		for start := 0; r.NoRepeatNGram > 0 && start+r.NoRepeatNGram <= len(tokens); start++ {
			repeats = repeats || hasSuffix(longer, tokens[start:start+r.NoRepeatNGram])
		}
		early := len(tokens) < r.MinLength || generated < r.MinNewTokens
		if repeats || slices.Contains(r.Suppress, token) || generated == 0 && slices.Contains(r.SuppressFirst, token) ||
			early && slices.Contains(r.Ends, token) {
			logits[token] = banned
		}
	}
}

func TestTheListFollowsASequenceAsItGrows(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	some := func(least, most int) (tokens []int32) {
		for range least + random.IntN(most-least+1) {
			tokens = append(tokens, random.Int32N(vocabulary))
		}
		return tokens
	}
	for range 500 {
		r := &Rules{
			RepetitionPenalty: []float64{0, 1, 0.5, 2}[random.IntN(4)],
			NoRepeatNGram:     random.IntN(4),
			Suppress: some(
				0,
				2,
			),
			SuppressFirst: some(0, 2),
			Ends:          some(0, 2),
			MinLength:     random.IntN(6),
			MinNewTokens:  random.IntN(3),
		}
		for range random.IntN(3) {
			r.Biases = append(r.Biases, Bias{some(1, 3), float32(random.IntN(9) - 4)})
		}
		const maxNew = 12
		tokens := some(1, 8)
		l := r.Begin(tokens, maxNew)
		room := cap(l)
		for generated := range maxNew {
			got := []float32{-3, 1, -1, 0, 2, 5}
			want := slices.Clone(got)
			plainly(r, tokens, generated, want)
			for i, a := range l {
				got[a.Token] = a.Apply(got[a.Token])
				if at, _ := device.FindAdjustment(l, a.Token); at != i {
					t.Fatalf("%v is out of order", l)
				}
			}
			if !slices.Equal(got, want) || len(l) > r.MaxAdjustments(len(tokens)) || cap(l) != room {
				t.Fatalf("%+v after %v: got %v from %v, want %v", r, tokens, got, l, want)
			}
			tokens = append(tokens, some(1, 1)...)
			l = r.Next(l, tokens, generated+1)
		}
	}
}

func TestNoRulesMakeNoList(t *testing.T) {
	r := &Rules{RepetitionPenalty: 1, Ends: []int32{2}}
	if l := r.Next(r.Begin([]int32{1}, 5), []int32{1, 1}, 1); l != nil || r.Bytes(100) != 0 {
		t.Errorf("got %v, and %d bytes", l, r.Bytes(100))
	}
}
