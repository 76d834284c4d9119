package sluice

import (
	"errors"
	"fmt"
	"strings"

	"github.com/sluice/sluice/internal/prompt"
	"github.com/sluice/sluice/internal/stages"
	"github.com/sluice/sluice/internal/table"
)

func (j *Job) template() (*prompt.Template, error) {
	switch {
	case (j.Column == "") == (j.Prompt == ""):
		return nil, errors.New("pass one of --column NAME and --prompt 'text with {{column}} places'")
	case j.Column != "":
		return prompt.Column(j.Column), nil
	}
	return prompt.Parse(j.Prompt)
}

// wanted lists the columns that the job reads.
func (j *openJob) wanted() []string {
	return append(j.text.Columns(), j.recipe.columns...)
}

// withoutChat is for a task that takes text as it stands.
func (j *Job) withoutChat(task string) error {
	if j.Raw = true; j.System != "" || len(j.TemplateArgs) > 0 {
		return usagef("%s uses no chat template, so it takes no --system or --template-arg: put that text in --prompt", task)
	}
	return nil
}

func (j *openJob) newEncoder(t *prompt.Template, o prompt.Options) (*prompt.Encoder, error) {
	m := j.model
	if m.tokenizer == nil {
		return nil, fmt.Errorf("model %s has no tokenizer.json, so it takes only a --column of token ids", m.name)
	}
	o.ControlTokens, o.Now = j.ControlTokens, j.record.Started
	encoder, err := prompt.NewEncoder(m.small.Files(), m.tokenizer, t, o)
	j.timed = j.timed || err == nil && encoder.Timed()
	return encoder, err
}

func (j *openJob) promptOptions() prompt.Options {
	return prompt.Options{Raw: j.Raw, System: j.System, TemplateArgs: j.record.TemplateArgs}
}

// A textForm is what a task does to the job's text.
type textForm struct {
	before string // literal text
	lower  bool
	whole  bool // see [stages.Draft]
}

func (f textForm) fold(text string) string {
	if f.lower {
		return strings.ToLower(text)
	}
	return text
}

// textDrafter returns a function that makes the draft of a text that is not a cell of its own.
func (f textForm) textDrafter(j *openJob) (func(text string) (stages.Draft, error), error) {
	encoder, err := j.newEncoder(j.text.Edit(f.before, f.fold), prompt.Options{Raw: true})
	return func(text string) (stages.Draft, error) {
		rendered, err := encoder.Render([]string{f.fold(text)})
		return stages.Draft{Encoder: encoder, Rendered: rendered, Whole: true}, err
	}, err
}

// renderer also takes a Column of token ids or of chat messages.
func (f textForm) renderer(j *openJob) (stages.Renderer, error) {
	column, _ := j.input.Reader.Schema().Column(j.Column)
	reserve := j.recipe.reserve
	switch {
	case j.Column == "":
	case column.TokenIDs() && (j.System != "" || len(j.TemplateArgs) > 0):
		return nil, fmt.Errorf("--system and --template-arg need text, and column %q holds token ids", j.Column)
	case column.TokenIDs():
		return func(row table.Row) (stages.Draft, error) {
			ids, err := column.Ints(row)
			return stages.Draft{IDs: ids, Raw: true, Reserve: reserve}, err
		}, nil
	case column.Messages() && j.Raw:
		return nil, fmt.Errorf("column %q holds chat messages, which need the chat template, and this job does not apply it", j.Column)
	case column.Messages():
		encoder, err := j.newEncoder(j.text, j.promptOptions())
		return func(row table.Row) (stages.Draft, error) {
			text, err := encoder.RenderMessages(column.AppendJSON(nil, row), nil)
			return stages.Draft{Encoder: encoder, Rendered: text, Reserve: reserve}, place(row, err)
		}, err
	}
	return j.renderText(j.text, f)
}

// renderText fills a template with a row's cells.
func (j *openJob) renderText(t *prompt.Template, f textForm) (stages.Renderer, error) {
	columns, err := j.find(t.Columns())
	if err != nil {
		return nil, err
	}
	encoder, err := j.newEncoder(t.Edit(f.before, f.fold), j.promptOptions())
	return func(row table.Row) (d stages.Draft, err error) {
		d = stages.Draft{Encoder: encoder, Whole: f.whole, Raw: j.Raw, Reserve: j.recipe.reserve}
		cells := make([]string, len(columns))
		for i, column := range columns {
			if cells[i], err = column.Text(row); err != nil {
				return d, err
			}
			cells[i] = f.fold(cells[i])
		}
		d.Rendered, err = encoder.Render(cells)
		return d, place(row, err)
	}, err
}

func (j *openJob) find(names []string) (columns []table.Column, _ error) {
	for _, name := range names {
		column, err := j.input.Reader.Schema().Column(name)
		if err != nil {
			return nil, err
		}
		columns = append(columns, column)
	}
	return columns, nil
}

// place says where in the input an error, if there is one, comes from.
func place(row table.Row, err error) error {
	if err != nil {
		return fmt.Errorf("%s: %w", row.Place(), err)
	}
	return nil
}
