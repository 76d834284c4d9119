package execute_test

import (
	"fmt"
	"runtime"
	"slices"
	"testing"

	"github.com/sluice/sluice/execute"
	"github.com/sluice/sluice/internal/device"
)

// stateful compiles a step of the tiny model's weights, which returns the given expression of q, k and decay.
func stateful(t *testing.T, o execute.Options, body string) *execute.Lane {
	o.Step = &execute.Step{Name: "stateful.star", Source: []byte(`
def step(config, tokens):
    table = weight("model.embed_tokens.weight", 523, 72)
    x = embed(tokens, table)
    q = linear(x, weight("model.layers.0.self_attn.q_proj.weight", 72, 72))
    k, decay = columns(q, 0, 24), columns(q, 0, 6)
    ` + body + `
    return {"logits": linear(x, table), "hidden": x}`)}
	o.Context = 64
	return compile(t, "gqa", o)
}

// The first cache is read again after two others, of which one has a window of over half the context.
const everyPool = `first = attention(q, k, k, 12, window = 9)
    x = attention(attention(first, k, k, 12, window = 20), k, k, 12, window = 33)
    x = recurrence(k, k, shared_attention(x, first), decay, decay, 12)
    x = recurrence(k, k, x, decay, decay, 12)`

func TestALaneDeclaresItsState(t *testing.T) {
	const page, slot = 2 * execute.PageTokens * (12 + 16) * 2, 6 * 12 * 16 * 4
	window, full := execute.Layer{Pool: execute.WindowPages, EntryBytes: page}, execute.Layer{EntryBytes: page}
	recurrent := execute.Layer{Pool: execute.StateSlots, EntryBytes: slot}
	got := stateful(t, execute.Options{}, everyPool).State()
	if want := []execute.Layer{window, window, full, recurrent, recurrent}; !slices.Equal(got.Layers, want) ||
		got.Window != 20 || got.AtOnce != 2 {
		t.Errorf("the layout is %+v", got)
	}
	if held := got.Held(64, 1); held != (execute.Entries{4, 3, 1}) || got.RowBytes(64) != (4+2*3)*page+2*slot {
		t.Errorf("a row holds %v, in %d bytes", held, got.RowBytes(64))
	}
	whole := stateful(t, execute.Options{Head: execute.Hidden, Pooling: execute.Mean}, everyPool).State()
	if want := []execute.Layer{full, full, recurrent}; !slices.Equal(whole.Layers, want) || whole.Window != 0 {
		t.Errorf("with rows taken whole, the layout is %+v", whole)
	}
}

func TestAWaveMustHaveTheStateThatItsLaneNeeds(t *testing.T) {
	d, pass := newDevice(t, 1), stateful(t, execute.Options{}, everyPool).Cut(whole)
	_, err := pass.NewRunner(t.Context(), d, roomy.shape, execute.Placement{Pages: 8})
	mentions(t, fmt.Sprint(err), "needs StateSlots")
	r := must(pass.NewRunner(t.Context(), d, roomy.shape, placement(8, false)))(t)
	defer func() { check(t, r.Close()) }()
	weights := loadWeights(t, pass, d)
	// The second sequence has passed its first window page.
	good := func() *execute.Wave {
		return &execute.Wave{
			Tokens: []int32{1, 2},
			Spans: []execute.Span{
				{Row: 0, Count: 1, Pages: []int32{0}, WindowPages: []int32{0}},
				{Row: 1, Count: 1, Position: 35, Pages: []int32{1, 2, 3}, WindowPages: []int32{-1, 1, 2}},
			},
			Samples: make([]execute.Sample, 2),
			Runs: []execute.SequenceRun{
				{Rows: [2]device.Range{1: {Row: 0, Count: 1}}, From: execute.NoSlot, To: 0},
				{Position: 35, Rows: [2]device.Range{1: {Row: 1, Count: 1}}, From: 1, To: 2},
			},
		}
	}
	for want, spoil := range map[string]func(*execute.Wave){
		"has 0 window pages":         func(w *execute.Wave) { w.Spans[0].WindowPages = nil },
		"has window page -1":         func(w *execute.Wave) { w.Spans[1].Position = 34 },
		"has 8 window pages":         func(w *execute.Wave) { w.Spans[1].WindowPages[2] = 8 },
		"a run for each sequence":    func(w *execute.Wave) { w.Runs = nil },
		"must be some of its 2":      func(w *execute.Wave) { w.Runs[1].Rows[1].Row = 2 },
		"and there are 10":           func(w *execute.Wave) { w.Runs[1].From = stateSlots },
		"only position 0 has NoSlot": func(w *execute.Wave) { w.Runs[1].From = execute.NoSlot },
		"which another run uses":     func(w *execute.Wave) { w.Runs[0].To = 1 },
	} {
		wave := good()
		spoil(wave)
		_, err := r.Run(wave, weights)
		mentions(t, fmt.Sprint(err), want)
	}
	must(r.Run(good(), weights))(t)
}

func TestNeedsBoundsTheHeap(t *testing.T) {
	heap := func() int {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int(stats.HeapAlloc)
	}
	const layers = `for i in range(%d):
        x = recurrence(k, k, attention(x, k, k, 12, window = 9), decay, decay, 12)
        x = x + linear(silu(x), weight("model.layers.0.self_attn.o_proj.weight", 72, 72))`
	d := newDevice(t, 1)
	// unplanned is the heap that a pass takes beyond its needs. Some of that is the same for any pass.
	unplanned := func(count, recorded int) int {
		before := heap()
		pass := stateful(t, execute.Options{}, fmt.Sprintf(layers, count)).Cut(whole)
		shape := execute.Shape{Tokens: 1, Sequences: 1, Chunk: 1, Recorded: recorded}
		r := must(pass.NewRunner(t.Context(), d, shape, placement(1, true)))(t)
		weights := loadWeights(t, pass, d)
		wave := &execute.Wave{
			Tokens: []int32{1}, Samples: make([]execute.Sample, 1),
			Spans: []execute.Span{{Count: 1, Pages: []int32{0}, WindowPages: []int32{0}}},
			Runs:  []execute.SequenceRun{{Rows: [2]device.Range{{Count: 1}}, From: execute.NoSlot}},
		}
		for range 3 {
			must(r.Run(wave, weights))(t)
		}
		defer func() { check(t, r.Close()) }()
		if counts, _ := r.Captured(); (counts.Replays > 0) != (recorded > 0) {
			t.Errorf("with room for %d operations: %+v", recorded, counts)
		}
		return heap() - before - pass.Needs(shape).Heap
	}
	small, large, recorded := unplanned(50, 0), unplanned(200, 0), unplanned(200, 1210)
	if large > small || recorded > large {
		t.Errorf("a small pass takes %d bytes more than it needs, a large one %d, and with recordings %d",
			small, large, recorded)
	}
}
