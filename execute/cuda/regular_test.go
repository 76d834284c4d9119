//go:build cuda && cgo

package cuda_test

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/prefetch"
)

const regularLayers = 2

// regular writes a bf16 Qwen2 whose sizes are multiples of 16, as those of real models are and the other tiny
// ones' are not. So it takes the same kernels as they do. The weights of the enlarged matrix are 2^20 times as large.
func regular(t *testing.T, enlarged string) (folder string) {
	const hidden, keys, inner, vocabulary = 64, 32, 96, 64
	var data []byte
	header := map[string]any{}
	random := rand.New(rand.NewPCG(1, 2))
	add := func(name string, shape ...int) {
		deviation, count := 1.0, shape[0]
		if len(shape) == 2 {
			deviation, count = 1/math.Sqrt(float64(shape[1])), shape[0]*shape[1]
		}
		if name == "model.layers.0.self_attn."+enlarged+".weight" {
			deviation *= 1 << 20
		}
		offsets := []int{len(data), len(data) + 2*count}
		header[name] = map[string]any{"dtype": "BF16", "shape": shape, "data_offsets": offsets}
		for range count {
			bits := math.Float32bits(float32(deviation * random.NormFloat64()))
			data = binary.LittleEndian.AppendUint16(data, uint16(bits>>16))
		}
	}
	add("model.embed_tokens.weight", vocabulary, hidden)
	add("model.norm.weight", hidden)
	for i := range regularLayers {
		layer := fmt.Sprintf("model.layers.%d.", i)
		for j, rows := range []int{hidden, keys, keys} {
			add(layer+"self_attn."+"qkv"[j:j+1]+"_proj.weight", rows, hidden)
			add(layer+"self_attn."+"qkv"[j:j+1]+"_proj.bias", rows)
		}
		add(layer+"self_attn.o_proj.weight", hidden, hidden)
		add(layer+"mlp.gate_proj.weight", inner, hidden)
		add(layer+"mlp.up_proj.weight", inner, hidden)
		add(layer+"mlp.down_proj.weight", hidden, inner)
		add(layer+"input_layernorm.weight", hidden)
		add(layer+"post_attention_layernorm.weight", hidden)
	}
	config := map[string]any{
		"model_type": "qwen2", "architectures": []string{"Qwen2ForCausalLM"}, "tie_word_embeddings": true,
		"hidden_size": hidden, "intermediate_size": inner, "vocab_size": vocabulary,
		"num_hidden_layers": regularLayers, "num_attention_heads": 4, "num_key_value_heads": 2,
	}
	folder = t.TempDir()
	check(t, os.WriteFile(filepath.Join(folder, "model.safetensors"), safetensors(header, data), 0o600))
	check(t, os.WriteFile(filepath.Join(folder, "config.json"), must(json.Marshal(config)), 0o600))
	return folder
}

// safetensors is the file that has a header and its tensors' bytes.
func safetensors(header any, data []byte) []byte {
	text := must(json.Marshal(header))
	return slices.Concat(binary.LittleEndian.AppendUint64(nil, uint64(len(text))), text, data)
}

func scoring(t *testing.T, model string) job {
	j := generation(t, model, 3)
	j.task = sluice.Scoring{}
	return j
}

func TestARegularModelAgreesWithTheCPU(t *testing.T) {
	open(t)
	j := scoring(t, regular(t, ""))
	got, _ := j.run(t, onGPU)
	want, _ := j.run(t, onRoundingCPU())
	wantClose(t, got, want, 0.05)
	j.task = greedy(5)
	sameBitsEveryWay(t, j)
}

func TestATableOnTheCardChangesNoBit(t *testing.T) {
	open(t)
	j := scoring(t, regular(t, ""))
	j.Plan = planOf(t, j, onGPU)
	got, onCard := j.run(t, onGPU)
	j.Plan.TableOnDevice = false
	want, onHost := j.run(t, onGPU)
	uploaded := func(r *sluice.Report) int64 { return r.Residency.Transfers[prefetch.HostToDevice].Bytes }
	if more := uploaded(onCard) - uploaded(onHost); got != want || more != 2*64*64 {
		t.Errorf("%d more bytes were uploaded, with the result\n%swant\n%s", more, got, want)
	}
}

func TestWhatOverflowsFloat16GivesARowError(t *testing.T) {
	open(t)
	for _, matrix := range []string{"q_proj", "k_proj", "v_proj"} {
		j := scoring(t, regular(t, matrix))
		_, _, err := j.try(t, onGPU)
		wantText(t, fmt.Sprint(matrix, ": ", err), "every row failed", "not finite", "--precision f32")
		// The error's advice works.
		j.run(t, inPrecision(sluice.Float32))
	}
}

// An unmerging device records an event after each launch, so that no two become one.
type (
	unmerging       struct{ device.Device }
	unmergingStream struct {
		device.Stream
		event device.Event
	}
)

func (d unmerging) NewStream(b device.Bounds) (device.Stream, error) {
	s, err := d.Device.NewStream(b)
	return unmergingStream{s, d.NewEvent()}, err
}

func (s unmergingStream) Launch(op *device.Op, plan device.Plan, workspace device.Buffer) {
	s.Stream.Launch(op, plan, workspace)
	s.Record(s.event)
}

func TestMergedLaunchesAreFewerAndChangeNoBit(t *testing.T) {
	d := open(t)
	j := scoring(t, regular(t, ""))
	merged := onGPU
	merged.NoCapture = true
	apart := merged
	apart.Device, apart.On = "", unmerging{d}
	// With a plan of its own, a job makes no probe.
	j.Plan = planOf(t, j, merged)
	want, _ := j.run(t, apart)
	got, r := j.run(t, merged)
	if got != want {
		t.Errorf("got\n%swant\n%s", got, want)
	}
	if !standsIn(d) {
		return
	}
	launches := func(o sluice.Options) int {
		before := counted(eagerLaunches)
		j.run(t, o)
		return counted(eagerLaunches) - before
	}
	// A layer saves the products of K and V, its store, and two additions. Gate and up are merged in both runs.
	// The last layer's Q is for fewer rows than its K and V are.
	if saved, want := launches(apart)-launches(merged), int(r.Passes)*(5*regularLayers-1); saved != want {
		t.Errorf("merging saved %d launches in %d passes, want %d", saved, r.Passes, want)
	}
}
