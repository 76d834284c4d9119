package prefetch

import (
	"cmp"
	"context"
	"math"

	"github.com/sluice/sluice/execute"
	"github.com/sluice/sluice/internal/device"
)

// planVersion is the version of a Plan's JSON form.
const planVersion = 1

// Pass is the lane, cut into the plan's units.
func (p *Plan) Pass() *execute.Pass { return p.pass }

// NewRunner allocates the plan's arena and, unless it spills, its KV cache.
func (p *Plan) NewRunner(ctx context.Context, d device.Device) (*execute.Runner, error) {
	return p.pass.NewRunner(ctx, d, p.Shape, p.homes())
}

func (p *Plan) homes() execute.Placement {
	h := execute.Placement{Pinned: func(unit int) bool { return p.Units[unit].Placement == Pinned }}
	if !p.Spill {
		h.Pages = p.Pages
	}
	return h
}

func (p *Plan) discrete() bool { return p.DeviceDepth != 0 }

// depth is the number of slots on the device.
func (p *Plan) depth() int { return cmp.Or(p.DeviceDepth, p.Lookahead) }

// A cacheHome is where the KV cache stays between its uses.
type cacheHome int

const (
	onDevice cacheHome = iota
	inHost
	onDisk
)

func (p *Plan) cacheHome() cacheHome {
	switch {
	case p.SpillToHost:
		return inHost
	case p.Spill:
		return onDisk
	}
	return onDevice
}

func (p *Plan) setCacheHome(h cacheHome) { p.Spill, p.SpillToHost = h != onDevice, h == inHost }

// finish fills in what follows from the decisions, once they have been accounted for.
func (p *Plan) finish(job *Demands) {
	smallest, _ := job.smallest()
	p.Version, p.Budget, p.Minimum, p.ReadBytes, p.Mode = planVersion, job.Budget, smallest.Bytes(), 0, Resident
	p.Forecast, p.Tensors, p.Regions, p.Disk, p.scratchDir = nil, nil, nil, []execute.Use{}, job.ScratchDir
	p.threads = job.Threads
	if layers := p.pass.LayerPages(); p.cacheHome() == onDisk {
		p.Disk = append(p.Disk, execute.Use{Name: "KV", Bytes: int64(len(layers)) * int64(spillStride(layers, p.Pages))})
	}
	read, uploaded := p.sizer.missing(p.Bank)
	for i := range p.Units {
		u := &p.pass.Units[i]
		p.Units[i].Name, p.Units[i].Bytes = u.String(), u.Size
		if p.Units[i].Placement == Streamed {
			read += int64(u.Stored)
		}
		if p.Units[i].Placement != Pinned {
			uploaded += int64(imageBytes(u))
		}
	}
	if p.ReadBytes = read; read > 0 {
		p.Mode = Stream
	} else if uploaded > 0 {
		p.Mode = Host
	}
	if d := p.Device; d != nil {
		d.Budget, d.Minimum, d.UploadBytes = job.deviceBudget(), job.leanest(len(job.cacheHomes())-1).Device.Bytes(), uploaded
	}
	if job.Speeds != nil {
		p.Forecast = new(p.forecast(job, *job.Speeds))
	}
}

func pagesFor(tokens float64) int { return int(math.Ceil(tokens / device.PageTokens)) }
