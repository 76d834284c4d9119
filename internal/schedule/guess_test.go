package schedule

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/device"
)

// An oracle is right with the chance that it states.
type oracle struct {
	chance float64
	random *rand.Rand
}

func newOracle(chance float64) *oracle { return &oracle{chance, rand.New(rand.NewPCG(1, 2))} }

func (o *oracle) Guess(q *Sequence[*row]) (token int32, chance float64) {
	switch {
	case q.Value.back != nil:
		return 0, 0
	case o.random.Float64() < o.chance:
		return next(q.Tokens), o.chance
	}
	return 1 - next(q.Tokens), o.chance
}

// SampleAfter numbers a sequence's guesses in their samples' seeds.
func (o *oracle) SampleAfter(q *Sequence[*row]) (device.Sample, bool) {
	if o.chance < 1 && o.random.IntN(20) == 0 {
		return device.Sample{}, false
	}
	q.Value.guesses = append(q.Value.guesses, q.Tokens[len(q.Tokens)-1])
	return device.Sample{Row: q.Sample.Row, Seed: uint64(len(q.Value.guesses))}, true
}

func TestRandomJobsKeepTheRulesWithGuesses(t *testing.T) {
	type total struct{ guessed, accepted, shared, preempted int64 }
	totals := make([]total, len(layouts))
	for seed := range uint64(400) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			l, rows := randomJob(seed)
			l.Supply.FreeTokens = 2 << (seed % 11)
			m := newMachine(t, l, rows)
			m.Guesser = newOracle([]float64{0.3, 0.8, 0.95}[seed%3])
			m.each = func(w *device.Wave) {
				for _, s := range w.Spans {
					if q := m.owner(s); q.MaxNew > 0 && s.Position+s.Count >= q.prompt+q.MaxNew {
						t.Fatalf("span %+v goes past what its row may generate", s)
					}
				}
			}
			m.run()
			all := &totals[seed%uint64(len(layouts))]
			all.guessed += m.Guessed
			all.accepted += m.accepted
			if m.accepted > 0 {
				all.shared += m.Shared
				all.preempted += m.Preempted
			}
		})
	}
	for i, all := range totals {
		if all.accepted < 500 || all.guessed-all.accepted < 500 || all.shared < 500 || all.preempted < 5 {
			t.Errorf("the jobs hardly tested guesses, on %s: %+v", layouts[i].name, all)
		}
	}
}

func TestRightGuessesSavePassesOnEveryPool(t *testing.T) {
	all := Limits{Tokens: 32, Sequences: 32, Chunk: 8, Pages: 20, Window: 20, WindowPages: 20, Slots: 4}
	all.Supply.FreeTokens = 20
	eachLayout(t, all, func(t *testing.T, l Limits) {
		m := newMachine(t, l, []*row{newRow("a", 41, count(0, 10)), newRow("b", 41, count(50, 10))})
		m.Guesser = newOracle(1)
		passes, tokens := 0, 0
		m.each = func(w *device.Wave) {
			passes++
			tokens += len(w.Tokens)
		}
		m.run()
		// A recurrence's guesses are charged for the tokens that they risk.
		if most := 5 + min(l.Slots, 1); passes > most || tokens != 100 {
			t.Errorf("%d tokens in %d passes, want 100 in at most %d", tokens, passes, most)
		}
	})
}

// elapse runs a job on a device that takes a millisecond for each token, and whose weights take some time to come.
func elapse(t *testing.T, supply Supply, rows int, coming func(tokens int) int, guesser *oracle) (total float64) {
	var job []*row
	for i := range 4 * rows {
		job = append(job, newRow("", 60, count(i, 4)))
	}
	m := newMachine(t, Limits{Tokens: 512, Sequences: 512, Chunk: 64, Pages: 4 * rows, Supply: supply}, job)
	if guesser != nil {
		m.Guesser = guesser
	}
	m.each = func(w *device.Wave) {
		busy, waited := supply.FreeTokens+len(w.Tokens), coming(len(w.Tokens))
		if supply.Overlaps {
			waited = max(0, waited-busy)
		}
		m.Observe(time.Duration(busy+waited)*time.Millisecond, time.Duration(waited)*time.Millisecond)
		total += float64(busy + waited)
	}
	m.run()
	return total
}

func TestGuessesTakeOnlyTheTimeThatWouldBeWasted(t *testing.T) {
	fixed := func(tokens int) func(int) int { return func(int) int { return tokens } }
	// Each token takes a further expert, until a pass has all fifty.
	experts := func(tokens int) int { return 20 * min(tokens, 50) }
	overlapped := Supply{FreeTokens: 8, Overlaps: true}
	for _, c := range []struct {
		name    string
		supply  Supply
		rows    int
		coming  func(int) int
		chance  float64
		speedUp float64
	}{
		{"good guesses, a slow disk", overlapped, 16, fixed(300), 0.7, 2.2},
		{"good guesses, one slot", Supply{FreeTokens: 8}, 16, fixed(300), 0.7, 1.8},
		{"good guesses, one row", overlapped, 1, fixed(0), 0.7, 1.6},
		{"poor guesses, a slow disk", overlapped, 16, fixed(300), 0.1, 1.03},
		{"useless guesses, a slow disk", overlapped, 16, fixed(300), 0.001, 0.99},
		{"poor guesses, one slot", Supply{FreeTokens: 8}, 16, fixed(40), 0.15, 0.99},
		{"poor guesses, one row", overlapped, 1, fixed(0), 0.05, 0.99},
		{"compute is the limit", overlapped, 32, fixed(20), 0.5, 0.99},
		{"guesses bring in experts", Supply{FreeTokens: 8, Overlaps: true, Routed: 0.02}, 2, experts, 0.5, 0.99},
	} {
		plain := elapse(t, c.supply, c.rows, c.coming, nil)
		if got := plain / elapse(t, c.supply, c.rows, c.coming, newOracle(c.chance)); got < c.speedUp {
			t.Errorf("%s: guessing is %.3f times as fast, want at least %v", c.name, got, c.speedUp)
		}
	}
}
