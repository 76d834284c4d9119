package execute

import (
	"slices"

	"github.com/sluice/sluice/internal/device"
)

// joinedRows is a block of the arena in which the results of several products lie side by side.
type joinedRows struct {
	first *node
	width int
}

// owner is the node whose block has the tensor of n.
func (n *node) owner() *node {
	if n.joined != nil {
		return n.joined.first
	}
	return n
}

// join lets a GPU do the products of one input as one, such as those of the queries, keys and values. It makes
// them neighbours, and puts their results side by side. The weights stay in the order that they had.
func (g *graph) join() {
	// Whatever reads the head, or the inputs of a mixture, expects rows of their own width.
	apart := map[*node]bool{g.head: true}
	for _, n := range g.nodes {
		if n.mixture != nil {
			apart[n.in[0]] = true
			apart[n.in[1]] = true
		}
	}
	joins := func(n *node) bool { return n.kind == device.Linear && n.width%device.Lanes == 0 && !apart[n] }
	last := -1 // This is the place of the latest node with matrices.
	for at := range g.nodes {
		n := g.nodes[at]
		if len(n.matrices()) == 0 && n.mixture == nil {
			continue
		}
		before := g.nodes[max(last, 0)]
		if last < 0 || !joins(n) || !joins(before) || n.in != before.in || n.everyToken != before.everyToken {
			last = at
			continue
		}
		if before.joined == nil {
			before.joined = &joinedRows{first: before, width: before.width}
		}
		n.joined = before.joined
		n.column = n.joined.width
		n.joined.width += n.width
		last++
		g.nodes = slices.Insert(slices.Delete(g.nodes, at, at+1), last, n)
	}
}
