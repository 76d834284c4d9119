package execute

import (
	"math"
	"slices"

	"github.com/sluice/sluice/capture"
	"github.com/sluice/sluice/internal/device"
)

// A Bank supplies the experts of a lane's mixtures, by their places in [Lane.Experts].
type Bank interface {
	// Route says which experts will be acquired next, in order. The device is done
	// with all earlier ones, and the list stays as it is until the next call.
	Route(experts []int)
	// Expert waits for the next of them.
	Expert() (Lease, error)
}

// A router groups a wave's tokens by expert. It serves one mixture at a time.
type router struct {
	scores    []float32
	choices   []choice               // It lists each token's experts.
	routes    []device.Route         // It lists each expert's tokens.
	sent      device.Buffer          // This is the device's side of routes.
	ends      []int                  // It says where each expert's routes end.
	wanted    []int                  // These experts have tokens.
	expertOps [][expertOps]device.Op // Each expert has its own, since the device reads them later.
}

type choice struct {
	expert int32
	weight float32 // It is the expert's score until the choice is made.
}

func newRouter(most mixing, host func(int) []byte, alloc func(int) device.Buffer) router {
	return router{
		scores:    device.View[float32](host(4 * most.scores)),
		choices:   make([]choice, most.routes),
		routes:    device.View[device.Route](host(most.routeBytes())),
		sent:      alloc(most.routeBytes()),
		ends:      make([]int, most.experts),
		expertOps: make([][expertOps]device.Op, most.experts),
	}
}

// mix takes rows through a mixture. It waits for the device, since only the
// router's scores can say which weights are needed.
//
// Each token adds up its experts' results in the order of their numbers, so its
// bits do not depend on the other tokens or on what the bank holds.
func (r *Runner) mix(m *mixture, template []device.Op, rows int, bank Bank) error {
	if rows == 0 {
		return nil
	}
	_ = r.recordings.Seam(nil, capture.HostControlFlowOrSequence)
	scores := template[gatherOp].B
	r.dispatch.Download(device.Bytes(r.scores[:rows*scores.Stride]), scores.Buffer)
	if err := r.dispatch.Finish(); err != nil {
		return err
	}
	r.group(m, rows, scores.Stride)
	bank.Route(r.wanted)
	r.dispatch.Upload(r.sent, device.Bytes(r.routes[:rows*m.top]))
	start, size := 0, device.SizeOf[device.Route]()
	for _, expert := range r.wanted {
		lease, err := r.await(bank.Expert())
		if err != nil {
			return err
		}
		e, parts := expert-m.first, r.pass.experts[expert].Parts
		ops, count := &r.expertOps[e], r.ends[e]-start
		for i := range ops {
			ops[i] = template[i]
			ops[i].Rows, ops[i].Routes = count, r.sent.Slice(start*size, count*size)
		}
		gated, down := &ops[gatedOp], &ops[downOp]
		for i, to := range [...]*device.Matrix{&gated.Weights[0], &gated.Weights[1], &down.Weights[0]} {
			*to = r.pass.matrix(&parts[i], lease.Buffer, lease.Repacked)
		}
		for i := 0; i < len(ops) && err == nil; i++ {
			err = r.recordings.Seam(&ops[i], expertSeam(&ops[i]))
		}
		if lease.Done != nil {
			r.dispatch.Then(lease.Done)
		}
		if err != nil {
			return err
		}
		start = r.ends[e]
	}
	return nil
}

// group fills in wanted, routes and ends from the scores.
func (r *router) group(m *mixture, rows, stride int) {
	ends := r.ends[:m.count]
	clear(ends)
	for row := range rows {
		chosen := r.choices[row*m.top:][:m.top]
		m.choose(chosen, r.scores[row*stride:][:m.count])
		for _, c := range chosen {
			ends[c.expert]++
		}
	}
	r.wanted = r.wanted[:0]
	start := 0
	for e, count := range ends {
		ends[e] = start
		start += count
		if count > 0 {
			r.wanted = append(r.wanted, m.first+e)
		}
	}
	for i, c := range r.choices[:rows*m.top] {
		r.routes[ends[c.expert]] = device.Route{Row: int32(i / m.top), Weight: c.weight, First: i%m.top == 0}
		ends[c.expert]++
	}
}

// choose takes the experts with the highest scores, the first of any that tie, and
// lists them by number with their shares of the softmax. A score that is not
// finite gives shares that are not, and so an error row.
func (m *mixture) choose(chosen []choice, scores []float32) {
	for e, score := range scores {
		at := min(e, len(chosen))
		for ; at > 0 && score > chosen[at-1].weight; at-- {
			if at < len(chosen) {
				chosen[at] = chosen[at-1]
			}
		}
		if at < len(chosen) {
			chosen[at] = choice{int32(e), score}
		}
	}
	top := chosen[0].weight
	sum := 0.0
	for _, score := range scores {
		if !m.normalize || score-score != 0 {
			sum += math.Exp(float64(score - top))
		}
	}
	for i := 0; m.normalize && i < len(chosen); i++ {
		sum += math.Exp(float64(chosen[i].weight - top))
	}
	for i, c := range chosen {
		chosen[i].weight = float32(math.Exp(float64(c.weight-top)) / sum)
	}
	slices.SortFunc(chosen, func(a, b choice) int { return int(a.expert - b.expert) })
}
