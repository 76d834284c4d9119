package device

import (
	"container/list"
	"errors"
	"fmt"
	"time"
)

// A Completion is how a [Context] learns that work is done.
type Completion int

// The completion strategies.
const (
	ByCallback Completion = iota // The stream calls back.
	ByPolling                    // A goroutine asks an event at intervals.
	ByBlocking                   // A goroutine waits on an event.
)

const (
	planCacheSize = 512
	pendingEvents = 64
	pollInterval  = 20 * time.Microsecond
)

// A Context dispatches operations to one stream. It plans each shape once,
// lends workspace, and reports completion.
type Context struct {
	Stream
	PeakWorkspace int // No dispatched operation has needed more scratch than this.

	device Device
	plans  map[Key]*list.Element
	recent list.List // The elements are *cachedPlan values, with the last used first.

	workspaces    []Buffer
	workspaceLeft int // This many bytes may still be allocated for workspaces.

	completion Completion
	idle       chan Event
	pending    chan watched
	stopped    chan struct{}
	finished   signal
}

type cachedPlan struct {
	key  Key
	plan Plan
}

type watched struct {
	event    Event
	callback Callback
}

type signal chan error

func (s signal) Complete(err error) { s <- err }

// NewContext opens a stream on d whose workspaces total at most the given bytes.
func NewContext(d Device, waves Bounds, workspace int) (*Context, error) {
	stream, err := d.NewStream(waves)
	if err != nil {
		return nil, err
	}
	completion := d.Traits().Completion
	c := &Context{
		Stream: stream, device: d, plans: map[Key]*list.Element{},
		workspaceLeft: workspace, completion: completion, finished: make(signal, 1),
	}
	if completion != ByCallback {
		c.idle = make(chan Event, pendingEvents)
		c.pending = make(chan watched, pendingEvents)
		c.stopped = make(chan struct{})
		for range pendingEvents {
			c.idle <- d.NewEvent()
		}
		go c.watch()
	}
	return c, nil
}

// Dispatch queues op.
func (c *Context) Dispatch(op *Op) error {
	plan := c.plan(op.Key())
	workspace, err := c.Workspace(plan.Workspace)
	if err != nil {
		return fmt.Errorf("%s: %w", op.Kind, err)
	}
	c.PeakWorkspace = max(c.PeakWorkspace, plan.Workspace)
	c.Launch(op, plan, workspace)
	return nil
}

func (c *Context) plan(key Key) Plan {
	e, ok := c.plans[key]
	if ok {
		c.recent.MoveToFront(e)
	} else {
		if len(c.plans) == planCacheSize {
			delete(c.plans, c.recent.Remove(c.recent.Back()).(*cachedPlan).key)
		}
		e = c.recent.PushFront(&cachedPlan{key, c.device.Plan(key)})
		c.plans[key] = e
	}
	return e.Value.(*cachedPlan).plan
}

// WorkspaceClass is the size of the buffer that serves a request for size bytes.
func WorkspaceClass(size int) int { return powerOfTwo(size) }

// Workspace returns a pooled buffer of at least size bytes. The stream runs in
// order, so every launch may use the same one; asking for the largest size
// first keeps the pool to that one.
func (c *Context) Workspace(size int) (Buffer, error) {
	if size == 0 {
		return Buffer{}, nil
	}
	for _, b := range c.workspaces {
		if b.Size >= size {
			return b, nil
		}
	}
	class := WorkspaceClass(size)
	if class > c.workspaceLeft {
		return Buffer{}, fmt.Errorf("a workspace of %d bytes exceeds the %d left for workspaces",
			class, c.workspaceLeft)
	}
	b, err := c.device.Alloc(class)
	if err != nil {
		return Buffer{}, err
	}
	c.workspaceLeft -= class
	c.workspaces = append(c.workspaces, b)
	return b, nil
}

// Then calls back when the work queued so far is done. Callbacks run in order.
func (c *Context) Then(callback Callback) {
	if c.completion == ByCallback {
		c.Call(callback)
		return
	}
	event := <-c.idle
	c.Record(event)
	c.pending <- watched{event, callback}
}

func (c *Context) watch() {
	defer close(c.stopped)
	for w := range c.pending {
		for c.completion == ByPolling && !w.event.Done() {
			time.Sleep(pollInterval)
		}
		w.callback.Complete(w.event.Sync())
		c.idle <- w.event
	}
}

// Finish waits for the queued work and its callbacks, and returns the stream's failure.
func (c *Context) Finish() error {
	c.Then(c.finished)
	return <-c.finished
}

// Close waits for the queued work, ends the stream and frees the workspaces.
func (c *Context) Close() (err error) {
	c.Stream.Close()
	if c.pending != nil {
		close(c.pending)
		<-c.stopped
	}
	for _, b := range c.workspaces {
		err = errors.Join(err, b.Free())
	}
	return err
}
