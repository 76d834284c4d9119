package prefetch

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"testing"

	"github.com/sluice/sluice/execute"
	"github.com/sluice/sluice/internal/size"
	"github.com/sluice/sluice/loader"
)

// shapedStep is the start of a step file whose tensors are named by their shapes. Layers use the same ones.
const shapedStep = `
def shaped(*shape):
    name = "[" + " ".join([str(n) for n in shape]) + "]"
    return weight(name, shape[-2], shape[-1], stacked = shape[0] if len(shape) == 3 else None)

def dense(x, width):
    return linear(x, shaped(width, x.width))

def attend(x, heads, head_dim, window = None):
    k = dense(x, heads * head_dim)
    return x + dense(attention(k, k, k, head_dim, window = window), x.width)

def latent(x):
    k = dense(x, 576)
    return x + dense(latent_attention(k, k, 512, 0.1), x.width)

def delta_net(x):
    qkv, rate = convolution(dense(x, 8192), shaped(8192, 4)), dense(x, 32)
    q, k, v = columns(qkv, 0, 2048), columns(qkv, 2048, 2048), columns(qkv, 4096, 4096)
    return x + dense(recurrence(q, k, v, rate, rate, 128, delta = True) * dense(x, 4096), x.width)

def mixture(x, count, inner):
    gate, down = shaped(count, inner, x.width), shaped(count, x.width, inner)
    return x + experts(x, dense(x, count), gate, gate, down, 8, True)

def step(config, tokens):
    table = shaped(config["vocab_size"], 2048)
    x = embed(tokens, table)
    for i in range(LAYERS):
        x = layer(x, i)
    return linear(x, table)
`

// shapedLane compiles layers of the given expression against a sparse file of bf16 weights.
func shapedLane(t *testing.T, layers int, layer string, context int) *execute.Lane {
	return compileShaped(t, open(t, shapedFolder(t)), layers, layer, context)
}

func shapedFolder(t *testing.T) string {
	if runtime.GOOS == "windows" {
		t.Skip("this needs sparse files")
	}
	const vocabulary = 248320
	shapes := [][]int{
		{vocabulary, 2048}, {2048, 2048}, {8192, 4},
		{256, 512, 2048}, {256, 2048, 512}, {512, 2816, 2048}, {512, 2048, 2816}, {32, 16, 2048}, {32, 2048, 16},
	}
	for _, width := range []int{32, 256, 512, 576, 4096, 8192} {
		shapes = append(shapes, []int{width, 2048}, []int{2048, width})
	}
	header, end := map[string]any{}, int64(0)
	for _, shape := range shapes {
		bytes := int64(2)
		for _, n := range shape {
			bytes *= int64(n)
		}
		offsets := []int64{end, end + bytes}
		header[fmt.Sprint(shape)] = map[string]any{"dtype": "BF16", "shape": shape, "data_offsets": offsets}
		end += bytes
	}
	dir, text := t.TempDir(), must(json.Marshal(header))
	path := filepath.Join(dir, "model.safetensors")
	check(t, os.WriteFile(path, slices.Concat(binary.LittleEndian.AppendUint64(nil, uint64(len(text))), text), 0o600))
	check(t, os.Truncate(path, 8+int64(len(text))+end))
	check(t, os.WriteFile(filepath.Join(dir, "config.json"), fmt.Appendf(nil, `{"vocab_size":%d}`, vocabulary), 0o600))
	return dir
}

func compileShaped(t *testing.T, c *loader.Checkpoint, layers int, layer string, context int) *execute.Lane {
	source := fmt.Appendf(nil, "LAYERS = %d\ndef layer(x, i):\n    return %s\n%s", layers, layer, shapedStep)
	options := execute.Options{Step: &execute.Step{Name: "shaped.star", Source: source}, Context: context}
	return must(execute.Compile(c, processor, options))
}

const (
	hybridLayer   = "attend(x, 2, 256) if i % 4 == 3 else delta_net(x)"
	windowedLayer = "attend(x, 4, 512) if i % 6 == 5 else attend(x, 16, 256, 1024)"
)

// The figures are calculated from the published configs: 16-bit keys and values, and float32 recurrences.
func TestThePoolsAreSizedForTheStateThatARowNeeds(t *testing.T) {
	for _, c := range []struct {
		name   string
		layers int
		layer  string
		mib    map[int]float64 // These are by the row's tokens.
	}{
		{"Qwen3.6-35B-A3B", 40, hybridLayer, map[int]float64{512: 71, 4096: 141}},
		{"Gemma 4 31B", 60, windowedLayer, map[int]float64{512: 440, 4096: 1120}},
		{"gpt-oss-120b", 36, "attend(x, 8, 64, None if i % 2 else 128)", map[int]float64{512: 22, 4096: 148}},
		{"DeepSeek V3", 61, "latent(x)", map[int]float64{512: 34, 4096: 274}},
	} {
		lane := shapedLane(t, c.layers, c.layer, 4096)
		for tokens, mib := range c.mib {
			// The budget holds about forty rows, which is too few to hide the reads. So the pools get it all.
			want := mib * size.MiB
			// There are also too few in all to be staggered.
			rows := Rows{Count: 110, Prompt: 32, Output: float64(tokens - 32)}
			speeds := Speeds{Device: execute.Speed{PerPass: 1e-8, PerToken: 1e-12}, Disk: 1e9}
			budget := int64(40*want) + 256*size.MiB
			plan := must(Choose(Demands{Lane: lane, Budget: budget, Rows: rows, Speeds: &speeds, EndsEarly: true}))
			held := plan.rowsHeld(rows)
			planned := float64(plan.stateBytes(plan.Entries()).device) / held
			if math.Abs(planned/want-1) > 0.15 || held < 30 {
				t.Errorf("%s, at %d tokens: each of %.0f rows gets %.0f MiB, not %.0f",
					c.name, tokens, held, planned/size.MiB, mib)
			}
		}
	}
}

func TestWindowsLowerTheMinimum(t *testing.T) {
	demands := func(window string) Demands {
		return Demands{Lane: shapedLane(t, 32, "attend(x, 8, 64, "+window+")", 16384), Budget: 4096 * size.MiB}
	}
	full, windowed := demands("None"), demands("128")
	const saved = 32 * (16384 - 128 - 3*minWave) * 2 * 2 * 8 * 64
	if gain := must(full.Minimum()) - must(windowed.Minimum()); gain < saved {
		t.Errorf("windows take %d bytes off the minimum, not %d", gain, saved)
	}
}

func TestAMixtureOfATerabyteIsPlanned(t *testing.T) {
	lane := shapedLane(t, 60, "mixture(latent(x), 512, 2816)", 2048)
	for _, gib := range []int64{4, 512, 2048} {
		plan := must(Choose(Demands{Lane: lane, Budget: gib << 30}))
		bank := plan.Bank
		if resident := gib > 1000; bank.Experts != 30720 || (bank.Scratch == bank.Experts) != resident {
			t.Errorf("in %d GiB the bank is %+v", gib, bank)
		}
	}
}

// Only a scratch of experts is read before each router, so the other layers hide few of a mixture's reads.
func TestAHybridMixtureGetsAWaveThatHidesItsExperts(t *testing.T) {
	lane := shapedLane(t, 40, "mixture("+hybridLayer+", 256, 512)", 2048)
	// In 16 bits and from this disk, the weights come as those of 8 bits do at 2 GB/s.
	speeds := Speeds{Device: execute.Speed{PerPass: 1e-10, PerToken: 1e-11}, Disk: 4e9}
	const expertValues = 3 * 512 * 2048
	hiding := 256 * 2 * expertValues / speeds.Disk / (8 * expertValues * speeds.Device.PerToken)
	for _, length := range []float64{128, 512} {
		rows := Rows{Count: 1000, Prompt: length, Scored: true}
		demands := Demands{Lane: lane, Budget: 3 << 30, Rows: rows, Speeds: &speeds, Threads: 2}
		f := must(Choose(demands)).Forecast
		if float64(f.Wave) < hiding || f.Waiting > 0.02 || math.Abs(float64(f.BreakEven)/hiding-1) > 0.1 {
			t.Errorf("rows of %.0f tokens: the forecast is %+v, and %.0f tokens hide the experts", length, f, hiding)
		}
		demands.Shape.Tokens = 2048 // A wider wave may take all the memory.
		if plan := must(Choose(demands)); plan.Bank.Scratch <= usualScratch {
			t.Errorf("with memory to spare, the bank is %+v", plan.Bank)
		}
	}
	// Rows that generate cannot fill such a wave, so nearly all of the budget is for their state and that scratch.
	rows := Rows{Count: 1000, Prompt: 500, Shared: 200, Output: 60}
	plan := must(Choose(Demands{Lane: lane, Budget: 8 << 30, Rows: rows, Speeds: &speeds, Threads: 2}))
	held := plan.rowsHeld(rows)
	scratch := float64(plan.Bank.Scratch * 2 * expertValues)
	if held*float64(plan.State().RowBytes(360))+scratch < 0.85*(8<<30) || plan.Forecast.Limit != Disk {
		t.Errorf("%.0f rows run at once, and the forecast is %+v", held, plan.Forecast)
	}
}

func TestAFewRowsOfAHybridAllRunAtOnceAndLeaveTheRestToExperts(t *testing.T) {
	lane := shapedLane(t, 40, "mixture("+hybridLayer+", 256, 512)", 2048)
	speeds := Speeds{Device: execute.Speed{PerPass: 1e-10, PerToken: 1e-11}, Disk: 2e9}
	rows := Rows{Count: 16, Prompt: 128, Output: 32}
	plan := must(Choose(Demands{Lane: lane, Budget: 8 << 30, Rows: rows, Speeds: &speeds, Threads: 2}))
	if held := plan.rowsHeld(rows); held < 16 || plan.Shape.Tokens > 4096 || plan.Bank.Slots < 300 {
		t.Errorf("%.0f rows run at once in waves of %d, and the bank is %+v", held, plan.Shape.Tokens, plan.Bank)
	}
}

func TestPromptsInASmallBudgetGetWideUnitsBeforeWeightsThatStay(t *testing.T) {
	lane := shapedLane(t, 16, "dense(dense(attend(x, 4, 64), 8192), 2048)", 512)
	speeds := Speeds{Device: execute.Speed{PerPass: 1e-10, PerToken: 1e-11}, Disk: 3e9}
	demands := Demands{Lane: lane, Budget: 1 << 40, Rows: Rows{Count: 64, Prompt: 256, Output: 1}, Speeds: &speeds}
	const spare = 24 << 20
	demands.Budget = must(demands.Minimum()) + spare
	plan := must(Choose(demands))
	if slots := plan.Lookahead * plan.UnitBytes; slots < spare/4 || plan.Forecast.Limit != Compute {
		t.Errorf("the slots have %d of %d spare bytes, and the limit is %s", slots, spare, plan.Forecast.Limit)
	}
}
