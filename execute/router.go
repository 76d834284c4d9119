package execute

import (
	"github.com/sluice/sluice/capture"
	"github.com/sluice/sluice/internal/device"
)

// hostLaunchRoutes is where a launch of experts ends on the CPU. With more, the rows that pass
// between its products would leave the processor's caches.
const hostLaunchRoutes = 128

// A Bank supplies the experts of a lane's mixtures, by their places in [Lane.Experts].
type Bank interface {
	// Route says which experts will be acquired next, in order. The device is done
	// with all earlier ones, and the list stays as it is until the next call.
	Route(experts []int)
	// Expert waits for the next of them.
	Expert() (Lease, error)
	// AtHand reports whether Expert would not wait, and whether it may lend one more
	// to a launch that has some already. Those all come back together.
	AtHand(taken int) bool
}

// A router groups a wave's tokens by expert. It serves one mixture at a time.
type router struct {
	scores  []float32
	choices []choice       // It lists each token's experts.
	groups  []choice       // It lists one token's best groups of experts.
	routes  []device.Route // It lists each expert's tokens.
	sent    device.Buffer  // This is the device's side of routes.
	ends    []int          // It says where each expert's routes end.
	wanted  []int          // These experts have tokens.

	// The device reads these later, so each launch of a mixture has its own.
	expertLaunches []expertLaunch
	launched       []device.Expert
	leases         []device.Callback
}

// An expertLaunch is some experts of a mixture, which the device takes together.
type expertLaunch struct {
	launchGroup
	op      device.Op
	experts []device.Expert
}

func newRouter(most mixing, host func(int) []byte, alloc func(int) device.Buffer) router {
	return router{
		scores:         device.View[float32](host(4 * most.scores)),
		choices:        make([]choice, most.routes),
		groups:         make([]choice, most.experts),
		routes:         device.View[device.Route](host(most.routeBytes())),
		sent:           alloc(most.routeBytes()),
		ends:           make([]int, most.experts),
		expertLaunches: make([]expertLaunch, most.experts),
		launched:       make([]device.Expert, most.experts),
		leases:         make([]device.Callback, most.experts),
	}
}

// mix takes rows through a mixture. It waits for the device, since only the router's scores can say
// which weights are needed. The template has those scores as its E.
//
// Each token adds up its experts' results in the order of their numbers, so its
// bits do not depend on the other tokens or on what the bank holds.
func (r *Runner) mix(m *mixture, template *device.Op, rows int, bank Bank) error {
	if rows == 0 {
		return nil
	}
	_ = r.recordings.Seam(nil, capture.HostControlFlowOrSequence)
	scores := template.E
	r.dispatch.Download(device.Bytes(r.scores[:rows*scores.Stride]), scores.Buffer)
	if err := r.dispatch.Finish(); err != nil {
		return err
	}
	r.group(m, rows, scores)
	bank.Route(r.wanted)
	r.dispatch.Upload(r.sent, device.Bytes(r.routes[:rows*m.top]))
	size := device.SizeOf[device.Route]()
	for next, start := 0, 0; next < len(r.wanted); {
		l := &r.expertLaunches[next]
		l.op = *template
		l.op.Experts = &l.experts
		l.experts, l.returned = r.launched[next:next], r.leases[next:next]
		err := r.fillLaunch(l, m, r.wanted[next:], start, bank)
		if err == nil {
			l.op.Routes = r.sent.Slice(start*size, l.op.Rows*size)
			err = r.recordings.Seam(&l.op, capture.UnresolvedInputShape)
		}
		if len(l.returned) > 0 {
			r.dispatch.Then(l)
		}
		if err != nil {
			return err
		}
		next += len(l.experts)
		start += l.op.Rows
	}
	return nil
}

// fillLaunch gives a launch the first of the wanted experts, whose routes begin at start, and as many
// more as are at hand and fit its scratch.
func (r *Runner) fillLaunch(l *expertLaunch, m *mixture, wanted []int, start int, bank Bank) error {
	room := l.op.Rows
	if !r.pass.traits.Discrete {
		room = min(room, hostLaunchRoutes)
	}
	l.op.Rows = 0
	for taken, expert := range wanted {
		number := expert - m.first
		rows := r.ends[number] - start
		if taken > 0 && (rows > room || !bank.AtHand(taken)) {
			break
		}
		lease, err := r.await(bank.Expert())
		if err != nil {
			return err
		}
		e := device.Expert{Routes: rows - l.op.Rows}
		matrix := 0
		for part, w := range m.patterns {
			if w != nil {
				e.Weights[part] = r.pass.unitMatrix(&r.pass.experts[expert], matrix, lease)
				matrix++
			}
			if biases := m.biases[part]; biases != nil {
				e.Biases[part] = r.vectors[biases].Slice(4*number*w.shape[0], 4*w.shape[0])
			}
		}
		l.experts = append(l.experts, e)
		l.op.Rows = rows
		l.giveBack(&lease)
	}
	return nil
}

// group fills in wanted, routes and ends from the scores.
func (r *router) group(m *mixture, rows int, scores device.Tensor) {
	ends := r.ends[:m.count]
	clear(ends)
	for row := range rows {
		chosen := r.choices[row*m.top:][:m.top]
		m.choose(chosen, r.groups, r.scores[row*scores.Stride:][:scores.Width])
		for _, c := range chosen {
			if c.expert != noExpert {
				ends[c.expert]++
			}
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
		if c.expert != noExpert {
			r.routes[ends[c.expert]] = device.Route{Row: int32(i / m.top), Weight: c.weight, First: i%m.top == 0}
			ends[c.expert]++
		}
	}
}
