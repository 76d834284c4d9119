package prefetch

import (
	"cmp"
	"errors"
	"math"

	"github.com/sluice/sluice/execute"
	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/machine"
	"github.com/sluice/sluice/internal/size"
)

// Demands that do not describe their rows are planned for rows like these.
const (
	usualRows   = 1000
	usualPrompt = 128
	usualOutput = 64
)

// raggedPages allows each row for its length not being the mean.
const raggedPages = 0.25

// Demands is what the planner knows. Only Lane and Budget must be set.
type Demands struct {
	Lane   *execute.Lane
	Budget int64 // It bounds the host's memory, in bytes.
	Policy Policy
	// Threads is how many the CPU device has. The default is as many as can compute at once.
	Threads int
	// DeviceSpare is what the function of that name returns. With 0 only the policy bounds a GPU's memory.
	DeviceSpare int64
	Fixed       []execute.Use // This memory counts against the budget, though the plan does not control it.
	RowBytes    int64         // The rows in flight need at least this much.
	ScratchDir  string        // If it is not empty, the KV cache may spill there.
	Eager       bool          // Nothing is to be recorded.
	Guessing    bool          // The rows generate, and waves are to have room for guesses at their next tokens.
	EndsEarly   bool          // An output may be much shorter than Rows says.
	// Shape has the candidates, probes and adjustments that the task needs, and whichever
	// other sizes the user has fixed.
	Shape execute.Shape

	// Rows and Speeds steer the choice of a plan. Only Scored and Rewinds have a say in whether there is one.
	// If Rows has no numbers, the plan is for 1,000 prompts of 128 tokens and outputs of 64.
	Rows   Rows
	Speeds *Speeds // It is nil unless they were measured, by [Probe].

	sizer    *bankSizer
	state    execute.StateLayout
	pinnable int64 // A discrete device is thought to pin this much host memory, or any if it is 0.
}

// Rows describes the input. The lengths are means, in tokens.
type Rows struct {
	Count  int64   `json:"count"`
	Prompt float64 `json:"prompt"`
	Shared float64 `json:"shared"` // This part of Prompt is computed once for all rows.
	Output float64 `json:"output"`
	Bytes  float64 `json:"bytes"` // A row of the input has this many.
	Heap   float64 `json:"heap"`  // A row takes this many bytes while it is in flight.
	// Scored says that every token needs logits, and that none is generated.
	Scored bool `json:"scored,omitempty"`
	// Rewinds says that a row goes back among the tokens that it has appended, as it does for labels.
	Rewinds bool `json:"rewinds,omitempty"`
}

// computedTokens is the number of a row's tokens that go through the model.
func (r Rows) computedTokens() float64 { return max(r.Prompt-r.Shared, 1) + r.Output - 1 }

// allTokens is the number of the job's tokens that go through the model.
func (r Rows) allTokens() float64 { return float64(max(r.Count, 1))*r.computedTokens() + r.Shared }

// decoding is how many rows a full wave of the given size has in flight: each
// brings a prompt once and then a token on every pass.
func (r Rows) decoding(tokens int) float64 {
	return min(float64(tokens)*r.Output/r.computedTokens(), float64(r.Count))
}

// pages is the number that a row has to itself when it ends.
func (r Rows) pages() float64 { return float64(pagesFor(r.computedTokens())) + raggedPages }

// meanPages is the number that a staggered row needs: its mean, and a little for the pool never being quite full.
func (r Rows) meanPages() float64 {
	const lastPage, slack = 0.5, 1.03
	return slack * ((r.computedTokens()-(r.Output-1)/2)/device.PageTokens + lastPage)
}

// slots is the number that a row has, if its lane has any. One that goes back keeps the state at its prompt's end too.
func (r Rows) slots() int {
	if r.Rewinds {
		return 2
	}
	return 1
}

func pagesFor(tokens float64) int { return int(math.Ceil(tokens / device.PageTokens)) }

// DeviceSpare is the most of a discrete device's memory that a plan may count on. It is 0 for the CPU.
func DeviceSpare(d execute.Device) (int64, error) {
	if !d.Traits().Discrete {
		return 0, nil
	}
	spare, err := d.Spare()
	// The driver rounds allocations up, and takes some for code and recordings.
	return max(1, spare-min(spare/10, 2048*size.MiB)), err
}

// Minimum returns the smallest budget that works. If Budget is smaller, it also
// returns a [*execute.MemoryError].
func (d Demands) Minimum() (int64, error) {
	if err := d.complete(); err != nil {
		return 0, err
	}
	p, err := d.smallest()
	return p.Bytes(), err
}

// complete checks the demands, and fills in their defaults. Each entry point calls it on a copy.
func (d *Demands) complete() error {
	s := d.Shape
	switch {
	case d.Lane == nil:
		return errors.New("prefetch: the demands have no Lane: make one with execute.Compile")
	case d.Threads < 0 || d.RowBytes < 0 || d.DeviceSpare < 0:
		return errors.New("prefetch: the demands' Threads, RowBytes and DeviceSpare cannot be negative")
	case min(s.Tokens, s.Sequences, s.Chunk, s.Candidates, s.Probes, s.Adjustments) < 0:
		return errors.New("prefetch: the sizes in the demands' Shape cannot be negative")
	}
	d.Threads = cmp.Or(d.Threads, machine.Threads())
	if d.Rows == (Rows{Scored: d.Rows.Scored, Rewinds: d.Rows.Rewinds}) {
		d.assumeRows()
	}
	d.Rows.Output = max(d.Rows.Output, 1) // Every row is sampled at least once.
	d.sizer = newBankSizer(d.Lane, d.Policy)
	d.state = d.Lane.State()
	return nil
}

func (d *Demands) assumeRows() {
	context := float64(d.Lane.Context())
	d.Rows.Count = usualRows
	d.Rows.Prompt = min(usualPrompt, context)
	if d.Lane.Values() == 0 && !d.Rows.Scored { // The lane generates.
		d.Rows.Output = min(usualOutput, context/2)
		d.Rows.Prompt = min(usualPrompt, context/2)
	}
}

func (d *Demands) discrete() bool { return d.Lane.Traits().Discrete }

func (d *Demands) deviceBudget() int64 {
	return min(d.Policy.deviceBudget.or(math.MaxInt64), cmp.Or(d.DeviceSpare, math.MaxInt64))
}

// kvPlacements lists where the KV cache may be, the fastest first.
func (d *Demands) kvPlacements() []kvPlacement {
	placements := []kvPlacement{onDevice}
	spillingSaves := len(d.state.Layers) > spillBuffers(d.state)
	if spillingSaves && d.discrete() {
		placements = append(placements, inHost)
	}
	if spillingSaves && d.ScratchDir != "" {
		placements = append(placements, onDisk)
	}
	return placements
}

// slowestKVPlacement is the one that takes the least of the device's memory.
func (d *Demands) slowestKVPlacement() kvPlacement {
	placements := d.kvPlacements()
	return placements[len(placements)-1]
}

// keptPlacements lists the ways in which the device's budget may hold weights.
func (d *Demands) keptPlacements() []Placement {
	switch {
	case d.discrete() || !d.Lane.Compressed() || d.Policy.mode == Resident:
		return []Placement{Pinned}
	case d.Policy.mode == Host:
		return []Placement{Cached}
	}
	return []Placement{Pinned, Cached}
}

// keepings lists the ways to keep weights that are worth a forecast.
func (d *Demands) keepings() (ways []keeping) {
	for _, placement := range d.keptPlacements() {
		ways = append(ways, keeping{placement: placement})
		if d.sizer.experts > 0 && !d.Policy.keepsAll() {
			ways = append(ways, keeping{placement: placement, bankFirst: true})
		}
	}
	// Staggering costs passes at the start, which only a good saving on each row makes up for.
	const worthwhile = 0.9
	grows := d.Rows.Output > device.PageTokens && !d.Rows.Rewinds
	if grows && d.Rows.meanPages() < worthwhile*d.Rows.pages() {
		for _, way := range ways {
			way.stagger = true
			ways = append(ways, way)
		}
	}
	return ways
}

func (d *Demands) contextPages() int { return pagesFor(float64(d.Lane.Context())) }

// shortestWave has room for the longest row, if the lane takes rows whole.
func (d *Demands) shortestWave() int {
	if whole, _ := d.Lane.Whole(); whole {
		return d.Lane.Context()
	}
	return 1
}

// sequencesFor is how many of the tokens in a wave of the given size may need logits.
func (d *Demands) sequencesFor(tokens int) int {
	if d.Rows.Scored {
		return tokens // The head has a row for each sequence.
	}
	// A sequence costs next to nothing without candidates, except that a discrete
	// device has room for each sequence's longest list of adjustments.
	if d.Shape.Candidates == 0 && (d.Shape.Adjustments == 0 || !d.discrete()) {
		return int(max(1, min(int64(tokens), d.Rows.Count)))
	}
	return int(d.Rows.decoding(tokens)*margin) + 1
}
