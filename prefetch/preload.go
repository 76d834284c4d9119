package prefetch

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/sluice/sluice/execute"
	"github.com/sluice/sluice/pipeline"
)

// maxRepacks is how many units are repacked at once. Each takes up to 16 rows of a
// matrix from the heap, which the plan does not count by lookahead.
const maxRepacks = 4

// maxPreloaders is about where the memory's bandwidth, or any disk's, is used up.
const maxPreloaders = 16

// A preloader reads the weights that stay.
type preloader struct {
	*Store
	count     func() error     // It is called after each unit or expert, and after the embedding table.
	repacking chan struct{}    // It holds a token for each unit that is being repacked.
	widener   *execute.Widener // It is nil unless some units are widened.
}

// addPreload adds the stage "preload". Its output has an item for each thing that it has read.
func addPreload(p *pipeline.Pipeline, store *Store) *pipeline.Chan[struct{}] {
	most := len(store.units) + len(store.plan.pass.Experts()) + 1
	return pipeline.Source(p, "preload", most, func(s *pipeline.Stage, emit func(struct{}) error) error {
		if store.closed {
			return errors.New("the store was closed before the run")
		}
		l := preloader{
			Store:     store,
			count:     func() error { return emit(struct{}{}) },
			repacking: make(chan struct{}, maxRepacks),
		}
		if err := l.run(s.Context()); err != nil {
			return err
		}
		if store.onLoaded != nil {
			store.onLoaded()
		}
		close(store.preloaded)
		return nil
	})
}

func (l *preloader) run(ctx context.Context) (err error) {
	l.checkpoint.ReserveCache()
	if l.wideningScratch.Size > 0 {
		l.widener, err = l.plan.pass.NewWidener(l.device, l.wideningScratch)
		if err != nil {
			return err
		}
		defer func() { err = errors.Join(err, l.widener.Close()) }()
	}
	var buffers []*hostBuffers
	for _, slot := range l.slots {
		buffers = append(buffers, &slot.hostBuffers)
	}
	// Much of a read is the system clearing new memory, which more threads share out.
	// Units that pass through no buffer can have a reader for each.
	if !l.plan.discrete() && len(buffers[0].staging) == 0 {
		for len(buffers) < maxPreloaders && (len(buffers) < l.plan.threads || l.checkpoint.IsRemote()) {
			buffers = append(buffers, new(hostBuffers))
		}
	}
	stays := func(unit int) bool { return l.plan.Units[unit].Placement != Streamed }
	if err := l.each(ctx, buffers, len(l.units), stays, l.readUnit); err != nil {
		return err
	}
	// The planner keeps the whole table only if reading it at once should be quicker than row by row.
	if l.plan.TableRows >= l.embeddings.rows() {
		if err := l.embeddings.preload(ctx); err != nil {
			return err
		}
		if err := l.uploadTable(buffers[0].buffer.Host()); err != nil {
			return err
		}
		if err := l.count(); err != nil {
			return err
		}
	}
	if b := l.bank; b != nil {
		return l.each(ctx, b.buffers, len(b.experts), b.stays, b.preload)
	}
	return nil
}

// each reads the items below n that stay, with one goroutine for each set of buffers.
func (l *preloader) each(
	ctx context.Context, buffers []*hostBuffers, n int, stays func(int) bool,
	read func(ctx context.Context, i int, through *hostBuffers) error,
) error {
	var taken atomic.Int64
	next := func() int { return int(taken.Add(1) - 1) }
	return inParallel(ctx, len(buffers), func(ctx context.Context, worker int) error {
		for i := next(); i < n && ctx.Err() == nil; i = next() {
			if !stays(i) {
				continue
			}
			if err := read(ctx, i, buffers[worker]); err != nil {
				return err
			}
			if err := l.count(); err != nil {
				return err
			}
		}
		return nil
	})
}

func (l *preloader) readUnit(ctx context.Context, i int, through *hostBuffers) error {
	u, to, counter := &l.units[i], l.kept[i], &l.transfers.preloads
	cached := l.plan.Units[i].Placement == Cached
	switch {
	case cached && l.plan.discrete():
		return l.cachePayload(ctx, l.units, i, through, to.Host())
	case cached:
		return l.read(ctx, l.units, i, to.Host(), counter)
	case l.plan.Units[i].Widened:
		return l.readWidened(ctx, i, through)
	case l.plan.discrete():
		// The host unpacks it, so that the device needs no room for what happens once.
		if err := l.fetch(ctx, l.units, i, through.staging, through.buffer.Host(), counter); err != nil {
			return err
		}
		return through.upload.run(u, payload{bytes: through.buffer.Host()}, to)
	}
	if err := l.fetch(ctx, l.units, i, through.staging, to.Host(), counter); err != nil {
		return err
	}
	l.repacking <- struct{}{}
	l.plan.pass.Repack(u, to)
	<-l.repacking
	return nil
}

// uploadTable fills the device's copy of the embedding table, if it has one, by way of some pinned bytes.
func (l *preloader) uploadTable(pinned []byte) error {
	for at := 0; at < l.deviceTable.Size; at += len(pinned) {
		count := copy(pinned, l.embeddings.keptRows[at:l.deviceTable.Size])
		start := l.transfers.uploads.begin()
		l.uploader.copies.Upload(l.deviceTable.Slice(at, count), pinned[:count])
		err := l.uploader.copies.Finish()
		l.transfers.uploads.end(count, start)
		if err != nil {
			return err
		}
	}
	return nil
}
