package prefetch

import (
	"math"
	"slices"

	"github.com/sluice/sluice/execute"
	"github.com/sluice/sluice/internal/controls"
)

// A filler spends what a draft leaves of the budgets.
type filler struct {
	*Plan
	job    *Demands
	needs  execute.Needs
	wanted int // the pages that keep the wave full
}

// fill spends a draft's room on the KV cache and then on weights. It reports
// whether the plan fits.
func (p *Plan) fill(job *Demands, keep Placement) bool {
	rows := job.Rows
	// One more than are decoding, for the prompt that the last wave cut.
	inFlight := min(decodingOf(rows, p.Shape.Tokens)*1.1+1, float64(p.Shape.Sequences))
	most := p.Shape.Sequences * job.contextPages()
	if rows.Scored {
		// Only the rows at the two ends of a wave outlast it, and each has all its pages.
		inFlight, most = math.Ceil(inFlight), 2*job.contextPages()+int(min(int64(p.Shape.Tokens), rows.Count))+pagesFor(float64(p.Shape.Tokens))
	}
	f := filler{p, job, p.pass.Needs(p.Shape), pagesFor(rows.Shared) + int(inFlight*pagesOf(rows)) + 1}
	allowed, ok := f.fillDevice(keep)
	if !ok {
		return false
	}
	if p.discrete() {
		f.fillHost()
	} else {
		f.keepTable(min(f.spare(), allowed))
	}
	// What is left can go to rows that turn out longer than the sample's. On the CPU a
	// page that is never used is never resident, but elsewhere it takes its room.
	if p.Spill || p.discrete() {
		most = min(most, 2*f.wanted)
	}
	streams := slices.ContainsFunc(p.Units, func(u Unit) bool { return u.Placement == Streamed })
	return f.grow(most) && f.rooms().fit() && (!streams || !job.policy().keepsAll())
}

// pagesOf is the number that a row has to itself when it ends.
func pagesOf(r Rows) float64 { return float64(pagesFor(workOf(r))) + 0.25 }

func (f *filler) rooms() rooms { return f.account(f.job, f.needs) }

// spare is the device's room once the KV cache is as large as is wanted.
func (f *filler) spare() int64 {
	return f.rooms().device - int64(max(0, f.wanted-f.Pages))*f.pageBytes(f.needs).device
}

// grow takes the KV cache as near to so many pages as there is room for, if the plan fits at all.
func (f *filler) grow(to int) bool {
	room, page := f.rooms(), f.pageBytes(f.needs)
	f.Pages += int(max(0, min(int64(to-f.Pages), room.device/page.device, room.pinned/max(page.host, 1))))
	return room.fit()
}

// fillDevice keeps units and experts, and returns how much more the policy would let stay.
func (f *filler) fillDevice(keep Placement) (allowed int64, ok bool) {
	policy, sizer := f.job.policy(), f.sizer
	allowed, all := controls.Or(policy.HostBudget, math.MaxInt64), policy.keepsAll()
	if f.discrete() {
		if allowed, all = math.MaxInt64, policy.mode() == Resident; policy.Direct() || policy.mode() == Host {
			allowed = 0
		}
	}
	// A bank first gets a second slot, so that its reads overlap, and then more with up to half of what is left.
	reader := int64(sizer.reader.staging + sizer.reader.landing)
	if f.Bank != nil {
		room := f.rooms()
		more := min(room.device, room.pinned) / (sizer.slot + reader)
		if f.Bank = sizer.plan(min(usualScratch, 1+max(min(more, 1), more/2))); all {
			f.Bank = sizer.plan(math.MaxInt64)
		}
	}
	// Keeping everything frees the slots, so it may fit where nearly everything does not.
	if f.place(allowed, keep); !all && f.spare() < 0 {
		if f.place(0, keep); !f.grow(f.wanted) {
			return 0, false
		}
		f.place(min(f.rooms().device, allowed), keep)
	}
	h := f.holding()
	allowed -= h.pinned + h.cached
	if before := f.Bank; before != nil {
		room := min(f.spare(), allowed) - int64(bankReaders-readersOf(before))*reader
		if f.Bank = sizer.plan(int64(before.Slots) + max(0, room)/sizer.slot); f.rooms().pinned < 0 {
			f.Bank.Scratch, f.Bank.Chunk = before.Scratch, before.Chunk // more readers do not fit
		}
		was, is := sizer.bytes(before), sizer.bytes(f.Bank)
		allowed -= is.device + is.host - was.device - was.host
	}
	return allowed, true
}

// fillHost keeps in host memory what a discrete device has no room for.
func (f *filler) fillHost() {
	policy := f.job.policy()
	if policy.mode() == Host {
		f.spread(math.MaxInt64, Cached)
		f.sizer.cache(f.Bank, math.MaxInt64)
	}
	if f.grow(f.wanted); policy.Direct() {
		return
	}
	// The table comes first: its rows are small reads, which the device would wait for.
	if f.keepTable(f.rooms().host / 2); policy.mode() != Host {
		room := func() int64 {
			return min(f.rooms().pinned, controls.Or(policy.HostBudget, math.MaxInt64)-f.keptInHost())
		}
		f.spread(room(), Cached)
		f.sizer.cache(f.Bank, room())
	}
}

// keepTable keeps rows of the embedding table, which are otherwise read between passes, when the device is idle.
func (f *filler) keepTable(room int64) {
	if table, rows := f.pass.Table(), f.job.Rows; !f.pinsTable() {
		f.TableRows = int(min(max(room, 0)/tableRowBytes(table), int64(table.Shape[0]), int64(float64(rows.Count)*workOf(rows))))
	}
}

// place keeps up to room bytes of units, and streams the rest.
func (p *Plan) place(room int64, keep Placement) {
	for i := range p.Units {
		p.Units[i].Placement = Streamed
	}
	p.spread(room, keep)
}

// spread keeps up to room bytes of the units that are streamed. Those that few
// tokens pass through come first, having the least work to hide their reads behind.
// The others are spread evenly through the pass: it is a cycle, so no eviction
// policy could do better than a fixed choice.
func (p *Plan) spread(room int64, keep Placement) {
	for _, everyToken := range []bool{false, true} {
		cost := func(i int) int64 {
			switch u := &p.pass.Units[i]; {
			case u.EveryToken != everyToken || p.Units[i].Placement != Streamed:
				return 0
			case keep == Cached:
				return int64(p.cachedBytes(u))
			default:
				return int64(u.Size)
			}
		}
		var all, seen, kept int64
		for i := range p.Units {
			all += cost(i)
		}
		share := float64(room) / float64(all)
		for i := range p.Units {
			bytes := cost(i)
			if seen += bytes; bytes > 0 && kept+bytes <= room && float64(kept+bytes/2) <= share*float64(seen) {
				p.Units[i].Placement, kept = keep, kept+bytes
			}
		}
		room -= kept
	}
}
