package bench

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/execute"
	"github.com/sluice/sluice/execute/cpu"
	"github.com/sluice/sluice/internal/machine"
	"github.com/sluice/sluice/loader"
)

var tiny = llama{hidden: 64, layers: 2, heads: 4, kvHeads: 2, ffn: 96, vocabulary: 9001, positions: 128}

func filesIn(t *testing.T, dir string) []string {
	t.Helper()
	entries, err := os.ReadDir(dir)
	if err != nil {
		t.Fatal(err)
	}
	var names []string
	for _, e := range entries {
		names = append(names, e.Name())
	}
	return names
}

// weightsIn checks that a checkpoint compiles, and returns its tensors.
func weightsIn(t *testing.T, dir string) map[string][]byte {
	t.Helper()
	c, err := loader.Open(t.Context(), dir, loader.Options{})
	if err != nil {
		t.Fatal(err)
	}
	defer c.Close() //nolint:errcheck // only read
	d, err := cpu.New(cpu.KernelSets()[0], 1)
	if err == nil {
		_, err = execute.Compile(c, d, execute.Options{})
	}
	if err != nil {
		t.Fatal(err)
	}
	weights := map[string][]byte{}
	for _, tensor := range c.Tensors() {
		e := c.Extent(tensor, 0, tensor.Bytes)
		buffer, err := machine.Alloc(e.Size)
		if err != nil {
			t.Fatal(err)
		}
		data, err := c.Fetch(t.Context(), e, buffer)
		weights[tensor.Name] = slices.Clone(data[:tensor.Bytes])
		if err := errors.Join(err, machine.Free(buffer)); err != nil || tensor.Type != loader.BF16 || e.Lead%8 != 0 {
			t.Fatalf("%s is %s at %d: %v", tensor.Name, tensor.Type, e.Lead, err)
		}
	}
	return weights
}

func TestShapesHaveTheRealModelsSizes(t *testing.T) {
	// These are the published numbers of parameters. The 14b shape has 28 more layers of 218,112,000,
	// and moe has 16 of 160,501,760 and the table.
	want := map[string]int64{
		"135m": 134_515_008,
		"360m": 361_821_120,
		"1b":   1_235_814_400,
		"moe":  2_668_693_504,
		"8b":   8_030_261_248,
		"14b":  14_137_397_248,
		// These are the published numbers without the vision tower and the layer that predicts a further token.
		"hybrid-0.8b": 752_393_024,
		"hybrid-35b":  34_660_610_688,
	}
	for _, m := range shapes {
		var parameters int64
		for _, tensor := range m.tensors() {
			if !strings.HasSuffix(tensor.name, "_scale_inv") {
				parameters += tensor.values()
			}
		}
		if parameters != want[m.name] {
			t.Errorf("%s has %d parameters, want %d", m.name, parameters, want[m.name])
		}
	}
}

func TestSynthWritesNormalWeights(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "new", "folder")
	var last, total int64
	err := synth(t.Context(), tiny, dir, shardBytes, func(done, all int64) {
		if done <= last || slices.Contains(filesIn(t, dir), "config.json") {
			t.Errorf("progress went from %d to %d, with the files %v", last, done, filesIn(t, dir))
		}
		last = done
		total = all
	})
	if err != nil || last != total || !slices.Equal(filesIn(t, dir), []string{"config.json", "model.safetensors"}) {
		t.Fatalf("wrote %d of %d bytes in %v: %v", last, total, filesIn(t, dir), err)
	}
	path := filepath.Join(dir, "model.safetensors")
	if cached, err := machine.CachedBytes(path); err == nil && cached > 0 && machine.DropCache(path) == nil {
		t.Errorf("%d bytes were left in the page cache", cached)
	}

	weights := weightsIn(t, dir)
	if bytes.Equal(weights["model.layers.0.mlp.up_proj.weight"], weights["model.layers.1.mlp.up_proj.weight"]) {
		t.Error("two layers have the same weights")
	}
	var n, sum, squares, near float64
	for name, data := range weights {
		total -= int64(len(data))
		for value := range slices.Chunk(data, 2) {
			x := float64(math.Float32frombits(uint32(binary.LittleEndian.Uint16(value)) << 16))
			if strings.Contains(name, "norm") {
				if x != 1 {
					t.Fatalf("%s holds %v", name, x)
				}
				continue
			}
			n++
			sum += x
			squares += x * x
			if math.Abs(x) < 0.02 {
				near++
			}
		}
	}
	std := math.Sqrt(squares / n)
	if total != 0 || math.Abs(sum/n) > 1e-4 || math.Abs(std-0.02) > 1e-4 || math.Abs(near/n-0.683) > 0.005 {
		t.Errorf("mean %v, deviation %v, a share of %v within it, and %d bytes missing", sum/n, std, near/n, total)
	}
}

func TestShardsHoldTheSameWeights(t *testing.T) {
	whole := t.TempDir()
	sharded := t.TempDir()
	err := errors.Join(
		synth(t.Context(), tiny, whole, shardBytes, nil),
		synth(t.Context(), tiny, sharded, 1_200_000, nil),
	)
	if err != nil {
		t.Fatal(err)
	}
	files := []string{
		"config.json",
		"model-00001-of-00003.safetensors",
		"model-00002-of-00003.safetensors",
		"model-00003-of-00003.safetensors",
		"model.safetensors.index.json",
	}
	if !slices.Equal(filesIn(t, sharded), files) {
		t.Errorf("the files are %v", filesIn(t, sharded))
	}
	got := weightsIn(t, sharded)
	for name, want := range weightsIn(t, whole) {
		if !bytes.Equal(got[name], want) {
			t.Errorf("%s differs", name)
		}
	}
}

func TestACancelledSynthLeavesNothing(t *testing.T) {
	dir := t.TempDir()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	err := synth(ctx, tiny, dir, 1_200_000, func(done, total int64) {
		if done > total/2 {
			cancel()
		}
	})
	if !errors.Is(err, context.Canceled) || len(filesIn(t, dir)) > 0 {
		t.Errorf("%v, leaving %v", err, filesIn(t, dir))
	}
}

func TestSynthRefusals(t *testing.T) {
	dir := t.TempDir()
	// Cancelled, so that a missed refusal cannot fill the disk.
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	refused := func(err error, says string) {
		t.Helper()
		if err == nil || !strings.Contains(err.Error(), says) {
			t.Errorf("got %v, want an error that says %q", err, says)
		}
	}
	refused(Synth(ctx, "70b", dir, nil), "135m, 360m, hybrid-0.8b, 1b, moe, 8b, 14b, hybrid-35b")

	vast := tiny
	vast.vocabulary = 1 << 30
	vast.hidden = 1 << 28
	refused(synth(ctx, vast, dir, shardBytes, nil), "free")

	if err := os.WriteFile(filepath.Join(dir, "notes.txt"), nil, 0o666); err != nil {
		t.Fatal(err)
	}
	refused(Synth(ctx, "135m", dir, nil), "notes.txt")
	if !slices.Equal(filesIn(t, dir), []string{"notes.txt"}) {
		t.Errorf("the folder now holds %v", filesIn(t, dir))
	}
}

func BenchmarkNormal(b *testing.B) {
	g := newGenerator()
	buffer := make([]byte, 1<<20)
	b.SetBytes(int64(len(buffer)))
	for b.Loop() {
		g.fill(buffer, tensor{distribution: fp8Codes})
	}
}
