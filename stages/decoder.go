package stages

import (
	"cmp"
	"errors"
	"math"
	"slices"

	"github.com/sluice/sluice/internal/decoding"
	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/grammar"
	"github.com/sluice/sluice/internal/tokenizer"
	"github.com/sluice/sluice/internal/usage"
)

// A decoder is a [Generation] joined with a model's own settings.
// It says how a row's tokens are chosen, when the row ends, and how it is spelled.
type decoder struct {
	maxTokens int
	sampling  device.Sampling
	seed      uint64
	seedAlone bool // The draws do not also follow from the row's number.
	rules     decoding.Rules

	// A row stops at the Ends of its rules and, unless it is raw, at turnEnds.
	turnEnds    []int32
	stopStrings [][]byte
	stopScope   stopScope
	tokenizer   *tokenizer.Tokenizer // It is nil if the model has none.

	// These two are nil without a schema.
	grammar *grammar.Grammar
	guide   *grammar.Guide

	ownedByRow bool // Its memory counts as one row's.
}

var (
	errAllBanned = errors.New("no token may come next: the model's generation settings ban every one that is left; " +
		"run without them by naming them in --ignore-settings")
	errNoToken = errors.New("the schema allows none of the model's tokens here: " +
		"its tokenizer has more than its weights do")
)

// suits says why the model's own settings rule out g, if they do.
func (g Generation) suits(config *decoding.Config) error {
	switch {
	case g.Temperature > 0 && config.NoSampling != nil:
		return config.NoSampling
	case g.Schema != nil && len(config.StopStrings) > 0:
		return config.Refuse(decoding.Fault{Name: "stop_strings", Why: "could cut a --schema's value short"})
	}
	return nil
}

// sharedDecoder returns the decoder of all a task's rows. If it needs a vocabulary and is given nil, it arranges one.
func (g Generation) sharedDecoder(m *Model, config *decoding.Config, vocabulary *grammar.Tokens) (*decoder, error) {
	if err := g.suits(config); err != nil {
		return nil, m.unsuited(err)
	}
	d := g.decoder(m, config)
	if g.Schema == nil {
		return d, nil
	}
	if vocabulary == nil {
		vocabulary = m.vocabulary(d.rules.Ends)
	}
	if err := d.constrain(g.Schema, vocabulary, grammar.MaxHeld); err != nil {
		return nil, &usage.Error{Err: err}
	}
	return d, nil
}

// decoder leaves out the schema's guide.
func (g Generation) decoder(m *Model, config *decoding.Config) *decoder {
	d := &decoder{
		maxTokens: g.MaxTokens, sampling: g.sampling(), seed: g.Seed, rules: config.Rules, tokenizer: m.tokenizer,
	}
	d.rules.RepetitionPenalty = cmp.Or(g.RepetitionPenalty, config.RepetitionPenalty)
	switch {
	case g.IgnoreEOS:
		d.rules.Ends = nil
	case g.Schema != nil: // Any end token may follow a value.
		d.rules.Ends = slices.Concat(config.Ends, m.turnEnds())
	default:
		d.turnEnds = m.turnEnds()
	}

	stops := g.Stop
	switch {
	case m.Options.Legacy:
		d.stopScope = inText
	case len(stops) > 0:
		d.stopScope = inTokens
	default:
		stops = config.StopStrings
		d.stopScope = acrossPrompt
	}
	for _, stop := range stops {
		d.stopStrings = append(d.stopStrings, []byte(stop))
	}
	return d
}

// withSeed returns the decoder of a row that may have a seed of its own.
func (d *decoder) withSeed(seed *uint64) *decoder {
	if seed == nil {
		return d
	}
	seeded := *d
	seeded.seed = *seed
	seeded.seedAlone = true
	return &seeded
}

func (d *decoder) method() Method {
	return Method{
		NewTokens: d.maxTokens, Repeatable: d.sampling.Temperature == 0, Start: d.start,
		heap: d.rowHeap, Masked: d.guide != nil,
	}
}

// rowHeap bounds what a row of so many tokens in all holds for its decoding.
func (d *decoder) rowHeap(tokens int) int {
	const sliceOverhead = 64 // It allows for the allocator's rounding too.
	bytes := d.rules.Bytes(tokens)
	if !d.ownedByRow {
		return bytes
	}
	for _, stop := range d.stopStrings {
		bytes += cap(stop) + sliceOverhead
	}
	if d.guide != nil {
		bytes += int(d.guide.Footprint())
	}
	return bytes
}

// A generator is the computation of one row under a decoder.
type generator struct {
	*decoder
	promptTokens, newTokens int
	raw                     bool

	output   []int32
	logprobs []float32
	spelled  []byte // It is the output's bytes, up to a stop string.
	stopped  bool   // A stop token or string has ended it, and not the limit.
	state    *grammar.State
}

func (d *decoder) start(row *Row, q *Sequence) (Computation, error) {
	g := &generator{decoder: d, promptTokens: len(row.Tokens), newTokens: row.NewTokens, raw: row.Raw}
	q.Sample = device.Sample{Sampling: d.sampling, Seed: d.seed, Adjustments: d.rules.Begin(row.Tokens, row.NewTokens)}
	if !d.seedAlone {
		q.Sample.Row = row.Number
	}
	if d.guide != nil {
		g.state = d.guide.Start()
		q.Sample.Mask = g.state.Mask()
	}
	return g, nil
}

func (g *generator) Take(q *Sequence, o Outcome) (ended bool, err error) {
	ended, err = g.append(q, o)
	if g.state != nil && ended {
		g.guide.Release(g.state)
	}
	return ended, err
}

// append adds a token to the output. A row that fails has ended too.
func (g *generator) append(q *Sequence, o Outcome) (ended bool, err error) {
	if math.IsInf(float64(o.Logprob), -1) && len(q.Sample.Adjustments) > 0 {
		return true, errAllBanned
	}
	if !finite(o.Logprob) {
		return true, errNotFinite
	}
	if g.logprobs == nil {
		g.logprobs = make([]float32, 0, g.newTokens)
	}
	g.logprobs = append(g.logprobs, o.Logprob)
	q.Tokens = append(q.Tokens, o.Token)
	g.output = q.Tokens[g.promptTokens:]

	before := len(g.spelled)
	isEnd := slices.Contains(g.rules.Ends, o.Token) || !g.raw && slices.Contains(g.turnEnds, o.Token)
	g.stopped = isEnd || g.spell(q.Tokens)
	if g.guide != nil && !g.stopped {
		g.state = g.guide.Next(g.state, g.spelled[before:])
		if g.state == nil {
			return true, errNoToken
		}
		g.stopped = g.state.Final()
		q.Sample.Mask = g.state.Mask()
	}
	if g.stopped || len(g.output) == g.newTokens {
		return true, nil
	}
	q.Sample.Adjustments = g.rules.Next(q.Sample.Adjustments, q.Tokens, len(g.output))
	return false, nil
}

func (g *generator) Output(row *Row) (any, error) {
	row.OutputTokens = len(g.output)
	c := Completion{Stopped: g.stopped, Tokens: slices.Clone(g.output), Logprobs: slices.Clone(g.logprobs)}
	if g.tokenizer != nil {
		c.Text = g.tokenizer.Text(g.spelled, g.raw)
	}
	return c, nil
}
