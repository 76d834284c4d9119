package execute_test

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"testing"

	"go.uber.org/goleak"

	"github.com/sluice/sluice/execute"
	"github.com/sluice/sluice/execute/cpu"
	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/machine"
	"github.com/sluice/sluice/internal/schedule"
	"github.com/sluice/sluice/loader"
)

func TestMain(m *testing.M) {
	// The fuzzer leaves its signal handler running.
	goleak.VerifyTestMain(m, goleak.IgnoreAnyFunction("os/signal.NotifyContext.func1"))
}

const models = "../testdata/models"

// whole is a unit size that holds any of the test models.
const whole = 1 << 30

var fastest = cpu.KernelSets()[0]

// must gives a value, or stops the test: must(f())(t).
func must[T any](v T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		check(t, err)
		return v
	}
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t testing.TB, dir string) *loader.Checkpoint {
	c := must(loader.Open(t.Context(), dir, loader.Options{}))(t)
	t.Cleanup(func() { check(t, c.Close()) })
	return c
}

func openModel(t testing.TB, name string) *loader.Checkpoint {
	return open(t, filepath.Join(models, name))
}

func newDevice(t testing.TB, threads int) device.Device {
	return must(cpu.New(fastest, threads))(t)
}

func compile(t testing.TB, model string, o execute.Options) *execute.Lane {
	return must(execute.Compile(openModel(t, model), newDevice(t, 1), o))(t)
}

// eachModel runs f on every checkpoint, with every kernel set. A short run takes one of each.
func eachModel(t *testing.T, f func(t *testing.T, model, kernels string)) {
	for _, model := range must(os.ReadDir(models))(t) {
		for _, kernels := range cpu.KernelSets() {
			if !testing.Short() || model.Name() == "gqa" && kernels == fastest {
				t.Run(model.Name()+"/"+kernels, func(t *testing.T) { f(t, model.Name(), kernels) })
			}
		}
	}
}

// An answer is a prompt and its continuation.
type answer struct {
	Prompt   []int32   `json:"prompt_ids"`
	Output   []int32   `json:"output_ids"`
	Logprobs []float32 `json:"output_logprobs"`
}

// expected reads what transformers answered.
func expected(t testing.TB, model string) []answer {
	var file struct{ Cases []answer }
	check(t, json.Unmarshal(must(os.ReadFile(filepath.Join(models, model, "expected.json")))(t), &file))
	if len(file.Cases) == 0 {
		t.Fatalf("%s has no cases", model)
	}
	return file.Cases
}

// A stored tensor is one entry of a safetensors file.
type stored struct {
	dtype string
	shape []int
	data  []byte
}

// writeModel writes a checkpoint, and returns its folder.
func writeModel(t testing.TB, config map[string]any, tensors map[string]stored) string {
	header := map[string]any{}
	var data []byte
	for _, name := range slices.Sorted(maps.Keys(tensors)) {
		s := tensors[name]
		header[name] = map[string]any{
			"dtype":        s.dtype,
			"shape":        s.shape,
			"data_offsets": []int{len(data), len(data) + len(s.data)},
		}
		data = append(data, s.data...)
	}
	text := must(json.Marshal(header))(t)
	dir := t.TempDir()
	file := slices.Concat(binary.LittleEndian.AppendUint64(nil, uint64(len(text))), text, data)
	check(t, os.WriteFile(filepath.Join(dir, "model.safetensors"), file, 0o600))
	check(t, os.WriteFile(filepath.Join(dir, "config.json"), must(json.Marshal(config))(t), 0o600))
	return dir
}

// weights holds every unit of a pass, and the tables of embeddings, in memory.
type weights struct {
	tables   [][]byte
	units    []device.Buffer
	experts  []device.Buffer
	routed   []int
	repacked bool
	lent     atomic.Int64 // units acquired and not yet given back
}

func fetch(t testing.TB, c *loader.Checkpoint, e loader.Extent, n int) []byte {
	buffer := must(machine.Alloc(e.Size + e.Staging()))(t)
	defer func() { check(t, machine.Free(buffer)) }()
	return slices.Clone(must(c.Fetch(context.Background(), e, buffer))(t)[:n])
}

func loadWeights(t testing.TB, p *execute.Pass, d device.Device) *weights {
	c := p.Checkpoint()
	w := new(weights)
	for _, table := range p.Tables() {
		w.tables = append(w.tables, fetch(t, c, c.Extent(table, 0, table.Bytes), int(table.Bytes)))
	}
	for _, u := range slices.Concat(p.Units, p.Experts()) {
		buffer := must(d.Alloc(u.Size))(t)
		t.Cleanup(func() { check(t, buffer.Free()) })
		for _, part := range u.Parts {
			copy(buffer.Host()[part.Offset+part.Extent.Lead:], fetch(t, c, part.Extent, part.Bytes))
		}
		w.units = append(w.units, buffer)
	}
	w.units, w.experts = w.units[:len(p.Units)], w.units[len(p.Units):]
	return w
}

func (w *weights) Gather(table int, tokens []int32, dst []byte) error {
	size := len(dst) / len(tokens)
	for i, token := range tokens {
		copy(dst[i*size:], w.tables[table][int(token)*size:][:size])
	}
	return nil
}

func (w *weights) Acquire(unit int) (execute.Lease, error) {
	w.lent.Add(1)
	return execute.Lease{Buffer: w.units[unit], Repacked: w.repacked, Done: w}, nil
}

func (w *weights) Route(experts []int) { w.routed = experts }

func (w *weights) AtHand(int) bool { return true }

func (w *weights) Expert() (execute.Lease, error) {
	next := w.routed[0]
	w.routed = w.routed[1:]
	w.lent.Add(1)
	return execute.Lease{Buffer: w.experts[next], Done: w}, nil
}

func (w *weights) Complete(error) { w.lent.Add(-1) }

// A setup is everything about a run that must not change its results.
type setup struct {
	unitBytes, threads int
	shape              execute.Shape
	share              bool
}

var (
	roomy = setup{whole, 1, execute.Shape{Tokens: 512, Sequences: 8, Chunk: 32, Recorded: 4096}, false}
	thin  = setup{0, 2, roomy.shape, false}
)

const cachePages, stateSlots = 64, 10

func placement(pages int, pinned bool) execute.Placement {
	return execute.Placement{
		Pages: pages, WindowPages: pages, StateSlots: stateSlots, Pinned: func(int) bool { return pinned },
	}
}

// A job is a runner with its weights.
type job struct {
	*execute.Runner
	setup
	pass    *execute.Pass
	weights *weights
}

func newJob(t testing.TB, c *loader.Checkpoint, kernels string, o execute.Options, s setup) *job {
	d := must(cpu.New(kernels, s.threads))(t)
	pass := must(execute.Compile(c, d, o))(t).Cut(s.unitBytes)
	j := &job{weights: loadWeights(t, pass, d), setup: s, pass: pass}
	// A whole model stays in memory, and a cut one is as if streamed.
	if s.unitBytes == whole {
		j.repack()
	}
	j.Runner = must(pass.NewRunner(t.Context(), d, s.shape, placement(cachePages, s.unitBytes == whole)))(t)
	t.Cleanup(func() { check(t, j.Close()) })
	return j
}

func (j *job) repack() {
	for unit, buffer := range j.weights.units {
		j.pass.Repack(&j.pass.Units[unit], buffer)
	}
	j.weights.repacked = true
}

func (j *job) limits() schedule.Limits {
	state := j.pass.State()
	l := schedule.Limits{
		Tokens: j.shape.Tokens, Sequences: j.shape.Sequences, Chunk: j.shape.Chunk, Share: j.share,
		Pages: cachePages, WindowPages: cachePages, Window: state.Window,
	}
	if state.Has(execute.StateSlots) {
		l.Slots = stateSlots
	}
	return l
}

// generate continues each case's prompt by as many tokens as the case has.
func (j *job) generate(t testing.TB, cases []answer, sampling device.Sampling) []answer {
	s := schedule.New[int](j.limits())
	got := make([]answer, len(cases))
	for i, c := range cases {
		got[i].Prompt = c.Prompt
		sample := device.Sample{Sampling: sampling, Seed: 1, Row: int64(i)}
		request := schedule.Request{Tokens: slices.Clone(c.Prompt), Sample: sample}
		s.Add(&schedule.Sequence[int]{Request: request, Value: i, MaxNew: len(c.Output)})
	}
	for !s.Idle() {
		wave, sampled := s.Next()
		for i, choice := range must(j.Run(wave, j.weights))(t) {
			q := sampled[i]
			a := &got[q.Value]
			q.Tokens = append(q.Tokens, choice.Token)
			a.Output = append(a.Output, choice.Token)
			a.Logprobs = append(a.Logprobs, choice.Logprob)
			if len(a.Output) == q.MaxNew {
				s.Finish(q)
			}
		}
		if n := j.weights.lent.Load(); n != 0 {
			t.Fatalf("Run returned with %d units still in use", n)
		}
	}
	return got
}

// as finds an error of the given type, or stops the test.
func as[E error](t testing.TB, err error) E {
	t.Helper()
	e, ok := errors.AsType[E](err)
	if !ok {
		t.Fatalf("got %T (%v), want a %T", err, err, e)
	}
	return e
}
