// Package quantization reads the quantization_config of a config.json. It holds no state.
//
// Sluice multiplies by weights as transformers has them once it has dequantised them. So the
// fields about activations and the KV cache change nothing, and nor do the lists of modules,
// since each tensor's own type says whether it is quantised. Any other field is either
// part of a [Format], or refused.
package quantization

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/dtype"
)

const key = "quantization_config"

// These sizes of a [Block] depend on the matrix.
const (
	Whole = -1
	Half  = -2 // A gate and an up projection that are joined may each have one scale.
)

// A Block is the rows and columns of a matrix that share a scale.
type Block struct{ Rows, Columns int }

var (
	perTensor   = Block{Whole, Whole}
	perRow      = Block{1, Whole}
	microscaled = Block{1, 32} // This is the block of the MX formats.
)

// In gives a block's size in a matrix of so many rows and columns.
func (b Block) In(rows, columns int) Block {
	within := func(size, whole int) int {
		if size < 0 {
			return max(whole/-size, 1)
		}
		return min(size, whole)
	}
	return Block{within(b.Rows, rows), within(b.Columns, columns)}
}

// A Format says how a checkpoint's matrices may be quantised.
type Format struct {
	Blocks    map[dtype.Type][]Block // Each type of codes may have these blocks.
	Exponents bool                   // A scale may be a byte that holds an exponent.
	Declared  bool                   // The config has a quantization_config.
}

type object = map[string]any

// methods has a reader for each quant_method.
var methods = map[string]func(object) (Format, error){
	"fp8":                fineGrained,
	"mxfp8":              fineGrained,
	"fbgemm_fp8":         fbgemm,
	"modelopt":           modelOpt,
	"mxfp4":              mxfp4,
	"compressed-tensors": compressedTensors,
}

// Read finds the format that a config declares. An error names what is not supported, as a noun.
func Read(config object) (Format, error) {
	given := config[key]
	if text, ok := config["text_config"].(object); ok && isEmpty(given) {
		given = text[key]
	}
	if isEmpty(given) {
		// ModelOpt may describe its FP8 only in a file of its own.
		return plainFP8(), nil
	}
	settings, _ := given.(object)
	method, _ := settings["quant_method"].(string)
	read := methods[method]
	if read == nil {
		return Format{}, fmt.Errorf("%w (these run: %s)", refuse("quant_method", settings["quant_method"]),
			strings.Join(slices.Sorted(maps.Keys(methods)), ", "))
	}
	settings = maps.Clone(settings)
	delete(settings, "quant_method")
	f, err := read(settings)
	f.Declared = true
	return f, err
}

func plainFP8() Format {
	return Format{Blocks: map[dtype.Type][]Block{dtype.FP8: {perTensor, perRow}}}
}

// fineGrained reads transformers' FineGrainedFP8Config, which is also DeepSeek's.
func fineGrained(settings object) (Format, error) {
	blocks := []Block{perTensor, {Half, Whole}}
	given, named := settings["weight_block_size"]
	if block, ok := blockOf(given); ok {
		blocks = []Block{block}
	} else if !named {
		blocks = append(blocks, Block{128, 128})
	}
	// DeepSeek V4 has its expert_dtype outside these settings, so the tensors must tell.
	f := Format{Blocks: map[dtype.Type][]Block{dtype.FP8: blocks, dtype.FP4: {microscaled}}, Exponents: true}
	return f, check("", settings, rules{
		"weight_block_size": isBlock,
		"fmt":               oneOf("e4m3", "float8_e4m3fn"),
		"scale_fmt":         oneOf("float", "ue8m0"),
		"expert_dtype":      oneOf("fp8", "fp4"),
		"activation_scheme": oneOf("dynamic", "static"),
		"weight_per_tensor": oneOf(false, given == nil),
	}, "act_per_tensor", "dequantize", "modules_to_not_convert", "modules_to_convert", "ignored_layers")
}

func fbgemm(settings object) (Format, error) {
	return plainFP8(), check("", settings, nil, "activation_scale_ub", "modules_to_not_convert")
}

// modelOpt reads the settings of NVIDIA's Model Optimizer, whose config_groups repeat its quant_algo.
func modelOpt(settings object) (Format, error) {
	if algorithm := settings["quant_algo"]; !oneOf("FP8", "FP8_PER_CHANNEL_PER_TOKEN")(algorithm) {
		return Format{}, refuse("quant_algo", algorithm)
	}
	return plainFP8(), check("", settings, nil, "quant_algo", "config_groups", "producer",
		"ignore", "exclude_modules", "kv_cache_scheme", "kv_cache_quant_algo")
}

func mxfp4(settings object) (Format, error) {
	f := Format{Blocks: map[dtype.Type][]Block{dtype.FP4: {microscaled}}, Exponents: true}
	return f, check("", settings, nil, "dequantize", "modules_to_not_convert")
}

// rules say which values some fields may have.
type rules map[string]func(value any) bool

// check refuses the first field that breaks its rule, or that has none and is not among those
// that change no weight. A field that is empty asks for nothing.
func check(path string, settings object, known rules, harmless ...string) error {
	for _, field := range slices.Sorted(maps.Keys(settings)) {
		value := settings[field]
		if isEmpty(value) || slices.Contains(harmless, field) {
			continue
		}
		if allows := known[field]; allows == nil || !allows(value) {
			return refuse(path+field, value)
		}
	}
	return nil
}

func refuse(field string, value any) error {
	text, _ := json.Marshal(value)
	return fmt.Errorf("%.200s = %.60s in the %s of config.json", field, text, key)
}

func oneOf(allowed ...any) func(any) bool {
	return func(value any) bool { return slices.Contains(allowed, value) }
}

func isEmpty(value any) bool {
	switch value := value.(type) {
	case []any:
		return len(value) == 0
	case object:
		return len(value) == 0
	}
	return value == nil
}

// integer is 0 for a value that is not a whole number of 32 bits.
func integer(value any) int {
	number, _ := value.(json.Number)
	n, err := number.Int64()
	if err != nil || n != int64(int32(n)) {
		return 0
	}
	return int(n)
}

func blockOf(value any) (Block, bool) {
	sizes, _ := value.([]any)
	if len(sizes) != 2 {
		return Block{}, false
	}
	b := Block{integer(sizes[0]), integer(sizes[1])}
	return b, b.Rows > 0 && b.Columns > 0
}

func isBlock(value any) bool {
	_, ok := blockOf(value)
	return ok
}
