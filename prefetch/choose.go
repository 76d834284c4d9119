package prefetch

import (
	"cmp"
	"math"
	"slices"

	"github.com/sluice/sluice/capture"
	"github.com/sluice/sluice/execute"
	"github.com/sluice/sluice/internal/controls"
	"github.com/sluice/sluice/internal/size"
)

const (
	// MaxWave is the most tokens in a wave.
	MaxWave = 1 << 16

	smallestWave = 16
	// defaultChunk shares each key among several queries, and keeps their scores small.
	defaultChunk = 32
	// gpuChunk fills the tiles of a GPU's attention.
	gpuChunk = 256
	// largestGPUUnit leaves a product enough columns to fill a GPU.
	largestGPUUnit = 128 * size.MiB
	// largestUnit is where larger reads stop being faster, for each four threads.
	// More threads need wider slices to share out.
	largestUnit = 16 * size.MiB
	// margin allows for a disk that is slower than it was in the probe.
	margin = 1.3
	// indifference is the gain for which a larger wave is not worth its memory.
	indifference = 1.01
	// recordedPasses is the buckets, times the slots, for which a pass is worth keeping recorded.
	recordedPasses = 48
	// spillGain is the gain for which spilling is worth its writes.
	spillGain = 1.05
)

// A Demands is what the planner knows.
type Demands struct {
	Lane        *execute.Lane
	Policy      Policy
	Threads     int
	Budget      int64
	DeviceSpare int64         // as [DeviceSpare] gives it; 0 for no bound
	Fixed       []execute.Use // memory that the plan does not control
	RowBytes    int64         // the least that rows in flight need
	ScratchDir  string        // if not empty, the KV cache may spill to it
	Eager       bool          // nothing is recorded
	// Shape has the candidates, probes and adjustments that the task needs, and whichever other sizes the
	// user has fixed.
	Shape execute.Shape

	// The rest steers the choice of a plan. Only Rows.Scored has a say in whether there is one.
	Rows   Rows
	Speeds *Speeds // nil if they were not measured

	sizer    *bankSizer
	pinnable int64 // the host memory that a discrete device is thought to pin; 0 for all
}

func (j *Demands) bankSizer() *bankSizer {
	if j.sizer == nil {
		j.sizer = new(newBankSizer(j.Lane, j.policy()))
	}
	return j.sizer
}

func (j *Demands) discrete() bool { return j.Lane.Traits().Discrete }

func (j *Demands) deviceBudget() int64 {
	return min(controls.Or(j.policy().DeviceBudget, math.MaxInt64), cmp.Or(j.DeviceSpare, math.MaxInt64))
}

// cacheHomes lists where the KV cache may be, the fastest first.
func (j *Demands) cacheHomes() []cacheHome {
	homes, gains := []cacheHome{onDevice}, len(j.Lane.LayerPages()) > SpillBuffers
	if gains && j.discrete() {
		homes = append(homes, inHost)
	}
	if gains && j.ScratchDir != "" {
		homes = append(homes, onDisk)
	}
	return homes
}

func (j *Demands) contextPages() int { return pagesFor(float64(j.Lane.Context())) }

// shortestWave has room for the longest row, if the lane takes rows whole.
func (j *Demands) shortestWave() int {
	if whole, _ := j.Lane.Whole(); whole {
		return j.Lane.Context()
	}
	return 1
}

// Minimum returns the smallest budget that works. If the job's is smaller, the
// error is a *execute.MemoryError.
func (j *Demands) Minimum() (int64, error) {
	p, err := j.smallest()
	return p.Bytes(), err
}

// smallest returns the plan that takes the least host memory, with an error if even that does not fit.
func (j *Demands) smallest() (*Plan, error) {
	homes := j.cacheHomes()
	p := j.leanest(len(homes) - 1)
	// A discrete device needs the least of the host if it keeps the KV cache itself.
	if j.discrete() && p.Spill {
		if kept := j.leanest(0); kept.Device.Bytes() <= j.deviceBudget() {
			p = kept
		}
	}
	return p, p.checkBudgets(j)
}

// leanest returns the least plan with the KV cache in one of its homes, accounted for.
func (j *Demands) leanest(home int) *Plan {
	sequences := 1
	if j.Rows.Scored {
		sequences = j.sequencesFor(smallestWave)
	}
	p := j.draft(j.Lane.Cut(0), 0, smallestWave, sequences)
	p.setCacheHome(j.cacheHomes()[home])
	switch mode := j.policy().mode(); {
	case mode == Host && p.discrete():
		p.place(math.MaxInt64, Cached)
		p.sizer.cache(p.Bank, math.MaxInt64)
	case j.policy().keepsAll():
		p.place(math.MaxInt64, j.keeps()[0])
		p.Bank = p.sizer.plan(math.MaxInt64)
	}
	p.account(j, p.pass.Needs(p.Shape))
	return p
}

// keeps lists the ways in which the device's budget may hold weights.
func (j *Demands) keeps() []Placement {
	switch {
	case j.discrete() || !j.Lane.Compressed() || j.policy().mode() == Resident:
		return []Placement{Pinned}
	case j.policy().mode() == Host:
		return []Placement{Cached}
	}
	return []Placement{Pinned, Cached}
}

// draft returns a plan with one context of KV cache and every unit streamed.
func (j *Demands) draft(pass *execute.Pass, unitBytes, tokens, sequences int) *Plan {
	p := &Plan{pass: pass, sizer: j.bankSizer(),
		Shape: j.Shape, Pages: j.contextPages(), RowBytes: j.RowBytes, UnitBytes: unitBytes, Lookahead: j.policy().slots(),
		Units: make([]Unit, len(pass.Units)), Bank: j.bankSizer().plan(1),
	}
	s, chunk := &p.Shape, defaultChunk
	if j.discrete() {
		p.Lookahead, p.DeviceDepth, chunk = controls.Or(j.policy().Lookahead, p.Lookahead), controls.Or(j.policy().DeviceDepth, defaultSlots), gpuChunk
	}
	p.QueueCapacity = controls.Or(j.policy().Queue, p.Lookahead)
	s.Tokens = cmp.Or(s.Tokens, max(tokens, s.Sequences, j.shortestWave()))
	s.Sequences = min(cmp.Or(s.Sequences, sequences), s.Tokens)
	s.Chunk = cmp.Or(s.Chunk, min(chunk, 1<<(bitsIn(j.Lane.Context())-1)))
	p.place(0, Pinned)
	return p
}

// Choose returns the plan with the smallest wave that should finish the job about
// as soon as any. It tries waves of rising size, gives each the KV cache that keeps
// it full, and keeps as many weights as the rest of the budgets hold.
func Choose(job Demands) (*Plan, error) {
	given := job
	job.Rows.Output = max(job.Rows.Output, 1) // every row draws at least once
	best, err := job.smallest()
	if err != nil {
		return nil, err
	}
	spare := best.account(&job, best.pass.Needs(best.Shape))
	largest, speeds := int64(largestUnit*max(1, job.Threads/4)), controls.Or(job.Speeds, typicalSpeeds)
	if job.discrete() {
		largest, speeds = largestGPUUnit, controls.Or(job.Speeds, typicalGPUSpeeds)
	}
	speeds.Disk, speeds.Bus = speeds.Disk/margin, speeds.Bus/margin
	// The slots get about an eighth of what there is to spare.
	unitBytes := int(max(0, min(spare.pinned/int64(8*best.Lookahead), spare.device/int64(8*best.depth()), largest)))
	pass := job.Lane.Cut(unitBytes)
	if !job.Eager {
		job.Shape.Recorded = int(min(spare.host/64/capture.OpHeap, int64(recordedPasses*pass.Launches())))
	}

	try := func(home cacheHome) (plans []*Plan, times []float64) {
		for tokens := smallestWave; tokens <= MaxWave; tokens += 1 << (bitsIn(tokens) - 2) {
			for _, keep := range job.keeps() {
				p := job.draft(pass, unitBytes, tokens, job.sequencesFor(tokens))
				// As many rows again as are in the wave may be waiting for it, or for the sink.
				p.RowBytes += min(spare.host/64, 256*size.MiB) + int64(2*decodingOf(job.Rows, p.Shape.Tokens)*job.Rows.Heap)
				if p.setCacheHome(home); p.fill(&job, keep) {
					plans, times = append(plans, p), append(times, p.forecast(&job, speeds).Seconds)
				}
			}
		}
		return plans, times
	}
	// The smallest plan is only a fallback: its thin units make small reads and many launches.
	toBeat := math.Inf(1)
	for _, home := range job.cacheHomes() {
		if plans, times := try(home); len(plans) > 0 && slices.Min(times) < toBeat {
			soonest := slices.Min(times)
			best, toBeat = plans[slices.IndexFunc(times, func(t float64) bool { return t <= soonest*indifference })], soonest/spillGain
		}
	}
	job.Shape, best.chosenFor = given.Shape, &given
	best.finish(&job)
	return best, nil
}

func bitsIn(n int) int { return math.Ilogb(float64(n)) + 1 }

// decodingOf is how many rows a full wave of the given size has in flight: each
// brings a prompt once and then a token on every pass.
func decodingOf(r Rows, tokens int) float64 {
	return min(float64(tokens)*r.Output/workOf(r), float64(r.Count))
}

// workOf is the number of a row's tokens that go through the model.
func workOf(r Rows) float64 { return max(r.Prompt-r.Shared, 1) + r.Output - 1 }

func (j *Demands) sequencesFor(tokens int) int {
	if j.Rows.Scored {
		return tokens // the head has a row for each sequence
	}
	// A discrete device has room for each sequence's longest list of adjustments.
	if j.Shape.Candidates == 0 && (j.Shape.Adjustments == 0 || !j.discrete()) {
		return int(max(1, min(int64(tokens), j.Rows.Count))) // a sequence costs next to nothing
	}
	return int(decodingOf(j.Rows, tokens)*margin) + 1
}
