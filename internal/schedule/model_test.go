package schedule

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"runtime"
	"slices"
	"testing"

	"github.com/sluice/sluice/internal/device"
)

// A row is a sequence's part in a test.
type row struct {
	name    string
	prompt  []int32
	maxNew  int
	stops   int // after this many tokens, at most maxNew
	sampled int
	leaves  int // if set, it is dropped once it has seen this many waves
	forced  int // if set, it samples this many targets and appends nothing
}

// A cell stands for the key and value at one position. Like them, it depends
// on its token and on every token before it.
type cell uint64

func (c cell) then(token int32) cell {
	c = (c ^ cell(token+1)) * 0x9e3779b97f4a7c15
	return c ^ c>>29
}

func cellOf(tokens []int32) (c cell) {
	for _, token := range tokens {
		c = c.then(token)
	}
	return c
}

// A machine does with each wave what a device would, on cells, and fails the
// test when a scheduler breaks a rule.
type machine struct {
	*Scheduler[*row]
	t       *testing.T
	cache   [][device.PageTokens]cell
	pending []*row
	live    []*Sequence[*row]
	// each, if set, sees every wave before its samples are answered.
	each func(w *device.Wave)
}

func newMachine(t *testing.T, l Limits, rows []*row) *machine {
	return &machine{Scheduler: New[*row](l), t: t, cache: make([][device.PageTokens]cell, l.Pages), pending: rows}
}

func (m *machine) at(s device.Span, position int) *cell {
	return &m.cache[s.Pages[position/device.PageTokens]][position%device.PageTokens]
}

// owner finds the sequence whose own list of pages a span was given.
func (m *machine) owner(s device.Span) *Sequence[*row] {
	i := slices.IndexFunc(
		m.live,
		func(q *Sequence[*row]) bool { return len(q.pages) > 0 && &q.pages[0] == &s.Pages[0] },
	)
	if i < 0 {
		m.t.Fatalf("span %+v belongs to no sequence", s)
	}
	return m.live[i]
}

// run feeds rows to the scheduler while it is hungry, until all have finished.
func (m *machine) run() {
	rows := m.pending
	for waves := 0; len(m.pending) > 0 || !m.Idle(); waves++ {
		if waves > 100_000 {
			m.t.Fatal("the sequences never finish")
		}
		for ; len(m.pending) > 0 && m.Hungry(); m.pending = m.pending[1:] {
			r := m.pending[0]
			q := &Sequence[*row]{Value: r, MaxNew: r.maxNew}
			q.Tokens = slices.Clone(r.prompt)
			q.Sample.Row = int64(len(rows) - len(m.pending))
			for at := len(q.Tokens) - r.forced; at < len(q.Tokens); at++ {
				q.Targets = append(q.Targets, int32(at+1)) // its own position
			}
			m.live = append(m.live, q)
			m.Add(q)
		}
		m.Drop(m.drop)
		if m.Idle() {
			continue
		}
		w, sampled := m.Next()
		m.checkShape(w, sampled)
		m.store(w)
		m.attend(w)
		if m.each != nil {
			m.each(w)
		}
		for i, q := range sampled {
			if r := q.Value; r.forced == 0 {
				// So few kinds of token that an output often matches another row's prompt.
				q.Tokens = append(q.Tokens, int32(cellOf(q.Tokens)%2))
			} else if before := w.Samples[i].Position - 1 - (len(q.Tokens) - r.forced); before == 0 {
				r.sampled = 0 // it may have been preempted
			} else if before != r.sampled {
				m.t.Fatalf("target %d follows %d others", before, r.sampled)
			}
			q.Value.sampled++
			if q.Value.sampled == q.Value.stops {
				m.Finish(q)
				m.live = slices.DeleteFunc(m.live, func(other *Sequence[*row]) bool { return other == q })
			}
		}
	}
	for i, r := range rows {
		if r.sampled != r.stops && r.leaves >= 0 {
			m.t.Fatalf("row %d sampled %d tokens, not %d", i, r.sampled, r.stops)
		}
	}
	m.checkAllPagesAreBack()
}

// drop counts a row's waves down to -1, at which it is gone.
func (m *machine) drop(r *row) bool {
	if r.leaves == 1 {
		r.leaves = -1
		m.live = slices.DeleteFunc(m.live, func(q *Sequence[*row]) bool { return q.Value == r })
	} else if r.leaves > 1 {
		r.leaves--
	}
	return r.leaves < 0
}

func (m *machine) checkShape(w *device.Wave, sampled []*Sequence[*row]) {
	l := m.limits
	if len(w.Tokens) == 0 || len(w.Tokens) > l.Tokens || max(len(m.running), len(w.Samples)) > l.Sequences ||
		len(sampled) != len(w.Samples) {
		m.t.Fatalf("a wave of %d tokens, %d sequences and %d samples for %d, under %+v",
			len(w.Tokens), len(m.running), len(w.Samples), len(sampled), l)
	}
	next := 0
	for _, s := range w.Spans {
		if s.Row != next || s.Count < 1 || s.Count > l.Chunk {
			m.t.Fatalf("span %+v at row %d, under %+v", s, next, l)
		}
		if !slices.Equal(w.Tokens[s.Row:][:s.Count], m.owner(s).Tokens[s.Position:][:s.Count]) {
			m.t.Fatalf("span %+v does not carry its sequence's tokens", s)
		}
		next += s.Count
	}
	if next != len(w.Tokens) {
		m.t.Fatalf("the spans cover %d of %d tokens", next, len(w.Tokens))
	}
	for i, q := range sampled {
		s := w.Spans[slices.IndexFunc(w.Spans, func(s device.Span) bool { return i < s.Row+s.Count })]
		follows := s.Position + i - s.Row + 1
		want := device.Sample{Row: q.Sample.Row, Position: len(q.Tokens)}
		if q.Value.forced > 0 {
			want.Position = follows
			want.Forced = true
			want.Target = int32(follows)
		}
		if m.owner(s) != q || s.Row+s.Count > len(sampled) || follows != want.Position ||
			!reflect.DeepEqual(w.Samples[i], want) {
			m.t.Fatalf("sample %d is %+v from span %+v, not %+v", i, w.Samples[i], s, want)
		}
	}
}

// store writes the whole wave before anything attends, as a layer does.
func (m *machine) store(w *device.Wave) {
	written := map[*cell]bool{}
	for _, s := range w.Spans {
		c := cellOf(m.owner(s).Tokens[:s.Position])
		for i, token := range w.Tokens[s.Row:][:s.Count] {
			to := m.at(s, s.Position+i)
			if written[to] {
				m.t.Fatalf("span %+v writes a cell that the wave has already written", s)
			}
			c = c.then(token)
			*to = c
			written[to] = true
		}
	}
}

// attend checks what each span reads. A page that was written while another
// sequence relied on it shows here, because every running sequence is in every wave.
func (m *machine) attend(w *device.Wave) {
	present := map[*Sequence[*row]]bool{}
	for _, s := range w.Spans {
		q := m.owner(s)
		c := cell(0)
		present[q] = true
		for position, token := range q.Tokens[:s.Position+s.Count] {
			c = c.then(token)
			if *m.at(s, position) != c {
				m.t.Fatalf("span %+v reads something else at position %d", s, position)
			}
		}
	}
	if len(present) != len(m.running) {
		m.t.Fatalf("%d of %d running sequences are in the wave", len(present), len(m.running))
	}
}

func (m *machine) checkAllPagesAreBack() {
	p := m.pages()
	if p.available() != m.limits.Pages || m.queued != 0 {
		m.t.Fatalf("%d of %d pages came back, and %d tokens are queued", p.available(), m.limits.Pages, m.queued)
	}
	taken := make([]bool, m.limits.Pages)
	for range taken {
		taken[p.take()] = true
	}
	if slices.Contains(taken, false) || len(p.holder) > 0 {
		m.t.Fatalf("taking every page gave %v, and left %d that can be found by their contents", taken, len(p.holder))
	}
}

// randomJob makes rows that begin with part of one of a few stems, and limits
// that are often as tight as they may be.
func randomJob(seed uint64) (Limits, []*row) {
	r := rand.New(rand.NewPCG(seed, 0))
	tokens := func(n int) []int32 {
		list := make([]int32, n)
		for i := range list {
			list[i] = r.Int32N(2)
		}
		return list
	}
	stems := [][]int32{tokens(80), tokens(80), nil}
	stems[2] = append(slices.Clone(stems[0][:32]), stems[1][32:]...) // the same pages after another start
	rows := make([]*row, 1+r.IntN(40))
	longest := 0
	output := 1 + r.IntN(80)
	for i := range rows {
		stem := stems[r.IntN(len(stems))][:max(1, 8*r.IntN(11))]
		maxNew := 1 + r.IntN(output)
		rows[i] = &row{
			prompt: slices.Concat(stem, tokens(r.IntN(2)*r.IntN(40))),
			maxNew: maxNew,
			stops:  1 + r.IntN(min(maxNew, 3)),
		}
		if i > len(rows)/2 && r.IntN(4) > 0 {
			rows[i].stops = maxNew // far more than the scheduler has learned to expect
		}
		longest = max(longest, len(rows[i].prompt)+maxNew-1)
		if row := rows[i]; i%7 == 6 {
			row.forced = 1 + r.IntN(len(row.prompt))
			row.maxNew = 0
			row.stops = row.forced
		}
	}
	l := Limits{Tokens: 1 + r.IntN(4<<r.IntN(7)), Chunk: 1 << r.IntN(7), Share: r.IntN(3) > 0}
	l.Sequences = 1 + r.IntN(l.Tokens)
	l.Pages = pagesFor(longest) + r.IntN(1<<r.IntN(7))
	return l, rows
}

func TestRandomJobsKeepTheRules(t *testing.T) {
	seeds := uint64(600)
	if testing.Short() {
		seeds = 100
	}
	var total Counts
	for seed := range seeds {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			l, rows := randomJob(seed)
			m := newMachine(t, l, rows)
			var computed, needed int64
			m.each = func(w *device.Wave) { computed += int64(len(w.Tokens)) }
			m.run()
			for _, r := range rows {
				needed += int64(len(r.prompt) + max(r.stops-r.forced-1, 0))
			}
			if m.Preempted == 0 && computed+m.Shared != needed || !l.Share && m.Shared > 0 {
				t.Errorf("computed %d tokens of %d, with %+v, under %+v", computed, needed, m.Counts, l)
			}
			if l.Share {
				total.Shared += m.Shared
				total.Preempted += m.Preempted
			}
		})
	}
	if total.Shared < 1000 || total.Preempted < 20 {
		t.Errorf("the jobs hardly tested sharing with preemption: %+v", total)
	}
}

func TestDroppedRowsLeaveTheOthersWhole(t *testing.T) {
	begun := 0
	for seed := range uint64(100) {
		l, rows := randomJob(seed)
		for i := 0; i < len(rows); i += 2 {
			rows[i].leaves = 1 + i%9
		}
		newMachine(t, l, rows).run()
		for _, r := range rows {
			if r.leaves < 0 && r.sampled > 0 {
				begun++
			}
		}
	}
	if begun < 20 {
		t.Errorf("only %d rows were dropped in the middle of their outputs", begun)
	}
}

func TestEntryHeapBoundsTheHeap(t *testing.T) {
	heap := func() int {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int(stats.HeapAlloc)
	}
	// A map's share of empty entries depends on its size.
	for _, limit := range []int{7000, 7400, 10000, 14800} {
		before := heap()
		p := newPool(limit, 0)
		held := make([]int32, limit)
		tokens := make([]int32, device.PageTokens)
		for round := range 3 {
			for i := range held {
				held[i] = p.take()
				tokens[0] = int32(round*limit + i)
				p.publish(held[i], p.prefixAfter(nil, tokens))
			}
			for _, id := range held {
				p.release(id)
			}
		}
		if each := (heap() - before) / limit; each > EntryHeap {
			t.Errorf("each of %d pages takes %d bytes, over EntryHeap", limit, each)
		}
		runtime.KeepAlive(p)
	}
}
