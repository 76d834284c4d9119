package loader

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strconv"

	"github.com/sluice/sluice/internal/layout"
)

// StopTokens lists the eos_token_id of generation_config.json or, if that has none, of config.json.
func (c *Checkpoint) StopTokens() []int32 { return slices.Clone(c.stops) }

// GenerationConfig returns the settings that transformers generates with, and the
// file that has them: generation_config.json or, only if there is none, config.json.
// There, a nested text model's settings fill those that the top level lacks.
// Numbers are json.Number.
func (c *Checkpoint) GenerationConfig() (settings map[string]any, file string, err error) {
	settings, err = readObject(c.files, layout.Generation)
	if !errors.Is(err, fs.ErrNotExist) {
		return settings, layout.Generation, err
	}
	settings = maps.Clone(c.config)
	for _, key := range []string{"decoder", "generator", "text_config"} {
		if nested, _ := c.config[key].(map[string]any); len(nested) > 0 {
			for name, value := range nested {
				fill(settings, name, value)
			}
			break
		}
	}
	return settings, layout.Config, nil
}

// MoreEndTokens lists the tokens that end a text in llama.cpp, if the checkpoint is or was a GGUF file.
func (c *Checkpoint) MoreEndTokens() ([]int32, error) {
	settings, err := readObject(c.files, layout.EndTokens)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	return tokenIDs(settings["eos_token_id"])
}

func (c *Checkpoint) readGeneration() error {
	settings, err := readObject(c.files, layout.Generation)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	file := layout.Generation
	eos := settings["eos_token_id"]
	if eos == nil {
		file = layout.Config
		eos = c.config["eos_token_id"]
	}
	c.stops, err = tokenIDs(eos)
	if err != nil {
		return fmt.Errorf("%s: eos_token_id: %w", file, err)
	}
	return nil
}

func tokenIDs(v any) ([]int32, error) {
	items, isList := v.([]any)
	if !isList && v != nil {
		items = []any{v}
	}
	const most = 1024 // Each generated token is compared with them all.
	if len(items) > most {
		return nil, fmt.Errorf("it lists more than %d ids", most)
	}
	var ids []int32
	for _, item := range items {
		number, _ := item.(json.Number)
		id, err := strconv.ParseInt(string(number), 10, 32)
		if err != nil {
			return nil, fmt.Errorf("%.40s is not a token id", fmt.Sprintf("%#v", item))
		}
		// Some configs write -1 for none.
		if id >= 0 && !slices.Contains(ids, int32(id)) {
			ids = append(ids, int32(id))
		}
	}
	return ids, nil
}
