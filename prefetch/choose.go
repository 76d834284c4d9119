package prefetch

import (
	"cmp"
	"math"
	"math/bits"
	"slices"

	"github.com/sluice/sluice/capture"
	"github.com/sluice/sluice/execute"
	"github.com/sluice/sluice/internal/size"
)

const (
	// A wave has at least minWave tokens, unless the user fixes its size, and at most maxWave.
	minWave = 16
	maxWave = 1 << 16
	// defaultChunk shares each key among several queries, and keeps their scores small.
	defaultChunk = 32
	// gpuChunk fills the tiles of a GPU's attention.
	gpuChunk = 256
	// largestGPUUnit leaves a product enough columns to fill a GPU.
	largestGPUUnit = 128 * size.MiB
	// largestUnit is where larger reads stop being faster, for each four threads.
	// More threads need wider slices to share out.
	largestUnit = 16 * size.MiB
	// largestRemoteUnit is the same for a store, where the units on their way must cover a round trip.
	largestRemoteUnit = 32 * size.MiB
	// The slots get one part in so many of the memory that the smallest plan leaves.
	narrowSlots, wideSlots = 8, 3
	// margin allows for a disk that is slower than it was in the probe.
	margin = 1.3
	// minGain is the speed-up that a larger wave must pass to be worth its memory.
	minGain = 1.01
	// minSpillGain is the speed-up for which spilling is worth its writes.
	minSpillGain = 1.05
	// recordedPasses is the buckets, times the slots, for which a pass is worth keeping recorded.
	recordedPasses = 48
)

// Choose returns the plan with the smallest wave that should finish the job about
// as soon as any. It tries waves of rising size, gives each the KV cache that keeps
// it full, and keeps as many weights as the rest of the budgets hold.
func Choose(demands Demands) (*Plan, error) {
	if err := demands.complete(); err != nil {
		return nil, err
	}
	// The smallest plan is only a fallback: its thin units make small reads and many launches.
	smallest, err := demands.smallest()
	if err != nil {
		return nil, err
	}
	search := newSearch(demands, smallest, narrowSlots)
	best, seconds := search.best()
	// Thin units cost more reads and more waits between workers, which may matter more than a few weights that stay.
	if best != nil && !demands.discrete() && !best.keepsEverything() {
		if wide := newSearch(demands, smallest, wideSlots); wide.unitBytes > search.unitBytes {
			if p, t := wide.best(); t*minGain < seconds {
				search, best = wide, p
			}
		}
	}
	if best == nil {
		best = smallest
	} else if demands.Guessing {
		best = search.withGuesses(best)
	}
	best.chosenFor = &demands
	best.finish(&demands)
	return best, nil
}

// A search holds what all the candidates for a plan have in common.
type search struct {
	demands   Demands
	spare     headroom // The smallest plan leaves this much.
	speeds    Speeds
	unitBytes int
	pass      *execute.Pass
}

// newSearch gives the slots about one part in so many of what there is to spare.
func newSearch(demands Demands, smallest *Plan, parts int) *search {
	s := &search{demands: demands, speeds: typicalSpeeds}
	s.spare = smallest.account(&demands, smallest.pass.Needs(smallest.Shape))
	largest := int64(largestUnit * max(1, demands.Threads/4))
	if demands.Lane.Checkpoint().IsRemote() {
		largest = max(largest, largestRemoteUnit)
	}
	if demands.discrete() {
		largest = largestGPUUnit
		s.speeds = typicalGPUSpeeds
	}
	if demands.Speeds != nil {
		s.speeds = *demands.Speeds
	}
	s.speeds.Disk /= margin
	s.speeds.Bus /= margin

	hostSlot := s.spare.pinned / int64(parts*smallest.Lookahead)
	deviceSlot := s.spare.device / int64(parts*smallest.depth())
	s.unitBytes = int(max(0, min(hostSlot, deviceSlot, largest)))
	s.pass = cut(demands.Lane, s.unitBytes, demands.discrete())
	if !demands.Eager {
		useful := int64(recordedPasses * s.pass.Launches())
		s.demands.Shape.Recorded = int(min(s.spare.host/64/capture.OpHeap, useful))
	}
	return s
}

// best returns the search's plan, and the seconds that the fastest like it should take. It is nil if none fits.
func (s *search) best() (best *Plan, seconds float64) {
	seconds = math.Inf(1)
	for _, kv := range s.demands.kvPlacements() {
		plans, times := s.candidates(kv)
		if len(plans) > 0 && slices.Min(times) < seconds/minSpillGain {
			seconds = slices.Min(times)
			best = plans[slices.IndexFunc(times, func(t float64) bool { return t <= seconds*minGain })]
		}
	}
	return best, seconds
}

// candidates returns the plans that fit, by rising size of wave, and the seconds that each should take.
func (s *search) candidates(kv kvPlacement) (plans []*Plan, times []float64) {
	demands := &s.demands
	sizesPerDoubling := 2
	// Every pass from a store takes the processor's time, and a GPU needs most of its
	// budget to hide its uploads. So for these the widest wave that fits is worth finding.
	if s.speeds.InFlight > 0 || demands.discrete() && demands.Speeds != nil {
		sizesPerDoubling = 8
	}
	for tokens := minWave; tokens <= maxWave; tokens += floorPowerOfTwo(tokens) / sizesPerDoubling {
		for _, keep := range demands.keepings() {
			p := s.draft(tokens, demands.sequencesFor(tokens), kv)
			if !p.fill(demands, keep) || p.Stagger && !p.staggerPays(demands.Rows) {
				continue
			}
			plans = append(plans, p)
			times = append(times, s.seconds(p))
			if p.keepsEverything() && p.rowsHeld(demands.Rows) >= demands.Rows.decoding(p.Shape.Tokens) {
				break // No other way could do better.
			}
		}
		if float64(tokens) >= demands.Rows.allTokens() { // No larger wave could be filled.
			break
		}
	}
	return plans, times
}

// seconds is how long a plan should take. Rows that end early need a wider wave, since their prompts come
// faster, so a plan for rows that may is also judged on outputs of a quarter of their limit.
func (s *search) seconds(p *Plan) float64 {
	seconds := p.forecast(&s.demands, s.speeds).Seconds
	if !s.demands.EndsEarly {
		return seconds
	}
	early := s.demands
	early.Rows.Output = max(1, early.Rows.Output/4)
	return (seconds + p.forecast(&early, s.speeds).Seconds) / 2
}

// draft returns a plan with room for the rows of a wave, and with the rest of the budgets still to be spent.
func (s *search) draft(tokens, sequences int, kv kvPlacement) *Plan {
	demands := &s.demands
	p := demands.draft(s.pass, s.unitBytes, tokens, sequences)
	p.Grouped = demands.discrete()
	// As many rows again as are in the wave may be waiting for it, or for the sink.
	inFlight := 2 * demands.Rows.decoding(p.Shape.Tokens)
	p.RowBytes += min(s.spare.host/64, 256*size.MiB) + int64(inFlight*demands.Rows.Heap)
	p.setKVPlacement(kv)
	return p
}

func floorPowerOfTwo(n int) int { return 1 << (bits.Len(uint(n)) - 1) }

// smallest returns the plan that takes the least host memory, with an error if even that does not fit.
func (d *Demands) smallest() (*Plan, error) {
	p := d.smallestWith(d.slowestKVPlacement())
	// A discrete device needs the least of the host if it keeps the KV cache itself.
	if d.discrete() && p.Spill {
		if unspilled := d.smallestWith(onDevice); unspilled.Device.Bytes() <= d.deviceBudget() {
			p = unspilled
		}
	}
	return p, p.checkBudgets(d)
}

// smallestWith returns the least plan that has the KV cache in the given place, accounted for.
func (d *Demands) smallestWith(kv kvPlacement) *Plan {
	sequences := 1
	if d.Rows.Scored {
		sequences = d.sequencesFor(minWave)
	}
	p := d.draft(d.Lane.Cut(0), 0, minWave, sequences)
	p.setKVPlacement(kv)
	switch {
	case d.Policy.mode == Host && p.discrete():
		p.place(math.MaxInt64, Cached)
		p.sizer.cache(p.Bank, math.MaxInt64)
	case d.Policy.keepsAll():
		p.place(math.MaxInt64, d.keptPlacements()[0])
		p.Bank = p.sizer.plan(math.MaxInt64)
	}
	p.account(d, p.pass.Needs(p.Shape))
	return p
}

// draft returns a plan with the state of one row of a whole context, and every unit streamed.
func (d *Demands) draft(pass *execute.Pass, unitBytes, tokens, sequences int) *Plan {
	p := &Plan{
		Shape:     d.Shape,
		Lookahead: d.Policy.cpuSlots(),
		RowBytes:  d.RowBytes,
		UnitBytes: unitBytes,
		Bank:      d.sizer.plan(1),
		Units:     make([]Unit, len(pass.Units)),
		pass:      pass,
		sizer:     d.sizer,
		state:     d.state,
	}
	chunk := defaultChunk
	if d.discrete() {
		p.Lookahead = d.Policy.lookahead.or(p.Lookahead)
		p.DeviceDepth = d.Policy.deviceDepth.or(defaultSlots)
		chunk = gpuChunk
	}
	p.QueueCapacity = d.Policy.queue.or(p.Lookahead)
	s := &p.Shape
	s.Tokens = cmp.Or(s.Tokens, max(tokens, s.Sequences, d.shortestWave()))
	s.Sequences = min(cmp.Or(s.Sequences, sequences), s.Tokens)
	s.Chunk = cmp.Or(s.Chunk, min(chunk, floorPowerOfTwo(d.Lane.Context())))
	least := d.state.Held(d.Lane.Context(), s.Tokens)
	least[execute.StateSlots] *= d.Rows.slots()
	p.setEntries(least)
	p.place(0, Pinned)
	return p
}

// finish fills in what follows from a plan's decisions, once they have been accounted for.
func (p *Plan) finish(demands *Demands) {
	smallest, _ := demands.smallest()
	p.Version = planVersion
	p.Budget = demands.Budget
	p.Minimum = smallest.Bytes()
	p.scratchDir = demands.ScratchDir
	p.threads = demands.Threads
	p.Forecast, p.Tensors, p.Regions = nil, nil, nil
	p.Disk = []execute.Use{}
	if p.kvPlacement() == onDisk {
		all, _ := spilledBytes(p.state, p.Entries())
		p.Disk = append(p.Disk, execute.Use{Name: "KV", Bytes: int64(all)})
	}
	read, uploaded := p.sizer.missing(p.Bank)
	for i := range p.Units {
		u, planned := &p.pass.Units[i], &p.Units[i]
		planned.Name = u.String()
		planned.Bytes = u.Size
		if planned.Placement == Streamed {
			read += int64(u.Stored)
		}
		if planned.Placement != Pinned {
			uploaded += int64(payloadBytes(u))
		}
	}
	p.ReadBytes = read
	switch {
	case read > 0:
		p.Mode = Stream
	case uploaded > 0:
		p.Mode = Host
	default:
		p.Mode = Resident
	}
	if d := p.Device; d != nil {
		d.Budget = demands.deviceBudget()
		d.Minimum = demands.smallestWith(demands.slowestKVPlacement()).Device.Bytes()
		d.UploadBytes = uploaded
	}
	if demands.Speeds != nil {
		p.Forecast = new(p.forecast(demands, *demands.Speeds))
	}
}
