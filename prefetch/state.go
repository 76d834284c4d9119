package prefetch

import (
	"math"

	"github.com/sluice/sluice/execute"
	"github.com/sluice/sluice/internal/schedule"
)

// This file sizes the pools of a lane's state.

// State is what the lane remembers, as the plan lays it out. It is empty unless the plan
// is from [Choose] or [Adopt].
func (p *Plan) State() execute.StateLayout { return p.state }

// Entries is the size of each pool.
func (p *Plan) Entries() execute.Entries {
	return execute.Entries{execute.Pages: p.Pages, execute.WindowPages: p.WindowPages, execute.StateSlots: p.StateSlots}
}

func (p *Plan) setEntries(e execute.Entries) {
	p.Pages, p.WindowPages, p.StateSlots = e[execute.Pages], e[execute.WindowPages], e[execute.StateSlots]
}

// stateBytes is the memory that pools of some sizes take.
func (p *Plan) stateBytes(entries execute.Entries) footprint {
	f := footprint{device: p.state.Bytes(entries)}
	if p.Spill {
		f = p.spillBytes(entries)
	}
	for _, count := range entries {
		f.host += int64(count) * schedule.EntryHeap
	}
	if !p.discrete() {
		return footprint{device: f.device + f.host}
	}
	return f
}

// spillBytes is the memory for the layers of spilled state.
func (p *Plan) spillBytes(entries execute.Entries) footprint {
	all, largest := spilledBytes(p.state, entries)
	f := footprint{device: int64(spillBuffers(p.state) * largest)}
	if p.SpillToHost {
		f.host = int64(all)
	} else if p.discrete() {
		f.host = f.device
	}
	return f
}

// A poolDemand is the entries that a job's rows take of one pool.
type poolDemand struct {
	common int     // These serve all the rows.
	each   float64 // A row has these to itself.
}

func (p *Plan) poolDemands(rows Rows) (all [len(execute.Entries{})]poolDemand) {
	// A shared prefix keeps its pages, the window that it ends in, and a snapshot.
	if shared := int(math.Ceil(rows.Shared)); shared > 0 {
		for pool, held := range p.state.Held(shared, 1) {
			all[pool].common = held
		}
	}
	all[execute.Pages].each = rows.pages()
	if p.Stagger {
		all[execute.Pages].each = min(rows.pages(), rows.meanPages())
	}
	if p.state.Window > 0 {
		window := &all[execute.WindowPages]
		window.each = min(rows.pages(), float64(p.state.Held(math.MaxInt32, 1)[execute.WindowPages]))
		if rows.pages() > window.each {
			// A layer stores all of a wave's keys before it attends, so the window passes none of them.
			window.common += pagesFor(float64(p.Shape.Tokens))
		}
	}
	if p.state.Has(execute.StateSlots) {
		all[execute.StateSlots].each = float64(rows.slots())
	}
	return all
}

// usefulEntries returns the entries that keep the wave full, and the most that its rows could use.
func (p *Plan) usefulEntries(demands *Demands) (wanted, most execute.Entries) {
	rows, tokens, sequences := demands.Rows, p.Shape.Tokens, p.Shape.Sequences
	// One more row is in flight than are decoding, for the prompt that the last wave cut.
	inFlight := min(rows.decoding(tokens)*1.1+1, float64(sequences))
	most[execute.Pages] = sequences * demands.contextPages()
	if rows.Scored {
		// Only the rows at the two ends of a wave outlast it, and each has all its pages.
		inFlight = math.Ceil(inFlight)
		sequences = int(min(int64(tokens), rows.Count))
		most[execute.Pages] = 2*demands.contextPages() + sequences + pagesFor(float64(tokens))
	}
	longest := p.state.Held(demands.Lane.Context(), 1)
	if p.state.Window > 0 {
		windows := (sequences+1)*longest[execute.WindowPages] + pagesFor(float64(tokens))
		most[execute.WindowPages] = min(most[execute.Pages], windows)
	}
	most[execute.StateSlots] = longest[execute.StateSlots] * (2*sequences + 1)
	for pool, d := range p.poolDemands(rows) {
		wanted[pool] = d.common + int(math.Ceil(inFlight*d.each))
	}
	return wanted, most
}

// rowsHeld is how many rows can be running at once.
func (p *Plan) rowsHeld(rows Rows) float64 {
	held, entries := float64(p.Shape.Sequences), p.Entries()
	for pool, d := range p.poolDemands(rows) {
		if d.each > 0 {
			held = min(held, float64(entries[pool]-d.common)/d.each)
		}
	}
	return max(1, held)
}

// staggerPays reports whether enough rows are to come for a staggered plan to reach its pace.
func (p *Plan) staggerPays(rows Rows) bool {
	const generations = 3
	return float64(rows.Count) >= generations*p.rowsHeld(rows)
}
