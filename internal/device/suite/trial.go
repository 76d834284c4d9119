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
	// apart is small waves of short chunks and single tokens, each in its own bucket.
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
	samples []device.Sample
	in, out []sheet
	inPlace bool // The first output is the first input.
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

// pages is the size of a cache that holds every sequence, and the bystanders.
func (t *trial) pages() int {
	return len(t.lengths) + len(t.tokens)/device.PageTokens + 1
}

// A part is count consecutive tokens of a sequence, from the one with the given id.
type part struct{ id, count int }

// schedule divides the tokens into waves.
func (r *rig) schedule(t *trial, w way) (waves [][]part) {
	var left []part
	for id := 0; id < len(t.tokens); id += left[len(left)-1].count {
		left = append(left, part{id, t.lengths[len(left)]})
	}
	if w == together {
		return [][]part{left}
	}
	for len(left) > 0 {
		r.Shuffle(len(left), func(i, j int) { left[i], left[j] = left[j], left[i] })
		var wave []part
		for i, room := 0, smallWave; i < len(left) && room > 0; i++ {
			count := min([]int{1, 1, 1 + r.IntN(8), 1 + r.IntN(smallWave)}[r.IntN(4)], left[i].count, room)
			if t.whole {
				count = left[i].count
			} else if len(waves) == 0 {
				count, room = 1, 1 // a product of one row is a case of its own
			}
			wave = append(wave, part{left[i].id, count})
			room -= count
			left[i] = part{left[i].id + count, left[i].count - count}
		}
		waves = append(waves, wave)
		left = slices.DeleteFunc(left, func(p part) bool { return p.count == 0 })
	}
	return waves
}

// waves returns the waves of a way, and the id of each of their sampled tokens.
func (r *rig) waves(t *trial, w way) (waves []*device.Wave, ids [][]int) {
	free := r.Perm(t.pages())
	take := func(tokens int) []int32 {
		return each((tokens+device.PageTokens-1)/device.PageTokens, func(int) (page int32) {
			page = int32(free[0])
			free = free[1:]
			return page
		})
	}
	pages := each(len(t.lengths), func(s int) []int32 { return take(t.lengths[s]) })
	spare := take(bystanders)
	longest := [...]int{together: chunk, apart: 32, replayed: 21}[w]
	for _, parts := range r.schedule(t, w) {
		wave, list := &device.Wave{}, []int(nil)
		for _, p := range parts {
			for done := 0; done < p.count; done += longest {
				at := t.tokens[p.id+done]
				wave.Spans = append(wave.Spans, device.Span{
					Row: len(list) + done, Count: min(longest, p.count-done), Position: at.position,
					Pages: pages[at.sequence], Length: t.lengths[at.sequence], Second: t.second(at.sequence),
				})
			}
			list = append(list, each(p.count, func(i int) int { return p.id + i })...)
			wave.Samples = append(wave.Samples, t.samples[p.id:][:p.count]...)
		}
		wave.Tokens = make([]int32, len(list))
		if w == replayed {
			span := device.Span{Row: len(list), Count: bystanders, Pages: spare, Length: bystanders}
			wave.Spans = append(wave.Spans, span)
			wave.Tokens = make([]int32, len(list)+bystanders)
		}
		waves = append(waves, wave)
		ids = append(ids, list)
	}
	return waves, ids
}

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
	product := ops[0].Kind == device.Linear || ops[0].Kind == device.Gated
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
		if w == replayed {
			r.dispatch.Replay(recording)
		} else {
			r.launch(ops...)
		}
		for i, s := range t.out {
			for row, result := range r.results(s, out[i].Buffer, len(ids[n]), product) {
				results[ids[n][row]] = append(results[ids[n][row]], result)
			}
		}
	}
	return results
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
