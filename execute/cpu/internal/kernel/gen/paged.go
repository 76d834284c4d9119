package main

import (
	"fmt"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// A pagedTiler writes a tile whose b is pages of the KV cache, where they lie.
type pagedTiler struct {
	tiler
	rowBytes int // A row of one panel has this many bytes.
	pageRows int // A page of values has this many rows.
}

// pagedTiles writes the tiles of one height for keys and for values, which package kernel's paged.go describes.
func (s isa) pagedTiles(o operand, height int) {
	for _, name := range []string{"keys", "values"} {
		s.text(fmt.Sprint(name, height, string(o)),
			"(a *float32, lda int, cache *byte, pages, next *int, ldb int, c *float32, ldc, k, panels int, add bool)")
		t := pagedTiler{s.tiler(o, height), line, panel}
		if o == halves {
			t.rowBytes /= 2
		}
		if o == bf16 {
			t.pageRows /= 2
		}
		multiply := t.keys
		if name == "values" {
			multiply = t.values
		}
		t.sweeps(func(label string, panels int) {
			while(label, t.left, panels, func() {
				t.start(label, t.vectors(panels), accumulator)
				multiply(label, panels, newRows(arg("a"), arg("lda"), height))
				t.finish(t.vectors(panels), panels)
			})
		})
		ret()
	}
}

// page returns the address of the page with the given index in a list.
func page(list string, index reg.Register) reg.Register {
	at := arg(list)
	MOVQ(Mem{Base: at, Index: index, Scale: 8}, at)
	ADDQ(arg("cache"), at)
	return at
}

// A pair is the first of the two panels of a sweep, and the distance to the second.
type pair struct{ first, stride reg.Register }

// keys takes each panel from a page of its own.
func (t pagedTiler) keys(label string, panels int, a rows) {
	find := func(list string) pair {
		p := pair{first: page(list, t.done)}
		if panels > 1 {
			second := copyOf(t.done)
			INCQ(second)
			p.stride = page(list, second)
			SUBQ(p.first, p.stride)
		}
		return p
	}
	t.steps(label, panels, a, find("pages"), find("next"), arg("k"))
}

// values goes on to another page after the last row of each.
func (t pagedTiler) values(label string, panels int, a rows) {
	index := GP64()
	XORQ(index, index)
	// The panels of a page to prefetch are taken to follow each other, so that each sweep asks for other lines.
	find := func(list string, panelStride int) pair {
		p := pair{page(list, index), GP64()}
		IMUL3Q(U32(panelStride), t.done, p.stride)
		ADDQ(p.stride, p.first)
		MOVQ(U32(panelStride), p.stride)
		return p
	}
	// left returns the number of steps from the start of this page on.
	left := func() reg.Register {
		k := GP64()
		IMUL3Q(I8(-t.pageRows), index, k)
		ADDQ(arg("k"), k)
		return k
	}
	Label(label + "Page")
	k := left()
	most := GP64()
	MOVQ(U32(t.pageRows), most)
	CMPQ(k, most)
	CMOVQGT(most, k)
	t.steps(label, panels, a, find("pages", t.rowBytes), find("next", t.pageRows*t.rowBytes), k)
	INCQ(index)
	CMPQ(left(), U32(0))
	JG(LabelRef(label + "Page"))
}

// steps multiplies k rows of b, and prefetches as many bytes from ahead on.
func (t pagedTiler) steps(label string, panels int, a rows, b, ahead pair, k reg.Register) {
	ldb, err := Param("ldb").Resolve() // No register is left for it.
	if err != nil {
		panic(err)
	}
	for _, count := range []int{4, 1} {
		while(fmt.Sprint(label, count), k, count, func() {
			for i := range count {
				if at := i * t.rowBytes; at%line == 0 {
					PREFETCHT1(Mem{Base: ahead.first, Disp: at})
					if panels > 1 {
						PREFETCHT1(Mem{Base: ahead.first, Index: ahead.stride, Scale: 1, Disp: at})
					}
				}
				t.multiply(t.vectors(panels), a, i, Mem{Base: b.first}, b.stride)
				ADDQ(ldb.Addr, b.first)
			}
			a.advance(4 * count)
			ADDQ(U32(count*t.rowBytes), ahead.first)
		})
	}
}
