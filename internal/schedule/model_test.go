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
	leaves  int  // if set, it is dropped once it has seen this many waves
	forced  int  // if set, it samples this many targets and appends nothing
	scores  bool // Each token of its prompt but the first is a target, and it appends nothing.
	// If back is set, it says after each sample how many of the appended tokens stay.
	back    func(appended int) int
	warns   bool    // It tells the scheduler that it will go back.
	guesses []int32 // The current wave has these after its tokens.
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

// next is the token that follows some others. There are so few kinds that an output often matches another row's prompt.
func next(tokens []int32) int32 { return int32(cellOf(tokens) % 2) }

// withGuesses is the tokens that a wave may have of a sequence.
func withGuesses(q *Sequence[*row]) []int32 { return slices.Concat(q.Tokens, q.Value.guesses) }

// A machine does with each wave what a device would, on cells, and fails the
// test when a scheduler breaks a rule.
type machine struct {
	*Scheduler[*row]
	t             *testing.T
	cache, window [][device.PageTokens]cell
	state         []cell // Each slot has the cell of the last token that it took.
	pending       []*row
	live          []*Sequence[*row]
	skipped       int   // The rows have been given so many scores that others sampled.
	accepted      int64 // The rows have kept so many guesses.
	// each, if set, sees every wave before its samples are answered.
	each func(w *device.Wave)
}

func newMachine(t *testing.T, l Limits, rows []*row) *machine {
	return &machine{
		Scheduler: New[*row](l), t: t, pending: rows, state: make([]cell, l.Slots),
		cache: make([][device.PageTokens]cell, l.Pages), window: make([][device.PageTokens]cell, l.WindowPages),
	}
}

// cells finds a position in each pool of pages in which a span's first token, or a later one, sees it.
func (m *machine) cells(s device.Span, position int) []*cell {
	page, i := position/device.PageTokens, position%device.PageTokens
	cells := []*cell{&m.cache[s.Pages[page]][i]}
	if m.limits.Window > 0 && position > s.Position-m.limits.Window {
		cells = append(cells, &m.window[s.WindowPages[page]][i])
	}
	return cells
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
			q := &Sequence[*row]{Value: r, MaxNew: r.maxNew, Rewinds: r.warns}
			q.Tokens = slices.Clone(r.prompt)
			q.Sample.Row = int64(len(rows) - len(m.pending))
			for at := len(q.Tokens) - r.forced; at < len(q.Tokens); at++ {
				q.Targets = append(q.Targets, int32(at+1)) // its own position
			}
			if r.scores {
				q.Tokens, q.Targets = r.prompt[:r.stops], r.prompt[1:]
			}
			m.live = append(m.live, q)
			m.Add(q)
		}
		m.Drop(m.drop)
		if m.Idle() {
			continue
		}
		for _, q := range m.live {
			q.Value.guesses = nil
		}
		w, sampled := m.Next()
		m.checkShape(w, sampled)
		m.store(w)
		m.attend(w)
		m.recur(w)
		if m.each != nil {
			m.each(w)
		}
		m.skipped += m.score(w, sampled)
		for i, q := range sampled {
			if q.Value.scores {
				if w.Samples[i].Position == q.Value.stops {
					m.finish(q)
				}
				continue
			}
			if r := q.Value; r.forced == 0 && i > 0 && sampled[i-1] == q {
				right := len(q.Tokens) == w.Samples[i].Position && q.Tokens[len(q.Tokens)-1] == w.Tokens[i]
				if r.sampled == r.stops || !right {
					continue
				}
				m.accepted++
			}
			if r := q.Value; r.forced == 0 {
				token := next(q.Tokens)
				if r.back != nil {
					q.Tokens = q.Tokens[:len(r.prompt)+r.back(len(q.Tokens)-len(r.prompt))]
				}
				q.Tokens = append(q.Tokens, token)
			} else if before := w.Samples[i].Position - 1 - (len(q.Tokens) - r.forced); before == 0 {
				r.sampled = 0 // it may have been preempted
			} else if before != r.sampled {
				m.t.Fatalf("target %d follows %d others", before, r.sampled)
			}
			q.Value.sampled++
			if q.Value.sampled == q.Value.stops {
				m.finish(q)
			}
		}
	}
	for i, r := range rows {
		if r.sampled != r.stops && r.leaves >= 0 {
			m.t.Fatalf("row %d sampled %d tokens, not %d", i, r.sampled, r.stops)
		}
	}
	m.checkAllEntriesAreBack()
}

func (m *machine) finish(q *Sequence[*row]) {
	m.Finish(q)
	m.live = slices.DeleteFunc(m.live, func(other *Sequence[*row]) bool { return other == q })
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
		if !slices.Equal(w.Tokens[s.Row:][:s.Count], withGuesses(m.owner(s))[s.Position:][:s.Count]) {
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
		if guess := follows - len(q.Tokens); guess > 0 {
			want.Position = follows
			want.Seed = uint64(guess)
		}
		if l.First {
			want.Position = 1
		}
		if l.Whole {
			want.Others = device.Range{Row: w.Samples[i].Others.Row, Count: len(q.Tokens) - 1}
		}
		if len(q.Targets) > 0 {
			want.Position = follows
			want.Forced = true
			want.Target = q.Targets[follows-1-(len(q.Tokens)-len(q.Targets))]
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
		c := cellOf(withGuesses(m.owner(s))[:s.Position])
		for i, token := range w.Tokens[s.Row:][:s.Count] {
			c = c.then(token)
			for _, to := range m.cells(s, s.Position+i) {
				if written[to] {
					m.t.Fatalf("span %+v writes a cell that the wave has already written", s)
				}
				*to = c
				written[to] = true
			}
		}
	}
}

// attend checks what each span reads. A page that was written while another
// sequence relied on it shows here, when that is next in a wave.
func (m *machine) attend(w *device.Wave) {
	present := map[*Sequence[*row]]bool{}
	for _, s := range w.Spans {
		q := m.owner(s)
		c := cell(0)
		present[q] = true
		for position, token := range withGuesses(q)[:s.Position+s.Count] {
			c = c.then(token)
			for pool, held := range m.cells(s, position) {
				if *held != c {
					m.t.Fatalf("span %+v reads something else at position %d of pool %d", s, position, pool)
				}
			}
		}
	}
	if len(present) != len(m.running) && m.limits.Slots == 0 { // Only a recurrence holds a sequence up.
		m.t.Fatalf("%d of %d running sequences are in the wave", len(present), len(m.running))
	}
}

// recur takes each run through its slots. No run may depend on another of its wave.
func (m *machine) recur(w *device.Wave) {
	users, tokens := map[int32]int{}, 0
	for _, run := range w.Runs {
		tokens += run.Count()
		users[run.To]++
		if run.From != run.To {
			users[run.From]++
		}
	}
	if tokens != len(w.Tokens)*min(m.limits.Slots, 1) {
		m.t.Fatalf("the runs have %d of %d tokens", tokens, len(w.Tokens))
	}
	for _, run := range w.Runs {
		c := cell(0)
		if run.From != device.NoSlot {
			c = m.state[run.From]
		}
		for i := range run.Count() {
			c = c.then(w.Tokens[run.Row(i)])
		}
		q := m.owner(w.Spans[slices.IndexFunc(w.Spans, func(s device.Span) bool { return s.Row == run.Row(0) })])
		if c != cellOf(withGuesses(q)[:run.Position+run.Count()]) || users[run.To] > 1 {
			m.t.Fatalf("run %+v has the wrong state, or writes a slot that another uses", run)
		}
		m.state[run.To] = c
	}
}

func (m *machine) checkAllEntriesAreBack() {
	m.begin()
	for i := range m.pools {
		p := &m.pools[i]
		if p.available() != p.limit || m.queued != 0 {
			m.t.Fatalf("%d of pool %d's %d came back, and %d tokens are queued", p.available(), i, p.limit, m.queued)
		}
		taken := make([]bool, p.limit)
		for range taken {
			taken[p.take()] = true
		}
		if slices.Contains(taken, false) || len(p.holder) > 0 {
			m.t.Fatalf("taking all of pool %d gave %v, and left %d that can be found", i, taken, len(p.holder))
		}
	}
}

// layouts are the pools that a model may have besides its pages.
var layouts = []struct {
	name           string
	windows, slots bool
}{{"pages", false, false}, {"windows", true, false}, {"slots", false, true}, {"both", true, true}}

// randomJob makes rows that begin with part of one of a few stems, and limits
// that are often as tight as they may be. The seed also chooses one of the layouts.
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
	wanders := r.IntN(3) == 0
	for i := range rows {
		stem := stems[r.IntN(len(stems))][:max(1, 8*r.IntN(11))]
		maxNew := 1 + r.IntN(output)
		row := &row{
			prompt: slices.Concat(stem, tokens(r.IntN(2)*r.IntN(40))),
			maxNew: maxNew,
			stops:  1 + r.IntN(min(maxNew, 3)),
		}
		rows[i] = row
		if i > len(rows)/2 && r.IntN(4) > 0 {
			row.stops = maxNew // far more than the scheduler has learned to expect
		}
		longest = max(longest, len(row.prompt)+maxNew-1)
		if i%7 == 6 {
			row.forced = 1 + r.IntN(len(row.prompt))
			row.maxNew = 0
			row.stops = row.forced
		} else if wanders && r.IntN(2) == 0 {
			row.warns = r.IntN(2) == 0
			row.back = func(appended int) int { return min(appended, r.IntN(12*appended+1)) }
		}
	}
	l := Limits{Tokens: 1 + r.IntN(4<<r.IntN(7)), Chunk: 1 << r.IntN(7), Share: r.IntN(3) > 0}
	l.Sequences = 1 + r.IntN(l.Tokens)
	l.Pages = pagesFor(longest) + r.IntN(1<<r.IntN(7))
	layout := layouts[seed%uint64(len(layouts))]
	if layout.windows {
		l.Window = 1 + r.IntN(50)
		l.WindowPages = min(l.windowPages(1), pagesFor(longest)) + r.IntN(1<<r.IntN(7))
	}
	if layout.slots {
		l.Slots = 1 + r.IntN(1<<r.IntN(7))
	}
	return l, rows
}

func TestRandomJobsKeepTheRules(t *testing.T) {
	totals := make([]Counts, len(layouts))
	for seed := range uint64(800) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			l, rows := randomJob(seed)
			m := newMachine(t, l, rows)
			var computed, needed int64
			m.each = func(w *device.Wave) { computed += int64(len(w.Tokens)) }
			m.run()
			for _, r := range rows {
				needed += int64(len(r.prompt) + max(r.stops-r.forced-1, 0))
			}
			wanders := slices.ContainsFunc(rows, func(r *row) bool { return r.back != nil })
			repeats := m.Preempted > 0 || wanders && l.Slots > 0
			if !repeats && computed+m.Shared != needed || !l.Share && m.Shared > 0 {
				t.Errorf("computed %d tokens of %d, with %+v, under %+v", computed, needed, m.Counts, l)
			}
			if total := &totals[seed%uint64(len(layouts))]; l.Share && !wanders {
				total.Shared += m.Shared
				total.Preempted += m.Preempted
			}
		})
	}
	for i, total := range totals {
		if total.Shared < 1000 || total.Preempted < 5 {
			t.Errorf("the jobs hardly tested sharing with preemption, on %s: %+v", layouts[i].name, total)
		}
	}
}

func TestWholeRowsTakeTheirTokensInOrder(t *testing.T) {
	for seed := range uint64(40) {
		l, rows := randomJob(seed)
		l.Whole, l.First, l.Share, l.Window = true, seed%3 > 0, false, 0
		for _, r := range rows {
			*r = row{prompt: r.prompt, stops: 1}
			l.Tokens = max(l.Tokens, len(r.prompt))
		}
		newMachine(t, l, rows).run()
	}
}

func TestDroppedRowsLeaveTheOthersWhole(t *testing.T) {
	begun := 0
	for seed := range uint64(120) {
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
		scores := make([][device.PageTokens]float32, limit)
		tokens := make([]int32, device.PageTokens)
		for round := range 3 {
			for i := range held {
				held[i] = p.take()
				tokens[0] = int32(round*limit + i)
				p.publish(held[i], p.prefixAfter(nil, text{tokens: tokens}))
			}
			for _, id := range held {
				p.release(id)
			}
		}
		if each := (heap() - before) / limit; each > EntryHeap {
			t.Errorf("each of %d pages takes %d bytes, over EntryHeap", limit, each)
		}
		runtime.KeepAlive(scores)
		runtime.KeepAlive(p)
	}
}
