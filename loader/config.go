package loader

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"

	"github.com/sluice/sluice/internal/layout"
	"github.com/sluice/sluice/loader/internal/quantization"
)

// Config is config.json, with numbers as json.Number (which may be "Infinity",
// "-Infinity" or "NaN"), and with transformers 5's spellings added to a file
// that has transformers 4's:
//
//   - "dtype" stands for "torch_dtype".
//   - If any of "rope_theta", "rope_scaling" and "rope_parameters" is set, then
//     "rope_parameters" is a map with "rope_type" and "rope_theta" (10000 if the
//     file has none), or a map of such maps by layer type if the file has that.
func (c *Checkpoint) Config() map[string]any { return c.config }

func (c *Checkpoint) readConfig() (err error) {
	c.config, err = readObject(c.files, layout.Config)
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
		if !c.skipWeights {
			names, _ := fs.Glob(c.files, "*")
			err = fmt.Errorf("no %s; found %s", layout.Config, layout.List(names))
		}
	}
	if err != nil {
		return err
	}
	c.adapter.adaptConfig(c.config)
	if err := NormaliseConfig(c.config); err != nil {
		return fmt.Errorf("%s: %w", layout.Config, err)
	}
	c.format, c.formatErr = quantization.Read(c.config)
	return c.readGeneration()
}

// readObject returns an empty map along with any error.
func readObject(files fs.FS, name string) (map[string]any, error) {
	var v any
	if err := layout.ReadJSON(files, name, layout.MaxConfigValues, &v); err != nil {
		return map[string]any{}, err
	}
	object, ok := untagFloats(v).(map[string]any)
	if !ok {
		return map[string]any{}, fmt.Errorf("%s is not a JSON object", name)
	}
	return object, nil
}

func untagFloats(v any) any {
	switch v := v.(type) {
	case map[string]any:
		if s, _ := v[layout.FloatTag].(string); len(v) == 1 && (s == "Infinity" || s == "-Infinity" || s == "NaN") {
			return json.Number(s)
		}
		for key, item := range v {
			v[key] = untagFloats(item)
		}
	case []any:
		for i, item := range v {
			v[i] = untagFloats(item)
		}
	}
	return v
}

// NormaliseConfig adds to config the spellings that [Checkpoint.Config] describes.
// It settles conflicts between old and new keys as transformers 5 does.
func NormaliseConfig(config map[string]any) error {
	fill(config, "dtype", config["torch_dtype"])

	rope := map[string]any{}
	for _, key := range []string{"rope_parameters", "rope_scaling"} {
		given, ok := config[key].(map[string]any)
		if !ok && config[key] != nil {
			return fmt.Errorf("%s is %.40s, and must be an object or null", key, fmt.Sprint(config[key]))
		}
		if len(given) > 0 {
			rope = maps.Clone(given)
		}
	}
	if len(rope) == 0 && config["rope_theta"] == nil {
		return nil
	}
	config["rope_parameters"] = rope
	var sets []map[string]any
	for _, v := range rope {
		if forLayerType, ok := v.(map[string]any); ok {
			sets = append(sets, forLayerType)
		}
	}
	if sets == nil {
		sets = append(sets, rope)
	}
	for _, set := range sets {
		fill(set, "rope_type", set["type"], "default")
		fill(set, "rope_theta", config["rope_theta"], json.Number("10000.0"))
		fill(set, "partial_rotary_factor", config["partial_rotary_factor"])
		if kind := set["rope_type"]; kind == "llama3" || kind == "yarn" || kind == "longrope" {
			const key = "original_max_position_embeddings"
			if config[key] != nil {
				set[key] = config[key]
			}
			fill(set, key, config["max_position_embeddings"])
		}
	}
	return nil
}

// fill gives a missing or null key the first value that is not nil.
func fill(m map[string]any, key string, values ...any) {
	for _, v := range values {
		if m[key] == nil && v != nil {
			m[key] = v
		}
	}
}

// ConfigAsWritten reads config.json again, into a map that the caller may change.
// It lacks the spellings that [Checkpoint.Config] adds, so a family's own defaults
// can be filled in first. [NormaliseConfig] then adds them.
func (c *Checkpoint) ConfigAsWritten() (map[string]any, error) {
	config, err := readObject(c.files, layout.Config)
	c.adapter.adaptConfig(config)
	if errors.Is(err, fs.ErrNotExist) && c.skipWeights {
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
			"move the adapter's files to a folder of their own, and pass that as --adapter if it should apply"
	case has("shard-?????-model-?????-of-?????.safetensors"):
		return "a distributed checkpoint (the model has shard-*.safetensors files): " +
			"load it with transformers and call save_pretrained, or remove them to run " + layout.Weights
	case named == nil, named == layout.Weights, named == layout.Index && !has(layout.Weights):
		return ""
	}
	return "transformers_weights in config.json: remove that key, and rename the file that it names to " +
		layout.Weights + " or, if it is an index, to " + layout.Index + " with no " + layout.Weights + " beside it"
}
