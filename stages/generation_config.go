package stages

import (
	"strings"

	"github.com/sluice/sluice/execute"
	"github.com/sluice/sluice/internal/decoding"
	"github.com/sluice/sluice/internal/usage"
)

// normaliseIgnored puts a list of settings' names in the form that a record holds.
func normaliseIgnored(names string) (string, error) {
	ignored, err := decoding.ParseIgnored(names)
	return strings.Join(ignored, ","), err
}

// generationConfig reads the model's own settings for generating.
// It leaves out those that *ignore names, and normalises that list.
func (m *Model) generationConfig(ignore *string) (*decoding.Config, error) {
	ignored, err := decoding.ParseIgnored(*ignore)
	if err != nil {
		return nil, usage.Errorf("--ignore-settings: %w", err)
	}
	*ignore = strings.Join(ignored, ",")
	if m.Options.Legacy {
		return &decoding.Config{Rules: decoding.Rules{Ends: m.legacyEnds()}}, nil
	}
	settings, file, err := m.Checkpoint.GenerationConfig()
	if err != nil {
		return nil, usage.OfModel(m.Name, err)
	}
	config, err := decoding.Read(settings, file, ignored)
	if err == nil && len(config.StopStrings) > 0 && !m.HasTokenizer() {
		err = config.Refuse(decoding.Fault{Name: "stop_strings", Why: "needs a tokenizer.json"})
	}
	if err != nil {
		// The settings are beside the point if the model cannot generate at all.
		_, cannot := execute.Compile(m.Checkpoint, m.Device, execute.Options{Step: m.Options.Step})
		if cannot != nil && !usage.Is[*execute.UnboundError](cannot) {
			return nil, usage.OfModel(m.Name, cannot)
		}
		return nil, m.unsuited(err)
	}
	more, err := m.Checkpoint.MoreEndTokens()
	if err != nil {
		return nil, usage.OfModel(m.Name, err)
	}
	config.Ends = append(config.Ends, more...)
	return config, nil
}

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
