package quantization

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/sluice/sluice/internal/dtype"
)

var isLayout = oneOf("float-quantized", "naive-quantized", "pack-quantized", "mixed-precision")

// compressedTensors reads the settings that the package compressed-tensors writes.
func compressedTensors(settings object) (Format, error) {
	groups, listed := settings["config_groups"].(object)
	f := Format{Blocks: map[dtype.Type][]Block{}}
	for _, name := range slices.Sorted(maps.Keys(groups)) {
		path := "config_groups." + name
		group, ok := groups[name].(object)
		if !ok {
			return f, refuse(path, groups[name])
		}
		if err := f.addGroup(path+".", group); err != nil {
			return f, err
		}
	}
	known := rules{
		"config_groups": func(any) bool { return listed },
		// A file in which only activations or the KV cache are quantised is dense.
		"format": func(layout any) bool { return isLayout(layout) || len(f.Blocks) == 0 && layout == "dense" },
		// At any earlier stage the weights have yet to be rounded.
		"quantization_status": oneOf("compressed", "frozen"),
		"sparsity_config": func(value any) bool {
			sparsity, _ := value.(object)
			return sparsity["format"] == "dense"
		},
	}
	return f, check("", settings, known, "version", "ignore", "kv_cache_scheme", "global_compression_ratio",
		"dequantize", "run_compressed", "use_optimized_inference")
}

// addGroup takes the scheme of one group of modules.
func (f Format) addGroup(path string, group object) error {
	weights, given := group["weights"].(object)
	known := rules{
		"weights": func(any) bool { return given },
		"format":  func(layout any) bool { return isLayout(layout) || !given && layout == "dense" },
	}
	err := check(path, group, known, "targets", "input_activations", "output_activations")
	if err != nil || !given {
		return err
	}
	path += "weights."
	var codes dtype.Type
	switch kind, bits := cmp.Or(weights["type"], "int"), cmp.Or(integer(weights["num_bits"]), 8); {
	case kind == "float" && bits == 8:
		codes = dtype.FP8
	case kind == "int" && bits == 4:
		codes = dtype.Int4
	default:
		return fmt.Errorf("%w (FP8 and int4 run)", refuse(path+"type and num_bits", []any{kind, bits}))
	}
	block, ok := blockOfStrategy(weights)
	if !ok {
		sizes := []any{weights["strategy"], weights["group_size"], weights["block_structure"]}
		return refuse(path+"strategy, group_size and block_structure", sizes)
	}
	f.Blocks[codes] = append(f.Blocks[codes], block)
	known = rules{
		"symmetric": oneOf(true),
		"dynamic":   oneOf(false),
		// These orders are undone before the weights are saved.
		"actorder":    oneOf(false, "weight", "static"),
		"scale_dtype": oneOf("torch.float32", "torch.float16", "torch.bfloat16"),
	}
	return check(path, weights, known, "type", "num_bits", "strategy", "group_size", "block_structure",
		"observer", "observer_kwargs", "zp_dtype")
}

func blockOfStrategy(weights object) (Block, bool) {
	strategy, size := weights["strategy"], integer(weights["group_size"])
	switch {
	case strategy == "block":
		return blockOf(weights["block_structure"])
	case strategy == "group" || strategy == nil && size > 0:
		return Block{1, size}, size > 0
	case strategy == "channel" || strategy == nil && size == -1:
		return perRow, true
	}
	return perTensor, strategy == "tensor" || strategy == nil && weights["group_size"] == nil
}
