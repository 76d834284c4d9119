package sluice

import (
	"cmp"
	"encoding/json"
	"math"
	"slices"
	"unicode/utf8"

	"github.com/sluice/sluice/internal/decoding"
	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/sinks"
	"github.com/sluice/sluice/stages"
)

// A Generation says how text is generated. The zero value is greedy, with up to 256 tokens.
// A job writes the columns output, finish_reason, prompt_tokens and output_tokens.
//
// The model's generation_config.json applies as it does in transformers, but that
// MaxTokens, Temperature, TopK and TopP always replace what it says of them.
type Generation struct {
	MaxTokens int `json:"max_tokens"`
	// Temperature is 0 for greedy. Above that, tokens are drawn from the
	// distribution at that temperature, cut to TopK and then to TopP where those
	// are not zero. A row's draws follow from Seed and its number in the input.
	Temperature float64 `json:"temperature"`
	TopK        int     `json:"top_k"`
	TopP        float64 `json:"top_p"`
	Seed        uint64  `json:"seed"`
	// RepetitionPenalty, above 1, makes the tokens of the prompt and of the output
	// so far less likely. 0 takes the model's own, and 1 is none.
	RepetitionPenalty float64 `json:"repetition_penalty,omitempty"`
	// IgnoreSettings names settings of the model's generation_config.json to run
	// without, as in "num_beams,min_p".
	IgnoreSettings string `json:"ignore_settings,omitempty"`
	// Stop lists strings that end a row, in place of the model's own. The output leaves out the one that did.
	Stop      []string `json:"stop"`
	IgnoreEOS bool     `json:"ignore_eos"`
	// Schema, if not nil, is a JSON Schema that each output is held to. It adds
	// the column parsed, which is null for a row that MaxTokens cut off. The model
	// does not see it: the prompt should say what to write.
	Schema json.RawMessage `json:"schema,omitempty"`

	TokenIDs bool `json:"token_ids"` // a job adds the column output_ids
	Logprobs bool `json:"logprobs"`  // a job adds the column output_logprobs
}

const (
	defaultMaxTokens = 256
	// Outside these, a temperature or its inverse overflows the kernels' float32.
	coldest, hottest = 1e-6, 1e6
)

// A Completion is the output of a [Generation].
type Completion struct {
	// Text is empty if the model has no tokenizer. With a schema it is JSON, and whole if Stopped.
	Text string
	// Stopped says that the output ended of itself or at a stop string, and not at MaxTokens.
	Stopped  bool
	Tokens   []int32
	Logprobs []float32 // one for each of Tokens
}

func (g Generation) prepare(m *Model) (*recipe, func(*stages.Row) Completion, error) {
	r, err := g.recipe(m, nil)
	return r, func(row *stages.Row) Completion {
		// Equal rows share these.
		return Completion{Text: row.Text, Stopped: row.Stopped, Tokens: slices.Clone(row.Output), Logprobs: slices.Clone(row.Logprobs)}
	}, err
}

func (g Generation) recipe(m *Model, _ *Job) (*recipe, error) {
	g.MaxTokens = cmp.Or(g.MaxTokens, defaultMaxTokens)
	g.Stop = append([]string(nil), g.Stop...)     // none is nil
	g.TokenIDs = g.TokenIDs || m.tokenizer == nil // there is no other way to show the output
	switch {
	case g.MaxTokens < 0 || g.TopK < 0:
		return nil, usagef("--max-tokens and --top-k cannot be negative")
	case g.Temperature != 0 && !(g.Temperature >= coldest && g.Temperature <= hottest):
		return nil, usagef("--temperature %v: pass 0 for greedy, or %v to %v", g.Temperature, coldest, hottest)
	case !(g.TopP >= 0 && g.TopP <= 1):
		return nil, usagef("--top-p %v: pass a share above 0 and up to 1", g.TopP)
	case g.RepetitionPenalty != 0 && !(g.RepetitionPenalty >= decoding.MinPenalty && g.RepetitionPenalty <= decoding.MaxPenalty):
		return nil, usagef("--repetition-penalty %v: pass 1 for none, or %v to %v",
			g.RepetitionPenalty, decoding.MinPenalty, decoding.MaxPenalty)
	case slices.ContainsFunc(g.Stop, func(s string) bool { return s == "" || !utf8.ValidString(s) }):
		return nil, usagef("--stop needs text that is UTF-8 and not empty")
	case len(g.Stop) > 0 && m.tokenizer == nil:
		return nil, usagef("--stop needs a tokenizer, and model %s has no tokenizer.json", m.name)
	}
	own, err := m.generationConfig(&g.IgnoreSettings)
	if err != nil {
		return nil, err
	}
	if g.Temperature > 0 && own.NoSampling != nil {
		return nil, m.unsuited(own.NoSampling)
	}
	joined := m.generation(g, own)
	// A record holds the penalty that applies, whoever chose it, and nothing for none.
	g.RepetitionPenalty = joined.Rules.RepetitionPenalty
	if g.RepetitionPenalty == 1 {
		g.RepetitionPenalty = 0
	}
	free := &recipe{
		name: "generate", settings: g, fields: g.fields(), reserve: g.MaxTokens, sampling: g.sampling(), rules: joined.Rules,
		task:    func(*Model) stages.Task { return joined },
		results: func(_ *openJob, r *stages.Row) []any { return g.results(r, m.tokenizer != nil) },
	}
	if g.Schema != nil {
		if len(own.StopStrings) > 0 {
			return nil, m.unsuited(own.Refuse(decoding.Fault{Name: "stop_strings", Why: "could cut a --schema's value short"}))
		}
		return g.constrain(m, free, joined)
	}
	return free, nil
}

func (g Generation) sampling() device.Sampling {
	if g.Temperature == 0 {
		return device.Sampling{}
	}
	s := device.Sampling{Temperature: float32(g.Temperature), TopK: g.TopK}
	if top := float32(g.TopP); g.TopP > 0 && top < 1 {
		s.TopP = max(top, math.SmallestNonzeroFloat32)
	}
	return s
}

func (g Generation) fields() []sinks.Field {
	fields := []sinks.Field{
		{Name: "output", Kind: sinks.String}, {Name: "finish_reason", Kind: sinks.String},
		{Name: "prompt_tokens", Kind: sinks.Int32}, {Name: "output_tokens", Kind: sinks.Int32},
	}
	if g.TokenIDs {
		fields = append(fields, sinks.Field{Name: "output_ids", Kind: sinks.Int32List})
	}
	if g.Logprobs {
		fields = append(fields, sinks.Field{Name: "output_logprobs", Kind: sinks.Float32List})
	}
	return fields
}

// results gives a value for each of fields.
func (g Generation) results(r *stages.Row, spelled bool) []any {
	values := append(make([]any, 0, 7), nil, "length", int32(len(r.Prompt)), int32(len(r.Output)))
	if spelled {
		values[0] = r.Text
	}
	if r.Stopped {
		values[1] = "stop"
	}
	if g.TokenIDs {
		values = append(values, r.Output)
	}
	if g.Logprobs {
		values = append(values, r.Logprobs)
	}
	return values
}
