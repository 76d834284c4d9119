package execute

import (
	_ "embed"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/sluice/sluice/loader"
)

// The kinds of layer in layer_types.
const (
	fullAttention    = "full_attention"
	slidingAttention = "sliding_attention"
)

// A family is what transformers' config class says of a built-in model type.
// Any other type has the zero family.
type family struct {
	Defaults map[string]any    // Every field of the class has a default, which may be nil.
	Aliases  map[string]string // These map other names to fields. An alias wins over the field's own name.
}

// familiesJSON is written by scripts/fixtures/family_defaults.py.
//
//go:embed families.json
var familiesJSON string

var families = sync.OnceValue(func() (all map[string]family) {
	decoder := json.NewDecoder(strings.NewReader(familiesJSON))
	decoder.UseNumber()
	if err := decoder.Decode(&all); err != nil {
		panic(err) // The file is part of the program.
	}
	return all
})

func familyOf(config map[string]any) family {
	name, _ := config["model_type"].(string)
	return families()[name]
}

func (f family) has(field string) bool {
	_, ok := f.Defaults[field]
	return ok
}

// stepOnlyKeys are read by the built-in library for every family, but by transformers
// only where the class has the field. The first three are Sluice's own, for GGUF.
var stepOnlyKeys = []string{"rope_interleaved", "norm_offset", "conv1d", "attention_bias", "mlp_bias"}

// modelConfig reads config.json as transformers does, for the given step file or, if
// that is nil, the built-in one.
func modelConfig(c *loader.Checkpoint, step *Step) (map[string]any, error) {
	config, err := c.ConfigAsWritten()
	if err != nil {
		return nil, &IOError{Cause: err}
	}
	// What transformers saves has one of these. The config of a GGUF file, or of its pack, has none.
	saved := config["transformers_version"] != nil || config["dtype"] != nil || config["torch_dtype"] != nil

	// AutoConfig makes the same change.
	if _, ok := config["layer_types"]; ok && config["model_type"] == "mistral" {
		config["model_type"] = "ministral"
	}
	if text, ok := config["text_config"].(map[string]any); ok && config["model_type"] == "gemma3" {
		// The heads belong to the outer model, and Sluice runs the inner one.
		text["model_type"] = "gemma3_text"
		familyOf(config).fillDefaults(config)
		for _, key := range []string{"architectures", "id2label", "num_labels"} {
			text[key] = config[key]
		}
		text["tie_word_embeddings"] = config["tie_word_embeddings"] == true
		if err := complete(text, step, saved); err != nil {
			return nil, err
		}
	}
	return config, complete(config, step, saved)
}

// legacyConfig is the config of a job with [Options.Legacy], which has no defaults of its
// family, and whose built-in library does not see is_causal.
func legacyConfig(c *loader.Checkpoint, step *Step) map[string]any {
	if step.names("is_causal") {
		return c.Config()
	}
	config := maps.Clone(c.Config())
	if text, ok := config["text_config"].(map[string]any); ok {
		config["text_config"] = maps.Clone(text)
	}
	delete(config, "is_causal")
	delete(textConfig(config), "is_causal")
	return config
}

// textConfig is the part of a config that describes the model of text.
func textConfig(config map[string]any) map[string]any {
	if text, ok := config["text_config"].(map[string]any); ok {
		return text
	}
	return config
}

// complete does to a config what its class does as it is constructed.
func complete(config map[string]any, step *Step, saved bool) error {
	f := familyOf(config)
	if err := f.checkSettings(config, step); err != nil {
		return err
	}
	for _, key := range stepOnlyKeys {
		if saved && step == nil && !f.has(key) {
			delete(config, key)
		}
	}
	const trained = "original_max_position_embeddings"
	_, hadTrained := config[trained]
	f.fillDefaults(config)
	if !saved && !hadTrained {
		// A GGUF file has this among the RoPE parameters, where Phi-3's default would override it.
		delete(config, trained)
	}
	if config["model_type"] == "gemma3_text" {
		mergeGemmaRope(config)
	}
	if err := loader.NormaliseConfig(config); err != nil {
		return &NotYetError{Feature: fmt.Sprintf("this config.json, in which %v", err)}
	}
	rope, _ := config["rope_parameters"].(map[string]any)
	if config["model_type"] == "phi3" && saved {
		if err := nameLongRope(rope); err != nil {
			return err
		}
	}
	if f.Defaults == nil || step != nil {
		return nil
	}
	kinds, listed := config["layer_types"].([]any)
	layers, counted := config["num_hidden_layers"].(json.Number)
	if listed && counted && strconv.Itoa(len(kinds)) != string(layers) {
		return unsupported("layer_types for %d layers in config.json, where num_hidden_layers is %.40s",
			len(kinds), layers)
	}
	return checkRope(rope)
}

// nameLongRope gives Phi-3's one kind of RoPE scaling its present name.
func nameLongRope(rope map[string]any) error {
	switch rope["rope_type"] {
	case "su", "yarn":
		rope["rope_type"] = "longrope"
	case "default", "longrope":
	default:
		return unsupported("%.40s RoPE scaling in Phi-3", fmt.Sprint(rope["rope_type"]))
	}
	return nil
}

// ropeFields are those that RoPE cannot do without.
var ropeFields = []string{"rope_theta", "max_position_embeddings", "original_max_position_embeddings"}

// fillDefaults leaves a null alone, unless it is one of ropeFields, since it may
// mean "none" where the default is some, as it does for sliding_window.
func (f family) fillDefaults(config map[string]any) {
	for alias, field := range f.Aliases {
		if config[alias] != nil {
			config[field] = config[alias]
		}
	}
	for field, value := range f.Defaults {
		given, ok := config[field]
		if value != nil && (!ok || given == nil && slices.Contains(ropeFields, field)) {
			config[field] = value
		}
	}
}

// mergeGemmaRope settles Gemma's two spellings of RoPE. The old one is rope_scaling and
// rope_theta for the full layers, and rope_local_base_freq for the others. The new one is
// rope_parameters, by the kind of layer.
func mergeGemmaRope(config map[string]any) {
	scaling, _ := config["rope_scaling"].(map[string]any)
	full := map[string]any{"rope_type": "default"}
	sliding := map[string]any{"rope_theta": config["rope_local_base_freq"]}
	byKind, _ := config["rope_parameters"].(map[string]any)
	if given, ok := byKind[fullAttention].(map[string]any); ok {
		full = given
	}
	if given, ok := byKind[slidingAttention].(map[string]any); ok {
		maps.Copy(sliding, given)
	}
	maps.Copy(full, scaling)

	// For Gemma, transformers looks for these two in other places.
	delete(config, "original_max_position_embeddings")
	delete(full, "truncate")
	delete(sliding, "truncate")

	if byKind[fullAttention] != nil || byKind[slidingAttention] != nil {
		config["rope_parameters"] = map[string]any{fullAttention: full, slidingAttention: sliding}
		delete(config, "rope_scaling")
	} else if scaling != nil {
		config["rope_scaling"] = full
	}
}
