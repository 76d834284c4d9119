package loader

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/sluice/sluice/internal/layout"
)

// findTokenizer notes which of a tokenizer's files come from the adapter. Training saves them
// there, and may have changed the chat template or the token that ends a turn.
//
// A vocabulary is taken whole, and so are the settings, or else the model's chat_template.jinja
// would win over a template in the adapter's tokenizer_config.json.
func (a *Adapter) findTokenizer() error {
	files := unconfirmedFiles{a.files.files, a.files.unknown}
	vocabulary := append([]string{layout.Tokenizer}, layout.Vocabularies...)
	var saved []string
	for _, name := range slices.Concat(layout.TokenizerSettings, vocabulary) {
		_, err := fs.Stat(files, name)
		if err == nil {
			saved = append(saved, name)
		} else if !errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	if slices.Contains(saved, layout.TokenizerConfig) {
		saved = append(saved, layout.TokenizerSettings...)
	}
	if slices.ContainsFunc(vocabulary, func(name string) bool { return slices.Contains(saved, name) }) {
		saved = append(saved, vocabulary...)
	}
	a.tokenizer = slices.DeleteFunc(a.files.companions(), func(name string) bool {
		return !slices.Contains(saved, name)
	})
	return nil
}

// over returns a model's small files, with the adapter's tokenizer in place of its own.
func (a *Adapter) over(model fs.FS) fs.FS {
	if a == nil {
		return model
	}
	return adaptedFiles{model, a}
}

type adaptedFiles struct {
	model   fs.FS
	adapter *Adapter
}

func (f adaptedFiles) owner(name string) fs.FS {
	if slices.Contains(f.adapter.tokenizer, name) {
		return f.adapter.files.files
	}
	return f.model
}

func (f adaptedFiles) Open(name string) (fs.File, error) { return f.owner(name).Open(name) }

func (f adaptedFiles) Stat(name string) (fs.FileInfo, error) { return fs.Stat(f.owner(name), name) }
