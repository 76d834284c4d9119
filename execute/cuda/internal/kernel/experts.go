package kernel

import (
	"github.com/sluice/sluice/internal/device"
)

const (
	// maxExperts bounds a mixture, since a warp has some words of shared memory for each expert.
	maxExperts = 2048
	// mostBatches of tokens are routed at once, each by a warp. Their number changes no result.
	mostBatches = 4096
	// These are the bytes of a Tiling and of a RouteTile, in src/args.cuh.
	tilingBytes, tileBytes = 12, 16
	// scanShared is the shared memory in which a block adds up its threads' counts.
	scanShared = 4 * blockThreads / warp
)

// The parts of a [device.Expert].
const (
	gatePart = iota
	upPart
	downPart
)

// mixtureWorkspace is the scratch of a ChooseExperts or an Experts, and 0 for any other kind.
func mixtureWorkspace(key device.Key) int {
	switch key.Kind {
	case device.ChooseExperts:
		return 4 * key.Experts * (min(key.Bucket, mostBatches) + 1)
	case device.Experts:
		return tilingBytes + tileBytes*mostTiles(key.Bucket*key.Top, key.Experts)
	}
	return 0
}

// mostTiles bounds the tiles of rows that some routes make. Each expert's last tile may be partial.
func mostTiles(routes, experts int) int { return routes/tileRows + min(routes, experts) }

// appendRouting adds the steps of a ChooseExperts, of which choose is the first.
func appendRouting(steps []Step, op *device.Op, choose Step, at Places) []Step {
	r := op.Routing
	batches := min(op.Rows, mostBatches)
	choose.Args.routing = at.routing(r)
	choose.Args.data = at.Workspace
	choose.Args.items = int32(batches)
	choose.launch(ceilDiv(batches, teamWarps), teamWarps*warp, teamWarps*4*(2*r.Experts+r.Groups))

	count := Step{Kernel: "count_routes", Args: choose.Args}
	count.launch(r.Experts, blockThreads, scanShared)

	place := Step{Kernel: "place_routes", Args: choose.Args}
	place.launch(ceilDiv(op.Rows*r.Top, blockThreads), blockThreads, scanShared+4*r.Experts)
	return append(steps, choose, count, place)
}

// appendExperts adds the steps of an Experts, of which combine is the last. There are four for any number of experts.
func appendExperts(steps []Step, op *device.Op, combine Step, at Places) []Step {
	experts := *op.Experts
	combine.Args.routing = at.routing(op.Routing)
	combine.Args.grouping = grouping{table: at.address(op.Table), tiling: at.Workspace, experts: int32(len(experts))}

	list := Step{Kernel: "list_tiles", Args: combine.Args}
	list.launch(1, blockThreads, scanShared)

	tiles := mostTiles(op.Rows*op.Routing.Top, len(experts))
	weights, options := &experts[0].Weights, op.Activation
	gated := Args{
		out: combine.Args.c, a: combine.Args.a,
		routing: combine.Args.routing, grouping: combine.Args.grouping,
		variant:    kinds[options.Function].variant,
		activation: activation{slope: options.Slope, shift: options.Shift, limit: options.Limit},
	}
	if options.Interleaved {
		gated.weights = at.matrix(&weights[gatePart], 0, 2)
		gated.up = at.matrix(&weights[gatePart], 1, 2)
	} else {
		gated.weights = at.matrix(&weights[gatePart], 0, 1)
		gated.up = at.matrix(&weights[upPart], 0, 1)
	}
	gated.grouping.chooseLoading(experts, gatePart, upPart, op.A.Type)

	down := Args{
		out: combine.Args.d, a: combine.Args.c, grouping: combine.Args.grouping,
		weights: at.matrix(&weights[downPart], 0, 1),
	}
	down.grouping.chooseLoading(experts, downPart, downPart, op.C.Type)
	return append(steps, list, productStep(gated, op.A.Type, tiles), productStep(down, op.C.Type, tiles), combine)
}

// chooseLoading takes the fastest way to load that serves the experts' parts from first to last.
func (g *grouping) chooseLoading(experts []device.Expert, first, last int, o device.Operand) {
	model := &experts[0].Weights[first]
	g.part = int32(first)
	g.pitch = int32(model.Size / model.N)
	g.loading = loadingOf(model, o)
	for i := range experts {
		for part := first; part <= last; part++ {
			if w := &experts[i].Weights[part]; w.N > 0 && (w.Type != model.Type || loadingOf(w, o) != g.loading) {
				g.loading = byQuads
				return
			}
		}
	}
}
