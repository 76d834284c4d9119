package prefetch

import (
	"context"
	"time"

	"github.com/sluice/sluice/execute"
	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/pipeline"
)

// A spillStage prefetches spilled state a layer ahead of the device, and writes back each
// layer that the device has finished.
type spillStage struct {
	cache    *spilledCache
	counts   *counts
	waves    *pipeline.Chan[*device.Wave]
	loaded   *pipeline.Chan[execute.Lease]
	finished chan *layerLease // It gets each layer that the device has finished, and never fills.
	leases   []layerLease     // There is one for each layer.
}

// A layerLease tells the stage which layer has come back. They do not come in their own
// order, since a cache may be read again by later layers.
type layerLease struct {
	layer    *spilledLayer
	finished chan<- *layerLease
	err      error
}

func (l *layerLease) Complete(err error) {
	l.err = err
	l.finished <- l
}

// addSpillStage adds the stage "spill".
func addSpillStage(p *pipeline.Pipeline, cache *spilledCache, counts *counts) *spillStage {
	l := &spillStage{
		cache:    cache,
		counts:   counts,
		waves:    pipeline.NewChan[*device.Wave](p, 1),
		loaded:   pipeline.NewChan[execute.Lease](p, spillBuffers(cache.state)),
		finished: make(chan *layerLease, spillBuffers(cache.state)),
	}
	for i := range cache.layers {
		l.leases = append(l.leases, layerLease{layer: &cache.layers[i], finished: l.finished})
	}
	p.Go("spill", func(s *pipeline.Stage) error {
		for {
			wave, ok, err := l.waves.Recv(s)
			if !ok {
				return err
			}
			cache.begin(wave)
			if err := l.pass(s); err != nil {
				return err
			}
		}
	})
	return l
}

// pass loads each layer into the next buffer to fall free, which is the same one in every pass.
func (l *spillStage) pass(s *pipeline.Stage) (err error) {
	buffers := spillBuffers(l.cache.state)
	for next := range len(l.leases) + buffers {
		free := next
		if next >= buffers {
			free, err = l.saveNext(s)
			if err != nil {
				return err
			}
		}
		if next < len(l.leases) {
			lease := &l.leases[next]
			buffer, err := l.cache.load(lease.layer, free)
			if err == nil {
				err = l.loaded.Send(s, execute.Lease{Buffer: buffer, Done: lease})
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// saveNext waits for the device to finish a layer, saves that, and returns its buffer.
func (l *spillStage) saveNext(s *pipeline.Stage) (buffer int, err error) {
	var done *layerLease
	err = s.Idle(func() error {
		select {
		case done = <-l.finished:
			return done.err
		case <-s.Context().Done():
			return context.Cause(s.Context())
		}
	})
	if err != nil {
		return 0, err
	}
	return done.layer.buffer, l.cache.save(done.layer)
}

// next is as [execute.Spill.Layer], for the given stage.
func (l *spillStage) next(stage *pipeline.Stage, drain func() error) (execute.Lease, error) {
	if lease, ok, _ := l.loaded.TryRecv(stage); ok {
		return lease, nil
	}
	if err := drain(); err != nil {
		return execute.Lease{}, err
	}
	start := time.Now()
	lease, _, err := l.loaded.Recv(stage) // The channel is never closed.
	l.counts.stalled.Add(int64(time.Since(start)))
	return lease, err
}
