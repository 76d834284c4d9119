package schedule

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/device"
)

// count returns n tokens from first on.
func count(first, n int) []int32 {
	tokens := make([]int32, n)
	for i := range tokens {
		tokens[i] = int32(first + i)
	}
	return tokens
}

func newRow(name string, output int, prompt ...[]int32) *row {
	return &row{name: name, prompt: slices.Concat(prompt...), maxNew: output, stops: output}
}

// describe writes "a5?" for a token that gives a sample, and "a0-4" for tokens that only fill the cache.
func (m *machine) describe(w *device.Wave) string {
	var spans []string
	for i, s := range w.Spans {
		end := fmt.Sprintf("-%d", s.Position+s.Count-1)
		if i < len(w.Samples) {
			end = "?"
		}
		spans = append(spans, fmt.Sprint(m.owner(s).Value.name, s.Position, end))
	}
	return strings.Join(spans, " ")
}

func TestWaves(t *testing.T) {
	stem := count(100, 40)
	for _, c := range []struct {
		name   string
		limits Limits
		rows   []*row
		waves  []string
		counts Counts
	}{{
		name:   "prompts fill the room that decoding leaves",
		limits: Limits{Tokens: 8, Sequences: 3, Chunk: 4, Pages: 8},
		rows:   []*row{newRow("a", 4, count(10, 3)), newRow("b", 2, count(20, 14)), newRow("c", 1, count(40, 2))},
		waves: []string{
			"a2? a0-1 b0-3 b4-4",
			"a3? b5-8 b9-11",
			"a4? b13? c1? b12-12 c0-0",
			"a5? b14?",
		},
	}, {
		name:   "the whole pages of a prefix are computed once, even within a wave",
		limits: Limits{Tokens: 64, Sequences: 2, Chunk: 64, Pages: 8, Share: true},
		rows: []*row{
			newRow("a", 1, stem, count(10, 2)), newRow("b", 1, stem, count(20, 3)), newRow("c", 1, stem[:20]),
		},
		waves: []string{
			"a41? b42? a0-40 b32-41",
			"c19? c16-18",
		},
		counts: Counts{Shared: 32 + 16},
	}, {
		name:   "a prompt that is all in the cache still computes its last page, for the logits",
		limits: Limits{Tokens: 64, Sequences: 2, Chunk: 64, Pages: 8, Share: true},
		rows:   []*row{newRow("a", 1, stem[:32]), newRow("b", 1, stem[:32])},
		waves:  []string{"a31? b31? a0-30 b16-30"},
		counts: Counts{Shared: 16},
	}, {
		name:   "a row waits until there are pages for its output",
		limits: Limits{Tokens: 32, Sequences: 2, Chunk: 32, Pages: 2},
		rows:   []*row{newRow("a", 3, count(10, 15)), newRow("b", 1, count(30, 4))},
		waves:  []string{"a14? a0-13", "a15?", "a16?", "b3? b0-2"},
	}} {
		t.Run(c.name, func(t *testing.T) {
			m := newMachine(t, c.limits, c.rows)
			var waves []string
			m.each = func(w *device.Wave) { waves = append(waves, m.describe(w)) }
			m.run()
			if !slices.Equal(waves, c.waves) || m.Counts != c.counts {
				t.Errorf("got %+v and\n%s\nwant %+v and\n%s",
					m.Counts, strings.Join(waves, "\n"), c.counts, strings.Join(c.waves, "\n"))
			}
		})
	}
}

func TestTheYoungestIsPreempted(t *testing.T) {
	// Short rows teach the scheduler to expect little, so it lets in two that outgrow the cache.
	var rows []*row
	for i := range 8 {
		rows = append(rows, newRow("short", 1, count(i, 1)))
	}
	rows = append(rows, newRow("a", 4, count(10, 14)), newRow("b", 4, count(30, 14)))
	m := newMachine(t, Limits{Tokens: 32, Sequences: 2, Chunk: 32, Pages: 2}, rows)
	var waves []string
	m.each = func(w *device.Wave) { waves = append(waves, m.describe(w)) }
	m.run()
	want := []string{"a13? b13? a0-12 b0-12", "a14? b14?", "a15? b15?", "a16?", "b16? b0-15"}
	if !slices.Equal(waves[4:], want) || m.Preempted != 1 {
		t.Errorf("%d preemptions in %q, want one in %q", m.Preempted, waves[4:], want)
	}
}

func TestWavesAreFullWhileRowsRemain(t *testing.T) {
	for _, c := range []struct {
		name           string
		shared, output int
	}{
		{"unshared", 0, 32},
		{"shared", 256, 1},
		{"a prefix longer than the idle reserve", 2 * idleReserve * device.PageTokens, 1},
	} {
		t.Run(c.name, func(t *testing.T) {
			var rows []*row
			own := 0
			for i := range 200 {
				rows = append(rows, newRow("", c.output, count(1000, c.shared), count(i, 16+i%97)))
				own += 16 + i%97 + c.output - 1
			}
			l := Limits{Tokens: 256, Sequences: 128, Chunk: 64, Pages: 2000, Share: true}
			m := newMachine(t, l, rows)
			computed := 0
			m.each = func(w *device.Wave) {
				computed += len(w.Tokens)
				if len(w.Tokens) < l.Tokens && len(m.pending)+len(m.waiting) > 0 {
					t.Fatalf("a wave of %d tokens with %d rows left", len(w.Tokens), len(m.pending)+len(m.waiting))
				}
			}
			m.run()
			if computed != c.shared+own {
				t.Errorf("computed %d tokens, want %d shared and %d others", computed, c.shared, own)
			}
		})
	}
}

func TestIdlePagesAreReusedBeforeUntouchedOnes(t *testing.T) {
	var rows []*row
	for i := range 500 {
		rows = append(rows, newRow("", 1, count(i, 4*device.PageTokens)))
	}
	m := newMachine(t, Limits{Tokens: 4 * device.PageTokens, Sequences: 1, Chunk: 64, Pages: 2000, Share: true}, rows)
	m.each = func(w *device.Wave) {
		if highest := slices.Max(w.Spans[0].Pages); highest > idleReserve+4 {
			t.Fatalf("page %d is touched, with only 4 in use", highest)
		}
	}
	m.run()
}
