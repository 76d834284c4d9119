//go:build cuda && cgo

package cuda_test

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"testing"

	"github.com/x448/float16"

	"github.com/sluice/sluice"
)

// inFloat16 copies a bf16 model. The tensors whose names match the pattern become 2^14 times as large.
func inFloat16(t *testing.T, source fs.FS, enlarged string) (folder string) {
	file := must(fs.ReadFile(source, "model.safetensors"))
	start := 8 + binary.LittleEndian.Uint64(file)
	var header map[string]map[string]any
	check(t, json.Unmarshal(file[8:start], &header))
	data := slices.Clone(file[start:])
	for name, tensor := range header {
		scale := float32(1)
		if regexp.MustCompile(enlarged).MatchString(name) {
			scale = 1 << 14
		}
		tensor["dtype"] = "F16"
		offsets := tensor["data_offsets"].([]any)
		for at := int(offsets[0].(float64)); at < int(offsets[1].(float64)); at += 2 {
			value := math.Float32frombits(uint32(binary.LittleEndian.Uint16(data[at:])) << 16)
			binary.LittleEndian.PutUint16(data[at:], float16.Fromfloat32(value*scale).Bits())
		}
	}
	folder = t.TempDir()
	check(t, os.CopyFS(folder, source))
	check(t, os.WriteFile(filepath.Join(folder, "model.safetensors"), safetensors(header, data), 0o600))
	return folder
}

func TestAFloat16ProductOfWhatOverflowsGivesARowError(t *testing.T) {
	open(t)
	experts := mixture{hidden: 64, inner: 32, experts: 4, routed: 2, vocabulary: 64}.checkpoint()
	for enlarged, source := range map[string]fs.FS{
		`layers\.1\.mlp\.(gate|up)_proj`: os.DirFS(regular(t, "")),
		`experts\.\d\.w[13]`:             must(fs.Sub(experts, "model")),
	} {
		_, r := scoring(t, inFloat16(t, source, "no tensor")).run(t, onGPU)
		if r.Operands != "f16" {
			t.Fatalf("the products are in %s", r.Operands)
		}
		j := scoring(t, inFloat16(t, source, enlarged))
		_, _, err := j.try(t, onGPU)
		wantText(t, fmt.Sprint(enlarged, ": ", err), "every row failed", "not finite", "--precision f32")
		j.run(t, inPrecision(sluice.Float32))
	}
}
