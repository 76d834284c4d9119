package stages

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/sluice/sluice/pipeline"
)

// A Queue is where callers meet an [Engine]. It takes their rows in turn, and
// shares out the memory for rows in flight. The engine never waits for a caller,
// and one engine may take over from another.
type Queue struct {
	wake chan struct{} // has a token when the engine has something to look at
	left atomic.Bool   // a client has, since the engine last looked

	mu          sync.Mutex
	clients     []*Client
	turn        int
	bytes, held int64
	spare       int64 // It is what the budget has besides, for an outsize row of a stream.
	overdrawn   *Row  // It is the one row that may be over its share while it is tokenized.
	rows        int   // in a wave
}

// A Client is one caller's place in a queue. Its zero value is ready for [Queue.Join].
type Client struct {
	// Tokens counts its prompts and outputs so far, whether computed or shared.
	Tokens atomic.Int64
	// Enlarge is set if its rows come from a caller's own code. They may be of any size, and
	// the caller may stop taking them for any time. It has the queue resized to at least so
	// many bytes, or returns an [execute.MemoryError].
	Enlarge func(ctx context.Context, bytes int64) error

	queue       *Queue
	task        Task
	room, ready chan struct{} // each has a token when its one waiter should look again
	gone        atomic.Bool

	// The rest is under the queue's lock.
	waiting, finished []*Row
	held              int64
	count             [released]int // of its rows, in each phase
	running           int           // rows that were submitted, and have not been collected
	ended             bool          // no more will be submitted
	err               error
}

// A phase is how far a row has come.
type phase int8

const (
	arriving phase = iota
	computing
	leaving
	released
)

// NewQueue returns a queue that lets each client have one row, until it is resized.
func NewQueue() *Queue { return &Queue{wake: make(chan struct{}, 1)} }

// Join makes c a client, whose rows are for the given task.
func (q *Queue) Join(c *Client, task Task) {
	c.queue, c.task, c.room, c.ready = q, task, make(chan struct{}, 1), make(chan struct{}, 1)
	q.mu.Lock()
	defer q.mu.Unlock()
	q.clients = append(q.clients, c)
}

// Fail gives every client an error in place of the rows that have not finished.
func (q *Queue) Fail(err error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, c := range q.clients {
		if c.err == nil {
			c.err = err
		}
		signal(c.ready)
	}
}

// Leave gives up the client's share, and any rows that it has in the engine.
func (c *Client) Leave() {
	q := c.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	c.gone.Store(true)
	q.left.Store(true)
	q.clients = slices.DeleteFunc(q.clients, func(other *Client) bool { return other == c })
	q.held, c.waiting, c.finished = q.held-c.held, nil, nil
	if q.overdrawn != nil && q.overdrawn.client == c {
		q.endOverdraft()
	}
}

func (c *Client) locked(f func()) {
	c.queue.mu.Lock()
	defer c.queue.mu.Unlock()
	f()
}

// Submit adds the stage that gives tokenized rows to the engine. The client must
// have joined before the first arrives, or the channel closes.
func (c *Client) Submit(p *pipeline.Pipeline, name string, prompts *pipeline.Chan[*Row]) {
	p.Go(name, func(s *pipeline.Stage) error {
		for {
			r, ok, err := prompts.Recv(s)
			if err != nil {
				return err
			}
			c.locked(func() {
				if c.ended = !ok; ok {
					c.waiting, c.running = append(c.waiting, r), c.running+1
				}
			})
			if signal(c.queue.wake); !ok {
				signal(c.ready)
				return nil
			}
		}
	})
}

// Collect emits the client's rows, decoded, in the order in which they finish. It
// returns after the last, or with the error that [Queue.Fail] was given.
func (c *Client) Collect(s *pipeline.Stage, emit func(*Row) error) error {
	for {
		var r *Row
		var over bool
		var err error
		c.locked(func() {
			if r = shift(&c.finished); r != nil {
				c.running--
			} else if over = c.ended && c.running == 0; !over {
				err = c.err
			}
		})
		if r != nil {
			if r.Err == nil {
				c.task.decode(r)
			}
			err = emit(r)
		} else if !over && err == nil {
			err = s.Idle(func() error { return await(s.Context(), c.ready) })
		}
		if over || err != nil {
			return err
		}
	}
}

// take returns a row of the next client in turn that has one for a task that is
// accepted. If there is none, more says whether one may yet be submitted.
func (q *Queue) take(accept func(Task) bool) (r *Row, more bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for range q.clients {
		q.turn = (q.turn + 1) % len(q.clients)
		c := q.clients[q.turn]
		if len(c.waiting) > 0 && c.err == nil && accept(c.task) {
			r = shift(&c.waiting)
			c.move(r, computing, r.held)
			return r, true
		}
		more = more || !c.ended
	}
	return nil, more
}

// give hands a row that has ended back to its client.
func (c *Client) give(r *Row) {
	c.locked(func() {
		c.move(r, leaving, r.held)
		c.finished = append(c.finished, r)
	})
	signal(c.ready)
}

// shift removes and returns the first of some rows, or nil.
func shift(rows *[]*Row) (first *Row) {
	if len(*rows) > 0 {
		first, (*rows)[0], *rows = (*rows)[0], nil, (*rows)[1:]
	}
	return first
}

func await(ctx context.Context, token <-chan struct{}) error {
	select {
	case <-token:
	case <-ctx.Done():
	}
	return context.Cause(ctx)
}
