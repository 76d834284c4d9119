package prefetch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/sluice/sluice/execute"
	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/machine"
	"github.com/sluice/sluice/loader"
	"github.com/sluice/sluice/pipeline"
)

const (
	// spillBuffers is how many layers of a spilled KV cache are on the device: one in
	// use, and one on its way out and then in.
	spillBuffers = 2
	// spillGap is the distance, in bytes, across which one transfer beats two.
	spillGap = 128 << 10
	// spillWorkers is how many reads or writes of the scratch file are under way at once.
	spillWorkers = 4
)

// A spilledCache is a KV cache in a scratch file or, for a discrete device, in host memory.
// A pass brings each layer's pages to a buffer, at the places that they would have in a
// resident cache. It belongs to one goroutine.
type spilledCache struct {
	file      *machine.Scratch // It is nil if host has every layer.
	memory    device.Buffer
	host      device.Buffer   // Only a discrete device needs it.
	copies    *device.Context // Only a discrete device needs it.
	pages     int
	pageBytes []int // It has the size of a page in each layer.
	stride    int   // This is the distance between layers, in the file and in memory.
	transfers *transferCounters

	used, written []int32     // These are the current wave's pages, in order.
	ranges        []byteRange // These are the parts of a layer that are being moved.
}

type byteRange struct{ from, to int }

// spillStride is the room for any one layer.
func spillStride(pageBytes []int, pages int) int { return alignUp(pages * slices.Max(pageBytes)) }

func alignUp(n int) int { return (n + loader.Align - 1) / loader.Align * loader.Align }

func newSpilledCache(d device.Device, plan *Plan, transfers *transferCounters) (*spilledCache, error) {
	c := &spilledCache{pages: plan.Pages, pageBytes: plan.pass.LayerPages(), transfers: transfers}
	c.stride = spillStride(c.pageBytes, c.pages)
	if err := c.allocate(d, plan); err != nil {
		return nil, errors.Join(err, c.close())
	}
	return c, nil
}

func (c *spilledCache) allocate(d device.Device, plan *Plan) (err error) {
	if !plan.SpillToHost {
		c.file, err = machine.NewScratch(plan.scratchDir, int64(c.layers())*int64(c.stride))
		if err != nil {
			return fmt.Errorf("--scratch-dir: %w", err)
		}
	}
	c.memory, err = d.Alloc(spillBuffers * c.stride)
	if err != nil || !plan.discrete() {
		return err
	}
	c.host, err = d.AllocHost(int(plan.spilledLayers().host) * c.stride)
	if err != nil {
		return err
	}
	c.copies, err = device.NewContext(d, device.Bounds{}, 0)
	return err
}

func (c *spilledCache) close() (err error) {
	if c.copies != nil {
		err = c.copies.Close()
	}
	if c.file != nil {
		err = errors.Join(err, c.file.Close())
	}
	return errors.Join(err, c.memory.Free(), c.host.Free())
}

func (c *spilledCache) layers() int { return len(c.pageBytes) }

// begin notes which pages a wave reads and writes. It keeps nothing of the wave.
func (c *spilledCache) begin(wave *device.Wave) {
	c.used, c.written = c.used[:0], c.written[:0]
	for _, span := range wave.Spans {
		pages := span.Pages[:pagesFor(float64(span.Position+span.Count))]
		c.written = append(c.written, pages[span.Position/device.PageTokens:]...)
		c.used = append(c.used, pages...)
		// A long prompt has many spans over the same pages.
		if len(c.used) > 2*c.pages {
			c.used = distinct(c.used)
		}
	}
	c.used, c.written = distinct(c.used), distinct(c.written)
}

func distinct(pages []int32) []int32 {
	slices.Sort(pages)
	return slices.Compact(pages)
}

// load brings the wave's pages of a layer to the buffer that the layer spillBuffers before it had.
func (c *spilledCache) load(layer int) (device.Buffer, error) {
	c.findRanges(layer, c.used)
	if err := c.moveFile(layer, (*machine.Scratch).ReadAt, &c.transfers.refills); err != nil {
		return device.Buffer{}, err
	}
	upload := func(onDevice device.Buffer, host []byte) { c.copies.Upload(onDevice, host) }
	return c.place(c.memory, layer), c.moveDevice(layer, upload, &c.transfers.uploads)
}

// save takes back the pages of a layer that the wave has changed.
func (c *spilledCache) save(layer int) error {
	c.findRanges(layer, c.written)
	download := func(onDevice device.Buffer, host []byte) { c.copies.Download(host, onDevice) }
	if err := c.moveDevice(layer, download, &c.transfers.downloads); err != nil {
		return err
	}
	return c.moveFile(layer, (*machine.Scratch).WriteAt, &c.transfers.spills)
}

// place finds a layer in a buffer that has room for some layers, or all.
func (c *spilledCache) place(in device.Buffer, layer int) device.Buffer {
	return in.Slice(layer*c.stride%in.Size, c.stride)
}

// findRanges gathers pages into aligned ranges. A range also covers the short gaps between
// its pages. That is safe for save, since load has bridged the same gaps.
func (c *spilledCache) findRanges(layer int, pages []int32) {
	c.ranges = c.ranges[:0]
	for _, page := range pages {
		from := int(page) * c.pageBytes[layer] / loader.Align * loader.Align
		to := alignUp(int(page+1) * c.pageBytes[layer])
		if last := len(c.ranges) - 1; last >= 0 && from-c.ranges[last].to <= spillGap {
			c.ranges[last].to = to
		} else {
			c.ranges = append(c.ranges, byteRange{from, to})
		}
	}
}

// moveDevice copies the ranges between the host and a discrete device.
func (c *spilledCache) moveDevice(layer int, queue func(device.Buffer, []byte), counter *transferCounter) error {
	if c.copies == nil {
		return nil
	}
	onDevice, host := c.place(c.memory, layer), c.place(c.host, layer).Host()
	start := counter.begin()
	bytes := 0
	for _, r := range c.ranges {
		queue(onDevice.Slice(r.from, r.to-r.from), host[r.from:r.to])
		bytes += r.to - r.from
	}
	defer counter.end(bytes, start)
	return c.copies.Finish()
}

// moveFile transfers the ranges between the file and host memory.
func (c *spilledCache) moveFile(
	layer int, transfer func(*machine.Scratch, []byte, int64) (int, error), counter *transferCounter,
) error {
	if c.file == nil {
		return nil
	}
	buffer := c.place(cmp.Or(c.host, c.memory), layer).Host()
	base := int64(layer) * int64(c.stride)
	var errs [spillWorkers]error
	var moving sync.WaitGroup
	for worker := range min(spillWorkers, len(c.ranges)) {
		moving.Go(func() {
			for i := worker; i < len(c.ranges) && errs[worker] == nil; i += spillWorkers {
				r := c.ranges[i]
				start := counter.begin()
				_, errs[worker] = transfer(c.file, buffer[r.from:r.to], base+int64(r.from))
				counter.end(r.to-r.from, start)
			}
		})
	}
	moving.Wait()
	if err := cmp.Or(errs[:]...); err != nil {
		return fmt.Errorf("the KV cache in --scratch-dir: %w", err)
	}
	return nil
}

// A spillStage prefetches the KV cache a layer ahead of the device, and writes back each
// layer that the device has finished.
type spillStage struct {
	cache    *spilledCache
	counts   *counts
	waves    *pipeline.Chan[*device.Wave]
	loaded   *pipeline.Chan[device.Buffer]
	finished completion // It gets a result for each layer that the device has finished.
}

// addSpillStage adds the stage "spill".
func addSpillStage(p *pipeline.Pipeline, cache *spilledCache, counts *counts) *spillStage {
	l := &spillStage{
		cache:    cache,
		counts:   counts,
		waves:    pipeline.NewChan[*device.Wave](p, 1),
		loaded:   pipeline.NewChan[device.Buffer](p, spillBuffers),
		finished: make(completion, spillBuffers),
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

func (l *spillStage) pass(s *pipeline.Stage) error {
	layers := l.cache.layers()
	for next := range layers + spillBuffers {
		if old := next - spillBuffers; old >= 0 {
			if err := s.Idle(func() error { return l.awaitLayer(s.Context()) }); err != nil {
				return err
			}
			if err := l.cache.save(old); err != nil {
				return err
			}
		}
		if next < layers {
			buffer, err := l.cache.load(next)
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

// awaitLayer waits for the device to finish a layer.
func (l *spillStage) awaitLayer(ctx context.Context) error {
	select {
	case err := <-l.finished:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// next is as [execute.Spill.Layer], for the given stage.
func (l *spillStage) next(stage *pipeline.Stage, drain func() error) (execute.Lease, error) {
	if buffer, ok, _ := l.loaded.TryRecv(stage); ok {
		return execute.Lease{Buffer: buffer, Done: l.finished}, nil
	}
	if err := drain(); err != nil {
		return execute.Lease{}, err
	}
	start := time.Now()
	buffer, _, err := l.loaded.Recv(stage) // The channel is never closed.
	l.counts.stalled.Add(int64(time.Since(start)))
	return execute.Lease{Buffer: buffer, Done: l.finished}, err
}
