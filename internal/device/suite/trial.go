package suite

import (
	"bytes"
	"fmt"
	"slices"

	"github.com/sluice/sluice/internal/device"
)

// A way is one of the ways in which a trial's tokens go through the device.
type way int

const (
	// together is one wave of whole sequences.
	together way = iota
	// apart is small waves of short chunks and single tokens, each in its own bucket. An
	// ordered operation gets only single tokens.
	apart
	// replayed is other such waves through one recording, with tokens that it does not cover.
	replayed
)

func (w way) String() string { return [...]string{"in one wave", "in small waves", "replayed"}[w] }

const (
	chunk      = 128 // A span has at most this many tokens.
	smallWave  = 70
	bystanders = 3 // A replayed wave has this many tokens that are not sampled.
)

type token struct{ sequence, position int }

// A trial is operations that give each token of some sequences a result. That must be
// right, and have the same bits in every way.
type trial struct {
	lengths []int   // The sequences have these lengths.
	tokens  []token // The tokens are in the order of the sheets' rows.
	whole   bool    // A sequence must be in one wave.
	ordered bool    // Its waves have runs.
	// Unless window is 0, its spans have WindowPages for a window of that length. With
	// onlyWindow, their Pages are of no use.
	window     int
	onlyWindow bool
	samples    []device.Sample
	in, out    []sheet
	inPlace    bool // The first output is the first input.
	// ops leaves Rows and Covers unset. It may cut its work differently for each way.
	ops    func(w way, in, out []device.Tensor) []device.Op
	verify func(id int, out [][]byte)
}

func newTrial(lengths ...int) *trial {
	t := &trial{lengths: lengths}
	for sequence, length := range lengths {
		for position := range length {
			t.tokens = append(t.tokens, token{sequence, position})
		}
	}
	t.samples = make([]device.Sample, len(t.tokens))
	return t
}

// alone makes op the whole of a trial.
func (t *trial) alone(op device.Op) *trial {
	t.ops = func(_ way, in, out []device.Tensor) []device.Op { return []device.Op{withTensors(op, in, out[0])} }
	return t
}

func withTensors(op device.Op, in []device.Tensor, out device.Tensor) device.Op {
	op.Out = out
	for i, tensor := range in {
		*op.Inputs()[i] = tensor
	}
	return op
}

// expect gives a trial one tensor as its output. want may return nil, to pass over a token.
func (t *trial) expect(o device.Operand, width int, tolerance float64, want func(id int) []float64) {
	out := blank(o, width)
	t.out = []sheet{out}
	t.verify = func(id int, rows [][]byte) {
		got := out.values(rows[0])
		what := fmt.Sprintf("%s of token %v", o, t.tokens[id])
		compare(what, got, want(id), tolerance, o)
		compare("the padding after the "+what, got[width:], make([]float64, len(got)-width), 0, o)
	}
}

// second is where a sequence's second text begins, if it has one.
func (t *trial) second(sequence int) int { return sequence % 2 * t.lengths[sequence] / 3 }

// take returns each token's row of each output.
func (r *rig) take(t *trial, w way) [][][]byte {
	waves, ids := r.waves(t, w)
	most := 0
	for _, wave := range waves {
		most = max(most, len(wave.Tokens)+int(w))
	}
	place := func(sheets []sheet) []device.Tensor {
		return each(len(sheets), func(i int) device.Tensor {
			s := sheets[i]
			s.rows = nil
			return r.tensor(s, most)
		})
	}
	in, out := place(t.in), place(t.out)
	if t.inPlace && w != together {
		out[0] = in[0]
	}
	ops := t.ops(w, in, out)
	results := make([][][]byte, len(t.tokens))
	product := ops[0].Kind.Operation().Weights
	var recording device.Recording
	for n, wave := range waves {
		r.dispatch.SetWave(wave)
		for i := range ops {
			if op := &ops[i]; w != replayed {
				op.Rows = r.device.Traits().Bucket(len(wave.Tokens), most)
				op.Covers = device.TokenRows
			} else if n == 0 {
				op.Rows = most
				op.Covers = device.SampleRows
				if t.ordered {
					op.Covers = device.TokenRows
				}
			}
		}
		if w == replayed && n == 0 {
			recording = r.record(ops)
		}
		for i := range out {
			r.dispatch.Upload(out[i].Buffer, poison(out[i].Size))
		}
		for i, s := range t.in {
			rows := each(len(ids[n]), func(row int) []byte { return s.rows[ids[n][row]] })
			r.dispatch.Upload(in[i].Buffer, s.image(most, rows))
		}
		r.guardSlots(ops[0].State, wave, func() {
			if w == replayed {
				r.dispatch.Replay(recording)
			} else {
				r.launch(ops...)
			}
		})
		rows := each(len(out), func(i int) [][]byte { return r.results(t.out[i], out[i].Buffer, len(ids[n]), product) })
		for row, id := range ids[n] {
			result := each(len(rows), func(i int) []byte { return rows[i][row] })
			if twin := results[id]; twin != nil && !slices.EqualFunc(result, twin, bytes.Equal) {
				fail("token %v has other bits in a second run from the same slot", t.tokens[id])
			}
			results[id] = result
		}
	}
	return results
}

// guardSlots fails if compute changes a slot in which none of the wave's runs leaves its state.
func (r *rig) guardSlots(state device.State, wave *device.Wave, compute func()) {
	if state.Size == 0 {
		compute()
		return
	}
	before := r.download(state.Buffer)
	compute()
	after := r.download(state.Buffer)
	size := 4 * state.SlotValues()
	for _, run := range wave.Runs {
		copy(before[int(run.To)*size:][:size], after[int(run.To)*size:])
	}
	if !bytes.Equal(before, after) {
		fail("a slot was changed in which no run leaves its state")
	}
}

func (r *rig) try(t *trial) {
	first := r.take(t, together)
	for id, out := range first {
		t.verify(id, out)
	}
	for _, w := range []way{apart, replayed} {
		for id, out := range r.take(t, w) {
			if !slices.EqualFunc(out, first[id], bytes.Equal) {
				t.verify(id, out)
				fail("token %v has other bits %s than %s", t.tokens[id], w, together)
			}
		}
	}
}
