package sluice

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/prompt"
	"github.com/sluice/sluice/internal/sentence"
	"github.com/sluice/sluice/internal/table"
	"github.com/sluice/sluice/stages"
)

// template returns that of the job's text.
func (j *openJob) template() (*prompt.Template, error) {
	switch {
	case (j.Column == "") == (j.Prompt == ""):
		return nil, errors.New("pass one of --column NAME and --prompt 'text with {{column}} places'")
	case j.Column != "":
		return prompt.Column(j.Column), nil
	case j.model.legacy:
		return prompt.ParseLegacy(j.Prompt)
	}
	return prompt.ParsePrompt(j.Prompt)
}

// parseSystem returns the template of the job's system message, or nil.
func (j *openJob) parseSystem() (*prompt.Template, error) {
	switch {
	case j.System == "":
		return nil, nil
	case j.model.legacy:
		return prompt.Literal(j.System), nil
	}
	t, err := prompt.Parse(j.System)
	if err != nil {
		return nil, fmt.Errorf("--system: %w", err)
	}
	return t, nil
}

// blameSystem adds to an error about a column that --system names, since its braces may have been meant as text.
func (j *openJob) blameSystem(err error) error {
	if j.system == nil {
		return err
	}
	for _, name := range j.system.Columns() {
		if strings.Contains(err.Error(), fmt.Sprintf("column %q", name)) {
			return fmt.Errorf("--system takes {{%s}} for a column's place: %w. If it is text, write single braces, "+
				"or put the message in a column and pass --system '{{column}}'", name, err)
		}
	}
	return err
}

// wanted lists the columns that the job reads.
func (j *openJob) wanted() []string {
	names := append(j.text.Columns(), j.recipe.columns...)
	if j.system != nil {
		names = append(names, j.system.Columns()...)
	}
	return names
}

// withoutChat is for a task that takes text as it stands, or as the model's own files say.
func (j *openJob) withoutChat(task string) error {
	j.Raw = j.Raw || !j.recipe.form.input.Chat
	if j.System != "" || len(j.TemplateArgs) > 0 {
		return usagef("%s takes no --system or --template-arg: put that text in --prompt", task)
	}
	return nil
}

func (j *openJob) newEncoder(t *prompt.Template, o prompt.Options) (*prompt.Encoder, error) {
	m := j.model
	if m.tokenizer == nil {
		return nil, fmt.Errorf("model %s has no tokenizer.json, so it takes only a --column of token ids", m.name)
	}
	o.ControlTokens, o.Now, o.Legacy = j.ControlTokens, j.record.Started, m.legacy
	j.input.Tokenizer = m.tokenizer
	encoder, err := prompt.NewEncoder(m.files(), m.tokenizer, t, o)
	j.timed = j.timed || err == nil && encoder.Timed()
	return encoder, err
}

// promptOptions is for a text of the given form.
func (j *openJob) promptOptions(f textForm) prompt.Options {
	return prompt.Options{Raw: j.Raw, System: j.system, TemplateArgs: j.record.TemplateArgs, Sentence: f.input}
}

// A textForm is what a task does to the job's text.
type textForm struct {
	input sentence.Input
	whole bool // see [stages.Draft]
}

// document returns the form of the second text of a pair, which the model's prompt does not go before.
func (f textForm) document() textForm {
	f.input.Prompt = ""
	return f
}

// textDrafter returns a function that makes the draft of a text that is not a cell of its own.
func (f textForm) textDrafter(j *openJob) (func(text string) (stages.Draft, error), error) {
	encoder, err := j.newEncoder(j.text, j.promptOptions(f))
	if err != nil {
		return nil, err
	}
	return func(text string) (stages.Draft, error) {
		rendered, err := encoder.Render([]string{text})
		return stages.Draft{Encoder: encoder, Rendered: rendered, Whole: true}, err
	}, encoder.TakesText()
}

// renderer also takes a Column of token ids or of chat messages.
func (f textForm) renderer(j *openJob) (stages.Renderer, error) {
	column, _ := j.input.Reader.Schema().Column(j.Column)
	chats := !j.Raw && !j.recipe.bare
	switch {
	case j.Column == "":
	case column.TokenIDs() && (j.System != "" || len(j.TemplateArgs) > 0):
		return nil, fmt.Errorf("--system and --template-arg need text, and column %q holds token ids", j.Column)
	case column.TokenIDs():
		return j.renderIDs(column), nil
	case column.Messages() && !chats:
		return nil, fmt.Errorf("column %q holds chat messages, and this job takes no conversation: "+
			"to feed it their JSON as text, pass --prompt '{{%[1]s}}' in place of --column", j.Column)
	case column.Messages():
		return j.renderMessages(column)
	case !j.model.legacy:
		if err := j.refuseAmbiguous(column, chats); err != nil {
			return nil, err
		}
	}
	render, err := j.renderText(j.text, j.promptOptions(f))
	return j.refusingEmptyRows(render), err
}

func (j *openJob) renderIDs(column table.Column) stages.Renderer {
	j.input.TextSizes = append(j.input.TextSizes, column.TextSize)
	return func(row table.Row) (stages.Draft, error) {
		ids, err := column.Ints(row)
		if err == nil && len(ids) == 0 && !j.model.legacy {
			err = place(row, fmt.Errorf("column %q is empty", column.Name()))
		}
		return stages.Draft{IDs: ids, Raw: true, Reserve: j.recipe.reserve}, err
	}
}

func (j *openJob) renderMessages(column table.Column) (stages.Renderer, error) {
	encoder, err := j.newEncoder(j.text, j.promptOptions(textForm{}))
	if err != nil {
		return nil, err
	}
	columns, err := j.bindColumns(encoder)
	return func(row table.Row) (d stages.Draft, err error) {
		d = stages.Draft{Encoder: encoder, Reserve: j.recipe.reserve}
		system, err := cellsOf(row, columns[:len(columns)-1])
		if err != nil {
			return d, err
		}
		d.Rendered, err = encoder.RenderMessages(column.AppendJSON(nil, row), nil, system...)
		return d, place(row, err)
	}, err
}

// renderText fills a template with a row's cells.
func (j *openJob) renderText(t *prompt.Template, o prompt.Options) (stages.Renderer, error) {
	encoder, err := j.newEncoder(t, o)
	if err != nil {
		return nil, err
	}
	j.input.OnlyText = true
	columns, err := j.bindColumns(encoder)
	return func(row table.Row) (d stages.Draft, err error) {
		d = stages.Draft{Encoder: encoder, Whole: j.recipe.form.whole, Raw: j.Raw, Reserve: j.recipe.reserve}
		cells, err := cellsOf(row, columns)
		if err != nil {
			return d, err
		}
		d.Rendered, err = encoder.Render(cells)
		return d, place(row, err)
	}, cmp.Or(err, encoder.TakesText())
}

// bindColumns finds the columns of an encoder, and adds the text that it makes of them to a row's.
func (j *openJob) bindColumns(encoder *prompt.Encoder) ([]table.Column, error) {
	columns, err := j.find(encoder.Columns())
	j.input.TextSizes = append(j.input.TextSizes, func(row table.Row) int {
		sizes := make([]int, len(columns))
		for i, column := range columns {
			sizes[i] = column.TextSize(row)
		}
		return encoder.Size(sizes)
	})
	return columns, err
}

func cellsOf(row table.Row, columns []table.Column) (cells []string, err error) {
	cells = make([]string, len(columns))
	for i, column := range columns {
		if cells[i], err = column.Text(row); err != nil {
			return nil, err
		}
	}
	return cells, nil
}

// refusingEmptyRows fails a row that has nothing in any cell that the job reads.
// CSV spells a null so, and a table must give the same rows in every format.
func (j *openJob) refusingEmptyRows(render stages.Renderer) stages.Renderer {
	columns, _ := j.find(j.wanted()) // which open has checked
	if j.model.legacy || len(columns) == 0 {
		return render
	}
	empty := fmt.Errorf("column %q is empty", columns[0].Name())
	if len(columns) > 1 {
		empty = errors.New("every column that the job reads is empty")
	}
	return func(row table.Row) (stages.Draft, error) {
		if !slices.ContainsFunc(columns, func(c table.Column) bool { return !c.Empty(row) }) {
			return stages.Draft{}, place(row, empty)
		}
		return render(row)
	}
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
