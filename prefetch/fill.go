package prefetch

import (
	"math"
	"slices"
	"sort"

	"github.com/sluice/sluice/execute"
)

// rowReadCost is how many bytes of a table are preloaded in the time that one of its rows, read alone, keeps
// a discrete device waiting. That is about 10 microseconds.
const rowReadCost = 32 << 10

// A filler spends what a draft leaves of the budgets.
type filler struct {
	*Plan
	demands *Demands
	needs   execute.Needs
	wanted  execute.Entries // This many keep the wave full.
}

// A keeping is a way to spend the device's budget on weights.
type keeping struct {
	placement Placement // The units that stay have this.
	// bankFirst keeps experts before units. A unit is in every pass, so keeping it saves the most
	// bytes. But it also has the most arithmetic, during which a disk with no units to read is idle.
	bankFirst bool
	stagger   bool // This is as in [Plan]. It leaves more of the budget to weights, or fits more rows.
}

// fill spends a draft's room on the KV cache and then on weights. It reports
// whether the plan fits.
func (p *Plan) fill(demands *Demands, keep keeping) bool {
	p.keeping = keep
	p.Stagger = keep.stagger
	wanted, most := p.usefulEntries(demands)
	f := filler{Plan: p, demands: demands, needs: p.pass.Needs(p.Shape), wanted: wanted}
	allowed, ok := f.fillDevice(keep)
	if !ok {
		return false
	}
	if p.discrete() {
		f.fillHost()
	} else {
		f.keepTable(min(f.spare(), allowed))
	}
	// The room that was kept for the wanted entries goes to them first, since the most are in other proportions.
	f.growKV(wanted)
	f.widen()
	f.copyTable()
	// What is left can go to rows that turn out longer than the sample's. On the CPU a
	// page that is never used is never resident, but elsewhere it takes its room.
	for pool := range most {
		if p.Spill || p.discrete() {
			most[pool] = min(most[pool], 2*wanted[pool])
		}
	}
	streams := slices.ContainsFunc(p.Units, func(u Unit) bool { return u.Placement == Streamed })
	return f.growKV(most) && f.headroom().fits() && (!streams || !demands.Policy.keepsAll())
}

func (f *filler) headroom() headroom { return f.account(f.demands, f.needs) }

// spare is the device's room once the KV cache is as large as is wanted.
func (f *filler) spare() int64 {
	return f.headroom().device - f.growth(f.grown(f.wanted, 1)).device
}

// grown gives each pool a share of some entries, or what it has if that is more.
func (f *filler) grown(to execute.Entries, share float64) execute.Entries {
	entries := f.Entries()
	for pool := range entries {
		entries[pool] = max(entries[pool], int(share*float64(to[pool])))
	}
	return entries
}

// growth is how much more the state would take with so many entries.
func (f *filler) growth(to execute.Entries) footprint {
	now, then := f.stateBytes(f.Entries()), f.stateBytes(to)
	return footprint{device: then.device - now.device, host: then.host - now.host}
}

// growKV takes the pools as near to so many entries as there is room for, if the plan fits at all.
// They grow in proportion, since a row that lacks an entry of one has no use for the others.
func (f *filler) growKV(to execute.Entries) bool {
	room := f.headroom()
	steps := slices.Max(to[:])
	at := func(step int) execute.Entries { return f.grown(to, float64(step)/float64(steps)) }
	last := sort.Search(steps, func(step int) bool {
		more := f.growth(at(step + 1))
		return more.device > room.device || more.host > room.pinned
	})
	f.setEntries(at(last))
	return room.fits()
}

// fillDevice keeps units and experts, and returns how much more the policy would let stay.
func (f *filler) fillDevice(keep keeping) (allowed int64, ok bool) {
	allowed, all := f.deviceAllowance()
	if f.Bank != nil {
		f.startBank(all)
	}
	// Keeping everything frees the slots, so it may fit where nearly everything does not.
	f.place(allowed, keep.placement)
	if !all && (f.spare() < 0 || keep.bankFirst) {
		f.place(0, keep.placement)
		if !f.growKV(f.wanted) {
			return 0, false
		}
		if keep.bankFirst {
			allowed -= f.growBank(allowed)
		} else if f.Bank != nil && f.sizer.ampleScratch() > usualScratch {
			allowed -= f.growBank(min(allowed, int64(f.sizer.ampleScratch()-f.Bank.Slots)*f.sizer.slot))
		}
		f.place(min(f.headroom().device, allowed), keep.placement)
	}
	memory := f.unitMemory()
	allowed -= memory.pinned + memory.cached
	if f.Bank != nil {
		allowed -= f.growBank(allowed)
	}
	return allowed, true
}

// deviceAllowance returns the bytes of weights that the policy lets stay within the
// device's budget, and whether all of them must.
func (f *filler) deviceAllowance() (allowed int64, all bool) {
	policy := f.demands.Policy
	switch {
	case !f.discrete():
		return policy.hostBudget.or(math.MaxInt64), policy.keepsAll()
	case policy.direct() || policy.mode == Host:
		return 0, false
	}
	return math.MaxInt64, policy.mode == Resident
}

// readerBytes is what one more reader of experts takes.
func (f *filler) readerBytes() int64 {
	return int64(f.sizer.reader.staging + f.sizer.reader.packedBuffer)
}

// startBank gives the bank a second slot, so that its reads overlap, and then more with
// up to half of what is left.
func (f *filler) startBank(all bool) {
	if all {
		f.Bank = f.sizer.plan(math.MaxInt64)
		return
	}
	room := f.headroom()
	more := min(room.device, room.pinned) / (f.sizer.slot + f.readerBytes())
	f.sizeBank(min(usualScratch, 1+max(min(more, 1), more/2)))
}

// sizeBank gives the bank so many slots. It leaves out the last expert's if that would bring
// scratch for which there is no room.
func (f *filler) sizeBank(slots int64) {
	f.Bank = f.sizer.plan(slots)
	if f.Bank.holdsAll() && f.needs.ResidentExperts > 0 && f.demands.Policy.mode != Resident && f.spare() < 0 {
		f.Bank = f.sizer.plan(int64(f.Bank.Experts - 1))
	}
}

// growBank gives the bank what is spare, up to the allowed bytes, and returns how much it took.
func (f *filler) growBank(allowed int64) int64 {
	before := f.Bank
	room := min(f.spare(), allowed) - int64(bufferedReaders-f.sizer.readers(before))*f.readerBytes()
	f.sizeBank(int64(before.Slots) + max(0, room)/f.sizer.slot)
	if f.headroom().pinned < 0 { // More readers do not fit.
		f.Bank.Scratch, f.Bank.Chunk = before.Scratch, before.Chunk
	}
	was, is := f.sizer.bytes(before), f.sizer.bytes(f.Bank)
	return is.device + is.host - was.device - was.host
}

// fillHost keeps in host memory what a discrete device has no room for.
func (f *filler) fillHost() {
	policy := f.demands.Policy
	if policy.mode == Host {
		f.spread(math.MaxInt64, Cached)
		f.sizer.cache(f.Bank, math.MaxInt64)
	}
	f.growKV(f.wanted)
	if policy.direct() {
		return
	}
	// The table comes first: its rows are small reads, which the device would wait for.
	tableRoom := f.headroom().host
	if !f.keepsEverything() {
		tableRoom /= 2
	}
	f.keepTable(tableRoom)
	if policy.mode != Host {
		room := func() int64 {
			return min(f.headroom().pinned, policy.hostBudget.or(math.MaxInt64)-f.keptInHost())
		}
		f.spread(room(), Cached)
		f.sizer.cache(f.Bank, room())
	}
}

// keepTable keeps rows of the embedding table, which are otherwise read between passes, when the device is idle.
// A table that is kept whole is preloaded. On the CPU, whose passes are long beside the reads of a wave's rows,
// that takes a job with a token for each row.
func (f *filler) keepTable(room int64) {
	if f.pinsTable() {
		return
	}
	table, rows := f.pass.Table(), f.demands.Rows
	tokens := int64(float64(rows.Count) * rows.computedTokens())
	f.TableRows = int(min(max(room, 0)/tableRowBytes(table), int64(table.Shape[0])))
	preloads := f.discrete() && f.TableRows == table.Shape[0] && tokens > table.Bytes/rowReadCost
	if !preloads {
		f.TableRows = int(min(int64(f.TableRows), tokens))
	}
}

// copyTable gives a discrete device the embedding table if it has room, so that it need not wait for a wave's rows.
func (f *filler) copyTable() {
	f.TableOnDevice = true // The sizes below count the table only if this is set.
	f.TableOnDevice = f.deviceTableBytes() > 0 && f.keepsEverything() && f.headroom().device >= 0
}

// deviceTableBytes is the size of the device's copy of the embedding table, or 0 if it has none.
func (p *Plan) deviceTableBytes() int64 {
	table := p.pass.Table()
	if !p.TableOnDevice || !p.discrete() || p.TableRows < table.Shape[0] || !p.pass.CanLookUp() {
		return 0
	}
	return int64(alignUp(int(table.Bytes)))
}

// keepsEverything reports whether every unit and expert stays on the device.
func (p *Plan) keepsEverything() bool {
	moves := slices.ContainsFunc(p.Units, func(u Unit) bool { return u.Placement != Pinned })
	return !moves && (p.Bank == nil || p.Bank.holdsAll())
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
			seen += bytes
			if bytes > 0 && kept+bytes <= room && float64(kept+bytes/2) <= share*float64(seen) {
				p.keep(i, keep)
				kept += bytes
			}
		}
		room -= kept
	}
}

// keep gives a unit a placement. One that a pass would neither unpack nor upload, such
// as an adapter's beside a pack, cannot be Cached: nothing would bring it into a slot.
func (p *Plan) keep(unit int, placement Placement) {
	if !p.discrete() && !p.pass.Units[unit].Packed() {
		placement = Pinned
	}
	p.Units[unit].Placement = placement
}
