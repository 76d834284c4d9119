package quantization

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
)

func parse(text string) (Format, error) {
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	var config object
	if err := decoder.Decode(&config); err != nil {
		return Format{}, err
	}
	return Read(config)
}

func settings(method, fields string) string {
	return fmt.Sprintf(`{"quantization_config": {"quant_method": %q, %s}}`, method, fields)
}

func compressed(fields string) string { return settings("compressed-tensors", fields) }

func scheme(weights string) string {
	return compressed(`"config_groups": {"g": {"targets": ["Linear"], "weights": {` + weights + `}}}`)
}

const int4 = `"num_bits": 4, "group_size": 32`

var accepted = map[string]string{
	`{}`:                                    "map[F8_E4M3:[{-1 -1} {1 -1}]]",
	`{"text_config": ` + scheme(int4) + `}`: "map[I4:[{1 32}]]",
	settings("fp8", `"weight_block_size": [128, 64]`):    "map[F4_E2M1:[{1 32}] F8_E4M3:[{128 64}]]",
	settings("fp8", `"weight_block_size": null`):         "map[F4_E2M1:[{1 32}] F8_E4M3:[{-1 -1} {-2 -1}]]",
	settings("mxfp4", `"dequantize": true`):              "map[F4_E2M1:[{1 32}]]",
	scheme(int4 + `, "actorder": "weight"`):              "map[I4:[{1 32}]]",
	scheme(`"type": "float", "group_size": -1`):          "map[F8_E4M3:[{1 -1}]]",
	compressed(`"sparsity_config": {"format": "dense"}`): "map[]",
}

var refused = map[string]string{
	`{"quantization_config": 3}`:                                     "quant_method = null",
	`{"text_config": ` + settings("awq", `"bits": 4`) + `}`:          `quant_method = "awq"`,
	settings("gptq", `"bits": 4`):                                    `quant_method = "gptq"`,
	settings("bitsandbytes", `"load_in_4bit": true`):                 `quant_method = "bitsandbytes"`,
	settings("fp8", `"fmt": "e5m2"`):                                 `fmt = "e5m2"`,
	settings("fp8", `"weight_block_size": [0, 128]`):                 "weight_block_size = [0,128]",
	settings("fp8", `"scale_fmt": {"a": 1}`):                         "scale_fmt",
	settings("fp8", `"novelty": 1`):                                  "novelty = 1",
	settings("modelopt", `"quant_algo": "NVFP4"`):                    `quant_algo = "NVFP4"`,
	compressed(`"format": "nvfp4-pack-quantized"`):                   "nvfp4",
	compressed(`"quantization_status": "calibration"`):               "quantization_status",
	compressed(`"transform_config": {"config_groups": 1}`):           "transform_config",
	compressed(`"sparsity_config": {"format": "sparse-24-bitmask"}`): "sparsity_config",
	scheme(int4 + `, "symmetric": false`):                            "config_groups.g.weights.symmetric = false",
	scheme(int4 + `, "actorder": "group"`):                           `actorder = "group"`,
	scheme(int4 + `, "strategy": "tensor_group"`):                    "tensor_group",
	scheme(int4 + `, "type": "float"`):                               `["float",4]`,
	scheme(`"num_bits": 8, "strategy": "channel"`):                   `["int",8]`,
}

func TestEachFieldIsFollowedOrRefusedByName(t *testing.T) {
	for config, want := range accepted {
		if f, err := parse(config); err != nil || fmt.Sprint(f.Blocks) != want {
			t.Errorf("%s: got %v and the error %v, want %s", config, f.Blocks, err, want)
		}
	}
	for config, want := range refused {
		if _, err := parse(config); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want an error with %q", config, err, want)
		}
	}
}

func FuzzRead(f *testing.F) {
	for _, seeds := range []map[string]string{accepted, refused} {
		for config := range seeds {
			f.Add(config)
		}
	}
	f.Fuzz(func(t *testing.T, config string) {
		format, err := parse(config)
		for _, blocks := range format.Blocks {
			for _, block := range blocks {
				if b := block.In(5, 7); err == nil && (b.Rows < 1 || b.Rows > 5 || b.Columns < 1 || b.Columns > 7) {
					t.Errorf("%v is %v in a matrix of 5 by 7", block, b)
				}
			}
		}
	})
}
