package suite

import (
	"math"
	"slices"

	"github.com/sluice/sluice/internal/device"
)

// A stretch is count consecutive tokens of a sequence, from the one with the given id.
type stretch struct{ id, count int }

// schedule divides the tokens into waves.
func (r *rig) schedule(t *trial, w way) (waves [][]stretch) {
	var left []stretch
	for id := 0; id < len(t.tokens); id += left[len(left)-1].count {
		left = append(left, stretch{id, t.lengths[len(left)]})
	}
	if w == together {
		return [][]stretch{left}
	}
	for len(left) > 0 {
		r.Shuffle(len(left), func(i, j int) { left[i], left[j] = left[j], left[i] })
		var wave []stretch
		for i, room := 0, smallWave; i < len(left) && room > 0; i++ {
			count := min([]int{1, 1, 1 + r.IntN(8), 1 + r.IntN(smallWave)}[r.IntN(4)], left[i].count, room)
			if t.whole {
				count = left[i].count
			} else if len(waves) == 0 {
				count, room = 1, 1 // a product of one row is a case of its own
			} else if t.ordered && w == apart {
				count = 1
			}
			wave = append(wave, stretch{left[i].id, count})
			room -= count
			left[i] = stretch{left[i].id + count, left[i].count - count}
		}
		waves = append(waves, wave)
		left = slices.DeleteFunc(left, func(p stretch) bool { return p.count == 0 })
	}
	return waves
}

// pages is the size of a cache that holds every sequence and the bystanders. Its last page is never used.
func (t *trial) pages() int {
	return len(t.lengths) + len(t.tokens)/device.PageTokens + 2
}

// pageLists gives each sequence, and then the bystanders, pages in a random order.
func (r *rig) pageLists(t *trial) (lists [][]int32) {
	free := r.Perm(t.pages() - 1)
	for _, length := range append(slices.Clone(t.lengths), bystanders) {
		count := ceilDiv(length, device.PageTokens)
		lists = append(lists, each(count, func(i int) int32 { return int32(free[i]) }))
		free = free[count:]
	}
	return lists
}

// giveBack spoils the WindowPages that are wholly before a span's window. They become the page
// that holds poison, or a number that no cache has.
func (t *trial) giveBack(s *device.Span, w way) {
	s.WindowPages = slices.Clone(s.WindowPages)
	for i := range (s.Position + 1 - t.window) / device.PageTokens {
		s.WindowPages[i] = [...]int32{together: int32(t.pages() - 1), apart: -1, replayed: math.MaxInt32}[w]
	}
}

// waves returns the waves of a way, and the id of each of their tokens but the bystanders.
func (r *rig) waves(t *trial, w way) (waves []*device.Wave, ids [][]int) {
	pages, windowPages := r.pageLists(t), r.pageLists(t)
	if t.onlyWindow {
		for _, list := range pages {
			clear(list) // A kernel that takes these for its pages goes wrong.
		}
	}
	slots := slices.Repeat([]int32{device.NoSlot}, len(t.lengths))
	longest := [...]int{together: chunk, apart: 32, replayed: 21}[w]
	for _, stretches := range r.schedule(t, w) {
		wave, list := &device.Wave{}, []int(nil)
		sampled := len(stretches) // So many of the stretches have samples.
		if t.ordered {
			wave.Runs, stretches = r.runs(t, stretches, slots)
			sampled = len(wave.Runs)
		}
		addSpan := func(sequence int, s device.Span) {
			s.Pages = pages[sequence]
			if t.window > 0 {
				s.WindowPages = windowPages[sequence]
				t.giveBack(&s, w)
			}
			wave.Spans = append(wave.Spans, s)
		}
		for i, p := range stretches {
			for done := 0; done < p.count; done += longest {
				at := t.tokens[p.id+done]
				addSpan(at.sequence, device.Span{
					Row: len(list) + done, Count: min(longest, p.count-done), Position: at.position,
					Length: t.lengths[at.sequence], Second: t.second(at.sequence),
				})
			}
			list = append(list, each(p.count, func(i int) int { return p.id + i })...)
			if i < sampled {
				wave.Samples = append(wave.Samples, t.samples[p.id:][:p.count]...)
			}
		}
		wave.Tokens = make([]int32, len(list))
		if w == replayed && !t.ordered {
			addSpan(len(t.lengths), device.Span{Row: len(list), Count: bystanders, Length: bystanders})
			wave.Tokens = make([]int32, len(list)+bystanders)
		}
		waves = append(waves, wave)
		ids = append(ids, list)
	}
	return waves, ids
}

// slots is the size of a state in which each sequence has two slots to move between. The last is a twin's.
func (t *trial) slots() int { return 2*len(t.lengths) + 1 }

// runs makes a run of each stretch, and cuts it into the two ranges. It returns the ranges
// in the order of their rows: each run's sampled one, and then each run's other one.
//
// A run that leaves its slot unchanged may get a twin, which takes the same tokens from that slot.
func (r *rig) runs(t *trial, stretches []stretch, slots []int32) (runs []device.Run, ranges []stretch) {
	twinned := false
	for _, p := range stretches {
		at := t.tokens[p.id]
		run := device.Run{Position: at.position, From: slots[at.sequence], To: int32(2*at.sequence + r.IntN(2))}
		slots[at.sequence] = run.To
		runs = append(runs, run)
		ranges = append(ranges, p)
		if run.From != run.To && !twinned {
			twinned = true
			run.To = int32(t.slots() - 1)
			runs = append(runs, run)
			ranges = append(ranges, p)
		}
	}
	for i := range runs {
		early := stretch{ranges[i].id, r.IntN(ranges[i].count + 1)}
		ranges[i] = stretch{early.id + early.count, ranges[i].count - early.count}
		ranges = append(ranges, early)
	}
	row := 0
	for i, p := range ranges {
		runs[i%len(runs)].Rows[1-i/len(runs)] = device.Range{Row: row, Count: p.count}
		row += p.count
	}
	return runs, ranges
}
