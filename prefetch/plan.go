package prefetch

import (
	"github.com/sluice/sluice/capture"
	"github.com/sluice/sluice/execute"
)

// A Plan says how a job divides its memory. It round-trips through JSON. The
// fields up to Units are the decisions; a job that is given the plan works out the rest again.
type Plan struct {
	Version       int           `json:"version"`
	Mode          Mode          `json:"mode"`
	Shape         execute.Shape `json:"wave"`
	Pages         int           `json:"kv_pages"`
	Spill         bool          `json:"kv_spill"`                   // the KV cache is elsewhere, and passes through the device a layer at a time
	SpillToHost   bool          `json:"kv_spill_to_host,omitempty"` // it is in host memory, and not on disk
	Lookahead     int           `json:"lookahead"`
	DeviceDepth   int           `json:"device_depth,omitempty"` // the slots on a discrete device; 0 for the CPU
	QueueCapacity int           `json:"queue_capacity"`
	RowBytes      int64         `json:"row_bytes"`            // for the rows between the reader and the sink
	UnitBytes     int           `json:"unit_bytes"`           // the size to which the weights are cut
	Bank          *BankPlan     `json:"bank,omitempty"`       // nil if the model has no experts
	TableRows     int           `json:"table_rows,omitempty"` // of the embedding table, that stay once they have been read
	Units         []Unit        `json:"units"`

	Budget    int64            `json:"budget"`
	Minimum   int64            `json:"minimum"` // the smallest budget that works
	Uses      []execute.Use    `json:"uses"`
	Device    *DevicePlan      `json:"device,omitempty"` // nil for the CPU, whose memory is all in Uses
	Disk      []execute.Use    `json:"disk"`             // the most that the job writes
	ReadBytes int64            `json:"read_bytes_per_pass"`
	Forecast  *Forecast        `json:"forecast,omitempty"`
	Tensors   []Tensor         `json:"tensors,omitempty"`
	Regions   []capture.Region `json:"regions,omitempty"` // the segments and seams of a pass

	// [Choose] and [Adopt] set the rest, which binds the plan to a lane.
	pass        *execute.Pass
	sizer       *bankSizer
	threads     int
	scratchDir  string
	pinnedBytes int64    // of the host, for a discrete device
	chosenFor   *Demands // nil if it was adopted
}

// A DevicePlan is how a plan divides the memory of a discrete device.
type DevicePlan struct {
	Budget      int64         `json:"budget"`
	Minimum     int64         `json:"minimum"`
	Uses        []execute.Use `json:"uses"`
	UploadBytes int64         `json:"upload_bytes_per_pass"` // of weights
}

// Bytes is the sum of the uses.
func (d *DevicePlan) Bytes() int64 { return execute.Total(d.Uses) }

// A Placement is where a unit stays between passes.
type Placement string

// The placements.
const (
	Pinned   Placement = "pinned"   // on the device
	Cached   Placement = "cached"   // in host memory; unpacked or uploaded into a slot on every pass
	Streamed Placement = "streamed" // on disk; read into a slot on every pass
	Gathered Placement = "gathered" // an embedding table, whose rows are read as tokens need them
	Banked   Placement = "banked"   // an expert
)

// A Unit is the weights that travel together.
type Unit struct {
	Name      string    `json:"name"`
	Bytes     int       `json:"bytes"`
	Placement Placement `json:"placement"`
}

// Bytes is the sum of the plan's uses.
func (p *Plan) Bytes() int64 { return execute.Total(p.Uses) }

// DiskBytes is the sum of Disk.
func (p *Plan) DiskBytes() int64 { return execute.Total(p.Disk) }

// A BankPlan sizes a bank, in experts.
type BankPlan struct {
	Experts  int      `json:"experts"` // that the model has
	Slots    int      `json:"slots"`
	Scratch  int      `json:"scratch"` // the most that are held at once
	Chunk    int      `json:"chunk"`   // that are claimed together
	Eviction Eviction `json:"eviction"`
	Cached   int      `json:"cached,omitempty"` // that stay in host memory, for a discrete device
}

// A Space is a kind of memory.
type Space string

// The spaces.
const (
	DRAM Space = "dram" // the host's
	HBM  Space = "hbm"  // a discrete device's
	SRAM Space = "sram" // a CPU core's L2 cache
)

// A Tensor is one of a job's tensors, with its place.
type Tensor struct {
	Name  string       `json:"name"`
	Role  execute.Role `json:"role"`
	Bytes int64        `json:"bytes"`
	Space Space        `json:"space"`
	// Placement is for a parameter. One that is cut into several units has that of the slowest.
	Placement Placement `json:"placement,omitempty"`
}
