package pipeline

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync"
)

// A Turn is one pass of an item through the body of a [Loop].
type Turn[T any] struct {
	Value T
	Index int64 // Index is the item's position in the loop's input, from 0.
	Round int   // Round counts the turns that the item has had before this one.

	// These are the item's own number as it entered the loop, if it had one.
	number   int64
	numbered bool
}

// Failure returns the failure of the value.
func (t Turn[T]) Failure() error { return FailureOf(t.Value) }

// Release releases the value.
func (t Turn[T]) Release() { Release(t.Value) }

// ItemNumber returns a number that does not depend on how the turns of different
// items interleave. In round 0 it is the input's own number, or else its index.
// Each later round has another, which follows from that number and the round.
func (t Turn[T]) ItemNumber() (number int64, ok bool) {
	number = t.Index
	if t.numbered {
		number = t.number
	}
	if t.Round == 0 {
		return number, true
	}
	// An odd stride gives no item the same number twice. This one is about 2⁶³ times the
	// fraction of √2, whose multiples stay far from the numbers of other items.
	const stride = 0x3504f333f9de6485
	return (number + int64(t.Round)*stride) & math.MaxInt64, true
}

// Loop adds stages that send each input through a body of other stages, as many
// times as next asks. It returns a channel of each item's last output, in the
// order of the inputs, which closes once the last item has left.
//
// At most limit items are inside, counting those that have finished and wait
// for an earlier one. There is room for all of them on the way back to the body,
// so the loop cannot deadlock, however few items the body holds. For a body that
// works in batches, make limit a few times the size of a batch. Loop panics if
// limit is less than one.
//
// The function body is called once, before Loop returns, to add the body's
// stages. They must give one output for each turn, in order, without waiting for
// further turns. The run fails if the body gives an output too many, ends early,
// or has a [Filter] that drops an item. A turn that any other stage drops looks
// like a slow one, and is waited for. To give up on an item, return an output
// that has failed (see [Failer]): it leaves the loop without a call of next.
//
// The function next is called on each other output, one at a time. If it reports
// again, it owns the output, and its value is that of the item's next turn.
// Otherwise its value is ignored, and the output leaves the loop. An error fails
// the run.
func Loop[T, U any](
	p *Pipeline,
	name string,
	in *Chan[T],
	limit int,
	body func(turns *Chan[Turn[T]]) *Chan[U],
	next func(ctx context.Context, output U) (value T, again bool, err error),
) *Chan[U] {
	if limit < 1 {
		panic(fmt.Sprintf("pipeline: loop %q has room for %d items; it needs at least 1", name, limit))
	}
	l := &loop[T, U]{
		next:    next,
		room:    NewCredits(int64(limit)),
		turns:   NewChan[Turn[T]](p, limit),
		awaited: make(chan Turn[T], limit),
	}
	p.Go(name+" admit", func(s *Stage) error { return l.admit(s, in) })

	outer := p.openLoop
	p.openLoop = &name
	outputs := body(l.turns)
	p.openLoop = outer

	finished := Source(p, name+" next", limit, func(s *Stage, emit func(indexed[U]) error) error {
		return l.route(s, outputs, emit)
	})
	return Source(p, name, 0, func(s *Stage, emit func(U) error) error {
		index := func(_ context.Context, last indexed[U]) (int64, error) { return last.index, nil }
		return reorder(s, finished, index, func(last indexed[U]) error {
			defer l.room.Release(1)
			return emit(last.item)
		})
	})
}

// A loop is what the stages before and after a body share.
type loop[T, U any] struct {
	next func(context.Context, U) (T, bool, error)
	room *Credits // An item holds one credit from before it enters until it has left.

	// The lock keeps turns and awaited in the same order. No send on either waits,
	// since each has room for every item inside.
	mu         sync.Mutex
	turns      *Chan[Turn[T]]
	awaited    chan Turn[T] // These turns have no output yet. Their values are left out.
	unfinished int
	inputEnded bool
}

// admit starts each input on its first turn, as room allows.
func (l *loop[T, U]) admit(s *Stage, in *Chan[T]) error {
	identify := func(_ context.Context, v T) (turn Turn[T], _ error) {
		turn.number, turn.numbered = NumberOf(v)
		return turn, nil
	}
	for index := int64(0); ; index++ {
		if err := l.room.Acquire(s, 1); err != nil {
			return err
		}
		v, ok, err := in.Recv(s)
		if err != nil {
			return err
		}
		if !ok {
			l.update(func() { l.inputEnded = true })
			return nil
		}
		turn, err := apply(s, v, identify)
		if err != nil {
			return err
		}
		turn.Index = index
		l.update(func() { l.unfinished++ })
		if err := l.start(s, turn, v); err != nil {
			return err
		}
	}
}

// route sends each of the body's outputs round again, or on to finish.
func (l *loop[T, U]) route(s *Stage, outputs *Chan[U], finish func(indexed[U]) error) error {
	var turn Turn[T]
	var again bool
	decide := func(ctx context.Context, output U) (value T, err error) {
		turn, err = l.oldestTurn()
		again = false
		if err == nil && FailureOf(output) == nil {
			value, again, err = l.next(ctx, output)
		}
		return value, err
	}
	for {
		output, ok, err := outputs.Recv(s)
		if err != nil {
			return err
		}
		if !ok {
			return l.checkEnded()
		}
		value, err := apply(s, output, decide)
		if err != nil {
			return err
		}
		if again {
			turn.Round++
			err = l.start(s, turn, value)
		} else {
			l.update(func() { l.unfinished-- })
			err = finish(indexed[U]{turn.Index, output})
		}
		if err != nil {
			return err
		}
	}
}

// start queues a turn for the body.
func (l *loop[T, U]) start(s *Stage, turn Turn[T], value T) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.awaited <- turn
	turn.Value = value
	return l.turns.Send(s, turn)
}

// oldestTurn returns the turn that the body's latest output belongs to.
func (l *loop[T, U]) oldestTurn() (Turn[T], error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.awaited) <= len(l.turns.items) {
		return Turn[T]{}, errors.New("the body gave more outputs than it took turns; it must give one for each")
	}
	return <-l.awaited, nil
}

// update calls f under the lock, and closes the body's input if no turn can follow.
func (l *loop[T, U]) update(f func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	f()
	if l.inputEnded && l.unfinished == 0 {
		l.turns.Close()
	}
}

// checkEnded returns an error if the body has closed its output too soon.
func (l *loop[T, U]) checkEnded() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.inputEnded || l.unfinished > 0 {
		return errors.New("the body ended before its turns did; it must give one output for each")
	}
	return nil
}
