package prefetch

import (
	"cmp"

	"github.com/sluice/sluice/capture"
	"github.com/sluice/sluice/execute"
)

// planVersion is the version of a Plan's JSON form.
const planVersion = 1

// A Plan says how a job divides its memory. It round-trips through JSON. The fields up
// to Units are the decisions, from which [Adopt] works out the rest again.
type Plan struct {
	Version int           `json:"version"`
	Mode    Mode          `json:"mode"`
	Shape   execute.Shape `json:"wave"`
	Pages   int           `json:"kv_pages"`
	// WindowPages and StateSlots size the other pools of the lane's [execute.StateLayout]. With no
	// WindowPages, windows keep their pages.
	WindowPages int `json:"kv_window_pages,omitempty"`
	StateSlots  int `json:"state_slots,omitempty"`
	// Stagger says that rows start at even intervals, so that each needs pages only for its mean length.
	Stagger bool `json:"stagger,omitempty"`
	// Spill says that the KV cache is elsewhere, with all other state, and passes through the device
	// a layer at a time. SpillToHost says that it is then in host memory, and not on disk.
	Spill       bool `json:"kv_spill"`
	SpillToHost bool `json:"kv_spill_to_host,omitempty"`
	// Lookahead is the number of slots on the host, and DeviceDepth that on a discrete device.
	Lookahead     int `json:"lookahead"`
	DeviceDepth   int `json:"device_depth,omitempty"`
	QueueCapacity int `json:"queue_capacity"`
	// RowBytes is the memory for the rows between the reader and the sink.
	RowBytes int64 `json:"row_bytes"`
	// UnitBytes is the size to which the weights are cut.
	UnitBytes int `json:"unit_bytes"`
	// Grouped says that the weights are cut by [execute.Lane.CutGrouped], as suits a discrete device.
	Grouped bool `json:"grouped,omitempty"`
	// Bank is nil if the model has no experts.
	Bank *BankPlan `json:"bank,omitempty"`
	// TableRows is how many rows of the embedding table stay once they have been read.
	TableRows int `json:"table_rows,omitempty"`
	// TableOnDevice says that a discrete device has a copy of the table, if the host keeps all of it.
	TableOnDevice bool    `json:"table_on_device,omitempty"`
	Guesses       Guesses `json:"guesses,omitzero"`
	Units         []Unit  `json:"units"`

	Budget    int64            `json:"budget"`
	Minimum   int64            `json:"minimum"` // This is the smallest budget that works.
	Uses      []execute.Use    `json:"uses"`
	Device    *DevicePlan      `json:"device,omitempty"` // It is nil for the CPU, whose memory is all in Uses.
	Disk      []execute.Use    `json:"disk"`             // The job writes at most this.
	ReadBytes int64            `json:"read_bytes_per_pass"`
	Forecast  *Forecast        `json:"forecast,omitempty"`
	Tensors   []Tensor         `json:"tensors,omitempty"`
	Regions   []capture.Region `json:"regions,omitempty"` // These are the segments and seams of a pass.

	// [Choose] and [Adopt] set the rest, which binds the plan to a lane.
	pass        *execute.Pass
	sizer       *bankSizer
	state       execute.StateLayout
	keeping     keeping // The plan was filled in this way.
	threads     int
	scratchDir  string
	deviceUses  []execute.Use // These count against the device's budget, on the CPU too.
	pinnedBytes int64         // A discrete device pins this much of the host's memory.
	chosenFor   *Demands      // It is nil if the plan was adopted.
}

// Bytes is the sum of the plan's uses.
func (p *Plan) Bytes() int64 { return execute.Total(p.Uses) }

// DiskBytes is the sum of Disk.
func (p *Plan) DiskBytes() int64 { return execute.Total(p.Disk) }

// Pass is the lane, cut into the plan's units. It is nil unless the plan is from [Choose] or [Adopt].
func (p *Plan) Pass() *execute.Pass { return p.pass }

func cut(lane *execute.Lane, unitBytes int, grouped bool) *execute.Pass {
	if grouped {
		return lane.CutGrouped(unitBytes)
	}
	return lane.Cut(unitBytes)
}

// placement tells a runner what stays on the device.
func (p *Plan) placement() execute.Placement {
	placement := execute.Placement{
		WindowPages:     p.WindowPages,
		StateSlots:      p.StateSlots,
		ResidentExperts: p.Bank.holdsAll(),
		Pinned:          func(unit int) bool { return p.Units[unit].Placement == Pinned },
	}
	if !p.Spill {
		placement.Pages = p.Pages
	}
	return placement
}

func (p *Plan) discrete() bool { return p.DeviceDepth != 0 }

// depth is the number of slots on the device.
func (p *Plan) depth() int { return cmp.Or(p.DeviceDepth, p.Lookahead) }

// A DevicePlan is how a plan divides the memory of a discrete device.
type DevicePlan struct {
	Budget      int64         `json:"budget"`
	Minimum     int64         `json:"minimum"`
	Uses        []execute.Use `json:"uses"`
	UploadBytes int64         `json:"upload_bytes_per_pass"` // Only weights count.
}

// Bytes is the sum of the uses.
func (d *DevicePlan) Bytes() int64 { return execute.Total(d.Uses) }

// A Unit is the weights that travel together.
type Unit struct {
	Name      string    `json:"name"`
	Bytes     int       `json:"bytes"`
	Placement Placement `json:"placement"`
	// Widened says that a discrete device keeps the unit, if it is pinned, in the types that it is
	// multiplied in. Bytes is still its size as stored.
	Widened bool `json:"widened,omitempty"`
}

// A Placement is where weights stay between passes.
type Placement string

// These are the placements. Only the first three are for units.
const (
	Pinned   Placement = "pinned"   // They stay on the device.
	Cached   Placement = "cached"   // They stay in host memory, and each pass unpacks or uploads them into a slot.
	Streamed Placement = "streamed" // They stay on disk, and each pass reads them into a slot.
	Gathered Placement = "gathered" // They are an embedding table, whose rows are read as tokens need them.
	Banked   Placement = "banked"   // They are an expert's.
)

// A kvPlacement is where the KV cache stays between its uses.
type kvPlacement int

const (
	onDevice kvPlacement = iota
	inHost
	onDisk
)

func (p *Plan) kvPlacement() kvPlacement {
	switch {
	case p.SpillToHost:
		return inHost
	case p.Spill:
		return onDisk
	}
	return onDevice
}

func (p *Plan) setKVPlacement(kv kvPlacement) {
	p.Spill = kv != onDevice
	p.SpillToHost = kv == inHost
}
