package pipeline

import (
	"fmt"
	"slices"
	"sync"
)

// Credits bounds an amount, such as bytes or rows, that is in flight across
// several stages: one stage acquires, and a later one releases. An item that
// carries credits should give them back in its Release method.
type Credits struct {
	total int64

	mu    sync.Mutex
	held  int64
	queue []request       // The oldest request is first.
	spare []chan struct{} // These empty signals are kept so that waiting allocates nothing.
}

type request struct {
	n       int64
	granted chan struct{}
}

// NewCredits returns a pool of n credits. It panics if n is less than one.
func NewCredits(n int64) *Credits {
	if n < 1 {
		panic(fmt.Sprintf("pipeline: a pool of %d credits; it needs at least 1", n))
	}
	return &Credits{total: n}
}

// Acquire takes n credits. Requests are served in the order in which they were
// made, so small ones cannot starve a large one; while it waits, s counts as
// blocked. An n above the pool's total counts as the total, so that one huge
// item passes alone. If the run is cancelled, Acquire takes nothing and
// returns the cause.
func (c *Credits) Acquire(s *Stage, n int64) error {
	n = c.clamp(n)
	if err := s.p.err(); err != nil {
		return err
	}
	granted := c.enqueue(n)
	err := s.await(granted, blocked)

	c.mu.Lock()
	defer c.mu.Unlock()
	if err != nil {
		select {
		case <-granted: // The grant crossed with the cancellation.
			c.held -= n
		default:
			c.queue = slices.DeleteFunc(c.queue, func(r request) bool { return r.granted == granted })
		}
		c.grant()
	}
	c.spare = append(c.spare, granted)
	return err
}

// Release gives back n credits, counting n as Acquire does. It panics if that
// is more than are held.
func (c *Credits) Release(n int64) {
	n = c.clamp(n)
	c.mu.Lock()
	defer c.mu.Unlock()
	if n > c.held {
		panic(fmt.Sprintf("pipeline: %d credits released, but only %d are held", n, c.held))
	}
	c.held -= n
	c.grant()
}

// Held returns how many credits have been acquired and not released.
func (c *Credits) Held() int64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.held
}

func (c *Credits) clamp(n int64) int64 {
	if n < 0 {
		panic(fmt.Sprintf("pipeline: negative number of credits: %d", n))
	}
	return min(n, c.total)
}

// enqueue requests n credits, and returns the channel that signals the grant.
func (c *Credits) enqueue(n int64) chan struct{} {
	c.mu.Lock()
	defer c.mu.Unlock()
	var granted chan struct{}
	if last := len(c.spare) - 1; last >= 0 {
		granted = c.spare[last]
		c.spare = c.spare[:last]
	} else {
		granted = make(chan struct{}, 1)
	}
	c.queue = append(c.queue, request{n, granted})
	c.grant()
	return granted
}

// grant serves the oldest requests for as long as they fit. c.mu is held.
func (c *Credits) grant() {
	for len(c.queue) > 0 && c.queue[0].n <= c.total-c.held {
		c.held += c.queue[0].n
		c.queue[0].granted <- struct{}{}
		c.queue = slices.Delete(c.queue, 0, 1)
	}
}
