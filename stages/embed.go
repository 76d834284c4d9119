package stages

import (
	"cmp"
	"math"

	"github.com/sluice/sluice/execute"
	"github.com/sluice/sluice/internal/sentence"
	"github.com/sluice/sluice/sinks"
)

// An Embedding turns each text into a vector. It pools and normalises as the
// model's sentence-transformers files say, and they give the default MaxContext.
// A chat model without such files gets each text as a message, unless the job or the prompt is Raw.
// A job writes the column embedding.
type Embedding struct {
	// PromptName is one of the model's own prompts, such as "query", to go before
	// each text. If it is empty, the model's default does, if there is one.
	PromptName string `json:"prompt_name" placeholder:"NAME" help:"One of the model's own prompts, such as query, to go before each text."`
}

// OutputOf implements [TaskOf].
func (Embedding) OutputOf(row *Row) []float32 { return row.Output.([]float32) }

// Prepare implements [Task].
func (e Embedding) Prepare(m *Model) (*Spec, error) {
	embedder, err := sentence.LoadEmbedder(m.sentenceFiles(), e.PromptName)
	if err != nil {
		return nil, m.unsuited(err)
	}
	return &Spec{
		Name: "embed", Settings: e,
		Text:    TextForm{Bare: true, Whole: true, input: embedder.Input},
		Needs:   Needs{Head: execute.Hidden, Tokens: Tokens(embedder.Pooling), Context: embedder.MaxLength},
		Method:  HeadValues(func(state []float32) []float32 { return embeddingOf(embedder, state) }),
		Columns: []Column{ColumnOf("embedding", sinks.Float32List, func(v []float32) any { return v })},
		scaling: scaling{normalize: embedder.Normalize, width: embedder.Width},
	}, nil
}

// embeddingOf changes a pooled state in place.
func embeddingOf(e *sentence.Embedder, state []float32) []float32 {
	if e.Normalize {
		var squares float64
		for _, x := range state {
			squares += float64(float64(x) * float64(x)) // The conversion forbids a fused multiply-add.
		}
		length := max(math.Sqrt(squares), 1e-12)
		for i, x := range state {
			state[i] = float32(float64(x) / length)
		}
	}
	return state[:min(cmp.Or(e.Width, len(state)), len(state))]
}
