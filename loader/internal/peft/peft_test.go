package peft

import (
	"encoding/json"
	"math"
	"testing"
)

func scaleOf(config, module string, rank int) (float64, error) {
	var options map[string]json.RawMessage
	if err := json.Unmarshal([]byte(config), &options); err != nil {
		return 0, err
	}
	c, err := Parse(options)
	if err != nil {
		return 0, err
	}
	return c.Scale(module, rank)
}

func TestTheFirstPatternThatMatchesWins(t *testing.T) {
	for config, want := range map[string]float64{
		`{"alpha_pattern": {"up": 16, "mlp.up": 24}}`:  2,
		`{"alpha_pattern": {"mlp.up": 24, "up": 16}}`:  3,
		`{"alpha_pattern": {"p": 16, "^mlp.up": 24}}`:  1,
		`{"alpha_pattern": {"layers.[0-3].*": 4}}`:     0.5,
		`{"alpha_pattern": {"(?P<part>up|down)": 32}}`: 4,
	} {
		if got, err := scaleOf(config, "model.layers.3.mlp.up", 8); got != want || err != nil {
			t.Errorf("%s: got %v and the error %v, want %v", config, got, err, want)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add(`{"r": 4, "target_modules": ["up"], "layers_to_transform": 3, "layers_pattern": ["layers"]}`, 4)
	f.Add(`{"rank_pattern": {"m.*": 2}, "use_rslora": true, "exclude_modules": "a|b"}`, 2)
	f.Fuzz(func(t *testing.T, config string, rank int) {
		scale, err := scaleOf(config, "model.layers.3.mlp.up", rank)
		if err == nil && !(math.Abs(scale) <= math.MaxFloat32) {
			t.Errorf("the scale is %v", scale)
		}
	})
}
