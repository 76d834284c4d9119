package execute

import (
	"cmp"
	"errors"

	"github.com/sluice/sluice/capture"
	"github.com/sluice/sluice/internal/device"
)

// A Lease is a buffer on the device that holds a unit, an expert or a layer of state.
type Lease struct {
	Buffer
	// Repacked says that its matrices start where [Part.Start] has them once repacked
	// and, unless the device is discrete, that they have been through [Lane.Repack].
	Repacked bool
	// Widened says that a [Widener] filled the buffer, and so has placed the matrices.
	Widened bool
	// Ready, if not nil, has been recorded on the stream that fills the buffer.
	Ready Event
	// Done, if not nil, is called when the device has finished with the buffer.
	// Leases come back in the order of their last uses, even after a failure.
	Done Callback
}

// Weights supplies the matrices of a pass. For a lane with experts it must also be a
// [Bank] or a [ResidentBank], and for a runner without pages of its own a [Spill].
type Weights interface {
	// Gather copies each token's row of one of [Lane.Tables] to dst.
	Gather(table int, tokens []int32, dst []byte) error
	// Acquire waits for a unit; a pass asks for each in turn. It must not wait for a pinned one.
	Acquire(unit int) (Lease, error)
}

// A Spill supplies the state of a Runner that has no pages of its own.
type Spill interface {
	// Layer waits for the next of [StateLayout.Layers]. Before it waits, it calls drain, which
	// returns once the device is idle.
	Layer(drain func() error) (Lease, error)
}

// A Runner runs waves through a pass, in memory that it allocates once.
type Runner struct {
	pass       *Pass
	shape      Shape
	device     device.Device
	dispatch   *device.Context
	recordings *capture.Cache
	owned      []device.Buffer
	vectors    map[*constant]device.Buffer
	state      StateLayout
	entries    Entries       // The pools have so many. It cannot tell how many pages a [Spill] has.
	spills     bool          // It needs state, and has none of its own.
	slotUsers  map[int32]int // This is scratch for checking a wave's runs.
	toucher    toucher
	router
	monitor monitor
	closed  bool

	launches []launch
	ops      []device.Op // There is one for each launch.
	groups   []launchGroup
	// These are the latest leases of a unit, and of each layer. Their Done is nil once a group has it.
	unit   Lease
	layers []Lease

	readIDs []int32 // These are a wave's tokens as the tables are to take them.

	// Each of these pairs is the host's side and the device's side of a transfer.
	gathered []byte
	input    device.Buffer
	chosen   []device.Choice
	choices  device.Buffer
	received []float32
	values   device.Tensor

	// An unpooled head's rows are found by the last wave's samples, and put in order in sequence.
	samples  []Sample
	sequence []float32
}

// A launchGroup is a range of launches that are queued at one go.
type launchGroup struct {
	first, end int
	returned   []device.Callback // These end the leases that the group is the last to use.
}

func (g *launchGroup) Complete(err error) {
	for _, done := range g.returned {
		done.Complete(err)
	}
}

// giveBack ends a lease with the group.
func (g *launchGroup) giveBack(lease *Lease) {
	if lease.Done != nil {
		g.returned = append(g.returned, lease.Done)
		lease.Done = nil
	}
}

// Run takes a wave through the pass, and returns a choice for each of its samples,
// valid until the next call. When it returns, even with an error, the device is
// done with every lease. A wave that does not fit the shape is refused, and changes nothing.
// After any other error, or a cancel, the Runner can only be closed.
func (r *Runner) Run(wave *Wave, weights Weights) ([]Choice, error) {
	if err := cmp.Or(r.checkWave(wave), r.checkWeights(weights)); err != nil {
		return nil, err
	}
	chosen := r.chosen[:len(wave.Samples)]
	if err := r.launch(wave, weights); err != nil {
		r.Abort(err)
	}
	r.dispatch.Download(device.Bytes(chosen), r.choices)
	rows := len(chosen)
	if r.pass.unpooled {
		rows = len(wave.Tokens)
		r.samples = wave.Samples
	}
	r.dispatch.Download(device.Bytes(r.received[:rows*r.values.Stride]), r.values.Buffer)
	return chosen, r.dispatch.Finish()
}

// Values returns what the head gave for a sample of the last wave or, if that is
// logits, the log-probabilities of the sample's probes. They are valid until the next Run.
//
// A lane that is [Lane.Unpooled] gives a row for each token of the sample's sequence, in order. It finds
// them by the sample's Others, so the wave must not have changed. They are valid until the next call.
func (r *Runner) Values(sample int) []float32 {
	if !r.pass.unpooled {
		return r.valueRow(sample)
	}
	others := r.samples[sample].Others
	values := append(r.sequence[:0], r.valueRow(sample)...)
	for i := range others.Count {
		values = append(values, r.valueRow(others.Row+i)...)
	}
	return values
}

func (r *Runner) valueRow(row int) []float32 {
	return r.received[row*r.values.Stride:][:r.values.Width]
}

func (r *Runner) launch(wave *device.Wave, weights Weights) (err error) {
	if err := r.gatherInput(wave, weights); err != nil {
		return err
	}
	if r.resident && !r.listed {
		r.listResidents(weights.(ResidentBank))
	}
	r.dispatch.SetWave(wave)
	r.touch(wave)
	r.recordings.BeginPass()
	r.unit = Lease{}
	key := capture.Key{
		Tokens:  r.pass.traits.Bucket(len(wave.Tokens), r.shape.Tokens),
		Samples: r.pass.traits.Bucket(len(wave.Samples), r.shape.Sequences),
	}
	for ; key.Group < len(r.groups) && err == nil; key.Group++ {
		g := &r.groups[key.Group]
		g.returned = g.returned[:0]
		err = r.queue(g, key, wave, weights)
		if err != nil {
			g.giveBack(&r.unit)
			for i := range r.layers {
				g.giveBack(&r.layers[i])
			}
		}
		if len(g.returned) > 0 {
			r.dispatch.Then(g)
		}
	}
	return err
}

func (r *Runner) queue(g *launchGroup, key capture.Key, wave *device.Wave, weights Weights) error {
	ops := r.ops[g.first:g.end]
	buckets := Shape{Tokens: key.Tokens, Sequences: key.Samples}
	if at := r.launches[g.first]; at.banked {
		ops[0].Rows = at.rows(buckets)
		return r.mix(at.mixture, &ops[0], weights.(Bank))
	}
	for i := range ops {
		op, at := &ops[i], &r.launches[g.first+i]
		op.Rows = at.rows(buckets)
		if op.Weights[0].N > 0 && at.unit >= 0 {
			if err := r.bindUnit(g, op, at, weights); err != nil {
				return err
			}
			key.Slot = r.unit.Buffer
		}
		if r.spills && len(at.layers) > 0 {
			if err := r.bindLayers(g, op, at, weights.(Spill)); err != nil {
				return err
			}
			key.Layer = r.layers[at.layers[0].layer].Buffer
		}
	}
	return r.recordings.Run(key, ops)
}

func (r *Runner) bindUnit(g *launchGroup, op *device.Op, at *launch, weights Weights) (err error) {
	if at.takes {
		r.unit, err = r.await(weights.Acquire(at.unit))
		if err != nil {
			return err
		}
	}
	u, next := &r.pass.Units[at.unit], at.part
	for j := 0; j < len(op.Weights) && op.Weights[j].N > 0; j++ {
		op.Weights[j] = r.pass.unitMatrix(u, next, r.unit)
		next++
	}
	if at.returns {
		g.giveBack(&r.unit)
	}
	return nil
}

// bindLayers gives an operation its layers of spilled state.
func (r *Runner) bindLayers(g *launchGroup, op *device.Op, at *launch, spill Spill) (err error) {
	for i, use := range at.layers {
		lease := &r.layers[use.layer]
		if use.takes {
			*lease, err = r.await(spill.Layer(r.dispatch.Finish))
			if err != nil {
				return err
			}
		}
		*layerBuffers(op)[i] = lease.Buffer
		if use.returns {
			g.giveBack(lease)
		}
	}
	return nil
}

// await holds back later work until a lease's buffer is filled.
func (r *Runner) await(lease Lease, err error) (Lease, error) {
	if err != nil {
		return Lease{}, err
	}
	if lease.Ready != nil {
		r.dispatch.Wait(lease.Ready)
	}
	return lease, nil
}

// Captured returns what capture has done, and the regions of a warm pass with the
// kernels that are now in quarantine. No wave may be running.
func (r *Runner) Captured() (capture.Counts, []capture.Region) {
	if r.shape.Recorded == 0 {
		return capture.Counts{}, nil
	}
	return r.recordings.Counts(), regions(r.launches, r.ops, r.recordings.Reason)
}

// PeakWorkspace is the most scratch that a launch has used.
func (r *Runner) PeakWorkspace() int { return r.dispatch.PeakWorkspace }

// Abort makes the running wave, and any later one, fail soon with the given
// cause. It may be called from any goroutine.
func (r *Runner) Abort(cause error) { r.dispatch.Abort(cause) }

// Close stops the device's stream and frees the memory.
func (r *Runner) Close() error {
	r.closed = true
	_ = r.dispatch.Finish() // A failure was some wave's, and has been reported.
	err := errors.Join(r.recordings.Close(), r.dispatch.Close())
	for _, b := range r.owned {
		err = errors.Join(err, b.Free())
	}
	return err
}
