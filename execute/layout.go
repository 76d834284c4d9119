package execute

import (
	"slices"

	"github.com/sluice/sluice/internal/device"
)

// A block is a range of the arena.
type block struct{ offset, size int }

// layOut gives each node's tensor a block, by first fit over lifetimes, and
// returns the size of the arena. A row-wise operation writes over an input that
// nothing else needs.
func (p *Pass) layOut(s Shape) (map[*node]block, int) {
	blocks := map[*node]block{}
	left := map[*node]int{}
	var live []block // These are in order of offset.
	total := 0
	for _, n := range p.nodes {
		var dead []block
		for _, in := range n.in {
			if in != nil {
				left[in]--
				if left[in] == 0 {
					dead = append(dead, blocks[in])
				}
			}
		}
		left[n] = n.uses
		inPlace := n.kind.Operation().InPlace && n.operand == device.Float32
		if i := slices.Index(dead, blocks[n.in[0]]); i >= 0 && inPlace {
			blocks[n] = dead[i]
			dead = slices.Delete(dead, i, i+1)
		} else if n.width > 0 {
			b, at := firstFit(live, 4*n.rows(s)*p.stride(n.operand, p.held(n)))
			blocks[n] = b
			live = slices.Insert(live, at, b)
			total = max(total, b.offset+b.size)
		}
		live = slices.DeleteFunc(live, func(b block) bool { return slices.Contains(dead, b) })
	}
	return blocks, total
}

// held is the number of a node's columns that exist at one time.
func (l *Lane) held(n *node) int {
	if n == l.logits {
		return min(n.width, l.headColumns())
	}
	return n.width
}

// firstFit finds the lowest gap of the given size, and its index among the live blocks.
func firstFit(live []block, size int) (block, int) {
	offset := 0
	for i, b := range live {
		if b.offset-offset >= size {
			return block{offset, size}, i
		}
		offset = b.offset + b.size
	}
	return block{offset, size}, len(live)
}
