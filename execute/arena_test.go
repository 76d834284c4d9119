package execute

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/sluice/sluice/internal/device"
)

// randomGraph joins operations of every sort of lifetime.
func randomGraph(random *rand.Rand) *graph {
	g := &graph{nodes: []*node{{kind: device.Embed, width: 40}}}
	recent := func(ok func(*node) bool) *node {
		fit := slices.DeleteFunc(slices.Clone(g.nodes), func(n *node) bool { return n.width == 0 || !ok(n) })
		return fit[max(0, len(fit)-1-int(2*random.ExpFloat64()))]
	}
	for range 40 {
		a := recent(func(*node) bool { return true })
		b := recent(func(n *node) bool { return n.width == a.width })
		n := &node{kind: device.SiLU, in: inputs{a}, width: a.width}
		switch random.IntN(6) {
		case 0, 1:
			n.kind = device.Add
			n.in[1] = b
		case 2, 3:
			n.kind = device.Linear
			n.width = 40 * (1 + random.IntN(3))
		case 4:
			n.kind = device.Attend
			n.store = &node{kind: device.Store, in: inputs{b, a}}
			g.nodes = append(g.nodes, n.store)
		}
		g.nodes = append(g.nodes, n)
	}
	g.head = &node{kind: device.Linear, in: inputs{g.nodes[len(g.nodes)-1]}, width: 3000}
	g.nodes = append(g.nodes, g.head)
	g.prune()
	return g
}

func TestLiveTensorsNeverOverlap(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	used, unshared := 0, 0
	for trial := range 500 {
		p := &Pass{Lane: &Lane{graph: randomGraph(random)}}
		s := Shape{Tokens: 8 + random.IntN(100), Sequences: 1 + random.IntN(8)}
		blocks, total := p.layOut(s)
		used += total
		lastUse := map[*node]int{}
		for i, n := range p.nodes {
			lastUse[n.in[0]], lastUse[n.in[1]] = i, i
		}
		for i, n := range p.nodes {
			if n.width == 0 {
				continue
			}
			b := blocks[n]
			unshared += b.size
			if b.size < 4*n.rows(s)*device.Pad(p.held(n)) || b.offset+b.size > total || b.offset%64 != 0 {
				t.Fatalf("trial %d: node %d has %+v of %d bytes", trial, i, b, total)
			}
			for j, earlier := range p.nodes[:i] {
				e := blocks[earlier]
				overlaps := b.offset < e.offset+e.size && e.offset < b.offset+b.size
				replaces := lastUse[earlier] == i && e == b && (n.kind == device.Add || n.kind == device.SiLU)
				if lastUse[earlier] >= i && overlaps && !replaces {
					t.Fatalf("trial %d: node %d at %+v overwrites node %d at %+v", trial, i, b, j, e)
				}
			}
		}
	}
	if used > unshared/2 {
		t.Errorf("the arenas take %d bytes, against %d with no reuse", used, unshared)
	}
}
