package sluice

import (
	"errors"

	"github.com/sluice/sluice/execute"
	"github.com/sluice/sluice/internal/openai"
	"github.com/sluice/sluice/internal/sentence"
	"github.com/sluice/sluice/internal/table"
	"github.com/sluice/sluice/stages"
)

// onlyEmbeds reports whether the model was saved as an embedder, or cannot generate.
func (m *Model) onlyEmbeds() bool {
	return sentence.Saved(m.small.Files()) || m.lacks(execute.Options{}) != nil
}

// embeddingRequests is the recipe of an [Embedding] whose texts are in requests.
func embeddingRequests(m *Model) (*recipe, error) {
	r, embedding, err := Embedding{}.prepare(m)
	if err != nil {
		return nil, err
	}
	form := r.form
	r.name, r.parts = "batch", openai.MostInputs
	r.renderer = func(j *openJob) (stages.Renderer, error) {
		draftText, err := form.textDrafter(j)
		parse := parser(j)
		return func(row table.Row) (d stages.Draft, _ error) {
			request, err := parse(row)
			if err == nil && request.Inputs == nil {
				err = errors.New("the model is an embedder, so it answers only /v1/embeddings")
			}
			for i := 0; err == nil && i < len(request.Inputs); i++ {
				part := stages.Draft{IDs: request.Inputs[i].IDs}
				if part.IDs == nil {
					part, err = draftText(request.Inputs[i].Text)
				}
				d.Several = append(d.Several, part)
			}
			if err == nil {
				request.Inputs, request.Model = nil, ""
				d.Value = request
			}
			return d, place(row, err)
		}, err
	}
	r.results = func(j *openJob, row *stages.Row) []any {
		var embeddings [][]float32
		for _, part := range row.Parts {
			embeddings = append(embeddings, embedding(part))
		}
		return []any{string(row.Value.(*openai.Request).Embeddings(j.model.small.Name(), embeddings, len(row.Prompt)))}
	}
	return r, nil
}
