package sluice

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/pipeline"
	"github.com/sluice/sluice/prefetch"
	"github.com/sluice/sluice/stages"
)

// A load is a model in memory, as a plan has divided it, and the stages that take
// the queue's rows through it. It frees that memory when they end.
type load struct {
	planned  prefetch.Demands
	plan     *prefetch.Plan
	engine   stages.Engine
	pipeline *pipeline.Pipeline

	cancel context.CancelCauseFunc
	ended  atomic.Bool   // it takes no more rows
	freed  chan struct{} // is closed once err is set
	err    error         // of freeing it
}

// errReplaced stops a load without failing the calls, which go on to the next.
var errReplaced = errors.New("the model is being loaded again")

// load takes a plan's memory, reads the weights that stay, and starts the stages,
// which outlast ctx.
func (m *Model) load(ctx context.Context, planned prefetch.Demands, plan *prefetch.Plan) (*load, error) {
	// Once the weights have been hashed, an edit that puts their modification time back is told from a chmod.
	if _, err := planned.Lane.Checkpoint().Hash(ctx); err != nil {
		return nil, err
	}
	start, l := time.Now(), &load{planned: planned, pipeline: pipeline.New(), freed: make(chan struct{})}
	var life context.Context
	life, l.cancel = context.WithCancelCause(m.engine.life)
	stop := context.AfterFunc(ctx, func() { l.cancel(context.Cause(ctx)) })
	// What was needed only to get this far must not be resident beside the weights,
	// nor what settling them needed beside the KV cache.
	m.options.Reclaim()
	store, runner, err := prefetch.Start(life, m.device, plan, m.options.Reclaim)
	if abandoned := !stop(); err != nil {
		l.cancel(nil)
		return nil, err
	} else if abandoned {
		return nil, errors.Join(context.Cause(ctx), runner.Close(), store.Close())
	}
	l.plan = store.Plan() // which is smaller, if the device turned out to be full
	l.engine = stages.Engine{Queue: m.engine.queue, Plan: l.plan, Store: store, Runner: runner, Threads: m.options.Threads, Share: !m.options.NoSharing}
	m.options.Logger.InfoContext(ctx, "model loaded", "model", m.name, "mode", l.plan.Mode, "planned_bytes", l.plan.Bytes(), "budget_bytes", l.plan.Budget,
		"wave", l.plan.Shape.Tokens, "seconds", time.Since(start).Seconds())
	l.engine.Run(l.pipeline)
	go l.run(life, m)
	return l, nil
}

func (l *load) run(ctx context.Context, m *Model) {
	defer close(l.freed)
	err := l.pipeline.Run(ctx)
	l.ended.Store(true)
	switch cause := context.Cause(ctx); {
	case errors.Is(cause, errReplaced):
	case cause != nil:
		l.engine.Queue.Fail(stopped(cause))
	case err != nil:
		l.engine.Queue.Fail(stopped(err))
		m.options.Logger.ErrorContext(ctx, "model failed", "model", m.name, "error", err)
	}
	l.cancel(nil)
	_ = l.engine.Runner.Between(context.Background(), func() { l.err = errors.Join(l.engine.Runner.Close(), l.engine.Store.Close()) })
}

// drain waits for the rows that are being computed.
func (l *load) drain(ctx context.Context) {
	l.engine.Drain()
	select {
	case <-l.freed:
	case <-ctx.Done():
	}
}

// close stops the stages, and waits until the memory is free. It reports a
// failure of that once, and does nothing if l is nil. It needs the engine's turn.
func (l *load) close() (err error) {
	if l != nil {
		l.cancel(errReplaced)
		<-l.freed
		err, l.err = l.err, nil
	}
	return err
}
