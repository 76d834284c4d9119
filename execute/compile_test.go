package execute_test

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/sluice/sluice/execute"
	"github.com/sluice/sluice/internal/dtype"
	"github.com/sluice/sluice/loader"
	"github.com/sluice/sluice/prefetch"
)

// body makes a step file for the gqa model, with the given lines from line 4 on.
func body(lines ...string) *execute.Step {
	return &execute.Step{Name: "my.star", Source: []byte(`def step(config, tokens):
    table = weight("model.embed_tokens.weight", 523, 72)
    x = embed(tokens, table)
    ` + strings.Join(lines, "\n    ") + `
    return linear(x, table)
`)}
}

func compileError(t *testing.T, c *loader.Checkpoint, step *execute.Step) error {
	_, err := execute.Compile(c, newDevice(t, 1), execute.Options{Step: step})
	return err
}

// altered copies the gqa model with a change to its config or its tensors.
func altered(t *testing.T, change func(config map[string]any, tensors map[string]stored)) *loader.Checkpoint {
	c := openModel(t, "gqa")
	tensors := map[string]stored{}
	for _, x := range c.Tensors() {
		tensors[x.Name] = stored{string(x.Type), x.Shape, fetch(t, c, c.Extent(x, 0, x.Bytes), int(x.Bytes))}
	}
	config := c.Config()
	change(config, tensors)
	return open(t, writeModel(t, config, tensors))
}

func withConfig(t *testing.T, key string, value any) *loader.Checkpoint {
	return altered(t, func(config map[string]any, _ map[string]stored) { config[key] = value })
}

// carries checks that err holds an error with exactly want's fields.
func carries[E error](t *testing.T, err error, want E) {
	t.Helper()
	if got := as[E](t, err); !reflect.DeepEqual(got, want) {
		t.Errorf("got %#v, want %#v", got, want)
	}
}

func mentions(t *testing.T, text string, words ...string) {
	t.Helper()
	for _, word := range words {
		if !strings.Contains(text, word) {
			t.Errorf("%q does not mention %q", text, word)
		}
	}
}

func TestNotYetError(t *testing.T) {
	for _, c := range []struct {
		key     string
		value   any
		feature string
	}{
		{"model_type", "mamba", `"mamba"`},
		{"hidden_act", "mish", "mish"},
		{"rope_scaling", map[string]any{"rope_type": "dynamic", "factor": 2}, "dynamic"},
		{"partial_rotary_factor", 0.5, "partial_rotary_factor"},
		{"max_position_embeddings", -1, "max_position_embeddings of -1"},
		{"quantization_config", map[string]any{"bits": 4}, "quantization_config"},
	} {
		mentions(t, as[*execute.NotYetError](t, compileError(t, withConfig(t, c.key, c.value), nil)).Feature, c.feature)
	}
	for line, feature := range map[string]string{
		"return silu(x)": "from an embed to a linear",
	} {
		mentions(t, as[*execute.NotYetError](t, compileError(t, openModel(t, "gqa"), body(line))).Feature, feature)
	}
}

func TestParseError(t *testing.T) {
	for line, column := range map[string]int{"x = x $ x": 11, "x = mish(x)": 9, "while True: pass": 5} {
		e := as[*execute.ParseError](t, compileError(t, openModel(t, "gqa"), body(line)))
		if e.File != "my.star" || e.Line != 4 || e.Column != column {
			t.Errorf("%s: got %v, want my.star:4:%d", line, e, column)
		}
	}
}

func TestGraphError(t *testing.T) {
	c := openModel(t, "gqa")
	for line, cause := range map[string]string{
		"x = silu(x) if x else x":                   "branches on a tensor",
		"x = x if x > 0 else x":                     "tensor > int",
		"x = x if x == x * 2 else silu(x)":          "compares tensors",
		"x = x if x == 0 else silu(x)":              "compares tensors",
		"x = x if 1.5 != x else silu(x)":            "compares tensors",
		"x = x if x in [0, 1] else silu(x)":         "compares tensors",
		"x = x * 1e39":                              "float32 can hold",
		"angles(tokens, [float('nan')])":            "float32 can hold",
		"rms_norm(x, weight('w', 72), -1)":          "negative",
		"return x and linear(x, table)":             "branches on a tensor",
		"x = x + linear(x, table)":                  "72 and 523 wide",
		"x = linear(x, weight('w', 4, 5))":          "does not fit",
		"x = linear(x, weight('w', 0, 72))":         "sizes from 1",
		"x = rms_norm(x, table, 1e-5)":              "does not fit",
		"x = rope(x, x)":                            "result of angles",
		"x = attention(x, x, x, 7)":                 "whole groups",
		"x = silu(table)":                           "want tensor",
		"x = x * config['absent']":                  "absent",
		"[0 for i in range(9999) for j in [0] * i]": "too many steps",
		"max(range(1 << 60))":                       "range",
		"[silu(x) for i in range(30000)]":           "more than 20000 operations",
	} {
		t.Run(line, func(t *testing.T) {
			e := as[*execute.GraphError](t, compileError(t, c, body(line)))
			if e.Position.File != "my.star" || e.Position.Line != 4 {
				t.Errorf("got the position %v, want line 4", e.Position)
			}
			mentions(t, e.Cause.Error(), cause)
		})
	}
	for source, cause := range map[string]string{
		"def step(c, t): step(c, t)":         "recursively",
		"x = 1":                              "defines no function",
		"def step(config, tokens): return 1": "not a tensor",
		"def step(): pass":                   "accepts no arguments",
		`load("../llama.star", "step")`:      "only the built-in library",
	} {
		e := as[*execute.GraphError](t, compileError(t, c, &execute.Step{Name: "my.star", Source: []byte(source)}))
		mentions(t, e.Error(), "my.star:1:", cause)
	}
}

func TestUnboundError(t *testing.T) {
	err := compileError(t, withConfig(t, "tie_word_embeddings", false), nil)
	carries(t, err, &execute.UnboundError{Name: "lm_head.weight"})
}

func TestShapeError(t *testing.T) {
	err := compileError(t, withConfig(t, "intermediate_size", 128), nil)
	carries(
		t,
		err,
		&execute.ShapeError{
			Name:     "model.layers.0.mlp.gate_proj.weight",
			Declared: []int{128, 72},
			Bound:    []int{136, 72},
		},
	)
}

func TestFormatError(t *testing.T) {
	const name = "model.layers.1.mlp.up_proj.weight"
	c := altered(t, func(_ map[string]any, tensors map[string]stored) {
		tensors[name] = stored{"I8", []int{136, 72}, make([]byte, 136*72)}
	})
	carries(
		t,
		compileError(t, c, nil),
		&execute.FormatError{
			Tensor: name,
			Type:   "I8",
			Why:    fmt.Sprintf("only the types %s can be read", dtype.Computed),
		},
	)
}

func TestNoKernelError(t *testing.T) {
	lane := compile(t, "gqa", execute.Options{Step: body("x = attention(x, x, x, 12, causal=False)")})
	_, err := lane.Cut(whole).NewRunner(t.Context(), newDevice(t, 1), roomy.shape, placement(1, true))
	mentions(t, as[*execute.NoKernelError](t, err).Error(), "operation 2", "causal")
	for form, err := range map[string]error{"decode": lane.Decode(), "batch": lane.Batch(2)} {
		why := "in the " + form + " form, attention that is not causal needs whole sequences"
		carries(t, err, &execute.NoKernelError{Op: 2, Kind: "attend", Output: "attend@my.star:4:18", Why: why})
	}
}

func TestChunkError(t *testing.T) {
	for context, chunks := range map[int][]int{100: {-4, 0, 3, 128}, 512: {512}} {
		lane := compile(t, "gqa", execute.Options{Context: context})
		check(t, lane.ValidateChunk(64))
		for _, rows := range chunks {
			carries(t, lane.ValidateChunk(rows), &execute.ChunkError{Rows: rows, Most: 256, Context: context})
		}
	}
}

func TestBatchError(t *testing.T) {
	lane := compile(t, "gqa", execute.Options{})
	check(t, lane.Batch(2))
	carries(t, lane.Batch(1), &execute.BatchError{Batch: 1})
}

func TestIOError(t *testing.T) {
	c := altered(t, func(map[string]any, map[string]stored) {})
	d := newDevice(t, 2)
	pass := must(execute.Compile(c, d, execute.Options{}))(t).Cut(whole)
	check(t, os.Truncate(c.Paths()[0], 8192))
	_, err := pass.NewRunner(t.Context(), d, roomy.shape, placement(1, true))
	cause := as[*execute.IOError](t, err).Cause
	mentions(t, cause.Error(), "model.layers.0.input_layernorm.weight", filepath.Base(c.Paths()[0]))
	if !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("%v does not wrap the cause", err)
	}
}

func TestMemoryError(t *testing.T) {
	job := prefetch.Demands{
		Lane:    compile(t, "gqa", execute.Options{}),
		Threads: 1,
		Budget:  1000,
		Shape:   execute.Shape{Chunk: 16},
	}
	needed, err := job.Minimum()
	e := as[*execute.MemoryError](t, err)
	sum := int64(0)
	for _, use := range e.Uses {
		sum += use.Bytes
	}
	if e.Budget != 1000 || e.Needed != needed || sum != needed {
		t.Errorf("got %+v for a minimum of %d", *e, needed)
	}
	mentions(t, e.Error(), "pass --memory")
	job.Budget = needed
	must(job.Minimum())(t)
	job.Budget--
	_, err = prefetch.Choose(job)
	if e := as[*execute.MemoryError](t, err); e.Needed != e.Budget+1 {
		t.Errorf("one byte short: got %+v", *e)
	}
}

func TestContext(t *testing.T) {
	for asked, want := range map[int]int{0: 512, 1: 1, 512: 512} {
		if got := compile(t, "gqa", execute.Options{Context: asked}).Context(); got != want {
			t.Errorf("asked for %d: got %d, want %d", asked, got, want)
		}
	}
	_, err := execute.Compile(openModel(t, "gqa"), newDevice(t, 1), execute.Options{Context: 513})
	carries(t, err, &execute.ContextError{Context: 513, Longest: 512})
}
