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

// A ResidentBank supplies the experts in place of a [Bank], where [Placement.ResidentExperts] holds.
type ResidentBank interface {
	// Resident says where an expert is, and stays until the runner is closed. It is asked once for each,
	// in the first pass. The lease's buffer is filled, and is not given back.
	Resident(expert int) Lease
}

// A router gives the device the experts of a lane's mixtures.
type router struct {
	// resident says that each mixture is one launch of all its experts, whatever the device has chosen.
	resident bool
	listed   bool // The resident experts have been described.

	// The operations list parts of experts. A discrete device also has their entries, in table.
	experts      []device.Expert
	tableEntries []device.ExpertEntry
	table        device.Buffer

	// The rest serves one mixture at a time, whose experts are not resident.
	ends   []int32 // This is the host's copy of [device.Routing.Ends].
	wanted []int   // These experts have tokens.
	// The device reads these later, so each launch of a mixture has its own.
	expertLaunches []expertLaunch
	leases         []device.Callback
}

// An expertLaunch is some experts of a mixture, which the device takes together.
type expertLaunch struct {
	launchGroup
	op      device.Op
	experts []device.Expert
}

func newRouter(most mixing, resident bool, host func(int) []byte, alloc func(int) device.Buffer) router {
	return router{
		resident:       resident,
		experts:        make([]device.Expert, most.described),
		tableEntries:   device.View[device.ExpertEntry](host(most.tableBytes)),
		table:          alloc(most.tableBytes),
		ends:           device.View[int32](host(most.endBytes())),
		expertLaunches: make([]expertLaunch, most.experts),
		leases:         make([]device.Callback, most.experts),
	}
}

// tableOf is the part of the table for some of the experts. It is empty unless the device is discrete.
func (r *router) tableOf(first, count int) device.Buffer {
	if r.table.Size == 0 {
		return device.Buffer{}
	}
	size := device.SizeOf[device.ExpertEntry]()
	return r.table.Slice(first*size, count*size)
}

// uploadTable tells a discrete device of some of the experts.
func (r *Runner) uploadTable(first, count int) {
	if r.table.Size == 0 {
		return
	}
	entries := r.tableEntries[first:][:count]
	for i := range entries {
		entries[i] = r.experts[first+i].Entry()
	}
	r.dispatch.Upload(r.tableOf(first, count), device.Bytes(entries))
}

// describe finds the matrices of a mixture's expert in its lease, and its biases.
func (r *Runner) describe(m *mixture, number int, lease Lease) device.Expert {
	e := device.Expert{Number: number}
	matrix := 0
	for part, w := range m.patterns {
		if w != nil {
			e.Weights[part] = r.pass.unitMatrix(&r.pass.experts[m.first+number], matrix, lease)
			matrix++
		}
		if biases := m.biases[part]; biases != nil {
			e.Biases[part] = r.vectors[biases].Slice(4*number*w.shape[0], 4*w.shape[0])
		}
	}
	return e
}

// listResidents gives each mixture's operation all of its experts, for good.
func (r *Runner) listResidents(bank ResidentBank) {
	for i, at := range r.launches {
		op, m := &r.ops[i], at.mixture
		if op.Kind != device.Experts {
			continue
		}
		experts := r.experts[m.first:][:m.Experts]
		for number := range experts {
			experts[number] = r.describe(m, number, bank.Resident(m.first+number))
		}
		op.Experts = &experts
		op.Table = r.tableOf(m.first, m.Experts)
	}
	r.uploadTable(0, len(r.experts))
	r.listed = true
}

// mix takes the tokens through a mixture whose experts come from a bank. It waits for the device,
// since only the routing can say which weights are needed.
//
// Each token adds up its experts' results in the order of their numbers, so its
// bits do not depend on the other tokens or on what the bank holds.
func (r *Runner) mix(m *mixture, template *device.Op, bank Bank) error {
	if template.Rows == 0 {
		return nil
	}
	_ = r.recordings.Seam(nil, capture.HostControlFlowOrSequence)
	r.dispatch.Download(device.Bytes(r.ends[:m.Experts]), template.Routing.Ends)
	if err := r.dispatch.Finish(); err != nil {
		return err
	}
	r.wanted = r.wanted[:0]
	for number := range m.Experts {
		if first, end := device.RoutesOf(r.ends, number); end > first {
			r.wanted = append(r.wanted, m.first+number)
		}
	}
	bank.Route(r.wanted)
	for next := 0; next < len(r.wanted); {
		l := &r.expertLaunches[next]
		l.op = *template
		l.op.Experts = &l.experts
		l.experts, l.returned = r.experts[next:next], r.leases[next:next]
		err := r.fillLaunch(l, m, r.wanted[next:], bank)
		if err == nil {
			r.uploadTable(next, len(l.experts))
			l.op.Table = r.tableOf(next, len(l.experts))
			err = r.recordings.Seam(&l.op, capture.UnresolvedInputShape)
		}
		if len(l.returned) > 0 {
			r.dispatch.Then(l)
		}
		if err != nil {
			return err
		}
		next += len(l.experts)
	}
	return nil
}

// fillLaunch gives a launch the first of the wanted experts, and as many more as are at hand and fit its scratch.
func (r *Runner) fillLaunch(l *expertLaunch, m *mixture, wanted []int, bank Bank) error {
	room := l.op.D.Size / (4 * l.op.D.Stride)
	if !r.pass.traits.Discrete {
		room = min(room, hostLaunchRoutes)
	}
	start, _ := device.RoutesOf(r.ends, wanted[0]-m.first)
	for taken, expert := range wanted {
		number := expert - m.first
		if taken > 0 && (int(r.ends[number])-start > room || !bank.AtHand(taken)) {
			break
		}
		lease, err := r.await(bank.Expert())
		if err != nil {
			return err
		}
		l.experts = append(l.experts, r.describe(m, number, lease))
		l.giveBack(&lease)
	}
	return nil
}
