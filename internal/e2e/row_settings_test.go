package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/stages"
)

func TestRowsWithTheirOwnSettingsGetTheBitsOfATaskWithThose(t *testing.T) {
	number := func(most int) json.RawMessage {
		return fmt.Appendf(nil, `{"type": "object", "required": ["n"], "properties": `+
			`{"n": {"type": "integer", "minimum": %d, "maximum": %d}}}`, most-5, most)
	}
	usual := sluice.Generation{MaxTokens: 5}
	settings := []sluice.Generation{
		usual,
		{MaxTokens: 40, IgnoreEOS: true},
		{MaxTokens: 8, Temperature: 1.2, Seed: 9},
		{MaxTokens: 8, Temperature: 0.9, TopP: 0.8},
		{MaxTokens: 8, Temperature: 2, TopK: 5, Seed: 1},
		{MaxTokens: 12, RepetitionPenalty: 1.8},
		{MaxTokens: 30, Stop: []string{"e", "a"}},
		{MaxTokens: 60, Temperature: 1, Schema: number(10)},
		{MaxTokens: 60, Temperature: 1, Schema: number(900)},
		{MaxTokens: 60, Schema: json.RawMessage(`{"type": "string", "minLength": 9, "maxLength": 20}`)},
	}
	plain := make([]sluice.Prompt, 3*len(settings))
	own := make([]sluice.Prompt, len(plain))
	for i := range plain {
		plain[i] = sluice.Text(fmt.Sprint("row ", i%2))
		own[i] = plain[i]
		if i%len(settings) > 0 {
			own[i].Generation = &settings[i%len(settings)]
		}
	}
	o := sluice.Options{MaxContext: 128}
	m := watch(t, tiny, o)
	got := stream(t, m.Model, sluice.PerRowGeneration{Default: usual}, own...)
	if loads := m.stats.Load().Loads; loads != 1 {
		t.Errorf("the model was loaded %d times", loads)
	}
	other := open(t, tiny, o)
	for k, g := range settings {
		want := stream(t, other, g, plain...)
		for i := k; i < len(plain); i += len(settings) {
			if got[i].Err != nil || !reflect.DeepEqual(got[i].Output, want[i].Output) {
				t.Errorf("row %d is %+v, and under %+v it is %+v", i, got[i], g, want[i].Output)
			}
			if g.Schema != nil && !json.Valid([]byte(got[i].Output.Text)) {
				t.Errorf("row %d is %q", i, got[i].Output.Text)
			}
		}
	}
}

func TestARowsOwnSeedDecidesItsDrawsWhereverItStands(t *testing.T) {
	seeded := func(seed uint64) sluice.Prompt { return sluice.Prompt{Text: "x", Seed: &seed} }
	g := sluice.Generation{MaxTokens: 12, Temperature: 1.5, IgnoreEOS: true}
	rows := stream(t, open(t, tiny, sluice.Options{}), g, seeded(7), seeded(8), seeded(7), sluice.Text("x"))
	same := func(a, b int) bool { return slices.Equal(rows[a].Output.Tokens, rows[b].Output.Tokens) }
	if !same(0, 2) || same(0, 1) || same(0, 3) {
		t.Errorf("got %+v", rows)
	}
}

func TestSettingsThatCannotApplyFailTheirRowAlone(t *testing.T) {
	m := open(t, tiny, sluice.Options{MaxContext: 64})
	with := func(g sluice.Generation) sluice.Prompt { return sluice.Prompt{Text: "x", Generation: &g} }
	perRow := sluice.PerRowGeneration{Default: sluice.Generation{MaxTokens: 2}}
	for want, prompt := range map[string]sluice.Prompt{
		"--temperature":  with(sluice.Generation{Temperature: -1}),
		"not valid JSON": with(sluice.Generation{MaxTokens: 2, Schema: json.RawMessage("{")}),
		"leaves no room": with(sluice.Generation{MaxTokens: 1 << 40}),
		"for all rows":   with(sluice.Generation{MaxTokens: 2, IgnoreSettings: "min_p"}),
	} {
		rows := stream(t, m, perRow, prompt, sluice.Text("x"))
		_, refusesAll := errors.AsType[*sluice.UsageError](rows[0].Err)
		if err := rows[0].Err; err == nil || !strings.Contains(err.Error(), want) || refusesAll || rows[1].Err != nil {
			t.Errorf("got %+v, want %q", rows, want)
		}
	}
	rest := stream(t, m, perRow, with(sluice.Generation{MaxTokens: stages.Rest, IgnoreEOS: true}))[0]
	if rest.PromptTokens+len(rest.Output.Tokens) != 64 {
		t.Errorf("the rest of the context is %+v", rest)
	}
	own := with(sluice.Generation{MaxTokens: 1})
	if err := stream(t, m, perRow.Default, own)[0].Err; !strings.Contains(fmt.Sprint(err), "PerRowGeneration") {
		t.Errorf("under a Generation: %v", err)
	}
	if err := stream(t, m, sluice.Scoring{}, own)[0].Err; !errors.Is(err, sluice.ErrBadPrompt) {
		t.Errorf("under a Scoring: %v", err)
	}
}

func TestALaterPromptsSchemaCountsAgainstTheBudget(t *testing.T) {
	schema := json.RawMessage(`{"type": "string", "maxLength": 2000}`)
	own := sluice.Prompt{Tokens: []int32{1}, Generation: &sluice.Generation{MaxTokens: 1, Schema: schema}}
	later := stages.Later(stages.Size{Row: 4, IDs: true}, func() sluice.Prompt { return own })
	m := open(t, tiny, sluice.Options{Memory: 48 << 20, MaxContext: 128, Threads: 1})
	task := sluice.PerRowGeneration{Default: sluice.Generation{MaxTokens: 1}}
	// This counts the inputs that a stream takes while its caller has stalled.
	ahead := func(p sluice.Prompt) (rows int64) {
		var taken atomic.Int64
		prompt := func([]int32) sluice.Prompt { return p }
		for r, err := range sluice.Stream(t.Context(), m, task, endless(&taken), prompt) {
			check(t, errors.Join(err, r.Err))
			rows = settled(&taken)
			break
		}
		return rows
	}
	const beingRendered = 40
	if known, got := ahead(own), ahead(later); got > known+beingRendered {
		t.Errorf("the stream took %d rows, and %d when it knew their schemas", got, known)
	}
}
