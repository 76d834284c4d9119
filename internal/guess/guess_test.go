package guess

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
)

func count(first, n int) []int32 {
	tokens := make([]int32, n)
	for i := range tokens {
		tokens[i] = int32(first + i)
	}
	return tokens
}

// follow takes a predictor through an output. It returns the right guesses, and the sum of all the guesses' chances.
func follow(p *Predictor, prompt, output []int32) (right int, expected float64) {
	text := &Text{Tokens: slices.Clone(prompt), Prompt: len(prompt)}
	for _, token := range output {
		guess, chance := p.Guess(text)
		if guess == token && chance > 0 {
			right++
		}
		expected += chance
		p.Learn(text, token)
		text.Tokens = append(text.Tokens, token)
	}
	return right, expected
}

func TestARowThatCopiesItsPromptIsGuessedPastAChange(t *testing.T) {
	prompt := count(100, 30)
	output := slices.Concat(prompt[:10], []int32{7}, prompt[11:])
	// Only the first token and the changed one cannot be known.
	if right, _ := follow(New(0), prompt, output); right != len(output)-2 {
		t.Errorf("%d of %d guesses were right", right, len(output))
	}
}

func TestAWordThatHasLostItsSpaceIsFoundInThePrompt(t *testing.T) {
	text := &Text{Tokens: []int32{1, 20, 30, 2, 21}, Prompt: 4, Respelled: 20}
	if token, _ := New(0).Guess(text); token != 30 {
		t.Errorf("the guess is %d", token)
	}
}

func TestOneRowsOutputIsGuessedInAnother(t *testing.T) {
	output := count(500, 20)
	for bytes, want := range map[int]int{0: 0, 1 << 16: len(output) - 1} {
		p := New(bytes)
		follow(p, count(0, 9), output)
		if right, _ := follow(p, count(50, 9), output); right != want {
			t.Errorf("with a table of %d bytes, %d guesses were right, want %d", bytes, right, want)
		}
	}
}

func TestWhatFollowedAWrongGuessIsGuessedLater(t *testing.T) {
	p := New(1 << 16)
	p.Hear(&Text{Row: 1, Tokens: []int32{1, 2, 40}}, 41)
	p.Hear(&Text{Row: 2, Tokens: []int32{3, 4, 40}}, 42)
	if token, _ := p.Guess(&Text{Row: 1, Tokens: []int32{1, 2, 7, 8, 40}, Prompt: 2}); token != 41 {
		t.Errorf("the guess is %d", token)
	}
}

func TestASchemaOffersTokensAndForbidsThem(t *testing.T) {
	text := &Text{Tokens: []int32{1, 2, 70, 1, 2}, Prompt: 5}
	if token, _ := New(0).Guess(text); token != 70 {
		t.Fatalf("the guess is %d", token)
	}
	text.Mask = []uint64{1 << 9}
	if token, chance := New(0).Guess(text); chance != 0 {
		t.Errorf("the mask forbids the guess %d", token)
	}
	text.Forced, text.IsForced = 9, true
	if token, chance := New(0).Guess(text); token != 9 || chance < 0.5 {
		t.Errorf("the guess is %d, with a chance of %v", token, chance)
	}
}

func TestChancesFollowTheRateOfRightGuesses(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	p := New(1 << 12) // This is far too small, so that contexts keep taking each other's places.
	for _, copied := range []float64{0.95, 0, 0.6} {
		var right, expected float64
		const rows, tokens = 100, 50
		for row := range rows {
			prompt := count(random.IntN(1000), tokens)
			output := slices.Clone(prompt)
			for i := range output {
				if random.Float64() >= copied {
					output[i] = random.Int32N(1000)
				}
			}
			if r, e := follow(p, prompt, output); row >= rows/2 {
				right += float64(r) / (rows / 2 * tokens)
				expected += e / (rows / 2 * tokens)
			}
		}
		if math.Abs(right-expected) > 0.03 || right < copied*copied-0.05 {
			t.Errorf("with %v of the tokens copied, %.3f of the guesses were right, and %.3f were expected",
				copied, right, expected)
		}
	}
}
