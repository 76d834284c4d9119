package schedule

import (
	"fmt"
	"slices"
	"testing"

	"github.com/sluice/sluice/internal/device"
)

// scoreOf stands for a log-probability. Like that, it depends on its token and on every token before it.
func scoreOf(text []int32) float32 { return float32(cellOf(text) % (1 << 24)) }

// textOf is all the tokens of a sequence that scores itself.
func textOf(q *Sequence[*row]) []int32 { return slices.Concat(q.Tokens[:1], q.Targets) }

// score gives a wave's samples their log-probabilities, and checks those that sequences have skipped.
// It returns how many those are.
func (m *machine) score(w *device.Wave, sampled []*Sequence[*row]) (skipped int) {
	choices := make([]device.Choice, len(sampled))
	for i, q := range sampled {
		if q.Value.scores {
			choices[i].Logprob = scoreOf(textOf(q)[:w.Samples[i].Position+1])
		}
	}
	m.Record(choices)
	for i, q := range sampled {
		r := q.Value
		for r.scores && r.sampled+1 < w.Samples[i].Position {
			r.sampled++
			skipped++
			if got, ok := m.Skipped(q, r.sampled); !ok || got != scoreOf(textOf(q)[:r.sampled+1]) {
				m.t.Fatalf("target %d was not sampled, and its score is %v (%v)", r.sampled, got, ok)
			}
		}
		if r.scores {
			r.sampled = max(r.sampled, w.Samples[i].Position)
		}
	}
	return skipped
}

func TestScoredRowsGetEveryScoreOnEveryPool(t *testing.T) {
	skipped := make([]int, len(layouts))
	for seed := range uint64(200) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			l, rows := randomJob(seed)
			l.Share = true
			for i, r := range rows {
				if count := len(r.prompt) - 1; i%4 > 0 && count > 0 {
					*r = row{prompt: r.prompt, scores: true, stops: count}
				}
			}
			m := newMachine(t, l, rows)
			m.run()
			skipped[seed%uint64(len(layouts))] += m.skipped
		})
	}
	for i, count := range skipped {
		if count < 1000 {
			t.Errorf("only %d scores were shared, on %s", count, layouts[i].name)
		}
	}
}
