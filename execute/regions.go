package execute

import (
	"errors"

	"github.com/sluice/sluice/capture"
	"github.com/sluice/sluice/internal/device"
)

// UseCache makes the runner keep its recordings in cache, and frees those that it had.
// A runner begins with a cache for [Shape.Recorded] operations, which is what [Pass.Needs]
// allows for. A cache serves only one runner, and keeps its counts after that is closed.
// No wave may be running.
func (r *Runner) UseCache(cache *capture.Cache) error {
	if cache == nil {
		return errors.New("the cache of recordings is nil: to record nothing, give one with a capacity of 0")
	}
	if err := cache.Attach(r.dispatch, r.device); err != nil {
		return err
	}
	former := r.recordings
	r.recordings = cache
	r.shape.Recorded = cache.Capacity()
	if former == nil {
		return nil
	}
	return former.Close()
}

// Regions lists the segments and seams that a warm pass will have, or nothing if the shape records none.
func (p *Pass) Regions(s Shape, placement Placement) []capture.Region {
	if s.Recorded == 0 {
		return nil
	}
	launches, ops := p.launches(s, placement)
	return regions(launches, ops, func(op *device.Op) capture.Reason { return capture.OptOut(p.library, op) })
}

func regions(launches []launch, ops []device.Op, reasonOf func(*device.Op) capture.Reason) (list []capture.Region) {
	for i, l := range launches {
		op := &ops[i]
		name, reason := l.name(), reasonOf(op)
		if op.Kind != l.kind {
			name = string(op.Kind)
		}
		if l.mixture != nil {
			of := "(" + l.mixture.patterns[0].names[0] + ")"
			name = string(op.Kind) + of
			if l.banked {
				reason = capture.UnresolvedInputShape
				list = extendRegions(list, "read_routes"+of, capture.HostControlFlowOrSequence, true)
			}
		}
		list = extendRegions(list, name, reason, l.begins)
	}
	return list
}

// extendRegions adds an operation to a list. One that can be recorded joins the segment
// before it, unless it begins a group of launches.
func extendRegions(list []capture.Region, operation string, reason capture.Reason, begins bool) []capture.Region {
	last := len(list) - 1
	if reason == "" && !begins && last >= 0 && list[last].Reason == "" {
		list[last].Last = operation
		list[last].Operations++
		return list
	}
	return append(list, capture.Region{Path: reason.Path(), Reason: reason, Operation: operation, Operations: 1})
}
