package sluice

import (
	"bytes"
	"encoding/json"
	"slices"

	"github.com/sluice/sluice/execute"
	"github.com/sluice/sluice/internal/chat"
	"github.com/sluice/sluice/internal/grammar"
	"github.com/sluice/sluice/sinks"
	"github.com/sluice/sluice/stages"
)

// constrain adds g's schema to the recipe that g would have without one.
func (g Generation) constrain(m *Model, free *recipe, joined *stages.Generation) (*recipe, error) {
	switch {
	case len(g.Stop) > 0 || g.IgnoreEOS:
		return nil, usagef("--schema ends a row when its value is complete, so it takes neither --stop nor --ignore-eos")
	case m.tokenizer == nil:
		return nil, usagef("--schema needs a tokenizer, and model %s has no tokenizer.json", m.name)
	}
	g.Schema = bytes.TrimPrefix(g.Schema, []byte("\uFEFF")) // as some editors write
	compiled, err := grammar.Compile(g.Schema)
	if err != nil {
		return nil, usagef("--schema: %w", err)
	}
	r := *free
	r.settings, r.fields = g, append(slices.Clip(free.fields), sinks.Field{Name: "parsed", Kind: sinks.JSON, Type: compiled.Type()})
	var guide *grammar.Guide
	r.settle = func(m *Model) (err error) {
		if guide, err = compiled.Guide(m.vocabulary(joined.Rules.Ends)); err != nil {
			return usagef("--schema: %w", err)
		}
		r.uses = []execute.Use{onHeap("schema", guide.Footprint())}
		return nil
	}
	r.task = func(*Model) stages.Task { return stages.Guided{Generation: joined, Guide: guide} }
	r.results = func(j *openJob, row *stages.Row) []any {
		if !row.Stopped {
			return append(free.results(j, row), nil)
		}
		var value bytes.Buffer
		_ = json.Compact(&value, []byte(row.Text)) // the grammar has seen that it is JSON
		return append(free.results(j, row), json.RawMessage(value.Bytes()))
	}
	return &r, nil
}

// vocabulary leaves out the control tokens: the special ones, which have no
// text, and those that give the chat template its structure.
func (m *Model) vocabulary(ends []int32) grammar.Vocabulary {
	tok, control := m.tokenizer, map[string]bool{}
	if template, err := chat.Load(m.small.Files(), chat.Options{Tokens: tok.NamedTokens()}); err == nil {
		tok.WithControl(func(added string) bool {
			control[added] = template.IsControl(added)
			return control[added]
		})
	}
	return grammar.Vocabulary{Size: tok.Size(), Stops: ends, Append: func(dst []byte, id int32) []byte {
		longer := tok.AppendToken(dst, id)
		if control[string(longer[len(dst):])] {
			return dst
		}
		return longer
	}}
}
