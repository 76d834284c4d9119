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
	var dead []block // These are free once the next node has its block.
	total := 0
	for at, n := range p.nodes {
		for _, in := range n.in {
			if in != nil {
				left[in.owner()]--
				if left[in.owner()] == 0 {
					dead = append(dead, blocks[in.owner()])
				}
			}
		}
		left[n.owner()] += n.uses
		ownRows := n.in[0] == nil || n.in[0].joined == nil
		inPlace := n.kind.Operation().InPlace && n.operand == device.Float32 && ownRows
		if owned := blocks[n.owner()]; n.owner() != n {
			blocks[n] = block{owned.offset + 4*n.column, owned.size - 4*n.column}
		} else if i := slices.Index(dead, blocks[n.in[0]]); i >= 0 && inPlace {
			blocks[n] = dead[i]
			dead = slices.Delete(dead, i, i+1)
		} else if n.width > 0 {
			b, place := firstFit(live, 4*n.rows(s)*p.stride(n.operand, p.held(n)))
			blocks[n] = b
			live = slices.Insert(live, place, b)
			total = max(total, b.offset+b.size)
		}
		if !p.addsInNorm(at) {
			live = slices.DeleteFunc(live, func(b block) bool { return slices.Contains(dead, b) })
			dead = dead[:0]
		}
	}
	return blocks, total
}

// addsInNorm reports whether a node is an Add that a discrete device may do in one launch with the
// norm that follows. The norm's result must then not lie over the Add's inputs.
func (l *Lane) addsInNorm(at int) bool {
	if !l.traits.Discrete || l.nodes[at].kind != device.Add || at+1 == len(l.nodes) {
		return false
	}
	next := l.nodes[at+1]
	return next.in[0] == l.nodes[at] && (next.kind == device.RMSNorm || next.kind == device.LayerNorm)
}

// held is the number of columns in the rows of a node's block.
func (l *Lane) held(n *node) int {
	if n.joined != nil {
		return n.joined.width
	}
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
