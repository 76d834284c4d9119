package prefetch

import (
	"cmp"
	"math"

	"github.com/sluice/sluice/execute"
	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/size"
)

// A footprint is bytes of the device's memory, and of the host's that the device can copy from.
type footprint struct{ device, host int64 }

// headroom is what a plan leaves of each budget. On the CPU all three are the tightest.
type headroom struct {
	device, host int64
	pinned       int64 // A discrete device can copy from this part of host.
}

func (h headroom) fits() bool { return min(h.device, h.host, h.pinned) >= 0 }

// payloadBytes is the size of a unit as it is uploaded: its rows or, if the device
// unpacks it, what is stored and then the list of its blocks.
func payloadBytes(u *execute.Unit) int {
	if u.Blocks == 0 {
		return u.Size
	}
	return u.Stored + alignUp(u.Blocks*device.SizeOf[device.Block]())
}

// cachedBytes is what a unit takes if it is Cached.
func (p *Plan) cachedBytes(u *execute.Unit) int {
	if p.discrete() {
		return payloadBytes(u)
	}
	return u.Stored
}

// bufferSizes is the sizes of the buffers that one unit at a time passes through.
type bufferSizes struct {
	buffer       int // It holds the unit's rows on the host.
	staging      int // It holds what has yet to be unpacked, on the host.
	packedBuffer int // It holds what has yet to be unpacked, on a discrete device.
}

func (b *bufferSizes) growStaging(u *execute.Unit) {
	if u.Blocks > 0 {
		b.staging = max(b.staging, payloadBytes(u))
	} else if u.Packed() {
		b.staging = max(b.staging, u.Stored)
	}
}

func (b *bufferSizes) growPackedBuffer(u *execute.Unit) {
	if u.Blocks > 0 {
		b.packedBuffer = max(b.packedBuffer, payloadBytes(u))
	}
}

// unitMemory is the memory that a plan gives to units, in bytes.
type unitMemory struct {
	pinned, cached int64
	bufferSizes        // Each slot has these.
	deviceSlot     int // Each slot on a discrete device has this much.
	widening       int // The units that are widened pass through this much of the device's, as they are preloaded.
}

func (p *Plan) unitMemory() (m unitMemory) {
	for i, planned := range p.Units {
		u := &p.pass.Units[i]
		switch planned.Placement {
		case Pinned:
			m.pinned += int64(p.pinnedSize(i))
		case Cached:
			m.cached += int64(p.cachedBytes(u))
		}
		if planned.Widened {
			m.widening = max(m.widening, u.Widening.Scratch)
		}
		// Units that stay pass through the slots as they are preloaded.
		if p.discrete() || planned.Placement != Pinned {
			m.buffer = max(m.buffer, u.Size)
		}
		if p.discrete() || planned.Placement != Cached {
			m.growStaging(u)
		}
		if p.discrete() && planned.Placement != Pinned {
			m.deviceSlot = max(m.deviceSlot, u.Size)
			m.growPackedBuffer(u)
		}
	}
	return m
}

func (p *Plan) slotBytes(m unitMemory) footprint {
	return footprint{
		device: int64(p.DeviceDepth*(m.deviceSlot+m.packedBuffer) + m.widening),
		host:   int64(p.Lookahead * (m.buffer + m.staging)),
	}
}

// keptInHost is the weights that the policy's host budget bounds.
func (p *Plan) keptInHost() int64 {
	m := p.unitMemory()
	if p.discrete() {
		return m.cached + p.sizer.cachedBytes(p.Bank)
	}
	return m.pinned + m.cached
}

// pinsTable reports whether a tied head keeps all of the embedding table where the host can read it.
func (p *Plan) pinsTable() bool {
	table := p.pass.Table()
	rows := 0
	for i, u := range p.Units {
		for _, part := range p.pass.Units[i].Parts {
			if u.Placement == Pinned && part.Tensor == table.Name {
				rows += part.Rows
			}
		}
	}
	return rows >= table.Shape[0] && !p.discrete()
}

// account fills in Uses and Device.
func (p *Plan) account(demands *Demands, needs execute.Needs) headroom {
	memory, lane := p.unitMemory(), demands.Lane
	weights := footprint{device: memory.pinned + int64(needs.Vectors)}
	if p.discrete() {
		weights.host = memory.cached
	}
	arena := footprint{device: int64(needs.Arena + needs.Workspace + needs.Unpack), host: int64(needs.Host)}
	if p.Bank.holdsAll() {
		arena.device += int64(needs.ResidentExperts)
	}

	p.Uses, p.deviceUses = nil, nil
	p.Device = nil
	p.pinnedBytes = 0
	p.addDeviceUse("weights", weights, 0)
	p.addDeviceUse("experts", p.sizer.bytes(p.Bank), 0)
	keptRows := int64(p.TableRows) * tableRowBytes(lane.Table())
	p.addDeviceUse("embeddings", footprint{device: p.deviceTableBytes()}, keptRows)
	p.addDeviceUse("slots", p.slotBytes(memory), int64(rowBufferBytes(lane)))
	p.addDeviceUse("KV", p.stateBytes(p.Entries()), 0)
	p.addDeviceUse("arena", arena, 0)
	if p.discrete() {
		p.addHostUse("driver", lane.Traits().Overhead)
	} else {
		p.addHostUse("compressed weights", memory.cached)
	}
	p.addHostUse("rows", p.RowBytes)
	if bytes := p.Guesses.bytes(); bytes > 0 {
		p.addHostUse("guesses", bytes)
	}
	p.addHostUse("lane", int64(needs.Heap))
	p.Uses = append(p.Uses, demands.Fixed...)

	hostRoom := demands.Budget - p.Bytes()
	deviceRoom := demands.deviceBudget() - execute.Total(p.deviceUses)
	if !p.discrete() {
		room := min(hostRoom, deviceRoom)
		return headroom{device: room, host: room, pinned: room}
	}
	p.Device = &DevicePlan{Uses: p.deviceUses}
	pinnable := cmp.Or(demands.pinnable, math.MaxInt64) - p.pinnedBytes
	return headroom{device: deviceRoom, host: hostRoom, pinned: min(hostRoom, pinnable)}
}

// addDeviceUse accounts for memory that the device works with, and for some ordinary host
// memory that goes with it. On the CPU all of that counts against both budgets.
func (p *Plan) addDeviceUse(name string, f footprint, pageable int64) {
	if !p.discrete() {
		all := f.device + f.host + pageable
		p.addHostUse(name, all)
		p.deviceUses = append(p.deviceUses, execute.Use{Name: name, Bytes: all})
		return
	}
	p.addHostUse(name, f.host+pageable)
	p.pinnedBytes += f.host
	if f.device > 0 {
		p.deviceUses = append(p.deviceUses, execute.Use{Name: name, Bytes: f.device})
	}
}

func (p *Plan) addHostUse(name string, bytes int64) {
	p.Uses = append(p.Uses, execute.Use{Name: name, Bytes: bytes})
}

// checkBudgets accounts for the plan, and says which budget it exceeds, if any.
func (p *Plan) checkBudgets(demands *Demands) error {
	room := p.account(demands, p.pass.Needs(p.Shape))
	deviceBytes := execute.Total(p.deviceUses)
	hostBudget := demands.Policy.hostBudget.or(math.MaxInt64)
	switch {
	case p.Bytes() > demands.Budget:
		return &execute.MemoryError{Needed: p.Bytes(), Budget: demands.Budget, Uses: p.Uses, Flag: "--memory"}
	case demands.DeviceSpare > 0 && deviceBytes > demands.DeviceSpare:
		return &execute.MemoryError{Needed: deviceBytes, Budget: demands.DeviceSpare, Uses: p.deviceUses}
	case room.device < 0:
		budget := demands.deviceBudget()
		return &execute.MemoryError{Needed: deviceBytes, Budget: budget, Uses: p.deviceUses, Flag: "--device-memory"}
	case p.keptInHost() > hostBudget:
		return faultf(BudgetExceeded, "%s of weights stay in memory, over the host budget of %s",
			size.Format(p.keptInHost()), size.Format(hostBudget))
	}
	return p.sizer.check(p.Bank, demands.Policy.mode)
}
