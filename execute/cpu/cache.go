package cpu

import (
	"github.com/sluice/sluice/execute/cpu/internal/kernel"
	"github.com/sluice/sluice/internal/device"
)

const page = device.PageTokens

// headOffset is where one head's keys start in the cache, for a page. Its values follow them.
func (l *launch) headOffset(pageID int32, head int) int {
	return (int(pageID)*l.Cache.Heads + head) * (l.keyBytes + l.valueBytes)
}

func planStore(p *processor, key device.Key) plan {
	chosen := planSpans(p, key)
	chosen.scratch = max(key.Depth, page*key.Cache.HeadDim)
	return chosen
}

// store writes a span's keys and values to the cache. A key is one column of its page, which
// makes the page a packed panel.
func store(l *launch, s device.Span, scratch []float32) {
	for i := 0; i < s.Count; {
		row, position := s.Row+i, s.Position+i
		if l.Cache.Latent > 0 {
			storeLatent(l, row, position, &s)
			i++
			continue
		}
		pageID, slot, count := l.Cache.PagesOf(&s)[position/page], position%page, 1
		if slot == 0 && s.Count-i >= page && l.cacheType != kernel.BF16 {
			count = page
			l.storePageOfKeys(pageID, l.a.From(row, 0), scratch)
		} else {
			l.storeKey(pageID, slot, l.a.Row(row, l.A.Width), scratch)
		}
		for token := range count {
			l.storeValue(pageID, slot+token, l.b.Row(row+token, l.B.Width), scratch)
		}
		i += count
	}
}

// narrowKeys rounds to the cache's type. What overflows float16 becomes NaN, since an
// infinite key could pass for a position of no weight, and so give a wrong number.
func (l *launch) narrowKeys(to []byte, keys []float32) {
	const sign, infinity, nan = 0x8000, 0x7c00, 0x7e00
	l.set.Narrow(to, keys, l.cacheType)
	if l.cacheType != kernel.F16 {
		return
	}
	halves := device.View[uint16](to)[:len(keys)]
	for i, half := range halves {
		if half&^sign == infinity {
			halves[i] = nan
		}
	}
}

func (l *launch) storePageOfKeys(pageID int32, keys kernel.Rows, scratch []float32) {
	dim := l.Cache.HeadDim
	for head := range l.Cache.Heads {
		l.set.Transpose(scratch, keys.From(0, head*dim), dim)
		l.narrowKeys(l.cache[l.headOffset(pageID, head):], scratch[:page*dim])
	}
}

func (l *launch) storeKey(pageID int32, slot int, key, scratch []float32) {
	size := l.cacheType.Size()
	rounded := device.Bytes(scratch)
	l.narrowKeys(rounded, key)
	for head := range l.Cache.Heads {
		from := rounded[head*l.Cache.HeadDim*size:][:l.Cache.HeadDim*size]
		to := l.cache[l.headOffset(pageID, head):][:l.keyBytes]
		if l.cacheType == kernel.F16 {
			scatter[uint16](to, from, slot, page)
		} else {
			scatter[uint32](to, from, slot, page)
		}
	}
}

func (l *launch) storeValue(pageID int32, slot int, value, scratch []float32) {
	dim, rowBytes := l.Cache.HeadDim, l.valueBytes/page
	for head := range l.Cache.Heads {
		values, from := l.cache[l.headOffset(pageID, head)+l.keyBytes:][:l.valueBytes], value[head*dim:][:dim]
		if l.cacheType != kernel.BF16 {
			l.set.Narrow(values[slot*rowBytes:], from, l.cacheType)
			continue
		}
		rounded := device.Bytes(scratch)[:2*dim]
		l.set.Narrow(rounded, from, l.cacheType)
		scatter[uint16](values[slot/2*2*rowBytes:], rounded, slot%2, 2)
	}
}

// scatter writes a vector as one column of a matrix that has so many.
func scatter[T any](matrix, vector []byte, column, columns int) {
	to := device.View[T](matrix)[column:]
	for i, x := range device.View[T](vector) {
		to[i*columns] = x
	}
}
