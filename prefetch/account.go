package prefetch

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/sluice/sluice/execute"
	"github.com/sluice/sluice/internal/controls"
	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/schedule"
	"github.com/sluice/sluice/internal/size"
	"github.com/sluice/sluice/loader"
)

// A split is bytes of the device's memory, and of the host's that the device can copy from.
type split struct{ device, host int64 }

// rooms is what a plan leaves of each budget. On the CPU all three are the tightest.
type rooms struct {
	device, host int64
	pinned       int64 // of host, what a discrete device can copy from
}

func (r rooms) fit() bool { return min(r.device, r.host, r.pinned) >= 0 }

// imageBytes is the size of a unit as it crosses the bus: its rows or, if the device
// unpacks it, what is stored and then the list of its blocks.
func imageBytes(u *execute.Unit) int {
	if u.Blocks == 0 {
		return u.Size
	}
	return u.Stored + alignUp(u.Blocks*device.SizeOf[device.Block]())
}

// cachedBytes is what a unit takes if it is Cached.
func (p *Plan) cachedBytes(u *execute.Unit) int {
	if p.discrete() {
		return imageBytes(u)
	}
	return u.Stored
}

// A transit is the sizes of the buffers that one unit at a time passes through.
type transit struct {
	buffer, staging int // on the host: for its rows, and for what has yet to be unpacked
	landing         int // on a discrete device, for what has yet to be unpacked
}

func (t *transit) stage(u *execute.Unit) {
	if u.Blocks > 0 {
		t.staging = max(t.staging, imageBytes(u))
	} else if u.Packed() {
		t.staging = max(t.staging, u.Stored)
	}
}

func (t *transit) land(u *execute.Unit) {
	if u.Blocks > 0 {
		t.landing = max(t.landing, imageBytes(u))
	}
}

// holding is the memory that a plan gives to units, in bytes.
type holding struct {
	pinned, cached int64
	transit            // of one slot
	berth          int // one slot on a discrete device
}

func (p *Plan) holding() (h holding) {
	for i, placed := range p.Units {
		u := &p.pass.Units[i]
		switch placed.Placement {
		case Pinned:
			h.pinned += int64(u.Size)
		case Cached:
			h.cached += int64(p.cachedBytes(u))
		}
		// Units that stay pass through the slots as the job starts.
		if p.discrete() || placed.Placement != Pinned {
			h.buffer = max(h.buffer, u.Size)
		}
		if p.discrete() || placed.Placement != Cached {
			h.stage(u)
		}
		if p.discrete() && placed.Placement != Pinned {
			h.berth = max(h.berth, u.Size)
			h.land(u)
		}
	}
	return h
}

func (p *Plan) slotBytes(h holding) split {
	return split{int64(p.DeviceDepth * (h.berth + h.landing)), int64(p.Lookahead * (h.buffer + h.staging))}
}

// keptInHost is the weights that the policy's host budget bounds.
func (p *Plan) keptInHost() int64 {
	h := p.holding()
	if p.discrete() {
		return h.cached + p.sizer.cached(p.Bank)
	}
	return h.pinned + h.cached
}

// pinsTable reports whether a tied head keeps all of the embedding table where the host can read it.
func (p *Plan) pinsTable() bool {
	rows, table := 0, p.pass.Table()
	for i, u := range p.Units {
		for _, part := range p.pass.Units[i].Parts {
			if u.Placement == Pinned && part.Tensor == table.Name {
				rows += part.Rows
			}
		}
	}
	return rows >= table.Shape[0] && !p.discrete()
}

// cacheLayers is how many layers of a spilled KV cache each side holds.
func (p *Plan) cacheLayers() (s split) {
	if p.SpillToHost {
		return split{SpillBuffers, int64(len(p.pass.LayerPages()))}
	} else if p.Spill && p.discrete() {
		return split{SpillBuffers, SpillBuffers}
	} else if p.Spill {
		s.device = SpillBuffers
	}
	return s
}

// pageBytes is the memory that a page of the KV cache takes.
func (p *Plan) pageBytes(needs execute.Needs) split {
	layers := p.cacheLayers()
	page := split{layers.device * int64(needs.LayerPage), layers.host*int64(needs.LayerPage) + schedule.PageHeap}
	if !p.Spill {
		page.device = int64(needs.Page)
	}
	if !p.discrete() {
		page = split{device: page.device + page.host}
	}
	return page
}

// deviceUses is how many of the CPU's uses, from the first, count against a device budget.
const deviceUses = 6

// account fills in Uses and Device.
func (p *Plan) account(job *Demands, needs execute.Needs) rooms {
	h, page, layers, pages := p.holding(), p.pageBytes(needs), p.cacheLayers(), int64(p.Pages)
	weights := split{device: h.pinned + int64(needs.Vectors)}
	if p.discrete() {
		weights.host = h.cached
	}
	var own []execute.Use
	var pinned int64
	p.Uses, p.Device = nil, nil
	use := func(name string, s split, pageable int64) {
		if !p.discrete() {
			s = split{host: s.device + s.host}
		} else if pinned += s.host; s.device > 0 {
			own = append(own, execute.Use{Name: name, Bytes: s.device})
		}
		p.Uses = append(p.Uses, execute.Use{Name: name, Bytes: s.host + pageable})
	}
	use("weights", weights, 0)
	use("experts", p.sizer.bytes(p.Bank), 0)
	use("embeddings", split{}, int64(p.TableRows)*tableRowBytes(job.Lane.Table()))
	use("slots", p.slotBytes(h), int64(gatherers*job.Lane.RowBuffer()))
	use("KV", split{pages*page.device + layers.device*loader.Align, pages*page.host + layers.host*loader.Align}, 0)
	use("arena", split{int64(needs.Arena + needs.Workspace + needs.Unpack), int64(needs.Host)}, 0)
	other := execute.Use{Name: "compressed weights", Bytes: h.cached}
	if p.discrete() {
		other = execute.Use{Name: "driver", Bytes: job.Lane.Traits().Overhead}
	}
	p.Uses = slices.Concat(p.Uses, []execute.Use{other, {Name: "rows", Bytes: p.RowBytes}, {Name: "lane", Bytes: int64(needs.Heap)}}, job.Fixed)
	room := job.Budget - p.Bytes()
	if !p.discrete() {
		room = min(room, job.deviceBudget()-execute.Total(p.Uses[:deviceUses]))
		return rooms{room, room, room}
	}
	p.Device, p.pinnedBytes = &DevicePlan{Uses: own}, pinned
	return rooms{job.deviceBudget() - execute.Total(own), room, min(room, cmp.Or(job.pinnable, math.MaxInt64)-pinned)}
}

// checkBudgets accounts for the plan, and says which budget it exceeds, if any.
func (p *Plan) checkBudgets(job *Demands) error {
	room, uses := p.account(job, p.pass.Needs(p.Shape)), p.Uses[:deviceUses]
	if p.discrete() {
		uses = p.Device.Uses
	}
	switch limit := controls.Or(job.policy().HostBudget, math.MaxInt64); {
	case p.Bytes() > job.Budget:
		return &execute.MemoryError{Needed: p.Bytes(), Budget: job.Budget, Uses: p.Uses, Flag: "--memory"}
	case job.DeviceSpare > 0 && execute.Total(uses) > job.DeviceSpare:
		return &execute.MemoryError{Needed: execute.Total(uses), Budget: job.DeviceSpare, Uses: uses}
	case room.device < 0:
		return &execute.MemoryError{Needed: execute.Total(uses), Budget: job.deviceBudget(), Uses: uses, Flag: "--device-memory"}
	case p.keptInHost() > limit:
		return &OffloadError{Fault: BudgetExceeded, Detail: fmt.Sprintf("%s of weights stay in memory, over the host budget of %s", size.Format(p.keptInHost()), size.Format(limit))}
	}
	return p.sizer.check(p.Bank, job.policy().mode())
}

// DeviceSpare is the most of a discrete device's memory that a plan may count on. It is 0 for the CPU.
func DeviceSpare(d device.Device) (int64, error) {
	if !d.Traits().Discrete {
		return 0, nil
	}
	spare, err := d.Spare()
	// The driver rounds allocations up, and takes some for code and recordings.
	return max(1, spare-min(spare/10, 2048*size.MiB)), err
}
