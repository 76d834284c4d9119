package loader

import (
	"errors"
	"io/fs"

	"github.com/sluice/sluice/internal/layout"
)

// ConfigAsWritten reads config.json again, into a map that the caller may change.
// It lacks the spellings that [Checkpoint.Config] adds, so a family's own defaults
// can be filled in first. [NormaliseConfig] then adds them.
func (c *Checkpoint) ConfigAsWritten() (map[string]any, error) {
	config, err := readObject(c.files, layout.Config)
	if errors.Is(err, fs.ErrNotExist) && c.weightless {
		return config, nil
	}
	return config, err
}

// UnreadWeights names the weights that transformers would load from this checkpoint
// and Sluice does not, with what to do about them. It is "" if there are none.
func (c *Checkpoint) UnreadWeights() string {
	has := func(pattern string) bool {
		found, _ := fs.Glob(c.files, pattern)
		return len(found) > 0
	}
	named := c.config["transformers_weights"]
	switch {
	case has(layout.Adapter):
		return "an adapter (the model has an adapter_config.json): " +
			"merge it into the weights, or run them without it from a folder that lacks that file"
	case has("shard-?????-model-?????-of-?????.safetensors"):
		return "a distributed checkpoint (the model has shard-*.safetensors files): " +
			"load it with transformers and call save_pretrained, or remove them to run " + layout.Weights
	case named == nil, named == layout.Weights, named == layout.Index && !has(layout.Weights):
		return ""
	}
	return "transformers_weights in config.json: remove that key, and rename the file that it names to " +
		layout.Weights + " or, if it is an index, to " + layout.Index + " with no " + layout.Weights + " beside it"
}
