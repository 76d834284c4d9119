package stages

import (
	"errors"
	"fmt"
	"io/fs"
	"sync"

	"github.com/sluice/sluice/execute"
	"github.com/sluice/sluice/internal/reasoning"
	"github.com/sluice/sluice/internal/sentence"
	"github.com/sluice/sluice/internal/tokenizer"
	"github.com/sluice/sluice/internal/usage"
	"github.com/sluice/sluice/loader"
)

// A Model is what tasks and prompts know of a checkpoint: its config, its tokenizer and its other
// small files. It reads no weights. Its fields must not change once it is in use.
type Model struct {
	// Name is what messages call the model.
	Name       string
	Checkpoint *loader.Checkpoint
	Device     execute.Device
	// Options is how its lanes are compiled. A task chooses the head and the pooling.
	Options execute.Options
	// InlineReasoning has tasks take a model that thinks for one that does not, so its thinking stays in its output.
	InlineReasoning bool

	tokenizer       *tokenizer.Tokenizer // It is nil if the checkpoint has none.
	detectReasoning func() *reasoning.Format
}

// NewModel loads a checkpoint's tokenizer. A checkpoint without one takes only token ids.
func NewModel(c *loader.Checkpoint, d execute.Device, o execute.Options) (*Model, error) {
	tok, err := tokenizer.Load(c.Files())
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	detect := sync.OnceValue(func() *reasoning.Format { return reasoning.Detect(c.Files(), tok) })
	return &Model{Name: c.Name(), Checkpoint: c, Device: d, Options: o, tokenizer: tok, detectReasoning: detect}, nil
}

// LaneOptions is what [execute.Compile] needs to make the lane for a task.
func (m *Model) LaneOptions(spec *Spec) execute.Options { return spec.Needs.lane(m.Options) }

// HasTokenizer reports whether the model takes text.
func (m *Model) HasTokenizer() bool { return m.tokenizer != nil }

// Tokenize returns the ids of plain text. It adds no token, and makes no control token.
func (m *Model) Tokenize(text string) ([]int32, error) {
	if m.tokenizer == nil {
		return nil, fmt.Errorf("model %s has no tokenizer.json", m.Name)
	}
	return m.tokenizer.Encode(nil, text, []tokenizer.Span{{End: len(text)}}, 0)
}

// TokenBytes returns the text of one token, which may be part of a character.
// A special token has none, and nor has any token of a model without a tokenizer.
func (m *Model) TokenBytes(id int32) []byte {
	if m.tokenizer == nil {
		return nil
	}
	return m.tokenizer.AppendToken(nil, id)
}

// OpensWithControl reports whether a text begins as a prompt does that has been through a chat template.
func (m *Model) OpensWithControl(text string) bool {
	return !m.Options.Legacy && m.tokenizer != nil && m.tokenizer.OpensWithControl(text)
}

// Lacks returns an [execute.HeadError] if the model does not have the head that is needed.
func (m *Model) Lacks(needs Needs) error {
	o := needs.lane(execute.Options{Step: m.Options.Step, Legacy: m.Options.Legacy})
	if _, err := execute.Compile(m.Checkpoint, m.Device, o); usage.Is[*execute.HeadError](err) {
		return err
	}
	return nil
}

// Files has the model's small files. With the legacy defaults, one that the hub's cache never looked for is absent.
func (m *Model) Files() fs.FS {
	if m.Options.Legacy {
		return m.Checkpoint.CachedFiles()
	}
	return m.Checkpoint.Files()
}

func (m *Model) sentenceFiles() sentence.Source {
	return sentence.Source{Files: m.Files(), Config: m.Checkpoint.Config(), Legacy: m.Options.Legacy}
}

// unsuited refuses a model whose files rule out a task.
func (m *Model) unsuited(err error) error { return usage.Errorf("model %s: %w", m.Name, err) }
