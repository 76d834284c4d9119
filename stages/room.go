package stages

import (
	"context"
	"errors"
	"fmt"

	"github.com/sluice/sluice/execute"
	"github.com/sluice/sluice/internal/size"
	"github.com/sluice/sluice/pipeline"
)

const (
	// spareRows is how many of a client's rows may be on their way to the queue,
	// besides a wave's worth that wait in it.
	spareRows = 32
	// overtaking is how many waves' worth of a client's rows may have finished and not
	// been released, as those do that wait for an earlier and longer one.
	overtaking = 4
)

// A lease is a row's room in its client's queue.
type lease struct {
	client *Client
	size   int // The row was made from so many bytes.
	// These two are under the queue's lock.
	phase phase
	held  int64
}

// A phase is how far a row has come.
type phase int8

const (
	arriving phase = iota
	computing
	leaving
	released
)

// releaseRoom does nothing for a row that has none.
func (r *Row) releaseRoom() {
	if c := r.client; c != nil {
		c.queue.mu.Lock()
		defer c.queue.mu.Unlock()
		c.move(r, released, 0)
	}
}

// keep gives back what the row holds beyond the given bytes.
func (r *Row) keep(bytes int64) {
	r.client.queue.mu.Lock()
	defer r.client.queue.mu.Unlock()
	r.client.move(r, r.phase, bytes)
}

// grow adds to what the row holds, without waiting for room. The rows after it wait instead.
func (r *Row) grow(bytes int64) {
	c := r.client
	c.queue.mu.Lock()
	defer c.queue.mu.Unlock()
	if !c.gone.Load() {
		r.held += bytes
		c.held += bytes
		c.queue.held += bytes
	}
}

// Resize gives the rows in flight so many bytes, for waves of up to so many rows.
// Spare is what the budget has left after that.
func (q *Queue) Resize(bytes, spare int64, rows int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.bytes = int64(float64(bytes) / slack)
	q.spare = int64(float64(spare) / slack)
	q.waveRows = rows
	for _, c := range q.clients {
		signal(c.room)
	}
}

func (q *Queue) sizeOnce(bytes int64, rows int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.waveRows == 0 {
		q.bytes = int64(float64(bytes) / slack)
		q.waveRows = rows
	}
}

// Held returns how many of the bytes from Resize the rows in flight have.
func (q *Queue) Held() int64 {
	q.mu.Lock()
	defer q.mu.Unlock()
	return int64(slack * float64(min(q.held, q.bytes)))
}

// A verdict is the answer to a request for room.
type verdict int8

const (
	reserved verdict = iota
	mustWait
	tooLarge
)

// reserve waits until the client may have one more row, of the given cost. A row that
// no plan within the budget has room for becomes an error row.
func (c *Client) reserve(s *pipeline.Stage, r *Row, bytes int64) error {
	for {
		var err error
		switch c.tryReserve(r, bytes) {
		case reserved:
			return nil
		case mustWait:
			err = s.Block(func() error { return await(s.Context(), c.room) })
		case tooLarge:
			err = s.Block(func() error { return c.Enlarge(s.Context(), int64(slack*float64(bytes+1))+1) })
		}
		// The cause of a cancel may be another stage's lack of memory, which is no fault of this row.
		if cause := context.Cause(s.Context()); cause != nil {
			return cause
		}
		if short, ok := errors.AsType[*execute.MemoryError](err); ok {
			const advice = "the row needs a budget of %s: shorten it, or raise --memory"
			r.fail(ErrOverBudget, fmt.Errorf(advice, size.Flag(short.Needed)))
			r.method = &c.spec.Method
			bytes = rowOverhead
		} else if err != nil {
			return err
		}
	}
}

func (c *Client) tryReserve(r *Row, bytes int64) verdict {
	q := c.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	tooMany := c.inPhase[arriving] >= q.waveRows+spareRows || c.inPhase[leaving] >= overtaking*q.waveRows+spareRows
	if c.gone.Load() || tooMany {
		return mustWait
	}
	// Rows cannot be taken back from a caller that has stalled. So each takes at most half
	// of what the others leave, and there is room for the next one. A lone job takes all.
	left := q.bytes - (q.held - c.held)
	share := left
	unsurveyed := c.Enlarge != nil
	if unsurveyed || len(q.clients) > 1 {
		share /= 2
	}
	switch {
	case c.held+bytes <= share:
	case c.held > 0 || q.overdrawn != nil || c.err != nil:
		return mustWait
	case unsurveyed && r.Err == nil && bytes > q.bytes && bytes > left+q.spare:
		return tooLarge
	default:
		// A client may always have one row. A job's plan allows for its largest.
		q.overdrawn = r
	}
	r.client = c
	r.held = bytes
	c.held += bytes
	q.held += bytes
	c.inPhase[arriving]++
	return reserved
}

// move takes a row to a phase, in which it holds no more than the given bytes. The queue is locked.
func (c *Client) move(r *Row, to phase, bytes int64) {
	if r.phase == released || c.gone.Load() {
		return
	}
	c.inPhase[r.phase]--
	if to != released {
		c.inPhase[to]++
	}
	freed := max(r.held-bytes, 0)
	r.phase = to
	r.held -= freed
	c.held -= freed
	c.queue.held -= freed
	signal(c.room)
	// A row's first move comes when it has been tokenized, which never waits for a caller.
	if c.queue.overdrawn == r {
		c.queue.endOverdraft()
	}
}

// endOverdraft lets another client's row go over its share. The queue is locked.
func (q *Queue) endOverdraft() {
	q.overdrawn = nil
	for _, c := range q.clients {
		signal(c.room)
	}
}
