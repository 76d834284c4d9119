package sluice

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/zeebo/xxh3"

	"github.com/sluice/sluice/internal/chat"
	"github.com/sluice/sluice/internal/decoding"
	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/openai"
	"github.com/sluice/sluice/internal/prompt"
	"github.com/sluice/sluice/internal/sentence"
	"github.com/sluice/sluice/internal/table"
	"github.com/sluice/sluice/sinks"
	"github.com/sluice/sluice/stages"
)

// Requests answers an OpenAI batch file, with a line of JSON for each request, in
// order: for embeddings if the model is an embedder, and otherwise for chat
// completions and completions. Each request has its own prompt and settings, so
// the job has no Column, Prompt, Raw, System or Truncate, and no settings for columns.
type Requests struct {
	// Seed, with a line's number, decides the draws of a request that has no seed of its own.
	Seed uint64 `json:"seed"`
	// IgnoreSettings is as in a [Generation].
	IgnoreSettings string `json:"ignore_settings,omitempty"`
}

func (r Requests) recipe(m *Model, job *Job) (*recipe, error) {
	switch {
	case job.Column+job.Prompt+job.System+job.OutputPrefix != "" || job.Raw || job.Truncate || job.RowNumber || job.Keep != nil:
		return nil, usagef("batch takes each prompt from its request, and writes no columns")
	case job.Output != "" && (!sinks.IsJSONL(job.Output) || sinks.IsFolder(job.Output)):
		return nil, usagef("batch writes JSON Lines: the name of the output %s must end in .jsonl", job.Output)
	case m.tokenizer == nil:
		return nil, usagef("batch needs a tokenizer, and model %s has no tokenizer.json", m.name)
	}
	job.Keep = []string{}
	answer := r.completionRequests
	if m.onlyEmbeds() {
		answer = embeddingRequests
	}
	recipe, err := answer(m)
	if err != nil {
		return nil, err
	}
	recipe.settings, recipe.text, recipe.line = r, prompt.Column("body"), responseLine
	recipe.fields = []sinks.Field{{Name: "body", Kind: sinks.String}}
	return recipe, nil
}

// completionRequests is the recipe of a [Generation] whose settings are in requests.
func (r *Requests) completionRequests(m *Model) (*recipe, error) {
	own, err := m.generationConfig(&r.IgnoreSettings)
	if err != nil {
		return nil, err
	}
	// Any request may ask for a penalty and for top-p, which need the most room.
	rules := own.Rules
	if !m.legacy {
		rules.RepetitionPenalty = decoding.MaxPenalty
	}
	return &recipe{
		name: "batch", rules: rules, results: response, reserve: stages.Rest, reserveName: "max_tokens",
		sampling: device.Sampling{Temperature: 1, TopP: 1},
		task:     func(*Model) stages.Task { return stages.PerRow{} },
		renderer: func(j *openJob) (stages.Renderer, error) { return r.renderer(j, own) },
	}, nil
}

// parser returns a function that reads a row's request.
func parser(j *openJob) func(table.Row) (*openai.Request, error) {
	customID, method, url, body := field(j, "custom_id"), field(j, "method"), field(j, "url"), field(j, "body")
	others := j.input.Reader.Schema().Columns()
	for _, name := range []string{"custom_id", "method", "url", "body"} {
		// A name finds one column, which may be spelled in another case.
		if read, err := j.input.Reader.Schema().Column(name); err == nil {
			others = slices.DeleteFunc(others, func(c table.Column) bool { return c.Name() == read.Name() })
		}
	}
	return func(row table.Row) (*openai.Request, error) {
		for _, other := range others {
			if string(other.AppendJSON(nil, row)) != "null" {
				return nil, fmt.Errorf("the field %.40q is not supported: a line has custom_id, method, url and body, and parameters go in body", other.Name())
			}
		}
		return openai.Parse(openai.Line{CustomID: customID(row), Method: method(row), URL: url(row), Body: body(row)})
	}
}

// field returns a function that gives a line's field as JSON, or nil if no line has it.
func field(j *openJob, name string) func(table.Row) []byte {
	column, err := j.input.Reader.Schema().Column(name)
	if err != nil {
		return func(table.Row) []byte { return nil }
	}
	return func(row table.Row) []byte { return column.AppendJSON(nil, row) }
}

func (r Requests) renderer(j *openJob, own *decoding.Config) (stages.Renderer, error) {
	j.timed = true // a response says when it was created
	raw, err := j.newEncoder(j.text, prompt.Options{Raw: true})
	if err != nil {
		return nil, err
	}
	// A model without a chat template can still answer completions.
	chatting, noChat := j.newEncoder(j.text, prompt.Options{TemplateArgs: j.record.TemplateArgs})
	if errors.Is(noChat, chat.ErrNoTemplate) && len(j.TemplateArgs) == 0 {
		noChat = fmt.Errorf("%w: use /v1/completions", chat.ErrNoTemplate)
	} else if noChat != nil {
		return nil, noChat
	}
	noEmbeddings := cmp.Or(sentence.Unknown(j.model.files()),
		errors.New("/v1/embeddings needs a model that was saved as an embedder, and this one generates: use sluice embed"))
	parse := parser(j)
	return func(row table.Row) (d stages.Draft, err error) {
		request, err := parse(row)
		if err != nil {
			return d, place(row, err)
		}
		d = r.draft(j, request, own)
		switch {
		case request.Inputs != nil:
			err = noEmbeddings
		case j.model.legacy && d.Generation.Rules.MaxAdjustments(1) > 0: // its plan has no room for one
			err = errors.New(`parameter "repetition_penalty" is not supported by the version of Sluice that began this job`)
		case request.Temperature > 0 && own.NoSampling != nil:
			err = own.NoSampling
		case request.Chat && noChat != nil:
			err = noChat
		case request.Chat:
			d.Encoder = chatting
			d.Rendered, err = chatting.RenderMessages(request.Messages, request.TemplateArgs)
		case !j.ControlTokens && j.model.opensWithControl(request.Prompt):
			err = errors.New("the prompt begins with a control token, which would be taken as plain text: pass --control-tokens")
		case request.PromptIDs == nil:
			d.Encoder = raw
			d.Rendered, err = raw.Render([]string{request.Prompt})
		}
		// The row keeps the request until it is written, and has no credit for a second copy of its text.
		*request = openai.Request{Chat: request.Chat, Logprobs: request.Logprobs}
		return d, place(row, err)
	}, nil
}

func (r Requests) draft(j *openJob, request *openai.Request, own *decoding.Config) stages.Draft {
	d := stages.Draft{IDs: request.PromptIDs, Raw: !request.Chat, Reserve: request.MaxTokens, Value: request}
	d.Generation = j.model.generation(Generation{
		Temperature: request.Temperature, TopK: request.TopK, TopP: request.TopP, Seed: r.Seed,
		RepetitionPenalty: request.RepetitionPenalty, Stop: request.Stop, IgnoreEOS: request.IgnoreEOS,
	}, own)
	if request.MaxTokens == 0 {
		d.Reserve = stages.Rest
	}
	if request.Seed != nil {
		d.Generation.Seed, d.Generation.AnyRow = *request.Seed, true
	}
	return d
}

// responseID differs between lines and between inputs, and survives a resume.
func responseID(j *openJob, row int64) string {
	return fmt.Sprintf("%x", xxh3.HashString128Seed(j.record.InputDigest, uint64(row)).Bytes())
}

func response(j *openJob, r *stages.Row) []any {
	request, m := r.Value.(*openai.Request), j.model
	result := openai.Result{Text: r.Text, Stopped: r.Stopped, PromptTokens: len(r.Prompt), OutputTokens: len(r.Output)}
	if request.Logprobs {
		result.Logprobs = r.Logprobs
		for _, token := range r.Output {
			result.Tokens = append(result.Tokens, m.tokenizer.AppendToken(nil, token))
		}
	}
	return []any{string(request.Body(responseID(j, r.Number()), m.small.Name(), j.record.Started.Unix(), result))}
}

func responseLine(j *openJob) func([]byte, table.Row, []any) []byte {
	customID := field(j, "custom_id")
	return func(dst []byte, row table.Row, values []any) []byte {
		body, _ := values[0].(string)
		var failure error
		if message, failed := values[1].(string); failed {
			failure = errors.New(message)
		}
		return openai.AppendLine(dst, responseID(j, row.Number), customID(row), []byte(body), failure)
	}
}
