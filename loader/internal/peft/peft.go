// Package peft reads the adapter_config.json of a LoRA adapter, as the Python package peft
// writes it. It holds no state.
package peft

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dlclark/regexp2/v2"
)

// A Config has the options that bear on an adapter's results.
type Config struct {
	Task     string
	LoRABias bool // Each lora_B has a bias.

	rank, alpha      float64
	ranks, alphas    patterns
	stabilised       bool
	targets, exclude selector
	layers           []int
	layerNames       []string
}

// harmless are the options that only say how an adapter was trained, or which
// tensors its file holds in place of the model's.
var harmless = []string{
	"auto_mapping", "base_model_name_or_path", "revision", "peft_version", "inference_mode", "runtime_config",
	"lora_dropout", "fan_in_fan_out", "eva_config", "megatron_core", "qalora_group_size", "bias", "modules_to_save",
}

// choices are the values that some options may have. The other ways
// to initialise an adapter change the model's own weights too, or its arithmetic.
var choices = map[string][]string{
	"peft_type":         {`"LORA"`},
	"task_type":         {`"CAUSAL_LM"`, `"SEQ_CLS"`, `"FEATURE_EXTRACTION"`},
	"init_lora_weights": {`true`, `"gaussian"`, `"eva"`, `"orthogonal"`},
}

// unset matches the values with which an option asks for nothing.
var unset = regexp.MustCompile(`^(null|false|\{\s*\}|\[\s*\])$`)

// Parse reads the options. One that Sluice lacks gives an error that wraps [errors.ErrUnsupported].
func Parse(options map[string]json.RawMessage) (*Config, error) {
	c := &Config{rank: 8, alpha: 8}
	fields := map[string]any{
		"task_type": &c.Task, "lora_bias": &c.LoRABias, "use_rslora": &c.stabilised,
		"r": &c.rank, "lora_alpha": &c.alpha, "rank_pattern": &c.ranks, "alpha_pattern": &c.alphas,
		"target_modules": &c.targets, "exclude_modules": &c.exclude,
		"layers_to_transform": &oneOrMore[int]{&c.layers}, "layers_pattern": &oneOrMore[string]{&c.layerNames},
	}
	// The type comes first, since another kind of adapter has other options too.
	for _, name := range slices.Concat([]string{"peft_type"}, slices.Sorted(maps.Keys(options))) {
		value := options[name]
		switch {
		case value == nil || unset.Match(value) || slices.Contains(harmless, name):
		case !slices.Contains(choices[name], string(value)) && (choices[name] != nil || fields[name] == nil):
			return nil, fmt.Errorf("%w: %.60s = %.60s", errors.ErrUnsupported, name, value)
		case fields[name] != nil:
			if err := json.Unmarshal(value, fields[name]); err != nil {
				return nil, fmt.Errorf("%s: %w", name, err)
			}
		}
	}
	return c, nil
}

// Scale is the factor of the product that is added to a module, whose tensors have the given rank.
// It is an error if peft would not load those tensors.
func (c *Config) Scale(module string, rank int) (float64, error) {
	m := matcher{module: module}
	targeted := c.isTarget(&m)
	wanted, alpha := c.ranks.of(&m, c.rank), c.alphas.of(&m, c.alpha)
	switch {
	case m.err != nil:
		return 0, m.err
	case !targeted:
		return 0, errors.New("target_modules, exclude_modules and layers_to_transform leave it out")
	case float64(rank) != wanted || rank < 1:
		return 0, fmt.Errorf("its tensors have the rank %d, where r and rank_pattern give %v", rank, wanted)
	case math.Abs(alpha) > math.MaxFloat32:
		return 0, fmt.Errorf("its lora_alpha of %v is too large", alpha)
	case c.stabilised:
		return alpha / math.Sqrt(wanted), nil
	}
	return alpha / wanted, nil
}

func (c *Config) isTarget(m *matcher) bool {
	switch {
	case c.exclude.selects(m):
		return false
	case c.targets.pattern == "all-linear" || c.targets.pattern == "" && c.targets.names == nil:
		return true // peft chose the modules, and they are those that have tensors.
	case c.targets.pattern != "" || c.layers == nil || slices.Contains(c.targets.names, m.module):
		return c.targets.selects(m)
	}
	return c.targets.selects(m) && slices.Contains(c.layers, c.layerOf(m))
}

// layerOf is the number of the layer that a module is in, or -1.
func (c *Config) layerOf(m *matcher) int {
	stems := []string{`.*?\.[^.]*`}
	if c.layerNames != nil {
		stems = nil
	}
	for _, name := range c.layerNames {
		stems = append(stems, `(?:|.*?\.)`+name)
	}
	for _, stem := range stems {
		if found := m.match(stem + `\.(?<layer>[0-9]+)\..*`); found != nil {
			layer, _ := strconv.Atoi(found.GroupByName("layer").String())
			return layer
		}
	}
	return -1
}

// A matcher tries Python's regular expressions on a module's name, and keeps the first error.
type matcher struct {
	module string
	err    error
}

// match returns nil unless a pattern matches the whole name.
func (m *matcher) match(pattern string) (found *regexp2.Match) {
	if m.err != nil {
		return nil
	}
	expression, err := regexp2.Compile(`^(?:`+pattern+`)$`, regexp2.RE2)
	if err == nil {
		expression.MatchTimeout = time.Second
		found, err = expression.FindStringMatch(m.module)
	}
	if err != nil {
		m.err = fmt.Errorf("the pattern %.80q: %w", pattern, err)
	}
	return found
}

// A selector is a regular expression, or the last parts of some modules' names.
type selector struct {
	pattern string
	names   []string
}

func (s *selector) UnmarshalJSON(text []byte) error {
	if text[0] == '"' {
		return json.Unmarshal(text, &s.pattern)
	}
	return json.Unmarshal(text, &s.names)
}

func (s *selector) selects(m *matcher) bool {
	if s.pattern != "" {
		return m.match(s.pattern) != nil
	}
	return slices.ContainsFunc(s.names, func(name string) bool { return strings.HasSuffix("."+m.module, "."+name) })
}

// patterns give some modules a number of their own. They are in the file's order, since the first that matches wins.
type patterns []pattern

type pattern struct {
	ending string
	value  float64
}

func (p *patterns) UnmarshalJSON(text []byte) error {
	var values map[string]*float64
	if err := json.Unmarshal(text, &values); err != nil {
		return err
	}
	for decoder := json.NewDecoder(bytes.NewReader(text)); ; {
		token, err := decoder.Token()
		if err != nil {
			return nil //nolint:nilerr // The text is sound, so this is its end.
		}
		key, ok := token.(string)
		if !ok {
			continue
		}
		if values[key] == nil {
			return fmt.Errorf("%.80q must have a number", key)
		}
		*p = append(*p, pattern{key, *values[key]})
	}
}

func (p patterns) of(m *matcher, usual float64) float64 {
	for _, entry := range p {
		// Long lists have plain names, which need no compiling to be ruled out.
		last := entry.ending[strings.LastIndexByte(entry.ending, '.')+1:]
		plain := !strings.ContainsAny(entry.ending, `\|()[]{}*+?^$`)
		if (!plain || strings.HasSuffix(m.module, last)) && m.match(`(.*\.)?(`+entry.ending+`)`) != nil {
			return entry.value
		}
	}
	return usual
}

// oneOrMore decodes a value, or a list of them.
type oneOrMore[T any] struct{ list *[]T }

func (o *oneOrMore[T]) UnmarshalJSON(text []byte) error {
	if text[0] != '[' {
		text = slices.Concat([]byte("["), text, []byte("]"))
	}
	return json.Unmarshal(text, o.list)
}
