package prefetch

import (
	"context"
	"time"

	"github.com/sluice/sluice/execute"
	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/pipeline"
)

// A lender is the spill stage. It prefetches the KV cache a layer ahead of the
// device, and writes back each layer that the device has finished.
type lender struct {
	spill  *Spill
	waves  *pipeline.Chan[*device.Wave]
	loaded *pipeline.Chan[device.Buffer]
	done   chan error      // one for each layer that the device has finished
	stage  *pipeline.Stage // execute
	counts *counts
}

func newLender(p *pipeline.Pipeline, spill *Spill, counts *counts) *lender {
	l := &lender{
		spill: spill, counts: counts, done: make(chan error, SpillBuffers),
		waves: pipeline.NewChan[*device.Wave](p, 1), loaded: pipeline.NewChan[device.Buffer](p, SpillBuffers),
	}
	p.Go("spill", func(s *pipeline.Stage) error {
		for {
			wave, ok, err := l.waves.Recv(s)
			if !ok {
				return err
			}
			spill.Begin(wave)
			if err := l.pass(s); err != nil {
				return err
			}
		}
	})
	return l
}

func (l *lender) pass(s *pipeline.Stage) error {
	layers := l.spill.Layers()
	for next := range layers + SpillBuffers {
		if old := next - SpillBuffers; old >= 0 {
			if err := s.Idle(func() error { return l.finished(s.Context()) }); err != nil {
				return err
			}
			if err := l.spill.Save(old); err != nil {
				return err
			}
		}
		if next < layers {
			buffer, err := l.spill.Load(next)
			if err == nil {
				err = l.loaded.Send(s, buffer)
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}

func (l *lender) finished(ctx context.Context) error {
	select {
	case err := <-l.done:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (l *lender) Layer(drain func() error) (execute.Lease, error) {
	buffer, ok, _ := l.loaded.TryRecv(l.stage)
	if ok {
		return execute.Lease{Buffer: buffer, Done: l}, nil
	}
	if err := drain(); err != nil {
		return execute.Lease{}, err
	}
	start := time.Now()
	buffer, _, err := l.loaded.Recv(l.stage) // it is never closed
	l.counts.Stalled.Add(int64(time.Since(start)))
	return execute.Lease{Buffer: buffer, Done: l}, err
}

func (l *lender) Complete(err error) { l.done <- err }
