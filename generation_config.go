package sluice

import (
	"cmp"
	"slices"
	"strings"

	"github.com/sluice/sluice/execute"
	"github.com/sluice/sluice/internal/decoding"
	"github.com/sluice/sluice/stages"
)

// generationConfig reads the model's own settings for generating. It leaves out
// those that *ignore names, and puts that list in the form that a record holds.
func (m *Model) generationConfig(ignore *string) (*decoding.Config, error) {
	ignored, err := decoding.ParseIgnored(*ignore)
	if err != nil {
		return nil, usagef("--ignore-settings: %w", err)
	}
	*ignore = strings.Join(ignored, ",")
	if m.legacy {
		return &decoding.Config{Rules: decoding.Rules{Ends: m.formerEnds()}}, nil
	}
	settings, file, err := m.small.GenerationConfig()
	if err != nil {
		return nil, m.blame(err)
	}
	config, err := decoding.Read(settings, file, ignored)
	if err == nil && len(config.StopStrings) > 0 && m.tokenizer == nil {
		err = config.Refuse(decoding.Fault{Name: "stop_strings", Why: "needs a tokenizer.json"})
	}
	if err != nil {
		// The settings are beside the point if the model cannot generate at all.
		if _, cannot := execute.Compile(m.small, m.device, execute.Options{Step: m.step}); !is[*execute.UnboundError](cannot) && cannot != nil {
			return nil, m.blame(cannot)
		}
		return nil, m.unsuited(err)
	}
	more, err := m.small.MoreEndTokens()
	if err != nil {
		return nil, m.blame(err)
	}
	config.Ends = append(config.Ends, more...)
	return config, nil
}

// generationDiffersUnderLegacy reports whether the model's files ask for anything that a
// job with a record of version 1 took no notice of. m must have the current defaults.
func (m *Model) generationDiffersUnderLegacy() bool {
	own, err := m.generationConfig(new(string))
	if err != nil {
		return true
	}
	asSet := func(ids []int32) []int32 { return slices.Compact(slices.Sorted(slices.Values(ids))) }
	return own.MaxAdjustments(1) > 0 || len(own.StopStrings) > 0 || !slices.Equal(asSet(own.Ends), asSet(m.formerEnds()))
}

// formerEnds lists the end tokens of a job with a record of version 1.
func (m *Model) formerEnds() []int32 { return append(m.small.StopTokens(), m.turnEnds()...) }

// turnEnds has the tokenizer's end-of-sequence token, if it names one. A chat
// template ends a turn with that, and many fine-tunes list it nowhere else.
func (m *Model) turnEnds() []int32 {
	if m.tokenizer != nil {
		if eos, ok := m.tokenizer.EOS(); ok {
			return []int32{eos}
		}
	}
	return nil
}

// generation joins g with the model's own settings.
func (m *Model) generation(g Generation, own *decoding.Config) *stages.Generation {
	joined := &stages.Generation{Sampling: g.sampling(), Seed: g.Seed, Rules: own.Rules, Tokenizer: m.tokenizer}
	joined.Rules.RepetitionPenalty = cmp.Or(g.RepetitionPenalty, own.RepetitionPenalty)
	switch {
	case g.IgnoreEOS:
		joined.Rules.Ends = nil
	case g.Schema != nil: // any end token may follow a value
		joined.Rules.Ends = slices.Concat(own.Ends, m.turnEnds())
	default:
		joined.TurnEnds = m.turnEnds()
	}

	stops := g.Stop
	switch {
	case m.legacy:
		joined.StopScope = stages.InText
	case len(stops) > 0:
		joined.StopScope = stages.InTokens
	default:
		stops, joined.StopScope = own.StopStrings, stages.AcrossPrompt
	}
	for _, stop := range stops {
		joined.StopStrings = append(joined.StopStrings, []byte(stop))
	}
	return joined
}
