package prefetch

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/sluice/sluice/execute"
	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/machine"
	"github.com/sluice/sluice/loader"
)

const (
	// spillGap is the distance, in bytes, across which one transfer beats two.
	spillGap = 128 << 10
	// spillWorkers is how many reads or writes of the scratch file are under way at once.
	spillWorkers = 4
)

// spillBuffers is how many layers of spilled state are on the device: those in
// use, and one on its way out and then in.
func spillBuffers(state execute.StateLayout) int { return state.AtOnce + 1 }

// spilledBytes is the room for all the layers, and for any one. Each is rounded up to a disk block.
func spilledBytes(state execute.StateLayout, entries execute.Entries) (all, largest int) {
	for _, layer := range state.Layers {
		all += alignUp(layer.Bytes(entries))
		largest = max(largest, alignUp(layer.Bytes(entries)))
	}
	return all, largest
}

// A spilledCache is a lane's state in a scratch file or, for a discrete device, in host memory.
// A pass brings each layer's entries to a buffer, at the places that they would have in a
// resident layer. It belongs to one goroutine.
type spilledCache struct {
	file      *machine.Scratch // It is nil if host has every layer.
	memory    device.Buffer
	host      device.Buffer   // Only a discrete device needs it.
	copies    *device.Context // Only a discrete device needs it.
	state     execute.StateLayout
	entries   execute.Entries
	layers    []spilledLayer
	stride    int // This is the distance between buffers.
	transfers *transferCounters

	used, written [device.Pools][]int32 // These are the current wave's entries, in order.
	ranges        []byteRange           // These are the parts of a layer that are being moved.
}

type spilledLayer struct {
	execute.Layer
	offset int // This is its place among all the layers.
	buffer int // It is in this buffer, from its load to its save.
}

type byteRange struct{ from, to int }

func alignUp(n int) int { return (n + loader.Align - 1) / loader.Align * loader.Align }

func newSpilledCache(d device.Device, plan *Plan, transfers *transferCounters) (*spilledCache, error) {
	c := &spilledCache{state: plan.state, entries: plan.Entries(), transfers: transfers}
	offset := 0
	for _, layer := range c.state.Layers {
		c.layers = append(c.layers, spilledLayer{Layer: layer, offset: offset})
		offset += alignUp(layer.Bytes(c.entries))
	}
	if err := c.allocate(d, plan); err != nil {
		return nil, errors.Join(err, c.close())
	}
	return c, nil
}

func (c *spilledCache) allocate(d device.Device, plan *Plan) (err error) {
	all, largest := spilledBytes(c.state, c.entries)
	c.stride = largest
	if !plan.SpillToHost {
		c.file, err = machine.NewScratch(plan.scratchDir, int64(all))
		if err != nil {
			return fmt.Errorf("--scratch-dir: %w", err)
		}
	}
	bytes := plan.spillBytes(c.entries)
	c.memory, err = d.Alloc(int(bytes.device))
	if err != nil || !plan.discrete() {
		return err
	}
	c.host, err = d.AllocHost(int(bytes.host))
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

// begin notes which entries a wave reads and writes. It keeps nothing of the wave.
func (c *spilledCache) begin(wave *device.Wave) {
	for pool := range c.used {
		c.used[pool], c.written[pool] = c.used[pool][:0], c.written[pool][:0]
	}
	for _, span := range wave.Spans {
		first, end := span.Position/device.PageTokens, pagesFor(float64(span.Position+span.Count))
		c.note(execute.Pages, span.Pages[:end], span.Pages[first:end])
		if c.state.Window > 0 {
			pages := span.WindowPages[:end]
			c.note(execute.WindowPages, pages[c.state.FirstSeen(span.Position):], pages[first:])
		}
	}
	for _, run := range wave.Runs {
		slots := []int32{run.To, run.From}
		if run.From == device.NoSlot {
			slots = slots[:1]
		}
		c.note(execute.StateSlots, slots, slots[:1])
	}
	for pool := range c.used {
		c.used[pool], c.written[pool] = distinct(c.used[pool]), distinct(c.written[pool])
	}
}

// note adds some entries of a pool to the wave's. Those that are written must be among the used.
func (c *spilledCache) note(pool execute.Pool, used, written []int32) {
	c.written[pool] = append(c.written[pool], written...)
	c.used[pool] = append(c.used[pool], used...)
	// A long prompt has many spans over the same pages.
	if len(c.used[pool]) > 2*c.entries[pool] {
		c.used[pool] = distinct(c.used[pool])
	}
}

func distinct(entries []int32) []int32 {
	slices.Sort(entries)
	return slices.Compact(entries)
}

// load brings the wave's entries of a layer to a buffer.
func (c *spilledCache) load(layer *spilledLayer, buffer int) (device.Buffer, error) {
	layer.buffer = buffer
	c.findRanges(layer, c.used[layer.Pool])
	if err := c.moveFile(layer, (*machine.Scratch).ReadAt, &c.transfers.refills); err != nil {
		return device.Buffer{}, err
	}
	upload := func(onDevice device.Buffer, host []byte) { c.copies.Upload(onDevice, host) }
	return c.place(c.memory, layer), c.moveDevice(layer, upload, &c.transfers.uploads)
}

// save takes back the entries of a layer that the wave has changed.
func (c *spilledCache) save(layer *spilledLayer) error {
	c.findRanges(layer, c.written[layer.Pool])
	download := func(onDevice device.Buffer, host []byte) { c.copies.Download(host, onDevice) }
	if err := c.moveDevice(layer, download, &c.transfers.downloads); err != nil {
		return err
	}
	return c.moveFile(layer, (*machine.Scratch).WriteAt, &c.transfers.spills)
}

// place finds a layer among the buffers that it passes through.
func (c *spilledCache) place(buffers device.Buffer, layer *spilledLayer) device.Buffer {
	return buffers.Slice(layer.buffer*c.stride, c.stride)
}

// inHost finds a layer in host memory.
func (c *spilledCache) inHost(layer *spilledLayer) []byte {
	if c.file == nil {
		return c.host.Host()[layer.offset:]
	}
	return c.place(cmp.Or(c.host, c.memory), layer).Host()
}

// findRanges gathers entries into aligned ranges. A range also covers the short gaps between
// its entries. That is safe for save, since load has bridged the same gaps.
func (c *spilledCache) findRanges(layer *spilledLayer, entries []int32) {
	c.ranges = c.ranges[:0]
	for _, entry := range entries {
		from := int(entry) * layer.EntryBytes / loader.Align * loader.Align
		to := alignUp(int(entry+1) * layer.EntryBytes)
		if last := len(c.ranges) - 1; last >= 0 && from-c.ranges[last].to <= spillGap {
			c.ranges[last].to = to
		} else {
			c.ranges = append(c.ranges, byteRange{from, to})
		}
	}
}

// moveDevice copies the ranges between the host and a discrete device.
func (c *spilledCache) moveDevice(
	layer *spilledLayer, queue func(device.Buffer, []byte), counter *transferCounter,
) error {
	if c.copies == nil {
		return nil
	}
	onDevice, host := c.place(c.memory, layer), c.inHost(layer)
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
	layer *spilledLayer, transfer func(*machine.Scratch, []byte, int64) (int, error), counter *transferCounter,
) error {
	if c.file == nil {
		return nil
	}
	buffer := c.inHost(layer)
	var errs [spillWorkers]error
	var moving sync.WaitGroup
	for worker := range min(spillWorkers, len(c.ranges)) {
		moving.Go(func() {
			for i := worker; i < len(c.ranges) && errs[worker] == nil; i += spillWorkers {
				r := c.ranges[i]
				start := counter.begin()
				_, errs[worker] = transfer(c.file, buffer[r.from:r.to], int64(layer.offset+r.from))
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
