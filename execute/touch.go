package execute

import "github.com/sluice/sluice/internal/device"

// A toucher has the device touch the KV cache's new pages in all layers at once. The system clears memory
// at its first use. Left to each layer in turn, a wave's few huge pages would keep all but one worker waiting.
type toucher struct {
	layers  []device.Buffer
	reached Entries // No wave has written an entry from these on.
	fresh   []device.Buffer
}

// touch queues the memory that a wave is the first to write.
func (r *Runner) touch(wave *Wave) {
	stream, ok := r.dispatch.Stream.(device.Toucher)
	if !ok || r.spills {
		return
	}
	t := &r.toucher
	before := t.reached
	for i := range wave.Spans {
		s := &wave.Spans[i]
		for pool, pages := range [...][]int32{Pages: s.Pages, WindowPages: s.WindowPages} {
			end := min(len(pages), ceilDiv(s.Position+s.Count, PageTokens))
			for at := s.Position / PageTokens; at < end; at++ {
				t.reached[pool] = min(max(t.reached[pool], int(pages[at])+1), r.entries[pool])
			}
		}
	}
	t.fresh = t.fresh[:0]
	for i, buffer := range t.layers {
		l := r.state.Layers[i]
		if count := t.reached[l.Pool] - before[l.Pool]; count > 0 {
			t.fresh = append(t.fresh, buffer.Slice(before[l.Pool]*l.EntryBytes, count*l.EntryBytes))
		}
	}
	if len(t.fresh) > 0 {
		stream.Touch(t.fresh)
	}
}
