package capture

import (
	"container/list"
	"errors"
	"maps"
	"slices"

	"github.com/sluice/sluice/internal/device"
)

const (
	// OpHeap bounds the heap that a recorded operation takes, in the cache and in the device's recording.
	OpHeap = 2560
	// stale is the passes for which a group must go unused before it makes room.
	// Passes are a cycle, so evicting one that is in use would only record it again.
	stale = 16
)

// A Key names a group of operations that a runner queues at one go, in one of its bindings.
// Slots have fixed addresses, so a unit finds its recording whenever it comes through the same one.
type Key struct {
	Group           int
	Slot, Layer     device.Buffer // These hold the group's weights, and its part of a spilled KV cache.
	Tokens, Samples int           // These are the wave's counts, rounded up to buckets.
}

// A Cache holds the recordings of one runner, and counts their replays and its seams.
type Cache struct {
	dispatch *device.Context
	library  device.Library
	capacity int // The capacity, and what is held of it, count operations.
	held     int

	pass        int64
	entries     map[Key]*list.Element
	recent      list.List       // The elements are *entry values, with the last used first.
	warmed      map[shape]int64 // Each shape has the pass in which it first ran.
	quarantined map[device.Key]bool
	counts      Counts
}

// A shape is what must have run before an operation can be recorded. A first
// launch may choose an algorithm, load code or allocate, which a recording cannot hold.
type shape struct {
	device.Key
	rows int
}

type entry struct {
	key   Key
	ops   []device.Op // The operations are copies, as they were recorded.
	steps []step
	used  int64
}

// A step is a segment, or one operation that is a seam.
type step struct {
	recording device.Recording
	op        *device.Op
	why       Reason
}

// NewCache returns a cache that holds at most capacity operations, each of which takes up to
// [OpHeap] bytes. With a capacity of 0 or less, everything is eager and nothing is counted.
func NewCache(capacity int) *Cache {
	return &Cache{
		capacity:    max(capacity, 0),
		entries:     map[Key]*list.Element{},
		warmed:      map[shape]int64{},
		quarantined: map[device.Key]bool{},
		counts:      Counts{ByReason: map[Reason]int64{}},
	}
}

// Capacity is the most operations that the cache holds.
func (c *Cache) Capacity() int { return c.capacity }

// Attach ties the cache to a runner's stream, for good.
func (c *Cache) Attach(dispatch *device.Context, library device.Library) error {
	if c.dispatch != nil {
		return errors.New("a cache of recordings serves one runner, and this one has had its runner: make a new cache")
	}
	c.dispatch = dispatch
	c.library = library
	return nil
}

// BeginPass is called before each pass, when the device has finished the last.
// A pass runs a key at most once.
func (c *Cache) BeginPass() { c.pass++ }

// Run queues ops, by replay where it can, and leaves out those with no rows.
// They must stay unchanged until the pass is done.
func (c *Cache) Run(key Key, ops []device.Op) error {
	e, err := c.find(key, ops)
	if e == nil && err == nil && c.capacity > 0 && c.warm(ops) {
		e, err = c.admit(key, ops)
	}
	if err != nil {
		return err
	}
	if e == nil {
		for i := 0; i < len(ops) && err == nil; i++ {
			if ops[i].Rows > 0 {
				err = c.dispatch.Dispatch(&ops[i])
			}
		}
		return err
	}
	e.used = c.pass
	for _, s := range e.steps {
		if s.recording != nil {
			c.dispatch.Replay(s.recording)
			c.counts.Replays++
		} else if err := c.Seam(s.op, s.why); err != nil {
			return err
		}
	}
	return nil
}

// Seam counts a seam and, unless op is nil because it is the host's, queues it.
func (c *Cache) Seam(op *device.Op, why Reason) error {
	c.countSeam(why)
	if op == nil {
		return nil
	}
	return c.dispatch.Dispatch(op)
}

func (c *Cache) countSeam(why Reason) {
	if c.capacity > 0 {
		c.counts.Seams++
		c.counts.ByReason[why]++
	}
}

// find returns the key's entry, unless a binding, type or shape has changed since it was recorded.
func (c *Cache) find(key Key, ops []device.Op) (*entry, error) {
	element := c.entries[key]
	if element == nil {
		return nil, nil
	}
	if e := element.Value.(*entry); slices.Equal(e.ops, ops) {
		c.recent.MoveToFront(element)
		return e, nil
	}
	c.counts.Invalidations++
	return nil, c.drop(element)
}

// warm reports whether all of ops have run in an earlier pass, and notes that they are about to run.
func (c *Cache) warm(ops []device.Op) bool {
	all := true
	for i := range ops {
		if ops[i].Rows == 0 {
			continue
		}
		s := shape{ops[i].Key(), ops[i].Rows}
		if c.warmed[s] == 0 {
			c.warmed[s] = c.pass
		}
		if c.warmed[s] == c.pass {
			all = false
			c.countSeam(KernelNotWarmed)
		}
	}
	return all
}

// admit records ops, or returns nil if there is no room for them.
func (c *Cache) admit(key Key, ops []device.Op) (*entry, error) {
	for c.held+len(ops) > c.capacity {
		oldest := c.recent.Back()
		if len(ops) > c.capacity || c.pass-oldest.Value.(*entry).used < stale {
			c.counts.Overflows++
			return nil, nil
		}
		c.counts.Evictions++
		if err := c.drop(oldest); err != nil {
			return nil, err
		}
	}
	e := &entry{key: key, ops: slices.Clone(ops)}
	c.entries[key] = c.recent.PushFront(e)
	c.held += len(ops)
	return e, c.record(e)
}

func (c *Cache) drop(element *list.Element) (err error) {
	e := c.recent.Remove(element).(*entry)
	delete(c.entries, e.key)
	c.held -= len(e.ops)
	for _, s := range e.steps {
		if s.recording != nil {
			err = errors.Join(err, s.recording.Free())
		}
	}
	return err
}

// Counts returns what the cache has done so far.
func (c *Cache) Counts() Counts {
	counts := c.counts
	counts.ByReason = maps.Clone(counts.ByReason)
	return counts
}

// Close frees the recordings. The device must be done with them.
func (c *Cache) Close() (err error) {
	for c.recent.Len() > 0 {
		err = errors.Join(err, c.drop(c.recent.Back()))
	}
	return err
}
