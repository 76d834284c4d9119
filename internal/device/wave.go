package device

import "unsafe"

// A Wave is the tokens of one pass, without padding. Those that need logits
// come first, in spans of their own, so an operation that only feeds the head
// simply covers fewer rows.
type Wave struct {
	Tokens  []int32
	Spans   []Span   // in the order of Tokens
	Samples []Sample // one for each token that needs logits
}

// Bounds is the most that a wave may have.
type Bounds struct {
	Tokens int
	// Samples also bounds the sequences, whose spans share one slice of Pages.
	Samples     int
	Context     int // positions in a sequence
	Vocabulary  int // bits of a mask; at most [MaxMasks] draws have one
	Probes      int // of one draw
	Adjustments int // of one draw
}

// MaxMasks is the most draws in a wave that have a mask.
const MaxMasks = 512

// A Span is consecutive tokens of one sequence.
type Span struct {
	Row, Count int     // where they are in the wave
	Position   int     // of the first, in its sequence
	Pages      []int32 // the sequence's pages of the KV cache
	Length     int     // of the sequence so far, which is what attention sees if it is not causal
	Second     int     // the position at which the second text of a pair begins, or 0
}

// Sampling says how a token is chosen from logits. The zero value is greedy.
type Sampling struct {
	Temperature float32
	TopK        int     // 0 for no limit
	TopP        float32 // 0 for no limit
}

// MaxCandidates is the number of candidates that a row must be able to hold.
func (s Sampling) MaxCandidates(vocabulary int) int {
	switch {
	case s.Temperature == 0:
		return 0
	case s.TopK > 0:
		// Twice what is kept, so that the list is seldom sorted.
		return min(2*min(s.TopK, vocabulary)+SampleTile, vocabulary)
	case s.TopP > 0:
		return vocabulary
	}
	return 0
}

// A Sample is one choice of a token. Its random numbers follow from Seed, Row and
// Position alone.
type Sample struct {
	Sampling
	Seed     uint64
	Row      int64
	Position int

	// Forced makes Target the choice, so as to learn its log-probability. The
	// Sampling must then be greedy.
	Forced bool
	Target int32
	// Mask, if set, has a bit for each token that may be chosen: bit id%64 of word id/64.
	Mask []uint64
	// Adjustments change the logits that the choice is made from, and no
	// log-probability. They are in order of token, with each token at most once.
	// A forced draw has none.
	Adjustments []Adjustment
	// Probes lists tokens whose log-probabilities are wanted, besides the choice.
	Probes []int32

	// Others is where the rest of the sequence is, if the wave has it whole.
	Others struct{ Row, Count int }
}

// A Choice is the result of a [Sample]. While the head runs it also holds the
// state that passes from one slice of the vocabulary to the next.
type Choice struct {
	Token   int32
	Logprob float32 // under the model's own distribution; NaN if a logit was not finite, -∞ if no token was allowed

	Logit     float32 // of Token
	Max       float32 // the largest logit so far
	Best      float32 // the largest that the mask allows, once adjusted
	Sum       float64 // of e^(logit - Max)
	ScaledSum float64 // of e^(logit - Best) at the draw's temperature, over the allowed ones
	Floor     float32 // smaller logits cannot be drawn
	Kept      int32   // candidates
}

// A Candidate is a token that top-k or top-p sampling may still draw.
type Candidate struct {
	Token int32
	Logit float32 // once adjusted
}

// View reads aligned bytes as values of a type that holds no pointers.
func View[T any](b []byte) []T {
	return unsafe.Slice((*T)(unsafe.Pointer(unsafe.SliceData(b))), len(b)/SizeOf[T]())
}

// Bytes is the inverse of [View].
func Bytes[T any](v []T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(v))), len(v)*SizeOf[T]())
}

// SizeOf is the size of a T in a buffer.
func SizeOf[T any]() int { return int(unsafe.Sizeof(*new(T))) }
