package sluice

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/sluice/sluice/internal/prompt"
	"github.com/sluice/sluice/stages"
)

// A Prompt is what the model is fed for one row of a [Stream] or a [Stage]. Set one
// of Text, Messages and Tokens. They are data: none is evaluated as a template.
type Prompt struct {
	// Text is the user's message or, without the chat template, all of the prompt.
	Text     string
	Messages []Message
	// Tokens is ids, which are fed as they are.
	Tokens []int32
	// Query is for a [Reranking], whose document is Text.
	Query string

	// Template, if set, is the text round Text, which goes at {{text}}. Truncate leaves it whole.
	Template string
	// System is a system message. It has no places, and like Template it may hold control tokens
	// and is never cut. One that is made of a row's data belongs in Messages.
	System string
	// The rest are as in [Job].
	TemplateArgs                 map[string]any
	Raw, ControlTokens, Truncate bool
}

// A Message is one turn of a conversation.
type Message struct {
	Role    string `json:"role"` // system, user or assistant
	Content string `json:"content"`
}

// Text returns the prompt that is just the text.
func Text(text string) Prompt { return Prompt{Text: text} }

func (p *Prompt) size() stages.Size {
	places := max(strings.Count(p.Template, "{{"), 1)
	bytes := places*len(p.Text) + 4*len(p.Tokens) + len(p.Query) + len(p.Template) + len(p.System)
	for _, m := range p.Messages {
		bytes += len(`{"role":"","content":""},`) + len(m.Role) + len(m.Content)
	}
	if len(p.TemplateArgs) > 0 {
		args, _ := json.Marshal(p.TemplateArgs) // draft reports the error
		bytes += len(args)
	}
	return stages.Size{Row: bytes, Text: bytes, Messages: p.Messages != nil}
}

// check refuses fields that would be ignored.
func (p *Prompt) check(r *recipe) error {
	ids, messages, text := p.Tokens != nil, p.Messages != nil, p.Text+p.Template != ""
	chat := messages || p.System != "" || len(p.TemplateArgs) > 0
	switch {
	case ids && (text || chat || r.paired):
		return errors.New("Prompt.Tokens is fed as it is, so it goes with no other text, and not with rerank")
	case messages && text:
		return errors.New("Prompt.Messages goes with no Text or Template")
	case p.Query != "" && !r.paired:
		return fmt.Errorf("Prompt.Query is for rerank, and not for %s", r.name)
	case chat && (r.bare || p.Raw):
		return errors.New("Prompt.Messages, System and TemplateArgs need the chat template, which this task or Raw leaves out")
	case !utf8.ValidString(p.Text) || !utf8.ValidString(p.Query):
		return errors.New("the text is not valid UTF-8")
	case slices.ContainsFunc(p.Messages, func(m Message) bool { return !utf8.ValidString(m.Content) }):
		return errors.New("a message is not valid UTF-8")
	}
	return nil
}

// maxEncoders is how many settings of a stream's prompts are kept ready.
const maxEncoders = 16

// A drafter renders the prompts of one stream.
type drafter struct {
	model    *Model
	recipe   *recipe
	started  time.Time
	encoders map[encoderKey]*prompt.Encoder
}

type encoderKey struct {
	template, system, args string
	raw, controlTokens     bool
	document               bool // it is for the second text of a raw pair
}

func newDrafter(m *Model, r *recipe) *drafter {
	return &drafter{model: m, recipe: r, started: time.Now(), encoders: map[encoderKey]*prompt.Encoder{}}
}

func (f *drafter) draft(p Prompt) (d stages.Draft, err error) {
	r := f.recipe
	if err := p.check(r); err != nil {
		return d, err
	}
	bare := r.bare && !r.form.input.Chat
	d = stages.Draft{Raw: p.Raw || bare || p.Tokens != nil, Truncate: p.Truncate, Reserve: r.reserve}
	if p.Tokens != nil {
		d.IDs = slices.Clone(p.Tokens) // the caller may reuse its own
		return d, nil
	}
	key := encoderKey{template: p.Template, system: p.System, raw: d.Raw, controlTokens: p.ControlTokens}
	key.document = r.paired && d.Raw
	if len(p.TemplateArgs) > 0 {
		args, err := json.Marshal(p.TemplateArgs)
		if key.args = string(args); err != nil {
			return d, fmt.Errorf("Prompt.TemplateArgs: %w", err)
		}
	}
	if d.Encoder, err = f.encoder(key); err != nil {
		return d, err
	}
	if p.Messages != nil {
		list, _ := json.Marshal(p.Messages) // strings always marshal
		d.Rendered, err = d.Encoder.RenderMessages(list, nil)
		return d, err
	}
	if p.Template == "" && !p.ControlTokens && p.Raw && f.model.opensWithControl(p.Text) {
		return d, errors.New("the text begins with a control token, as a whole prompt does: " +
			`set Prompt.ControlTokens to feed it as it is, or the Template "{{text}}" to take it as plain text`)
	}
	d.Whole = r.form.whole
	if err := d.Encoder.TakesText(); err != nil {
		return d, err
	}
	cells := []string{p.Text}
	if r.paired && !d.Raw {
		cells = []string{p.Query, p.Text}
	}
	d.Rendered, err = d.Encoder.Render(cells)
	if err != nil || !key.document {
		return d, err
	}
	query, err := f.query(p)
	if err != nil {
		return d, err
	}
	return pair(query, d), nil
}

func (f *drafter) query(p Prompt) (d stages.Draft, err error) {
	d = stages.Draft{Whole: true, Truncate: p.Truncate}
	if d.Encoder, err = f.encoder(encoderKey{raw: true, controlTokens: p.ControlTokens}); err == nil {
		d.Rendered, err = d.Encoder.Render([]string{p.Query})
	}
	return d, err
}

func (f *drafter) encoder(key encoderKey) (_ *prompt.Encoder, err error) {
	m, form, t := f.model, f.recipe.form, prompt.Column("text")
	if e := f.encoders[key]; e != nil {
		return e, nil
	}
	if m.tokenizer == nil {
		return nil, fmt.Errorf("model %s has no tokenizer.json, so it takes only Prompt.Tokens", m.name)
	}
	if key.template != "" {
		if t, err = prompt.Parse(key.template); err != nil {
			return nil, err
		} else if !slices.Equal(t.Columns(), []string{"text"}) {
			return nil, errors.New("Prompt.Template needs the place {{text}}, and has no other")
		}
	}
	if key.document {
		form = form.document()
	}
	o := prompt.Options{
		Raw: key.raw, ControlTokens: key.controlTokens, TemplateArgs: []byte(key.args), Now: f.started, Sentence: form.input,
	}
	if key.system != "" {
		o.System = prompt.Literal(key.system)
	}
	if f.recipe.paired && !key.raw {
		o.Query = prompt.Column("query")
	}
	e, err := prompt.NewEncoder(m.small.Files(), m.tokenizer, t, o)
	if len(f.encoders) == maxEncoders {
		clear(f.encoders)
	}
	f.encoders[key] = e
	return e, err
}
