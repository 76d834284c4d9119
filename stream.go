package sluice

import (
	"cmp"
	"context"
	"iter"

	"github.com/sluice/sluice/pipeline"
	"github.com/sluice/sluice/stages"
)

// A Result is what came of one of the caller's values.
type Result[T, R any] struct {
	Input  T
	Output R
	// Err says why this row has no output. The rows after it go on.
	Err error

	PromptTokens int
	Truncated    bool // see Prompt.Truncate
}

// Stream does a task with each of the inputs, and yields the results in their order.
// The function prompt says what the model is fed for each; for strings, pass [Text].
//
// The error beside a result is nil, unless the stream itself has failed, been
// cancelled or been closed; that pair is the last. A row's own error is in its Result.
//
// Inputs are taken ahead of the loop, on another goroutine, and only a few waves
// ahead. A loop that ends early does not wait for inputs that are blocked: their
// goroutine ends when they next yield or return.
func Stream[T, R any](ctx context.Context, m *Model, task TaskOf[R], inputs iter.Seq[T], prompt func(T) Prompt) iter.Seq2[Result[T, R], error] {
	return func(yield func(Result[T, R], error) bool) {
		ctx, cancel := context.WithCancel(ctx)
		p, results := pipeline.New(), make(chan Result[T, R])
		pipeline.Sink(p, "yield", Stage(p, m, task, pull(p, inputs), prompt), func(ctx context.Context, r Result[T, R]) error {
			return send(ctx, results, r)
		})
		var err error
		go func() {
			defer close(results)
			err = p.Run(ctx)
		}()
		defer func() {
			cancel()
			for range results { // until the run has ended
			}
		}()
		for r := range results {
			if !yield(r, nil) {
				return
			}
		}
		if err != nil {
			yield(Result[T, R]{}, unstaged(err))
		}
	}
}

// pull adds a source that can be stopped while its sequence is blocked.
func pull[T any](p *pipeline.Pipeline, inputs iter.Seq[T]) *pipeline.Chan[T] {
	return pipeline.Source(p, "inputs", 0, func(s *pipeline.Stage, emit func(T) error) error {
		ctx, values, ended := s.Context(), make(chan T), make(chan error, 1)
		apart := pipeline.New() // which makes an error of a panic
		apart.Go("the sequence", func(*pipeline.Stage) (err error) {
			for v := range inputs {
				if err = send(ctx, values, v); err != nil {
					break
				}
			}
			return err
		})
		go func() { ended <- apart.Run(ctx) }()
		for {
			select {
			case v := <-values:
				if err := emit(v); err != nil {
					return err
				}
			case err := <-ended:
				return stopped(err)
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

// Stage adds a task to a pipeline, and returns a channel of its results in the order
// of the inputs. The function prompt says what the model is fed for each, and is
// called for one at a time.
//
// When results are not taken, the stage stops taking inputs, a few waves ahead.
// A row's own error is in its Result; any other ends the pipeline's run. The inputs
// that are under way then are let go, without a call of [pipeline.Releaser].
func Stage[T, R any](p *pipeline.Pipeline, m *Model, task TaskOf[R], inputs *pipeline.Chan[T], prompt func(T) Prompt) *pipeline.Chan[Result[T, R]] {
	if task == nil {
		return refuse[Result[T, R]](p, errNoTask)
	}
	r, output, err := task.prepare(m)
	if err != nil {
		return refuse[Result[T, R]](p, cmp.Or(context.Cause(m.engine.life), err))
	}
	c, joined := &call{model: m, recipe: r}, make(chan struct{})
	drafts := pipeline.Source(p, r.name+" render", 16, func(s *pipeline.Stage, emit func(*stages.Row) error) error {
		select {
		case <-joined:
		case <-s.Context().Done():
			return context.Cause(s.Context())
		}
		drafter := newDrafter(m, r)
		for number := int64(0); ; number++ {
			v, ok, err := inputs.Recv(s)
			if !ok {
				return err
			}
			fed := prompt(v)
			row, err := c.input.Admit(s, &c.client, number, fed.size())
			if err != nil {
				return err
			}
			if row.Err == nil {
				row.Draft, row.Err = drafter.draft(fed)
			}
			row.Value = &v
			if err := emit(row); err != nil {
				return err
			}
		}
	})
	c.client.Submit(p, r.name+" submit", c.input.Tokenize(p, r.name+" tokenize", drafts, m.tokenizers()))
	finished := pipeline.Source(p, r.name, 16, func(s *pipeline.Stage, emit func(*stages.Row) error) error {
		defer m.tellStats()()
		if err := c.joinAsStream(s.Context()); err != nil {
			return stopped(err)
		}
		defer m.engine.leave(c)
		close(joined)
		return c.client.Collect(s, func(row *stages.Row) error {
			m.engine.meter.done.add(row)
			return emit(row)
		})
	})
	ordered := pipeline.Reorder(p, r.name+" reorder", finished, 0, (*stages.Row).Number)
	return pipeline.Map(p, r.name+" results", ordered, 1, 0, func(_ context.Context, row *stages.Row) (Result[T, R], error) {
		defer row.Release()
		result := Result[T, R]{Input: *row.Value.(*T), Err: row.Err, PromptTokens: len(row.Prompt), Truncated: row.Truncated}
		if row.Err == nil {
			result.Output = output(row)
		}
		return result, nil
	})
}

// refuse adds a stage that fails at once.
func refuse[T any](p *pipeline.Pipeline, err error) *pipeline.Chan[T] {
	return pipeline.Source(p, "sluice", 0, func(*pipeline.Stage, func(T) error) error { return stopped(err) })
}

// joinAsStream joins the engine with rows that cannot be surveyed.
func (c *call) joinAsStream(ctx context.Context) (err error) {
	e := c.model.engine
	ctx, release := e.within(ctx)
	defer release(&err)
	if err := c.compile(ctx); err != nil {
		return err
	}
	c.input.Tokenizer = c.model.tokenizer
	c.client.Enlarge = c.enlarge
	c.found = c.input.Guess(manyRows)
	c.found.Work.Heap *= 2 // The queue gives a stream only half of the room for rows.
	c.demand(c.fixedUses(1))
	_, err = e.join(ctx, c, nil)
	return err
}
