package pipeline

import (
	"context"
	"fmt"
)

// Source adds a stage that makes items, and returns its output. The function
// emit is that channel's [Chan.Send].
func Source[T any](p *Pipeline, name string, capacity int, f func(s *Stage, emit func(T) error) error) *Chan[T] {
	out := NewChan[T](p, capacity)
	p.add(&Stage{name: name, workers: 1, output: out, work: func(s *Stage) error {
		return f(s, func(v T) error { return out.Send(s, v) })
	}})
	return out
}

// Map adds a stage that calls f on up to workers items at once, and returns a
// channel of the results in the order of the inputs. A result that comes with
// an error is ignored.
//
// A worker that finishes out of turn waits, as blocked, so the stage and its
// output never hold more than workers+capacity items. Map panics if workers is
// less than one.
func Map[T, U any](
	p *Pipeline,
	name string,
	in *Chan[T],
	workers, capacity int,
	f func(context.Context, T) (U, error),
) *Chan[U] {
	if workers < 1 {
		panic(fmt.Sprintf("pipeline: stage %q has %d workers; it needs at least 1", name, workers))
	}
	m := &mapper[T, U]{
		in:         in,
		out:        NewChan[U](p, capacity),
		f:          f,
		mayReceive: make(chan struct{}, 1),
		maySend:    make([]chan struct{}, workers),
	}
	for i := range m.maySend {
		m.maySend[i] = make(chan struct{}, 1)
	}
	m.mayReceive <- struct{}{}
	m.maySend[0] <- struct{}{}
	p.add(&Stage{name: name, workers: workers, output: m.out, work: m.work})
	return m.out
}

// A mapper keeps order with tickets. The items in its hands are consecutive
// and at most one per worker, so that many tickets, reused in a ring, suffice.
type mapper[T, U any] struct {
	in  *Chan[T]
	out *Chan[U]
	f   func(context.Context, T) (U, error)

	mayReceive chan struct{}   // Its one token is the right to receive an item and take a ticket.
	next       int             // The next item gets this ticket.
	maySend    []chan struct{} // A token at index t lets the holder of ticket t send.
}

func (m *mapper[T, U]) work(s *Stage) error {
	for {
		if err := s.await(m.mayReceive, starved); err != nil {
			return err
		}
		v, ok, err := m.in.Recv(s)
		ticket := m.next
		following := (m.next + 1) % len(m.maySend)
		m.next = following
		m.mayReceive <- struct{}{}
		if !ok {
			return err
		}

		result, err := apply(s, v, m.f)
		if err != nil {
			return err
		}

		if err := s.await(m.maySend[ticket], blocked); err != nil {
			s.p.drop(result)
			return err
		}
		if err := m.out.Send(s, result); err != nil {
			return err
		}
		m.maySend[following] <- struct{}{}
	}
}

// Filter adds a stage that calls keep on each item, one at a time, and returns
// a channel of those for which it reports true, in order. The stage releases
// the others. The function keep only looks at an item, and never owns it.
func Filter[T any](p *Pipeline, name string, in *Chan[T], keep func(context.Context, T) (bool, error)) *Chan[T] {
	loopName := p.openLoop
	return Source(p, name, 0, func(s *Stage, emit func(T) error) error {
		for {
			v, ok, err := in.Recv(s)
			if !ok {
				return err
			}
			kept, err := apply(s, v, keep)
			if err != nil {
				return err
			}
			if kept {
				if err := emit(v); err != nil {
					return err
				}
				continue
			}
			p.drop(v)
			if loopName != nil {
				return fmt.Errorf("dropped an item in the body of loop %q, which needs an output for each turn; "+
					"filter before or after the loop", *loopName)
			}
		}
	})
}

// Sink adds a stage that calls f on each item, one at a time and in order.
func Sink[T any](p *Pipeline, name string, in *Chan[T], f func(context.Context, T) error) {
	consume := func(ctx context.Context, v T) (struct{}, error) { return struct{}{}, f(ctx, v) }
	p.Go(name, func(s *Stage) error {
		for {
			v, ok, err := in.Recv(s)
			if !ok {
				return err
			}
			if _, err := apply(s, v, consume); err != nil {
				return err
			}
		}
	})
}

// apply calls f on v, and drops v unless f returns without an error.
func apply[T, U any](s *Stage, v T, f func(context.Context, T) (U, error)) (U, error) {
	taken := false
	defer func() {
		if !taken {
			s.p.drop(v)
		}
	}()
	result, err := f(s.Context(), v)
	taken = err == nil
	return result, err
}
