package pipeline

import "sync"

// A Chan is a bounded first-in, first-out queue between stages of one
// pipeline. Any number of stages may send and receive.
type Chan[T any] struct {
	p       *Pipeline
	items   chan T
	closing sync.Once
}

// NewChan returns a channel in which up to capacity items can wait. With a
// capacity of zero, a send waits for its receiver.
func NewChan[T any](p *Pipeline, capacity int) *Chan[T] {
	c := &Chan[T]{p: p, items: make(chan T, capacity)}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.chans = append(p.chans, c)
	return c
}

// Send adds v to the channel. While the channel is full it waits, and s counts
// as blocked. If the run is cancelled it drops v and returns the cause. Send
// panics if the channel is closed.
func (c *Chan[T]) Send(s *Stage, v T) error {
	sent := false
	defer func() {
		if sent {
			s.countSend(len(c.items))
		} else {
			c.p.drop(v)
		}
	}()
	if err := s.p.err(); err != nil {
		return err
	}
	select {
	case c.items <- v:
		sent = true
		return nil
	default:
	}
	s.clock.enter(blocked)
	defer s.clock.leave(blocked)
	select {
	case c.items <- v:
		sent = true
		return nil
	case <-s.p.ctx.Done():
		return s.p.err()
	}
}

// Recv takes the next item. While the channel is empty it waits, and s counts
// as starved. Once the channel is closed and empty, ok is false and err is nil.
// If the run is cancelled, ok is false and err is the cause.
func (c *Chan[T]) Recv(s *Stage) (v T, ok bool, err error) {
	v, ok, closed := c.TryRecv(s)
	if ok || closed {
		return v, ok, nil
	}
	if err := s.p.err(); err != nil {
		return v, false, err
	}
	s.clock.enter(starved)
	defer s.clock.leave(starved)
	select {
	case v, ok = <-c.items:
	case <-s.p.ctx.Done():
	}
	if !ok {
		return v, false, s.p.err()
	}
	s.received.Add(1)
	return v, true, nil
}

// TryRecv takes the next item if one is there, and never waits. It reports
// closed once the channel is closed and empty. If the run is cancelled it
// reports neither an item nor the end: Recv or the stage's context tells why.
func (c *Chan[T]) TryRecv(s *Stage) (v T, ok, closed bool) {
	if s.p.err() != nil {
		return v, false, false
	}
	select {
	case v, ok = <-c.items:
	default:
		return v, false, false
	}
	if !ok {
		// The sender may have failed since the check above.
		return v, false, s.p.err() == nil
	}
	s.received.Add(1)
	return v, true, false
}

// Close marks the successful end of the stream. Items already sent can still
// be received. Do not defer it: a failure wakes the receivers by itself.
// Closing again does nothing.
func (c *Chan[T]) Close() {
	c.closing.Do(func() { close(c.items) })
}

// drain drops what is left once every stage has ended.
func (c *Chan[T]) drain() {
	for len(c.items) > 0 {
		c.p.drop(<-c.items)
	}
}
