package loader

import (
	"slices"
	"strings"
	"testing"
	"testing/fstest"
)

// FuzzConfig demands an error that names the file, or what Config and StopTokens promise.
func FuzzConfig(f *testing.F) {
	f.Add(
		`{"rope_theta": NaN, "rope_scaling": {"type": "yarn"}, "torch_dtype": "\"NaN", "eos_token_id": [2, -1, 2]}`,
		"{}",
	)
	f.Add("\ufeff"+`{"rope_parameters": {"a": {"rope_theta": {"__float__": "Infinity"}}}}`, `{"eos_token_id": 1}`)
	f.Add("\xff\xfe{\x00}\x00", "{\n[")
	f.Fuzz(func(t *testing.T, config, generation string) {
		c := &Checkpoint{
			files: fstest.MapFS{
				"config.json":            {Data: []byte(config)},
				"generation_config.json": {Data: []byte(generation)},
			},
		}
		if err := c.readConfig(); err != nil {
			if !strings.Contains(err.Error(), "config.json") {
				t.Fatalf("%q names no file", err)
			}
			return
		}
		if _, ok := c.config["rope_parameters"].(map[string]any); !ok && c.config["rope_theta"] != nil {
			t.Errorf("no rope_parameters in %v", c.config)
		}
		if ids := slices.Sorted(
			slices.Values(c.stops),
		); len(ids) > 0 &&
			(ids[0] < 0 || len(slices.Compact(ids)) < len(c.stops)) {
			t.Errorf("the stop tokens are %v", c.stops)
		}
	})
}
