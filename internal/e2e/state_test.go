package e2e

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/execute"
	"github.com/sluice/sluice/execute/cpu"
	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/device/sim"
	"github.com/sluice/sluice/loader"
	"github.com/sluice/sluice/prefetch"
)

// stateful has the tiny model's weights, and remembers tokens in the ways that MIXERS names.
const stateful = `
def step(config, tokens):
    table = weight("model.embed_tokens.weight", 523, 72)
    x = embed(tokens, table)
    earlier = []
    for i, mixer in enumerate(MIXERS):
        def dense(x, name, width):
            return linear(x, weight("model.layers.%d.self_attn.%s_proj.weight" % (i % 3, name), width, x.width))

        h = rms_norm(x, None, 1e-5)
        q, k, v = dense(h, "q", 72), dense(h, "k", 24), dense(h, "v", 24)
        if mixer in ("full", "window", "wide"):
            y = attention(q, k, v, 12, window = {"window": 9, "wide": 21}.get(mixer))
            earlier.append(y)
        elif mixer == "again":
            y = shared_attention(q, earlier.pop(0))
        elif mixer == "summaries":
            y = latent_attention(q, k, 24, 0.2, window = 9, summaries = compress(k, v, 4), every = 4)
        elif mixer == "convolution":
            y = convolution(q, weight("taps", 72, 4))
        else:
            decay, rate = softplus(columns(v, 0, 6)) * -0.02, sigmoid(columns(v, 6, 6))
            key = rms_norm(k, None, 1e-5, group = 12) * 0.25
            y = recurrence(v, key, q, decay, rate, 12, delta = True)
        x = x + dense(rms_norm(y, None, 1e-5), "o", 72)
    x = rms_norm(x, None, 1e-5)
    return {"logits": linear(x, table), "hidden": x}
`

var mixtures = map[string][]string{
	"every pool": {
		"convolution", "recurrence", "window", "full", "summaries", "wide", "again", "again", "recurrence",
	},
	"no attention": {"recurrence", "convolution", "recurrence", "recurrence"},
	"only windows": {"window", "wide", "window", "window"},
}

// withTaps copies the tiny model, and gives it the weight of a convolution: some bytes of its other weights.
func withTaps(t *testing.T) string {
	dir := t.TempDir()
	check(t, os.CopyFS(dir, os.DirFS(tiny)))
	path := filepath.Join(dir, "model.safetensors")
	file := must(os.ReadFile(path))
	end := 8 + binary.LittleEndian.Uint64(file)
	var header map[string]any
	check(t, json.Unmarshal(file[8:end], &header))
	data, taps := file[end:], file[end:][:2*72*4]
	offsets := []int{len(data), len(data) + len(taps)}
	header["taps"] = map[string]any{"dtype": "BF16", "shape": []int{72, 4}, "data_offsets": offsets}
	text := must(json.Marshal(header))
	file = slices.Concat(binary.LittleEndian.AppendUint64(nil, uint64(len(text))), text, data, taps)
	check(t, os.WriteFile(path, file, 0o600))
	return dir
}

func statefulOptions(t *testing.T, mixers []string) sluice.Options {
	source := fmt.Sprintf("MIXERS = %s\n%s", must(json.Marshal(mixers)), stateful)
	path := filepath.Join(t.TempDir(), "stateful.star")
	check(t, os.WriteFile(path, []byte(source), 0o600))
	return sluice.Options{Step: path, Threads: 1, MaxContext: 160}
}

// runBytes returns a job's output.
func runBytes(t *testing.T, model string, o sluice.Options, job sluice.Job, task sluice.Task) ([]byte, *sluice.Report) {
	t.Helper()
	m := open(t, model, o)
	report, err := m.Run(t.Context(), job, task)
	check(t, err)
	check(t, m.Close())
	if report.RowErrors > 0 {
		t.Fatalf("%d rows failed: %s", report.RowErrors, must(os.ReadFile(job.Output)))
	}
	return must(os.ReadFile(job.Output)), report
}

// withPrefix gives most of some random prompts the same 48 tokens first.
func withPrefix(rows int) [][]int32 {
	prompts := randomPrompts(rows, 523)
	for i := range prompts {
		if i%5 != 4 {
			prompts[i] = slices.Concat(slices.Repeat([]int32{7, 300, 41}, 16), prompts[i])
		}
	}
	return prompts
}

// A stateWay is a way to run a job that must not change a bit.
type stateWay struct {
	name     string
	discrete bool
	change   func(*prefetch.Plan)
	shows    func(*sluice.Report) bool
}

func stateWays() []stateWay {
	wave := func(p *prefetch.Plan, tokens, sequences int) { p.Shape.Tokens, p.Shape.Sequences = tokens, sequences }
	pools := func(p *prefetch.Plan, rows int) {
		least := p.State().Held(160, 1)
		p.Pages, p.WindowPages = rows*least[execute.Pages], rows*least[execute.WindowPages]
		p.StateSlots = rows * least[execute.StateSlots]
	}
	spill := func(toHost bool) func(*prefetch.Plan) {
		return func(p *prefetch.Plan) {
			pools(p, 6)
			p.Spill, p.SpillToHost = true, toHost
		}
	}
	moved := func(d prefetch.Direction) func(*sluice.Report) bool {
		return func(r *sluice.Report) bool { return r.Residency.Transfers[d].Bytes > 0 }
	}
	return []stateWay{
		{name: "in company", change: func(*prefetch.Plan) {}},
		{name: "the least of each pool", change: func(p *prefetch.Plan) { wave(p, 16, 16); pools(p, 1) }},
		{name: "crowded", change: func(p *prefetch.Plan) { wave(p, 40, 40); pools(p, 3) }},
		{name: "windows keep their pages", change: func(p *prefetch.Plan) { p.WindowPages = 0 }},
		{name: "on disk", change: spill(false), shows: moved(prefetch.ScratchToHost)},
		{name: "on a device", discrete: true, change: func(*prefetch.Plan) {}},
		{name: "in host memory", discrete: true, change: spill(true), shows: moved(prefetch.DeviceToHost)},
		{name: "from a device to disk", discrete: true, change: spill(false), shows: moved(prefetch.ScratchToHost)},
	}
}

func TestEveryKindOfStateGivesTheSameBitsHoweverAJobRuns(t *testing.T) {
	tasks := map[string]sluice.Task{
		"generate": sluice.Generation{MaxTokens: 18, IgnoreEOS: true, TokenIDs: true, Logprobs: true},
		"score":    sluice.Scoring{},
		"labels":   sluice.Classification{Labels: []string{"the water runs", "the sea", "a quiet gate", "x"}},
	}
	job := jobOf(t, withPrefix(8)...)
	for name, mixers := range mixtures {
		for taskName, task := range tasks {
			if name != "every pool" && (testing.Short() || taskName != "labels") {
				continue
			}
			t.Run(name+"/"+taskName, func(t *testing.T) { testStateWays(t, statefulOptions(t, mixers), job, task) })
		}
	}
}

func testStateWays(t *testing.T, o sluice.Options, job sluice.Job, task sluice.Task) {
	model := withTaps(t)
	plans := map[bool]prefetch.Plan{} // These are by whether the device is discrete.
	for _, d := range []execute.Device{nil, sim.New(t, sim.Config{})} {
		o := o
		o.On = d
		plans[d != nil] = *must(open(t, model, o).Plan(t.Context(), job, task))
	}
	// The reference shares nothing, and takes one row at a time unless it scores.
	alone := o
	alone.NoSharing = true
	job.Plan = new(plans[false])
	if _, scores := task.(sluice.Scoring); !scores {
		job.Plan.Shape.Sequences = 1
	}
	want, _ := runBytes(t, model, alone, job, task)
	o.ScratchDir = t.TempDir()
	for i, way := range stateWays() {
		t.Run(way.name, func(t *testing.T) {
			o, job := o, job
			if way.discrete {
				o.On = sim.New(t, sim.Config{Completion: device.Completion(i % 3)})
			}
			job.Plan = new(plans[way.discrete])
			way.change(job.Plan)
			got, report := runBytes(t, model, o, job, task)
			if !bytes.Equal(got, want) {
				t.Errorf("got\n%s\nwant\n%s", got, want)
			}
			if way.shows != nil && !way.shows(report) {
				t.Errorf("the job did not run that way: %s", must(json.Marshal(report)))
			}
		})
	}
}

func TestAPreemptedRowGetsItsStateBack(t *testing.T) {
	o := statefulOptions(t, mixtures["every pool"])
	model := withTaps(t)
	// A row ends after the tokens 5 and 6, and nowhere else.
	const settings = `{"eos_token_id": 1, "sequence_bias": [[[1], -100.0], [[5, 6, 1], 200.0]]}`
	check(t, os.WriteFile(filepath.Join(model, "generation_config.json"), []byte(settings), 0o600))
	// Rows that end at once teach the scheduler to expect little, so it lets in too many of the others.
	var prompts [][]int32
	for i := range int32(8) {
		prompts = append(prompts, []int32{10 + i, 5, 6})
	}
	job := jobOf(t, append(prompts, withPrefix(6)...)...)
	g := sluice.Generation{MaxTokens: 40, TokenIDs: true, Logprobs: true}
	m := open(t, model, o)
	want, _ := generate(t, m, job, g)
	job.Plan = must(m.Plan(t.Context(), job, g))
	job.Plan.Pages = 10
	got, report := generate(t, m, job, g)
	sameBits(t, got, want)
	if report.Preemptions == 0 {
		t.Error("no row was preempted")
	}
}

func TestAHybridSharesAsMuchAsAPlainModel(t *testing.T) {
	const rows = 30
	var prompts [][]int32
	for i := range int32(rows) {
		prompts = append(prompts, slices.Concat(slices.Repeat([]int32{7, 300}, 32), slices.Repeat([]int32{10 + i}, 20)))
	}
	job := jobOf(t, prompts...)
	task := sluice.Classification{Labels: []string{"the water runs", "a quiet gate", "x"}}
	model := withTaps(t)
	_, plain := runBytes(t, model, statefulOptions(t, []string{"full"}), job, task)
	_, hybrid := runBytes(t, model, statefulOptions(t, mixtures["every pool"]), job, task)
	if plain.SharedTokens != (rows-1)*64 || hybrid.SharedTokens != plain.SharedTokens ||
		hybrid.ComputedTokens != plain.ComputedTokens || hybrid.Preemptions > 0 {
		t.Errorf("the plain model shared %d tokens and computed %d, and the hybrid %d and %d, with %d preemptions",
			plain.SharedTokens, plain.ComputedTokens, hybrid.SharedTokens, hybrid.ComputedTokens, hybrid.Preemptions)
	}
}

func TestLabelsComputeAPromptOnceInTheSmallestBudget(t *testing.T) {
	model, o := withTaps(t), statefulOptions(t, mixtures["every pool"])
	o.NoSharing = true
	job := jobOf(t, randomPrompts(3, 523)...)
	task := sluice.Classification{Labels: []string{"the water runs", "a quiet gate", "x"}}
	want, roomy := runBytes(t, model, o, job, task)
	o.Memory = 1
	_, err := open(t, model, o).Run(t.Context(), job, task)
	o.Memory = needed(t, err)
	if got, tight := runBytes(t, model, o, job, task); !bytes.Equal(got, want) ||
		tight.ComputedTokens != roomy.ComputedTokens {
		t.Errorf("%d tokens gave\n%s\nand with room %d gave\n%s", tight.ComputedTokens, got, roomy.ComputedTokens, want)
	}
}

// A lane that takes rows whole uses its layers of state in turn. One that does not is the reference:
// a causal model's first token is a row of that token alone.
func TestWholeRowsReuseTheirLayersOfState(t *testing.T) {
	pooled := func(how string) string {
		dir := withTaps(t)
		writeEmbedder(t, dir, `{"pooling_mode_`+how+`":true}`)
		return dir
	}
	o := statefulOptions(t, mixtures["every pool"])
	embed := func(dir string, prompts [][]int32) []result {
		job := jobOf(t, prompts...)
		runBytes(t, dir, o, job, sluice.Embedding{})
		return results(t, job)
	}
	row := randomPrompts(1, 523)[0]
	var starts [][]int32
	for i := range row {
		starts = append(starts, row[:i+1])
	}
	states := embed(pooled("lasttoken"), starts)
	firsts, means := embed(pooled("cls_token"), starts), embed(pooled("mean_tokens"), starts)
	sum := make([]float32, 72)
	for i, state := range states {
		if !slices.Equal(firsts[i].Embedding, states[0].Embedding) {
			t.Fatalf("the first of %d tokens gives %v, and alone %v", i+1, firsts[i].Embedding, states[0].Embedding)
		}
		for j, value := range state.Embedding {
			sum[j] += value
			if off := means[i].Embedding[j] - sum[j]/float32(i+1); !(max(off, -off) < 1e-5) {
				t.Fatalf("value %d of the mean of %d tokens is off by %g", j, i+1, off)
			}
		}
	}
}

// The figures are MiB at 512 tokens and at 4,096, calculated from the configs apart from any step file.
func TestAPublishedModelsRowHasTheStateThatItNeeds(t *testing.T) {
	skipWithoutSparseFiles(t)
	figures := map[string][2]float64{
		"Qwen3.6-35B-A3B": {71, 141}, "gemma-4-31B-it": {440, 1120}, "gpt-oss-120b": {22, 148},
		"DeepSeek-R1": {34, 274}, // It has the shape of V3.
	}
	for _, c := range publishedCheckpoints(t, 24) {
		want, ok := figures[filepath.Base(c.name)]
		if !ok {
			continue
		}
		delete(figures, filepath.Base(c.name))
		dir := t.TempDir()
		c.writeSparse(t, dir)
		weights := must(loader.Open(t.Context(), dir, loader.Options{}))
		state := must(execute.Compile(weights, must(cpu.New("", 1)), execute.Options{Context: 4096})).State()
		check(t, weights.Close())
		for i, tokens := range []int{512, 4096} {
			got := float64(state.RowBytes(tokens)) / (1 << 20)
			t.Logf("%s, at %d tokens: %.1f MiB", c.name, tokens, got)
			if math.Abs(got/want[i]-1) > 0.15 {
				t.Errorf("that is not within 15%% of %.0f", want[i])
			}
		}
	}
	if len(figures) > 0 {
		t.Errorf("nothing describes %v", figures)
	}
}
