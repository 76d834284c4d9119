package sluice

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/sluice/sluice/execute"
	"github.com/sluice/sluice/prefetch"
	"github.com/sluice/sluice/stages"
)

// ErrClosed is wrapped by the error of a call that [Model.Close] stopped or came before.
var ErrClosed = errors.New("the model is closed")

// An engine is what the calls on a model share: one budget, one load that spends
// it, and the queue through which their rows reach that.
type engine struct {
	life  context.Context // ends with ErrClosed
	end   context.CancelCauseFunc
	queue *stages.Queue
	meter meter

	turn  chan struct{} // its one token is the right to compile, to join and to load
	lanes map[laneKey]*execute.Lane

	mu        sync.Mutex
	calls     []*call
	borrowers []*call            // These have memory that is in no plan.
	load      *load              // the latest, which may have ended
	abandon   context.CancelFunc // stops the latest loading
}

// A laneKey is what decides a lane of one model. A resumed job may go back to
// another commit, or to other kernels.
type laneKey struct {
	revision, kernels string
	options           execute.Options
}

func newEngine() *engine {
	e := &engine{queue: stages.NewQueue(), turn: make(chan struct{}, 1), lanes: map[laneKey]*execute.Lane{}, abandon: func() {}}
	e.life, e.end = context.WithCancelCause(context.Background())
	e.endTurn()
	return e
}

// within returns a context that also ends when the model is closed. If that is
// why a call has failed, release makes its error say so.
func (e *engine) within(ctx context.Context) (_ context.Context, release func(*error)) {
	ctx, cancel := context.WithCancelCause(ctx)
	stop := context.AfterFunc(e.life, func() { cancel(ErrClosed) })
	if e.life.Err() != nil {
		cancel(ErrClosed)
	}
	return ctx, func(err *error) {
		// A load can see the model's end before AfterFunc has passed that on.
		cause := cmp.Or(context.Cause(ctx), context.Cause(e.life))
		if *err != nil && errors.Is(cause, ErrClosed) && !errors.Is(*err, ErrClosed) {
			*err = fmt.Errorf("%w: %w", ErrClosed, *err)
		}
		stop()
		cancel(nil)
	}
}

func (e *engine) takeTurn(ctx context.Context) error {
	select {
	case <-e.turn:
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	if e.life.Err() != nil {
		e.endTurn()
		return ErrClosed
	}
	return nil
}

func (e *engine) endTurn() { e.turn <- struct{}{} }

// lane compiles the model's lane on its first use. It lasts until the model is closed.
func (m *Model) lane(ctx context.Context, o execute.Options) (_ *execute.Lane, err error) {
	o.Legacy = m.legacy
	e, key := m.engine, laneKey{m.small.Revision(), m.options.Kernels, o}
	if err := e.takeTurn(ctx); err != nil {
		return nil, err
	}
	defer e.endTurn()
	lane := e.lanes[key]
	if lane == nil {
		if lane, err = m.compile(ctx, o); err == nil {
			e.lanes[key] = lane
		}
	}
	return lane, err
}

// join lets c's rows into the queue, once there is a load that suits it and the
// other calls. It calls begin, which may be nil, when nothing can refuse c any more.
// A nil error obliges the caller to leave.
func (e *engine) join(ctx context.Context, c *call, begin func() error) (loaded bool, err error) {
	if err := e.takeTurn(ctx); err != nil {
		return false, err
	}
	all, l, suits, err := e.consider(c)
	if err == nil && begin != nil {
		err = begin()
	}
	if err != nil {
		e.endTurn()
		return false, err
	}
	e.queue.Join(&c.client, c.recipe.task(c.model))
	e.change(func() {
		e.calls = append(e.calls, c)
		e.borrowers = without(e.borrowers, c)
	})
	// A load that fails from now on tells c so.
	if suits && !l.ended.Load() {
		e.endTurn()
		return false, nil
	}
	if err = e.reloadInTurn(ctx, c, c, all); err != nil {
		e.leave(c)
	}
	return true, err
}

// reloadInTurn replaces the load by one that the planner's call chooses, for the sake of
// a newcomer. It needs the turn, and ends it. Other calls may be waiting for the load, so
// that goes on even if ctx ends the wait.
func (e *engine) reloadInTurn(ctx context.Context, planner, newcomer *call, all prefetch.Demands) error {
	loading, abandon := context.WithCancel(e.life)
	e.change(func() { e.abandon = abandon })
	done := make(chan error, 1)
	go func() {
		defer e.endTurn()
		defer abandon()
		err := e.reload(loading, planner, newcomer, all)
		if err != nil {
			e.queue.Fail(stopped(cmp.Or(context.Cause(loading), err)))
		}
		done <- err
	}()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// consider returns what all the calls will demand with c among them, and whether
// the latest load provides that. The error says why no other could.
func (e *engine) consider(c *call) (all prefetch.Demands, l *load, suits bool, err error) {
	e.mu.Lock()
	others, l := slices.Clone(e.calls), e.load
	all = e.jointDemands(append(others, c))
	e.mu.Unlock()
	for _, other := range others {
		if err := c.clash(other); err != nil {
			return all, l, false, err
		}
	}
	if l == nil || l.ended.Load() {
		if l != nil {
			<-l.freed
		}
		if err = c.model.fund(&all); err == nil {
			err = c.feasible(all)
		}
		return all, l, false, err
	}
	all.Budget, all.DeviceSpare = l.planned.Budget, l.planned.DeviceSpare // the memory that is free now leaves out the load's
	if l.planned.Lane == c.lane && c.stored == nil {
		if l.suits(all) {
			return all, l, true, nil
		}
		// Calls that take turns must not each undo the other's plan.
		wider := all
		if wider.Shape = jointShape(all.Shape, l.planned.Shape); c.feasible(wider) == nil {
			return wider, l, false, nil
		}
	}
	return all, l, false, c.feasible(all)
}

// reload replaces the load. The rows that it is computing finish first, and the others wait.
func (e *engine) reload(ctx context.Context, planner, newcomer *call, all prefetch.Demands) error {
	e.mu.Lock()
	old, alone := e.load, len(without(e.calls, newcomer)) == 0
	e.mu.Unlock()
	if old != nil && !alone {
		old.drain(ctx)
	}
	if err := old.close(); err != nil {
		return err
	}
	plan, err := planner.choose(ctx, all, false)
	if err != nil {
		return err
	}
	l, err := planner.model.load(ctx, all, plan)
	if err != nil {
		return err
	}
	e.change(func() { e.meter.retire(old); e.load = l })
	return nil
}

// leave takes c's rows out of the engine. It does not wait for a pass.
func (e *engine) leave(c *call) {
	c.client.Leave()
	e.change(func() {
		e.calls = without(e.calls, c)
		if len(e.calls) == 0 {
			e.abandon()
		}
	})
}

// without returns a copy of some calls that lacks c.
func without(calls []*call, c *call) []*call {
	return slices.DeleteFunc(slices.Clone(calls), func(other *call) bool { return other == c })
}

// change calls f under the lock, and gives the rows what the calls then leave for them.
func (e *engine) change(f func()) {
	e.mu.Lock()
	defer e.mu.Unlock()
	f()
	if l := e.load; l != nil && len(e.calls) > 0 {
		all := e.jointDemands(e.calls)
		e.queue.Resize(l.rowBytes(all), max(l.spareBytes(all), 0), l.plan.Shape.Sequences)
	}
}

func (e *engine) latest() *load {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.load
}

func (e *engine) close() error {
	e.end(ErrClosed)
	<-e.turn
	defer e.endTurn()
	err := e.latest().close()
	for key, lane := range e.lanes {
		err = errors.Join(err, lane.Checkpoint().Close())
		delete(e.lanes, key)
	}
	return err
}
