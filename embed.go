package sluice

import (
	"cmp"
	"math"

	"github.com/sluice/sluice/execute"
	"github.com/sluice/sluice/internal/sentence"
	"github.com/sluice/sluice/sinks"
	"github.com/sluice/sluice/stages"
)

// An Embedding turns each text into a vector. It pools and normalises as the
// model's sentence-transformers files say, and they give the default MaxContext.
// A chat model without such files gets each text as a message, unless the job or the prompt is Raw.
// A job writes the column embedding.
type Embedding struct {
	// PromptName is one of the model's own prompts, such as "query", to go before
	// each text. If it is empty, the model's default does, if there is one.
	PromptName string `json:"prompt_name"`
}

func (e Embedding) prepare(m *Model) (*recipe, func(*stages.Row) []float32, error) {
	embedder, err := sentence.LoadEmbedder(m.sentenceFiles(), e.PromptName)
	if err != nil {
		return nil, nil, m.unsuited(err)
	}
	r := valuesRecipe("embed", execute.Hidden, embedder.MaxLength)
	r.settings = e
	r.form.input = embedder.Input
	r.scaling = scaling{normalize: embedder.Normalize, width: embedder.Width}
	r.lane.Pooling = execute.Pooling(embedder.Pooling)
	return r, func(row *stages.Row) []float32 { return embeddingOf(embedder, row.Values) }, nil
}

func (e Embedding) recipe(m *Model, _ *Job) (*recipe, error) {
	return tabulate(m, e, []sinks.Field{{Name: "embedding", Kind: sinks.Float32List}}, func(v []float32, _ *stages.Row) []any { return []any{v} })
}

// embeddingOf changes a pooled state in place.
func embeddingOf(e *sentence.Embedder, state []float32) []float32 {
	if e.Normalize {
		var squares float64
		for _, x := range state {
			squares += float64(float64(x) * float64(x)) // the conversion forbids a fused multiply-add
		}
		length := max(math.Sqrt(squares), 1e-12)
		for i, x := range state {
			state[i] = float32(float64(x) / length)
		}
	}
	return state[:min(cmp.Or(e.Width, len(state)), len(state))]
}

func (m *Model) sentenceFiles() sentence.Source {
	return sentence.Source{Files: m.files(), Config: m.small.Config(), Legacy: m.legacy}
}

// valuesRecipe starts the recipe of a task that takes a head's values for a whole text, usually of at most so many tokens.
func valuesRecipe(name string, head execute.Head, usual int) *recipe {
	return &recipe{
		name: name, lane: execute.Options{Head: head, Usual: usual}, form: textForm{whole: true}, bare: true,
		task: func(*Model) stages.Task { return stages.Values{} },
	}
}
