package stages

import (
	"errors"
	"math"
	"slices"

	"github.com/sluice/sluice/internal/decoding"
	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/tokenizer"
)

// A Generation says how a row's tokens are chosen, when it ends, and how it is spelled.
type Generation struct {
	Sampling device.Sampling
	Seed     uint64
	AnyRow   bool // the draws follow from Seed alone, and not also from the row's number
	Rules    decoding.Rules

	// A row stops at the Ends of its Rules and, unless it is [Draft.Raw], at TurnEnds.
	TurnEnds    []int32
	StopStrings [][]byte
	StopScope   StopScope

	Tokenizer *tokenizer.Tokenizer // nil if the model has none
}

var errAllBanned = errors.New("no token may come next: the model's generation settings ban every one that is left; " +
	"run without them by naming them in --ignore-settings")

// Footprint bounds the heap that a row of so many tokens in all takes for a generation of its own. g may be nil.
func (g *Generation) Footprint(tokens int) int {
	if g == nil {
		return 0
	}
	const overhead = 64 // of a slice, and the allocator's rounding
	bytes := g.Rules.Bytes(tokens)
	for _, stop := range g.StopStrings {
		bytes += cap(stop) + overhead
	}
	return bytes
}

func (g *Generation) repeatable() bool { return g.Sampling.Temperature == 0 }

func (g *Generation) begin(r *Row, q *sequence) error {
	q.Tokens, q.MaxNew = r.Prompt, r.Reserve
	q.Sample = device.Sample{Sampling: g.Sampling, Seed: g.Seed, Adjustments: g.Rules.Begin(r.Prompt, r.Reserve)}
	if !g.AnyRow {
		q.Sample.Row = r.input.Number
	}
	return nil
}

func (g *Generation) take(r *Row, q *sequence, c outcome) (ended bool) {
	if math.IsInf(float64(c.Logprob), -1) && len(q.Sample.Adjustments) > 0 {
		r.fail(errAllBanned)
		return true
	}
	if !finite(c.Logprob) {
		r.fail(errNotFinite)
		return true
	}
	if r.Output == nil {
		r.Output, r.Logprobs = r.Prompt[len(r.Prompt):], make([]float32, 0, r.Reserve)
	}
	r.Output, r.Logprobs = append(r.Output, c.Token), append(r.Logprobs, c.Logprob)
	q.Tokens = q.Tokens[:len(q.Tokens)+1] // the output follows the prompt in one array
	r.Stopped = slices.Contains(g.Rules.Ends, c.Token) || !r.Raw && slices.Contains(g.TurnEnds, c.Token) || g.spell(r, q.Tokens)
	if r.Stopped || len(r.Output) == r.Reserve {
		return true
	}
	q.Sample.Adjustments = g.Rules.Next(q.Sample.Adjustments, q.Tokens, len(r.Output))
	return false
}

func (g *Generation) decode(r *Row) {
	if g.Tokenizer != nil {
		r.Text = g.Tokenizer.Text(r.spelled, r.Raw)
	}
}

// PerRow generates by each row's own [Draft.Generation].
type PerRow struct{}

func (PerRow) repeatable() bool                { return false }
func (PerRow) begin(r *Row, q *sequence) error { return r.Generation.begin(r, q) }
func (PerRow) decode(r *Row)                   { r.Generation.decode(r) }
func (PerRow) take(r *Row, q *sequence, o outcome) bool {
	return r.Generation.take(r, q, o)
}
