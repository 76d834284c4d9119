package sentence

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/layout"
)

// An Embedder is how a model's hidden states become a text's embedding.
type Embedder struct {
	Model
	Pooling   string // It is "first", "last" or "mean".
	Normalize bool
	Width     int // If it is not 0, this many values are kept, after normalising.

	excludesPrompt bool
}

// Saved reports whether the model is known to have been saved as an embedder.
func Saved(files fs.FS) bool {
	_, err := fs.Stat(files, layout.Pooling)
	return err == nil
}

// Unknown says why it cannot be told whether the model was saved as an embedder, or else is nil.
func Unknown(files fs.FS) error {
	return Source{Files: files}.read(layout.Pooling, new(any))
}

// LoadEmbedder reads a model's files, for the prompt of the given name or, with "",
// the default. Without any files, a causal language model gives its last token's
// state, and another the mean.
func LoadEmbedder(s Source, promptName string) (*Embedder, error) {
	m, err := s.load(embedder)
	if err != nil {
		return nil, err
	}
	e := &Embedder{Model: m, Pooling: "mean", Width: max(m.own.Width, 0)}
	classes, _ := s.Config["architectures"].([]any)
	causal := s.Config["is_causal"] != false || s.Legacy
	if causal && len(classes) > 0 && strings.HasSuffix(fmt.Sprint(classes[0]), "ForCausalLM") {
		e.Pooling = "last"
	}
	if err := e.readModules(s); err != nil {
		return nil, err
	}
	e.Input.Prompt, err = e.prompt(promptName)
	if err != nil {
		return nil, err
	}
	// The library pools a prompt that is a system message, whatever the setting.
	if e.Input.Prompt != "" && e.excludesPrompt && e.Pooling != "last" && !e.Input.Chat {
		return nil, errors.New("a pooling that leaves out the prompt (include_prompt is false) is not supported")
	}
	return e, nil
}

func (e *Embedder) readModules(s Source) (err error) {
	const shape = "an embedder is a Transformer, a Pooling and perhaps a Normalize"
	if len(e.modules) == 1 && !s.Legacy {
		return fmt.Errorf("%s has one module, %.80q: %s", layout.Modules, e.modules[0].Type, shape)
	}
	for i, m := range e.modules {
		switch {
		case i == 0 && m.is("Transformer", s) && m.Path == "":
		case i == 1 && m.is("Pooling", s) && m.Path == layout.PoolingDir:
			err = e.readPooling(s)
		case i == 2 && m.is("Normalize", s) && s.Legacy:
			e.Normalize = true
		case i == 2 && m.is("Normalize", s) && m.Path == layout.NormalizeDir:
			e.Normalize = true
			err = checkNormalize(s)
		default:
			err = fmt.Errorf("%s: the module %.80q in %.80q is not supported there: %s",
				layout.Modules, m.Type, m.Path, shape)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func checkNormalize(s Source) error {
	c, err := s.readSettings(layout.Normalize)
	if err != nil {
		return err
	}
	c.allow("module_input_name", "sentence_embedding")
	c.allow("module_output_name", "sentence_embedding")
	return c.finish()
}

func (e *Embedder) readPooling(s Source) error {
	const name = layout.Pooling
	c, err := s.readSettings(name)
	if err != nil || c.left == nil {
		return cmp.Or(err, fmt.Errorf("%s names %s, which is missing", layout.Modules, name))
	}
	mode := c.take("pooling_mode")
	modes, isList := mode.([]any)
	if !isList && mode != nil {
		modes = []any{mode}
	}
	for _, key := range slices.Sorted(maps.Keys(c.left)) {
		if old, ok := strings.CutPrefix(key, "pooling_mode_"); ok && typed[bool](c, key) && mode == nil {
			modes = append(modes, old)
		}
	}
	known := map[string]string{
		"[]": "mean", "[mean]": "mean", "[mean_tokens]": "mean",
		"[cls]": "first", "[cls_token]": "first",
		"[lasttoken]": "last",
	}
	e.Pooling = known[fmt.Sprint(modes)]
	if e.Pooling == "" {
		return fmt.Errorf("%s: the pooling %.80s is not supported, only one of cls, mean and lasttoken",
			name, fmt.Sprint(modes))
	}
	e.excludesPrompt = c.take("include_prompt") == false
	c.ignore("embedding_dimension", "word_embedding_dimension")
	if s.Legacy {
		return nil
	}
	return c.finish()
}
