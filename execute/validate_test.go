package execute_test

import (
	"testing"

	"github.com/sluice/sluice/capture"
	"github.com/sluice/sluice/execute"
	"github.com/sluice/sluice/internal/device/sim"
)

// twoTokens is the second case of gqa's expected.json.
func twoTokens() *execute.Wave {
	return &execute.Wave{
		Tokens: []int32{0, 522},
		Spans: []execute.Span{
			{Row: 0, Count: 1, Position: 1, Length: 2, Pages: []int32{0}},
			{Row: 1, Count: 1, Position: 0, Length: 2, Pages: []int32{0}},
		},
		Samples: []execute.Sample{{}},
	}
}

func refused(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil {
		t.Fatalf("got no error, want one with %q", want)
	}
	mentions(t, err.Error(), want)
}

func TestAMalformedWaveIsRefusedAndChangesNothing(t *testing.T) {
	j := newJob(t, openModel(t, "gqa"), fastest, execute.Options{Precision: execute.Float32}, roomy)
	for want, spoil := range map[string]func(*execute.Wave){
		"its spans have 1 tokens":   func(w *execute.Wave) { w.Spans = w.Spans[:1] },
		"2 tokens and 3 samples":    func(w *execute.Wave) { w.Samples = make([]execute.Sample, 3) },
		"begins at row 0":           func(w *execute.Wave) { w.Spans[1].Row = 0 },
		"Chunk allows 1 to 32":      func(w *execute.Wave) { w.Spans[1].Count = 33 },
		"tokens that do not":        func(w *execute.Wave) { w.Spans[0].Count = 2 },
		"outside the context":       func(w *execute.Wave) { w.Spans[0].Position = 512 },
		"its sequence needs 2":      func(w *execute.Wave) { w.Spans[0].Position = execute.PageTokens },
		"the KV cache has 64 pages": func(w *execute.Wave) { w.Spans[0].Pages[0] = cachePages },
		"has 1 probes":              func(w *execute.Wave) { w.Samples[0].Probes = []int32{7} },
		"needs 523 candidates": func(w *execute.Wave) {
			w.Samples[0].Sampling = execute.Sampling{Temperature: 1, TopP: 0.5}
		},
	} {
		wave := twoTokens()
		spoil(wave)
		_, err := j.Run(wave, j.weights)
		refused(t, err, want)
	}
	got := must(j.Run(twoTokens(), j.weights))(t)[0].Token
	if want := expected(t, "gqa")[1].Output[0]; got != want {
		t.Errorf("after the refusals: got token %d, want %d", got, want)
	}
}

func TestADiscreteDeviceLimitsAdjustments(t *testing.T) {
	d := sim.New(t, sim.Config{})
	pass := must(execute.Compile(openModel(t, "gqa"), d, execute.Options{}))(t).Cut(whole)
	r := must(pass.NewRunner(t.Context(), d, roomy.shape, execute.Placement{Pages: 1}))(t)
	wave := twoTokens()
	wave.Samples[0].Adjustments = []execute.Adjustment{{Penalty: 1}}
	_, err := r.Run(wave, &weights{})
	refused(t, err, "has 1 adjustments")
	check(t, r.Close())
}

func TestNewRunnerRefusesWhatCannotWork(t *testing.T) {
	pass := compile(t, "gqa", execute.Options{}).Cut(whole)
	_, err := pass.NewRunner(t.Context(), sim.New(t, sim.Config{}), roomy.shape, placement(1, true))
	refused(t, err, "compiled for another device")
	_, err = pass.NewRunner(t.Context(), newDevice(t, 1), execute.Shape{Sequences: 1, Chunk: 1}, placement(1, true))
	refused(t, err, "at least one token")
	_, err = pass.NewRunner(t.Context(), newDevice(t, 1), roomy.shape, placement(-1, true))
	refused(t, err, "-1 pages")
}

func TestACacheServesOneRunner(t *testing.T) {
	c := openModel(t, "gqa")
	first := newJob(t, c, fastest, execute.Options{}, roomy)
	second := newJob(t, c, fastest, execute.Options{}, roomy)
	for range 2 {
		must(first.Run(twoTokens(), first.weights))(t)
		must(second.Run(twoTokens(), second.weights))(t)
	}
	off := capture.NewCache(0)
	check(t, first.UseCache(off))
	refused(t, second.UseCache(off), "serves one runner")
	refused(t, second.UseCache(nil), "is nil")
	for j, want := range map[*job]int64{first: 0, second: 2} {
		must(j.Run(twoTokens(), j.weights))(t)
		if counts, _ := j.Captured(); counts.Replays != want {
			t.Errorf("got %d replays, want %d", counts.Replays, want)
		}
	}
}
