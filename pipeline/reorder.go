package pipeline

import (
	"container/heap"
	"context"
	"fmt"
)

// Reorder adds a stage that passes items on in the order of their indexes: 0,
// 1, 2 and so on. An index that is negative, repeated, or still missing when
// the input closes is an error.
//
// The stage holds every item that comes early, since refusing one could keep
// the awaited item out. To bound its memory, acquire [Credits] for each item,
// in the order of the indexes, and release them after this stage.
func Reorder[T any](p *Pipeline, name string, in *Chan[T], capacity int, index func(T) int64) *Chan[T] {
	indexOf := func(_ context.Context, v T) (int64, error) {
		i := index(v)
		if i < 0 {
			return 0, fmt.Errorf("item has the negative index %d", i)
		}
		return i, nil
	}
	return Source(p, name, capacity, func(s *Stage, emit func(T) error) error {
		return reorder(s, in, indexOf, emit)
	})
}

func reorder[T any](s *Stage, in *Chan[T], index func(context.Context, T) (int64, error), emit func(T) error) error {
	var early indexHeap[T]
	defer func() {
		for _, e := range early {
			s.p.drop(e.item)
		}
	}()
	var next int64
	for {
		v, ok, err := in.Recv(s)
		if !ok {
			if err == nil && len(early) > 0 {
				return fmt.Errorf("input ended without item %d (%d later items came)", next, len(early))
			}
			return err
		}
		i, err := apply(s, v, index)
		if err != nil {
			return err
		}
		early.add(i, v)
		for ; len(early) > 0 && early[0].index <= next; next++ {
			if early[0].index < next {
				return fmt.Errorf("item %d came twice", early[0].index)
			}
			if err := emit(early.takeFirst()); err != nil {
				return err
			}
		}
	}
}

type indexed[T any] struct {
	index int64
	item  T
}

func (i indexed[T]) Release() { Release(i.item) }

// An indexHeap has the lowest index first. It changes its own length and calls
// heap.Fix, because heap.Push and heap.Pop would allocate to box each item.
type indexHeap[T any] []indexed[T]

func (h *indexHeap[T]) add(index int64, item T) {
	*h = append(*h, indexed[T]{index, item})
	heap.Fix(h, len(*h)-1)
}

func (h *indexHeap[T]) takeFirst() T {
	first := (*h)[0].item
	last := len(*h) - 1
	(*h)[0] = (*h)[last]
	clear((*h)[last:])
	*h = (*h)[:last]
	if last > 0 {
		heap.Fix(h, 0)
	}
	return first
}

func (h *indexHeap[T]) Len() int           { return len(*h) }
func (h *indexHeap[T]) Less(i, j int) bool { return (*h)[i].index < (*h)[j].index }
func (h *indexHeap[T]) Swap(i, j int)      { (*h)[i], (*h)[j] = (*h)[j], (*h)[i] }
func (h *indexHeap[T]) Push(any)           { panic("pipeline: use indexHeap.add") }
func (h *indexHeap[T]) Pop() any           { panic("pipeline: use indexHeap.takeFirst") }
