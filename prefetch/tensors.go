package prefetch

import "github.com/sluice/sluice/execute"

// A Space is a kind of memory.
type Space string

// These are the spaces.
const (
	DRAM Space = "dram" // This is the host's memory.
	HBM  Space = "hbm"  // This is a discrete device's memory.
	SRAM Space = "sram" // This is a CPU core's L2 cache.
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

// ListTensors fills in Tensors and Regions.
func (p *Plan) ListTensors() {
	slowness := map[Placement]int{Gathered: 1, Pinned: 2, Cached: 3, Streamed: 4}
	placed := map[string]Placement{}
	for _, table := range p.pass.Tables() {
		placed[table.Name] = Gathered
	}
	for i, u := range p.Units {
		for _, part := range p.pass.Units[i].Parts {
			if slowness[u.Placement] > slowness[placed[part.Tensor]] {
				placed[part.Tensor] = u.Placement
			}
		}
	}
	for _, u := range p.pass.Experts() {
		for _, part := range u.Parts {
			placed[part.Tensor] = Banked
		}
	}
	p.Regions = p.pass.Regions(p.Shape, p.placement())
	p.Tensors = nil
	for _, t := range p.pass.Tensors(p.Shape, p.Entries()) {
		entry := Tensor{Name: t.Name, Role: t.Role, Bytes: t.Bytes, Space: DRAM, Placement: placed[t.Name]}
		if t.Role == execute.Parameter && entry.Placement == "" {
			entry.Placement = Pinned
		}
		if p.discrete() && p.staysOnDevice(&entry) {
			entry.Space = HBM
		} else if t.Tile {
			entry.Space = SRAM
		}
		p.Tensors = append(p.Tensors, entry)
	}
}

func (p *Plan) staysOnDevice(t *Tensor) bool {
	if t.Role == execute.State {
		return !p.Spill
	}
	allExperts := t.Placement == Banked && p.Bank.Slots == p.sizer.experts
	return t.Role != execute.Parameter || t.Placement == Pinned || allExperts
}
