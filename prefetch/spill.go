package prefetch

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/machine"
	"github.com/sluice/sluice/loader"
)

const (
	// SpillBuffers is how many layers of a spilled KV cache are on the device: one in
	// use, and one on its way out and then in.
	SpillBuffers = 2
	// spillGap is the distance, in bytes, across which one transfer beats two.
	spillGap = 128 << 10
	movers   = 4
)

// A Spill is a KV cache in a scratch file or, for a discrete device, in host memory. A pass brings each layer's pages to
// a buffer, at the places that they would have in a resident cache. It belongs
// to one goroutine.
type Spill struct {
	file    *machine.Scratch // nil if host has every layer
	memory  device.Buffer
	host    device.Buffer   // for a discrete device
	copies  *device.Context // likewise
	pages   int
	layers  []int // the size of a page in each
	stride  int   // of layers, in the file and in memory
	used    []int32
	written []int32 // both are the current wave's pages, in order
	runs    [][2]int

	meters *meters
}

// spillStride is the room for any one layer.
func spillStride(layers []int, pages int) int { return alignUp(pages * slices.Max(layers)) }

func alignUp(n int) int { return (n + loader.Align - 1) / loader.Align * loader.Align }

func newSpill(d device.Device, plan *Plan, m *meters) (*Spill, error) {
	s := &Spill{pages: plan.Pages, layers: plan.pass.LayerPages(), meters: m}
	s.stride = spillStride(s.layers, s.pages)
	if err := s.allocate(d, plan); err != nil {
		return nil, errors.Join(err, s.close())
	}
	return s, nil
}

func (s *Spill) allocate(d device.Device, plan *Plan) (err error) {
	if !plan.SpillToHost {
		if s.file, err = machine.NewScratch(plan.scratchDir, int64(len(s.layers))*int64(s.stride)); err != nil {
			return fmt.Errorf("--scratch-dir: %w", err)
		}
	}
	if s.memory, err = d.Alloc(SpillBuffers * s.stride); err != nil || !plan.discrete() {
		return err
	}
	if s.host, err = d.AllocHost(int(plan.cacheLayers().host) * s.stride); err != nil {
		return err
	}
	s.copies, err = device.NewContext(d, device.Bounds{}, 0)
	return err
}

func (s *Spill) close() (err error) {
	if s.copies != nil {
		err = s.copies.Close()
	}
	if s.file != nil {
		err = errors.Join(err, s.file.Close())
	}
	return errors.Join(err, s.memory.Free(), s.host.Free())
}

// Layers is the number of layers in the cache.
func (s *Spill) Layers() int { return len(s.layers) }

// Begin notes which pages a wave reads and writes. It keeps nothing of the wave.
func (s *Spill) Begin(wave *device.Wave) {
	s.used, s.written = s.used[:0], s.written[:0]
	for _, span := range wave.Spans {
		pages := span.Pages[:pagesFor(float64(span.Position+span.Count))]
		s.written = append(s.written, pages[span.Position/device.PageTokens:]...)
		// A long prompt has many spans over the same pages.
		if s.used = append(s.used, pages...); len(s.used) > 2*s.pages {
			s.used = distinct(s.used)
		}
	}
	s.used, s.written = distinct(s.used), distinct(s.written)
}

func distinct(pages []int32) []int32 {
	slices.Sort(pages)
	return slices.Compact(pages)
}

// Load brings the wave's pages of a layer to the buffer that the layer
// [SpillBuffers] before it had.
func (s *Spill) Load(layer int) (device.Buffer, error) {
	s.findRuns(layer, s.used)
	err := s.move(layer, (*machine.Scratch).ReadAt, &s.meters.refills)
	if err == nil {
		err = s.cross(layer, func(own device.Buffer, host []byte) { s.copies.Upload(own, host) }, &s.meters.uploads)
	}
	return s.place(s.memory, layer), err
}

// Save takes back the pages of a layer that the wave has changed.
func (s *Spill) Save(layer int) error {
	s.findRuns(layer, s.written)
	if err := s.cross(layer, func(own device.Buffer, host []byte) { s.copies.Download(host, own) }, &s.meters.downloads); err != nil {
		return err
	}
	return s.move(layer, (*machine.Scratch).WriteAt, &s.meters.spills)
}

// place is a layer's in a buffer that has room for some layers, or all.
func (s *Spill) place(in device.Buffer, layer int) device.Buffer {
	return in.Slice(layer*s.stride%in.Size, s.stride)
}

// findRuns gathers pages into aligned runs. A run also covers the short gaps between
// its pages. That is safe for Save, since Load has bridged the same gaps.
func (s *Spill) findRuns(layer int, pages []int32) {
	s.runs = s.runs[:0]
	for _, page := range pages {
		from, to := int(page)*s.layers[layer]/loader.Align*loader.Align, alignUp(int(page+1)*s.layers[layer])
		if last := len(s.runs) - 1; last >= 0 && from-s.runs[last][1] <= spillGap {
			s.runs[last][1] = to
		} else {
			s.runs = append(s.runs, [2]int{from, to})
		}
	}
}

// cross copies the runs between the host and a discrete device.
func (s *Spill) cross(layer int, queue func(own device.Buffer, host []byte), m *meter) error {
	if s.copies == nil {
		return nil
	}
	own, host, bytes, start := s.place(s.memory, layer), s.place(s.host, layer).Host(), 0, m.begin()
	for _, run := range s.runs {
		queue(own.Slice(run[0], run[1]-run[0]), host[run[0]:run[1]])
		bytes += run[1] - run[0]
	}
	defer m.end(bytes, start)
	return s.copies.Finish()
}

// move transfers the runs between the file and host memory.
func (s *Spill) move(layer int, transfer func(*machine.Scratch, []byte, int64) (int, error), m *meter) error {
	if s.file == nil {
		return nil
	}
	buffer, base := s.place(cmp.Or(s.host, s.memory), layer).Host(), int64(layer)*int64(s.stride)
	var errs [movers]error
	var moving sync.WaitGroup
	for id := range min(movers, len(s.runs)) {
		moving.Go(func() {
			for i := id; i < len(s.runs) && errs[id] == nil; i += movers {
				from, to, start := s.runs[i][0], s.runs[i][1], m.begin()
				_, errs[id] = transfer(s.file, buffer[from:to], base+int64(from))
				m.end(to-from, start)
			}
		})
	}
	moving.Wait()
	if err := cmp.Or(errs[:]...); err != nil {
		return fmt.Errorf("the KV cache in --scratch-dir: %w", err)
	}
	return nil
}
