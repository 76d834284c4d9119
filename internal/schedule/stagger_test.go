package schedule

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/sluice/sluice/internal/device"
)

// staggerRun returns the waves and the preemptions of some rows of 32 tokens, whose outputs have the given lengths.
func staggerRun(t *testing.T, stagger bool, count, maxNew int, length func() int) (waves int, preempted int64) {
	rows := make([]*row, count)
	for i := range rows {
		rows[i] = &row{name: fmt.Sprint(i), prompt: make([]int32, 32), maxNew: maxNew, stops: length()}
	}
	m := newMachine(t, Limits{Tokens: 64, Sequences: 64, Chunk: 32, Pages: 100, Stagger: stagger}, rows)
	m.each = func(*device.Wave) { waves++ }
	m.run()
	return waves, m.Preempted
}

func TestStaggeredRowsNeedPagesOnlyForTheirMeanLength(t *testing.T) {
	const count, output = 200, 128
	full := func() int { return output }
	together, _ := staggerRun(t, false, count, output, full)
	staggered, preempted := staggerRun(t, true, count, output, full)
	// A row has 10 pages at its end, and 6.5 on average. The first and the last rows leave some unused.
	least := count * output * 65 / 10 / 100
	if together < count*output*10/100 || staggered > least*105/100+2*output || preempted > 0 {
		t.Errorf("%d waves became %d, with %d preemptions, and the least is %d", together, staggered, preempted, least)
	}
}

func TestStaggeringFollowsRowsThatEndByThemselves(t *testing.T) {
	for name, length := range map[string]func(r *rand.Rand, i int) int{
		"short":     func(r *rand.Rand, _ int) int { return 10 + r.IntN(10) },
		"various":   func(r *rand.Rand, _ int) int { return min(128, 1+int(40*r.ExpFloat64())) },
		"shrinking": func(_ *rand.Rand, i int) int { return 128 - 120*min(i/50, 1) },
		"growing":   func(_ *rand.Rand, i int) int { return 8 + 120*min(i/150, 1) },
	} {
		run := func(stagger bool) (int, int64) {
			r, i := rand.New(rand.NewPCG(1, 2)), 0
			return staggerRun(t, stagger, 200, 128, func() int {
				i++
				return length(r, i)
			})
		}
		together, before := run(false)
		staggered, after := run(true)
		// At worst the rows build up to their pace once, and too few come after that to gain from it.
		if staggered > together+128/2 || name == "various" && staggered > together*9/10 {
			t.Errorf("%s: %d waves became %d, and %d preemptions %d", name, together, staggered, before, after)
		}
	}
}

func TestRowsThatAllFitAreNotStaggered(t *testing.T) {
	full := func() int { return 128 }
	together, _ := staggerRun(t, false, 10, 128, full)
	if staggered, _ := staggerRun(t, true, 10, 128, full); staggered != together {
		t.Errorf("%d waves became %d", together, staggered)
	}
}

func TestRandomJobsKeepTheRulesWhenStaggered(t *testing.T) {
	for seed := range uint64(100) {
		l, rows := randomJob(seed)
		l.Stagger = true
		l.Supply.FreeTokens = 64
		m := newMachine(t, l, rows)
		if seed%3 == 0 {
			m.Guesser = newOracle(0.8)
		}
		m.run()
	}
}
