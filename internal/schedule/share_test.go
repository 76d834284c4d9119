package schedule

import (
	"testing"

	"github.com/sluice/sluice/internal/device"
)

// cost runs some rows, and returns the passes and the tokens that they took.
func cost(t *testing.T, l Limits, rows []*row) (passes, tokens int) {
	m := newMachine(t, l, rows)
	m.each = func(w *device.Wave) {
		passes++
		tokens += len(w.Tokens)
	}
	m.run()
	return passes, tokens
}

// eachLayout gives f some limits without the pools that a layout lacks.
func eachLayout(t *testing.T, all Limits, f func(t *testing.T, l Limits)) {
	for _, layout := range layouts {
		l := all
		if !layout.windows {
			l.Window, l.WindowPages = 0, 0
		}
		if !layout.slots {
			l.Slots = 0
		}
		t.Run(layout.name, func(t *testing.T) { f(t, l) })
	}
}

// The pools are about as tight as a planner makes them, so whatever is not protected is soon reused.
func TestAPrefixIsComputedOnceOnEveryPool(t *testing.T) {
	const rows, prefix, own = 120, 160, 100
	for _, c := range []struct {
		name             string
		prefixes, output int
		limits           Limits
		extraPasses      int
	}{
		{"one token each", 1, 1, Limits{Tokens: 512, Sequences: 64, Pages: 60, WindowPages: 48, Slots: 8}, 1},
		{"generating", 1, 12, Limits{Tokens: 256, Sequences: 64, Pages: 300, WindowPages: 170, Slots: 36}, 1},
		{"one row at a time", 1, 2, Limits{Tokens: 64, Sequences: 1, Pages: 20, WindowPages: 12, Slots: 2}, 4},
		{"three in turn", 3, 12, Limits{Tokens: 256, Sequences: 64, Pages: 330, WindowPages: 200, Slots: 48}, 2},
	} {
		c.limits.Chunk, c.limits.Window, c.limits.Share = 64, 40, true
		job := func() (job []*row) {
			for i := range rows {
				job = append(job, newRow("", c.output, count(1000*(1+i%c.prefixes), prefix), count(i, own)))
			}
			return job
		}
		t.Run(c.name, func(t *testing.T) {
			fewest := 0
			eachLayout(t, c.limits, func(t *testing.T, l Limits) {
				passes, tokens := cost(t, l, job())
				if fewest == 0 {
					fewest = passes
				}
				times := c.prefixes
				if l.Sequences == 1 { // Nothing shows where the first row parts from the second, until that comes.
					times = 2
				}
				if most := times*prefix + rows*(own+c.output-1); tokens > most || passes > fewest+c.extraPasses {
					t.Errorf("%d tokens in %d passes, want %d in %d", tokens, passes, most, fewest+c.extraPasses)
				}
			})
		})
	}
}

func TestAPromptIsComputedOnceForAllItsLabels(t *testing.T) {
	const rows, prefix, own, forks = 50, 64, 70, 9
	all := Limits{
		Tokens: 256, Sequences: 64, Chunk: 64, Pages: 400, Window: 20, WindowPages: 200, Slots: 70, Share: true,
	}
	fewest := 0
	eachLayout(t, all, func(t *testing.T, l Limits) {
		var job []*row
		for i := range rows {
			// Each label has three tokens, so its forks are one and two tokens deep.
			back := func(appended int) int { return appended % 2 }
			r := newRow("", 3, count(1000, prefix), count(i, own))
			r.stops, r.back, r.warns = forks, back, true
			job = append(job, r)
		}
		passes, tokens := cost(t, l, job)
		if fewest == 0 {
			fewest = passes
		}
		if want := prefix + rows*(own+forks-1); tokens != want || passes > fewest+1 {
			t.Errorf("%d tokens in %d passes, want %d in %d", tokens, passes, want, fewest+1)
		}
	})
}

// However rows are alike, waiting for snapshots must not cost more passes than it saves.
func TestSnapshotsNeverCostManyPasses(t *testing.T) {
	for name, prompt := range map[string]func(i int) []int32{
		"each goes on from the last": func(i int) []int32 { return count(0, 20+16*(i%40)) },
		"short documents, long questions": func(i int) []int32 {
			return append(count(1000*(i/5), 32), count(100*i, 200)...)
		},
		"long documents, short questions": func(i int) []int32 {
			return append(count(1000*(i/5), 200), count(100*i, 32)...)
		},
		"pairs": func(i int) []int32 { return append(count(1000*(i/2), 16), count(100*i, 200)...) },
	} {
		job := func() (job []*row) {
			for i := range 200 {
				job = append(job, newRow("", 1, prompt(i)))
			}
			return job
		}
		for _, slots := range []int{8, 100} {
			l := Limits{Tokens: 1024, Sequences: 100, Chunk: 256, Pages: 1000, Slots: slots}
			plainPasses, plainTokens := cost(t, l, job())
			l.Share = true
			passes, tokens := cost(t, l, job())
			// The last wave that is charged may overdraw the credit.
			if passes > plainPasses+startingCredit+1+passes/creditPart || tokens >= plainTokens {
				t.Errorf("%s, with %d slots: %d tokens in %d passes, and without sharing %d in %d",
					name, slots, tokens, passes, plainTokens, plainPasses)
			}
		}
	}
}

func TestALongPromptGivesItsWindowPagesBack(t *testing.T) {
	const length = 4096
	l := Limits{Tokens: 128, Sequences: 4, Chunk: 32, Pages: pagesFor(length), Window: 64, Share: true}
	l.WindowPages = l.windowPages(l.Tokens)
	rows := []*row{newRow("", 1, count(0, length)), newRow("", 1, count(1, length))}
	if passes, _ := cost(t, l, rows); passes != 2*length/l.Tokens {
		t.Errorf("%d passes, with %d window pages", passes, l.WindowPages)
	}
}
