package prefetch

import (
	"github.com/sluice/sluice/execute"
)

// ListTensors fills in Tensors and Regions.
func (p *Plan) ListTensors() {
	slowness := map[Placement]int{Gathered: 1, Pinned: 2, Cached: 3, Streamed: 4}
	placed := map[string]Placement{p.pass.Table().Name: Gathered}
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
	p.Tensors, p.Regions = nil, p.pass.Regions(p.Shape, p.homes())
	for _, t := range p.pass.Tensors(p.Shape, p.Pages) {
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
	return t.Role != execute.Parameter || t.Placement == Pinned || t.Placement == Banked && p.Bank.Slots == p.sizer.experts
}
