package sinks

import (
	"context"
	"errors"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice/sluice/pipeline"
)

var errStop = errors.New("stop")

// A counter is a sink that loses what is not committed.
type counter struct {
	mu                       sync.Mutex
	written, saved, commits  int
	finished                 bool
	failWrite                int // The Write of this item fails.
	commitError, finishError error
}

func (c *counter) Write(item int) error {
	time.Sleep(time.Second) // A cancel comes in the middle of a Write.
	c.mu.Lock()
	defer c.mu.Unlock()
	if item == c.failWrite {
		return errStop
	}
	c.written++
	return nil
}

func (c *counter) Commit(ctx context.Context) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.commits++
	if c.commits == 1 && c.commitError != nil {
		return c.commitError
	}
	if ctx.Err() == nil {
		c.saved = c.written
	}
	return ctx.Err()
}

func (c *counter) Finish(context.Context) error {
	if c.finishError == nil {
		c.saved = c.written
		c.finished = true
	}
	return c.finishError
}

// feed gives a sink the numbers from 1 to 70.
func feed(ctx context.Context, sink Sink[int], commitEvery time.Duration) error {
	p := pipeline.New()
	items := pipeline.Source(p, "count", 1, func(_ *pipeline.Stage, emit func(int) error) error {
		for i := range 70 {
			if err := emit(i + 1); err != nil {
				return err
			}
		}
		return nil
	})
	Write(p, items, sink, commitEvery)
	return p.Run(ctx)
}

func TestWriteCommitsEveryThirtySecondsByDefault(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := new(counter)
		check(t, feed(t.Context(), c, 0))
		if c.commits != 2 || c.saved != 70 || !c.finished {
			t.Errorf("got %+v", c)
		}
		wantError(t, feed(t.Context(), new(counter), -1), "cannot be negative")
	})
}

func TestARunThatStopsLosesNoWrittenItem(t *testing.T) {
	for name, c := range map[string]*counter{
		"a cancel":   {},
		"a write":    {failWrite: 40},
		"a commit":   {commitError: errStop},
		"the finish": {finishError: errStop},
	} {
		synctest.Test(t, func(t *testing.T) {
			limit := time.Hour
			if name == "a cancel" {
				limit = 3500 * time.Millisecond
			}
			ctx, cancel := context.WithTimeoutCause(t.Context(), limit, errStop)
			defer cancel()
			err := feed(ctx, c, 0)
			if !errors.Is(err, errStop) || c.finished || c.written == 0 || c.saved != c.written {
				t.Errorf("%s: the error is %v, and the sink %+v", name, err, c)
			}
		})
	}
}

func TestAnEndlessSourceWritesPartsUntilItIsCancelled(t *testing.T) {
	path := t.TempDir() + "/out/"
	o := optionsFor(path)
	o.PartRows = 100
	var end int64
	for range 2 {
		w := openWriter(t, path, o)
		ctx, cancel := context.WithCancel(t.Context())
		p := pipeline.New()
		records := pipeline.Source(p, "count", 0, func(_ *pipeline.Stage, emit func(Record) error) error {
			for row := w.Next(); ; row++ {
				if row == end+450 {
					cancel()
				}
				if err := emit(record(row)); err != nil {
					return err
				}
			}
		})
		Write(p, records, w, time.Millisecond)
		if err := p.Run(ctx); !errors.Is(err, context.Canceled) || w.Next() < end+400 {
			t.Fatalf("the run ended before row %d, with the error %v", w.Next(), err)
		}
		cancel()
		end = w.Next()
		// The last commit has only a short time for parts, which a busy machine may not keep to.
		check(t, errors.Join(w.Commit(t.Context()), w.Close()))
		wantLines(t, path, append([]string{"row output error"}, wantedLines(end)...)...)
	}
}
