package execute_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/sluice/sluice/execute"
	"github.com/sluice/sluice/execute/cpu"
	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/loader"
)

// mixedWave has a token that needs logits, and a chunk that does not.
func mixedWave(s device.Sampling) *device.Wave {
	return &device.Wave{
		Tokens:  []int32{5, 6, 7, 8},
		Spans:   []device.Span{{Row: 0, Count: 1, Pages: []int32{0}}, {Row: 1, Count: 3, Pages: []int32{1}}},
		Samples: []device.Sample{{Sampling: s}},
	}
}

func TestRunAllocatesNothing(t *testing.T) {
	eager := thin
	eager.shape.Recorded = 0
	for _, s := range []setup{roomy, thin, eager} {
		s.shape.Candidates = 523
		j := newJob(t, openModel(t, "gqa"), fastest, execute.Options{}, s)
		for _, sampling := range []device.Sampling{
			{},
			{Temperature: 1},
			{Temperature: 1, TopK: 5},
			{Temperature: 1, TopP: 0.9},
		} {
			wave := mixedWave(sampling)
			var err error
			must(j.Run(wave, j.weights))(t) // this warms up, and the run that AllocsPerRun does not count records
			if n := testing.AllocsPerRun(20, func() { _, err = j.Run(wave, j.weights) }); n != 0 || err != nil {
				t.Errorf("%+v, %+v: %v allocations in a pass, error %v", s, sampling, n, err)
			}
		}
		if counts, _ := j.Captured(); (counts.Replays > 0) != (s.shape.Recorded > 0) {
			t.Errorf("%+v: %+v", s, counts)
		}
	}
}

// hooked calls a function before it hands over a unit.
type hooked struct {
	*weights
	before func(unit int) error
}

func (h hooked) Acquire(unit int) (execute.Lease, error) {
	if err := h.before(unit); err != nil {
		return execute.Lease{}, err
	}
	return h.weights.Acquire(unit)
}

// A store with one slot hands over a unit only when it has the last one back.
func TestEveryUnitIsTakenInTurnAndGivenBack(t *testing.T) {
	j := newJob(t, openModel(t, "gqa"), fastest, execute.Options{}, thin)
	noSamples := mixedWave(device.Sampling{})
	noSamples.Samples = nil
	for _, wave := range []*device.Wave{mixedWave(device.Sampling{}), noSamples} {
		next := 0
		deadline := time.Now().Add(time.Minute)
		must(j.Run(wave, hooked{j.weights, func(unit int) error {
			for j.weights.lent.Load() > 0 && time.Now().Before(deadline) {
				time.Sleep(time.Microsecond)
			}
			if held := j.weights.lent.Load(); unit != next || held > 0 {
				return fmt.Errorf("asked for unit %d, not %d, while holding %d", unit, next, held)
			}
			next++
			return nil
		}}))(t)
		if next != len(j.weights.units) {
			t.Errorf("took %d of %d units", next, len(j.weights.units))
		}
	}
}

func TestFailedRunGivesBackItsUnits(t *testing.T) {
	cause := errors.New("stop")
	for name, fail := range map[string]func(*job) error{
		"a failed read": func(*job) error { return cause },
		"an abort": func(j *job) error {
			j.Abort(cause)
			return nil
		},
	} {
		j := newJob(t, openModel(t, "gqa"), fastest, execute.Options{}, thin)
		_, err := j.Run(mixedWave(device.Sampling{}), hooked{j.weights, func(unit int) error {
			if unit == 3 {
				return fail(j)
			}
			return nil
		}})
		if held := j.weights.lent.Load(); !errors.Is(err, cause) || held != 0 {
			t.Errorf("%s: got %v, with %d units held", name, err, held)
		}
	}
}

// counting adds up the memory that is allocated and not yet freed.
type counting struct {
	device.Device
	live int
}

type counted struct {
	device.Memory
	by   *counting
	size int
}

func (c *counting) Alloc(size int) (device.Buffer, error) {
	b, err := c.Device.Alloc(size)
	if b.Memory != nil {
		c.live += size
		b.Memory = counted{b.Memory, c, size}
	}
	return b, err
}

func (c *counting) AllocHost(size int) (device.Buffer, error) { return c.Alloc(size) }

func (c counted) Free() error {
	c.by.live -= c.size
	return c.Memory.Free()
}

func TestRunnerTakesWhatNeedsSays(t *testing.T) {
	d := &counting{Device: newDevice(t, 2)}
	pass := must(execute.Compile(openModel(t, "llama3"), d, execute.Options{}))(t).Cut(0)
	shape := execute.Shape{Tokens: 100, Sequences: 7, Chunk: 16, Candidates: 30}
	r := must(pass.NewRunner(t.Context(), d, shape, placement(5, false)))(t)
	n := pass.Needs(shape)
	must(r.Run(mixedWave(device.Sampling{}), loadWeights(t, pass, d.Device)))(t)
	state := int(pass.State().Bytes(execute.Entries{execute.Pages: 5}))
	if want := n.Arena + n.Host + n.Workspace + n.Vectors + state; d.live != want {
		t.Errorf("the runner holds %d bytes of the device, want %d", d.live, want)
	}
	check(t, r.Close())
	if d.live != 0 {
		t.Errorf("%d bytes are left after Close", d.live)
	}
}

// wideModel is larger than a block of a product, and than a slice of the head.
func wideModel(t *testing.T) *loader.Checkpoint {
	const hidden, ffn, vocabulary = 136, 700, 4500
	random := rand.New(rand.NewPCG(1, 2))
	tensors := map[string]stored{}
	add := func(name string, spread float32, shape ...int) {
		values := make([]float32, shape[0]*append(shape, 1)[1])
		for i := range values {
			values[i] = spread * float32(random.NormFloat64())
		}
		tensors["model."+name+".weight"] = stored{"F32", shape, device.Bytes(values)}
	}
	add("embed_tokens", 0.1, vocabulary, hidden)
	add("norm", 1, hidden)
	for _, layer := range []string{"layers.0.", "layers.1."} {
		add(layer+"input_layernorm", 1, hidden)
		add(layer+"post_attention_layernorm", 1, hidden)
		for _, name := range []string{"q", "k", "v", "o"} {
			add(layer+"self_attn."+name+"_proj", 0.1, hidden, hidden)
		}
		add(layer+"mlp.gate_proj", 0.1, ffn, hidden)
		add(layer+"mlp.up_proj", 0.1, ffn, hidden)
		add(layer+"mlp.down_proj", 0.04, hidden, ffn)
	}
	return open(t, writeModel(t, map[string]any{
		"model_type": "llama", "vocab_size": vocabulary, "hidden_size": hidden, "intermediate_size": ffn,
		"num_attention_heads": 2, "num_hidden_layers": 2, "tie_word_embeddings": true,
	}, tensors))
}

// Cut thin, most slices are whole panels, which is what the CPU can pack in place.
func TestRepackedSlicesGiveTheSameBits(t *testing.T) {
	if testing.Short() {
		t.Skip("slow under the race detector")
	}
	for _, c := range []*loader.Checkpoint{wideModel(t), openModel(t, "gqa")} {
		for _, kernels := range cpu.KernelSets() {
			for _, o := range []execute.Options{{}, inInt8} {
				j := newJob(t, c, kernels, o, thin)
				cases := expected(t, "gqa")[:2]
				want := j.generate(t, cases, device.Sampling{})
				j.repack()
				sameBits(t, j.generate(t, cases, device.Sampling{}), want)
			}
		}
	}
}

func TestSameBitsWhereProductsAreBlocked(t *testing.T) {
	if testing.Short() {
		t.Skip("slow under the race detector")
	}
	c, cases := wideModel(t), expected(t, "gqa")
	long := answer{Output: make([]int32, 3)}
	for i := range int32(400) {
		long.Prompt = append(long.Prompt, i*11)
	}
	cases = append(cases, long)
	for _, sampling := range []device.Sampling{{}, {Temperature: 0.8}, {Temperature: 1.2, TopK: 40, TopP: 0.9}} {
		room := sampling.MaxCandidates(4500)
		large := setup{whole, 1, execute.Shape{Tokens: 1024, Sequences: 9, Chunk: 128, Candidates: room}, false}
		small := setup{0, 3, execute.Shape{Tokens: 50, Sequences: 4, Chunk: 8, Candidates: room}, false}
		sameBits(t, newJob(t, c, fastest, execute.Options{}, small).generate(t, cases, sampling),
			newJob(t, c, fastest, execute.Options{}, large).generate(t, cases, sampling))
	}
}

func TestUnitsCoverEachMatrixOnce(t *testing.T) {
	c := wideModel(t)
	lane := must(execute.Compile(c, newDevice(t, 1), execute.Options{}))(t)
	const thinnest = 64 * 700 * 4
	for _, size := range []int{0, 200_000, 500_000, 1_500_000, whole} {
		covered := map[string]int{}
		for _, u := range lane.Cut(size).Units {
			bytes, end := 0, 0
			for _, part := range u.Parts {
				if part.Row != covered[part.Tensor] || part.Offset != end {
					t.Fatalf("size %d: %+v does not follow row %d and byte %d", size, part, covered[part.Tensor], end)
				}
				covered[part.Tensor] += part.Rows
				bytes, end = bytes+part.Bytes, end+part.Extent.Size
			}
			if bytes > max(size, thinnest) || end != u.Size {
				t.Errorf("size %d: %v has %d bytes, and ends at %d of %d", size, &u, bytes, end, u.Size)
			}
		}
		for _, x := range c.Tensors() {
			if len(x.Shape) == 2 && covered[x.Name] != x.Shape[0] {
				t.Errorf("size %d: %d of the %d rows of %s", size, covered[x.Name], x.Shape[0], x.Name)
			}
		}
	}
}

func TestProbeLeavesNothingBehind(t *testing.T) {
	for _, memory := range []int{0, 4 << 20} {
		d := &counting{Device: newDevice(t, 2)}
		speed := must(compile(t, "gqa", execute.Options{}).Probe(d, memory, time.Millisecond))(t)
		if !(speed.PerToken > 0 && speed.PerPass >= 0) || d.live != 0 {
			t.Errorf("got %+v, with %d bytes left", speed, d.live)
		}
	}
}

// touching is a device whose streams note what they are asked to touch.
type touching struct {
	execute.Device
	sizes *[]int
}

type touchingStream struct {
	device.Stream
	sizes *[]int
}

func (d touching) NewStream(b device.Bounds) (device.Stream, error) {
	s, err := d.Device.NewStream(b)
	return touchingStream{s, d.sizes}, err
}

func (s touchingStream) Touch(buffers []device.Buffer) {
	for _, b := range buffers {
		*s.sizes = append(*s.sizes, b.Size)
	}
	s.Stream.(device.Toucher).Touch(buffers)
}

func TestOnlyNewPagesAreTouchedInEveryLayer(t *testing.T) {
	var sizes []int
	d := touching{must(cpu.New("go", 2))(t), &sizes}
	pass := must(execute.Compile(openModel(t, "gqa"), d, execute.Options{}))(t).Cut(whole)
	r := must(pass.NewRunner(t.Context(), d, roomy.shape, placement(cachePages, false)))(t)
	defer func() { check(t, r.Close()) }()
	weights, layers := loadWeights(t, pass, d), pass.State().Layers
	// The sequence has a third page, which it never reaches.
	for _, c := range []struct{ position, fresh int }{{0, 2}, {1, 0}, {16, 3}, {17, 0}, {0, 0}} {
		sizes = nil
		span := device.Span{Count: 1, Position: c.position, Length: c.position + 1, Pages: []int32{1, 4, 9}}
		must(r.Run(&execute.Wave{Tokens: []int32{1}, Spans: []device.Span{span}}, weights))(t)
		var want []int
		if c.fresh > 0 {
			want = slices.Repeat([]int{c.fresh * layers[0].EntryBytes}, len(layers))
		}
		if !slices.Equal(sizes, want) {
			t.Errorf("position %d touched %v bytes, want %v", c.position, sizes, want)
		}
	}
}
