package cli

import (
	"errors"
	"strings"

	"github.com/alecthomas/kong"

	"github.com/sluice/sluice"
)

// GenerationFlags is generate's own flags.
type GenerationFlags struct {
	MaxTokens         Count    `group:"generation" default:"256" placeholder:"N" help:"The most tokens in an output. Default: ${default}."`
	Temperature       float64  `group:"generation" placeholder:"T" help:"Draw tokens at this temperature. Default: 0, which is greedy."`
	TopK              int      `group:"generation" placeholder:"N" help:"Draw from the N likeliest tokens."`
	TopP              float64  `group:"generation" default:"1" placeholder:"P" help:"Draw from the likeliest tokens that make up this share. Default: ${default}."`
	Seed              uint64   `group:"generation" placeholder:"N" help:"With a row's number, this decides its draws. Default: 0."`
	RepetitionPenalty *float64 `group:"generation" placeholder:"X" help:"Above 1, tokens that are already in the prompt or output are less likely. 1 is none. Default: the model's own."`
	IgnoreSettingsFlag
	Stop      []string   `group:"generation" sep:"none" placeholder:"TEXT" help:"End a row before this text. May repeat."`
	IgnoreEOS bool       `group:"generation" name:"ignore-eos" help:"Go on past end-of-sequence tokens."`
	Schema    schemaFile `group:"generation" placeholder:"FILE" help:"Hold each output to this JSON Schema, and add the typed column parsed."`
	TokenIDs  bool       `group:"generation" name:"token-ids" help:"Add the column output_ids."`
	Logprobs  bool       `group:"generation" help:"Add the column output_logprobs."`
}

// IgnoreSettingsFlag is for the commands that generate.
type IgnoreSettingsFlag struct {
	IgnoreSettings []string `group:"generation" placeholder:"NAME" help:"Run without these settings of the model's generation_config.json."`
}

// Ignored gives the names as the library takes them.
func (f *IgnoreSettingsFlag) Ignored() string { return strings.Join(f.IgnoreSettings, ",") }

// Validate refuses the values that the library would take for "not set".
func (f *GenerationFlags) Validate() error {
	if f.TopP == 0 {
		return errors.New("--top-p 0 leaves no token to draw: pass a share above 0, or --temperature 0 for greedy")
	}
	if f.RepetitionPenalty != nil && *f.RepetitionPenalty == 0 {
		return errors.New("--repetition-penalty must be above 0: pass 1 for none")
	}
	return nil
}

// Generation is the task that the flags describe.
func (f *GenerationFlags) Generation() sluice.Generation {
	g := sluice.Generation{
		MaxTokens: int(f.MaxTokens), Temperature: f.Temperature, TopK: f.TopK, TopP: f.TopP, Seed: f.Seed,
		Stop: f.Stop, IgnoreEOS: f.IgnoreEOS, Schema: f.Schema.text, TokenIDs: f.TokenIDs, Logprobs: f.Logprobs,
		IgnoreSettings: f.Ignored(),
	}
	if f.RepetitionPenalty != nil {
		g.RepetitionPenalty = *f.RepetitionPenalty
	}
	return g
}

// EmbeddingFlags is embed's own flags.
type EmbeddingFlags struct {
	PromptName string `group:"embed" placeholder:"NAME" help:"One of the model's own prompts, such as query, to go before each text."`
}

// Embedding is the task that the flags describe.
func (f *EmbeddingFlags) Embedding() sluice.Embedding {
	return sluice.Embedding{PromptName: f.PromptName}
}

// ClassificationFlags is classify's own flags.
type ClassificationFlags struct {
	Labels string `group:"classify" placeholder:"A,B,C" help:"The answers that a language model may give. Default: use the model's own classification head."`
}

// Classification is the task that the flags describe.
// Without a chat template, a label goes on from the prompt, and a space before it matters.
func (f *ClassificationFlags) Classification(raw bool) (c sluice.Classification) {
	for _, label := range kong.SplitEscaped(f.Labels, ',') {
		if !raw {
			label = strings.TrimSpace(label)
		}
		c.Labels = append(c.Labels, label)
	}
	return c
}

// RerankingFlags is rerank's own flags.
type RerankingFlags struct {
	QueryColumn string `group:"rerank" placeholder:"NAME" help:"The column that holds each row's query. --column or --prompt gives its document."`
}

// Reranking is the task that the flags describe.
func (f *RerankingFlags) Reranking() sluice.Reranking {
	return sluice.Reranking{QueryColumn: f.QueryColumn}
}
