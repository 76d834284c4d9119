package engine

import (
	"context"
	"slices"

	"github.com/sluice/sluice/execute"
	"github.com/sluice/sluice/internal/usage"
	"github.com/sluice/sluice/prefetch"
	"github.com/sluice/sluice/stages"
)

// A Call is one use of a model: a job, a stream or a stage. It is compiled,
// states its demands, joins and leaves, in that order.
type Call struct {
	// Client is for the stages of the call's rows.
	Client *stages.Client
	// Stored, if set, is run in place of the planner's choice.
	Stored *prefetch.Plan
	// EarlierKernels, if set, is those of rows that the call's will stand beside. It keeps the call on their device.
	EarlierKernels string
	// Unhashed says that nothing is stored, so the call has no use for the hash of the weights.
	Unhashed bool

	model   *Model
	spec    *stages.Spec
	lane    *execute.Lane
	usual   *execute.Lane // It is lane, until the context grows.
	longest int           // It is the model's limit on the context, or 0 until that is needed.
	engine  *engine
	demands prefetch.Demands // It has no budget, and only the call's own fixed uses.
	own     []execute.Use    // These are its fixed uses, apart from the task's.

	borrowed []execute.Use // It is under the budget's lock.
}

// NewCall returns a call that has taken nothing yet.
func (m *Model) NewCall(spec *stages.Spec) *Call {
	c := &Call{}
	c.Use(m, spec)
	return c
}

// Use moves a call that has not been compiled to another view of its model.
func (c *Call) Use(m *Model, spec *stages.Spec) {
	c.model = m
	c.spec = spec
	c.Client = stages.NewClient(m.Text, spec)
	// So many goroutines keep the model's threads supplied with prompts.
	c.Client.Workers = 1 + m.Options.Threads/16
}

// Prepare returns the spec of a task, which may be nil.
func (m *Model) Prepare(task stages.Task) (*stages.Spec, error) {
	if task == nil {
		return nil, usage.Errorf("there is no task: pass one, such as a Generation")
	}
	spec, err := task.Prepare(m.Text)
	switch {
	case err != nil:
		return nil, err
	case spec == nil:
		return nil, usage.Errorf("the task %T gave no spec", task)
	}
	return spec, spec.Check()
}

func (c *Call) budget() *Budget { return c.model.Options.Budget }

// Model is the view that the call runs on. Its device is final once the call has been compiled.
func (c *Call) Model() *Model { return c.model }

// Compile finds the call's device and lane, which opens the weights.
func (c *Call) Compile(ctx context.Context) error {
	options := c.model.Text.LaneOptions(c.spec)
	if err := c.chooseDevice(ctx, options); err != nil {
		return err
	}
	lane, err := c.model.lane(ctx, options)
	if err != nil {
		return err
	}
	c.lane = lane
	c.usual = lane
	if newTokens := c.spec.Method.NewTokens; newTokens >= lane.Context() && c.Widen() {
		return c.Grow(ctx, newTokens+1)
	}
	return c.Client.Bind(lane)
}

// Lane is nil until the call has been compiled.
func (c *Call) Lane() *execute.Lane { return c.lane }

// Demand says what the call's rows are like, and what memory it holds that no plan controls.
func (c *Call) Demand(survey stages.Survey, own ...execute.Use) {
	o := &c.model.Options
	d := c.Client.Demands(survey)
	if c.lane != c.usual { // A plan counts the experts of its own lane alone.
		entries := int64(len(c.usual.Experts())) * expertEntries
		own = append(slices.Clip(own), execute.Use{Name: parsingUse, Bytes: entries})
	}
	d.Fixed = slices.Concat(own, d.Fixed)
	c.own = append(slices.Clip(own), survey.Outsize)
	d.Policy = o.Policy
	d.Threads = o.Threads
	d.Eager = o.NoCapture
	d.ScratchDir = o.ScratchDir
	d.Guessing = d.Guessing && !o.NoSpeculation
	if o.NoSharing {
		d.Rows.Shared = 0
	}
	c.demands = d
}

// JoinAsStream compiles and joins a call whose rows cannot be surveyed.
func (c *Call) JoinAsStream(ctx context.Context) (err error) {
	ctx, release := c.model.Within(ctx)
	defer release(&err)
	if err := c.Compile(ctx); err != nil {
		return err
	}
	if c.lane != c.usual { // The output alone is over the usual context, which is then for the prompts.
		if err := c.Grow(ctx, c.spec.Method.NewTokens+c.usual.Context()); err != nil {
			return err
		}
		c.Client.AllowLonger(c.usual.Context(), 0)
	}
	c.Client.Enlarge = c.enlarge
	guess := c.Client.Guess(manyRows)
	guess.Work.Heap *= 2 // The queue gives a stream only half of the room for rows.
	c.Demand(guess)
	_, err = c.Join(ctx, nil)
	return err
}

// load returns the latest load of the call's lane, or nil.
func (c *Call) load() *load {
	b := c.budget()
	b.mu.Lock()
	defer b.mu.Unlock()
	return c.engine.load
}
