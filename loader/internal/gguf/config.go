package gguf

import (
	"cmp"
	_ "embed"
	"encoding/json"
	"fmt"
	"slices"
	"sync"

	starjson "go.starlark.net/lib/json"
	"go.starlark.net/starlark"
	"go.starlark.net/syntax"
)

const maxLayers = 1 << 14

// object is a JSON object.
type object = map[string]any

//go:embed architectures.star
var architecturesSource string

// architectures is that file, compiled. Any name that it does not define is one of a [settings]' built-ins.
var architectures = sync.OnceValues(func() (*starlark.Program, error) {
	ours := func(name string) bool { return !starlark.Universe.Has(name) }
	var options syntax.FileOptions
	_, program, err := starlark.SourceProgramOptions(&options, "architectures.star", architecturesSource, ours)
	return program, err
})

// settings reads the metadata of one architecture. A float32 is given with its shortest
// digits, which are usually the original's.
type settings struct {
	*source
	prefix string // The architecture's keys begin with this.
}

// architecture describes the model by running architectures.star on its metadata.
func (s *source) architecture() (*architecture, error) {
	a := &architecture{name: s.string("general.architecture")}
	if kind := s.string("general.type"); kind == "adapter" || kind == "mmproj" || kind == "imatrix" {
		s.fail("it is an %s, not a model", kind)
	}
	if s.has("prism.hadamard.version") {
		s.refuse("a Hadamard transform of the weights")
	}
	c := settings{s, a.name + "."}
	described, err := c.describe(a.name)
	if err := cmp.Or(s.err, err); err != nil {
		return nil, err
	}
	if err := json.Unmarshal([]byte(described), a); err != nil {
		return nil, err
	}
	a.Config["vocab_size"] = cmp.Or(
		c.rows(embeddings),
		c.optional("vocab_size", 0),
		get(s.metadata, tokensKey, array{}).count,
	)
	a.Config["tie_word_embeddings"] = c.rows(head) == 0
	if !c.flag("attention.causal", true) {
		s.refuse("attention that is not causal")
	}
	return a, s.err
}

func (c settings) describe(name string) (string, error) {
	program, err := architectures()
	if err != nil {
		return "", err
	}
	thread := new(starlark.Thread)
	globals, err := program.Init(thread, c.builtins(name))
	if err != nil {
		return "", err
	}
	result, err := starlark.Call(thread, globals["describe"], starlark.Tuple{starlark.String(name)}, nil)
	text, _ := starlark.AsString(result)
	return text, err
}

// builtins read the file. A fault stays in the metadata, and they give a harmless value.
func (c settings) builtins(architecture string) starlark.StringDict {
	text := func(v starlark.Value) string { return string(v.(starlark.String)) }
	whole := func(v starlark.Value) int64 { return v.(starlark.Int).BigInt().Int64() }
	all := starlark.StringDict{"json": starjson.Module}
	for name, f := range map[string]func(args starlark.Tuple) any{
		"size":        func(args starlark.Tuple) any { return c.size(text(args[0])) },
		"block_count": func(starlark.Tuple) any { return c.blockCount() },
		"integer":     func(args starlark.Tuple) any { return c.optional(text(args[0]), whole(args[1])) },
		"flag":        func(args starlark.Tuple) any { return c.flag(text(args[0]), bool(args[1].Truth())) },
		"per_layer":   func(args starlark.Tuple) any { return c.perLayer(text(args[0]), len(args) > 1) },
		"rows":        func(args starlark.Tuple) any { return c.rows(text(args[0])) },
		"rope":        func(args starlark.Tuple) any { return c.rope(whole(args[0]), bool(args[1].Truth())) },
		"number": func(args starlark.Tuple) any {
			if len(args) == 1 {
				return need[float32](c.metadata, c.prefix+text(args[0]))
			}
			return c.float(text(args[0]), float32(whole(args[1])))
		},
		"refuse": func(args starlark.Tuple) any {
			c.refuse("%s", text(args[0]))
			return nil
		},
		"unknown": func(args starlark.Tuple) any {
			const format = "the GGUF architecture %.40q is not supported, only %s"
			c.err = cmp.Or(c.err, unsupportedf(format, architecture, text(args[0])))
			return nil
		},
	} {
		all[name] = starlark.NewBuiltin(name, func(
			thread *starlark.Thread, _ *starlark.Builtin, args starlark.Tuple, _ []starlark.Tuple,
		) (starlark.Value, error) {
			encoded, err := json.Marshal(f(args))
			if err != nil {
				return nil, fmt.Errorf("%s%v: %w", name, args, err)
			}
			decode := starjson.Module.Members["decode"]
			return starlark.Call(thread, decode, starlark.Tuple{starlark.String(encoded)}, nil)
		})
	}
	return all
}

func (c settings) size(key string) int64 {
	n := need[int64](c.metadata, c.prefix+key)
	if n < 1 {
		c.fail("%s%s is %d, and must be positive", c.prefix, key, n)
	}
	return max(n, 1)
}

func (c settings) blockCount() int64 {
	layers := c.size("block_count")
	if layers > maxLayers {
		c.fail("%sblock_count is %d, over the limit of %d", c.prefix, layers, maxLayers)
		return 1
	}
	return layers
}

func (c settings) optional(key string, usual int64) int64 {
	return get(c.metadata, c.prefix+key, usual)
}

func (c settings) flag(key string, usual bool) bool {
	return get(c.metadata, c.prefix+key, usual)
}

func (c settings) float(key string, usual float32) float32 {
	return get(c.metadata, c.prefix+key, usual)
}

// perLayer reads a number or a flag for each layer, which the file may give once for them all.
func (c settings) perLayer(key string, needed bool) []int64 {
	layers := c.blockCount()
	list, listed := c.values[c.prefix+key].(array)
	switch {
	case !needed && !c.has(c.prefix+key):
		return nil
	case listed && list.count == layers:
		return c.integers(c.prefix+key, maxLayers)
	case listed:
		c.fail("%s%s has %d values, for %d layers", c.prefix, key, list.count, layers)
	}
	return slices.Repeat([]int64{c.size(key)}, int(layers))
}

// rows is 0 for a tensor that is absent.
func (c settings) rows(tensor string) int64 {
	if t, _ := c.tensor(tensor); len(t.Shape) > 0 {
		return int64(t.Shape[0])
	}
	return 0
}
