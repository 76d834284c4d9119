package sluice

import (
	"context"
	"iter"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/pipeline"
)

// A StreamOption adjusts a [Stream] of inputs of type T.
type StreamOption[T any] func(*ledger[T])

// OnUnanswered has f called for each input that a stream has taken and has yielded no result for, in order,
// before a loop that stops early has ended. The exception is a sequence that stays blocked as the loop
// stops: if that yields once more, f is called then, on the sequence's goroutine.
func OnUnanswered[T any](f func(T)) StreamOption[T] {
	return func(l *ledger[T]) { l.unanswered = f }
}

// Stream does a task with each of the inputs, and yields the results in their order.
// The function prompt says what the model is fed for each; for strings, pass [Text].
//
// The error beside a result is nil, unless the stream itself has failed, been
// cancelled or been closed; that pair is the last. A row's own error is in its Result.
//
// Inputs are taken ahead of the loop, on another goroutine, and only a few waves ahead.
// If the loop stops early, [OnUnanswered] says which those were, and each that is a [pipeline.Releaser]
// is released. It does not wait for inputs that are blocked: their goroutine ends when they next yield or return.
func Stream[T, R any](
	ctx context.Context, m *Model, task TaskOf[R], inputs iter.Seq[T], prompt func(T) Prompt,
	options ...StreamOption[T],
) iter.Seq2[Result[T, R], error] {
	return func(yield func(Result[T, R], error) bool) {
		taken := &ledger[T]{}
		for _, set := range options {
			set(taken)
		}
		p := pipeline.New()
		promptOf := func(input entry[T]) Prompt { return prompt(input.value) }
		outputs := Stage(p, m, task, pull(p, inputs, taken), promptOf)
		results := make(chan Result[entry[T], R])
		pipeline.Sink(p, "yield", outputs, func(ctx context.Context, r Result[entry[T], R]) error {
			return send(ctx, results, r)
		})

		ctx, cancel := context.WithCancel(ctx)
		var err error
		go func() {
			defer close(results)
			err = p.Run(ctx)
		}()
		stop := sync.OnceFunc(func() {
			cancel()
			for range results { // This lasts until the run has ended.
			}
			taken.close()
		})
		defer stop()
		for r := range results {
			result := Result[T, R]{
				Input: taken.answer(), Output: r.Output, Err: r.Err,
				PromptTokens: r.PromptTokens, Truncated: r.Truncated,
			}
			if !yield(result, nil) {
				return
			}
		}
		stop()
		if err != nil {
			yield(Result[T, R]{}, engine.Unstaged(err))
		}
	}
}

// An entry is an input on its way through the stages. They do not release it, because the ledger does.
type entry[T any] struct{ value T }

func (e entry[T]) Failure() error            { return pipeline.FailureOf(e.value) }
func (e entry[T]) ItemNumber() (int64, bool) { return pipeline.NumberOf(e.value) }

// A ledger holds the inputs that a stream has taken, in order, until each is answered.
type ledger[T any] struct {
	unanswered func(T)       // It may be nil.
	pulling    chan struct{} // It is closed when the sequence has returned, and is nil until that is called.

	mu      sync.Mutex
	pending []T
	closed  bool
}

func (l *ledger[T]) add(input T) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.pending = append(l.pending, input)
	if l.closed {
		l.dropPending()
	}
}

func (l *ledger[T]) answer() T {
	l.mu.Lock()
	defer l.mu.Unlock()
	first := l.pending[0]
	clear(l.pending[:1])
	l.pending = l.pending[1:]
	return first
}

func (l *ledger[T]) close() {
	// A sequence that is not blocked may be about to yield, and the caller must hear of that input too.
	const grace = 250 * time.Millisecond
	if l.unanswered != nil && l.pulling != nil {
		select {
		case <-l.pulling:
		case <-time.After(grace):
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.closed = true
	l.dropPending()
}

func (l *ledger[T]) dropPending() {
	for _, input := range l.pending {
		if l.unanswered != nil {
			l.unanswered(input)
		}
		pipeline.Release(input)
	}
	l.pending = nil
}

// pull adds a source that can be stopped while its sequence is blocked.
func pull[T any](p *pipeline.Pipeline, inputs iter.Seq[T], taken *ledger[T]) *pipeline.Chan[entry[T]] {
	return pipeline.Source(p, "inputs", 0, func(s *pipeline.Stage, emit func(entry[T]) error) error {
		ctx := s.Context()
		entries := make(chan entry[T])
		apart := pipeline.New() // It makes an error of a panic.
		apart.Go("the sequence", func(*pipeline.Stage) error {
			for input := range inputs {
				taken.add(input)
				if err := send(ctx, entries, entry[T]{input}); err != nil {
					return err
				}
			}
			return nil
		})
		var err error
		taken.pulling = make(chan struct{})
		go func() {
			defer close(taken.pulling)
			err = apart.Run(ctx)
		}()
		for {
			select {
			case next := <-entries:
				if err := emit(next); err != nil {
					return err
				}
			case <-taken.pulling:
				return engine.Stopped(err)
			case <-ctx.Done():
				return context.Cause(ctx)
			}
		}
	})
}

func send[T any](ctx context.Context, to chan<- T, v T) error {
	select {
	case to <- v:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
