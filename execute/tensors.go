package execute

import (
	"slices"

	"github.com/sluice/sluice/loader"
)

// A Tensor describes one of a job's tensors, for a plan.
type Tensor struct {
	Name  string
	Role  Role
	Bytes int64
	// Tile says that the tensor exists only a cache-sized piece at a time, inside
	// a fused operation. Bytes is then the size of all threads' pieces.
	Tile bool
}

// Tensors lists every tensor of a job, in the order of first use. Activations
// share the arena, so their sizes add up to more than it has.
func (p *Pass) Tensors(s Shape, entries Entries) []Tensor {
	list := []Tensor{{Name: "tokens", Role: Input, Bytes: int64(4 * s.Tokens)}}
	seen := map[string]bool{}
	addParameter := func(t loader.Tensor) {
		if !seen[t.Name] {
			seen[t.Name] = true
			list = append(list, Tensor{Name: t.Name, Role: Parameter, Bytes: t.Bytes})
		}
	}
	blocks, _ := p.layOut(s)
	state, layerOf := p.layOutState()
	state = state.For(entries)
	var last *node
	for at, op := range p.ops(s) {
		if at.node == last {
			continue
		}
		last = at.node
		constants := append(present(at.weights[:]...), at.allVectors()...)
		for e := 0; at.mixture != nil && e < at.mixture.Experts; e++ {
			constants = append(constants, present(at.mixture.matrices[e][:]...)...)
		}
		for _, c := range constants {
			if c.literal == nil {
				addParameter(c.tensor)
			}
			if c.scales != nil {
				addParameter(c.scales.Tensor)
			}
		}
		if scratch := p.library.Plan(op.Key()).Workspace; scratch > 0 {
			list = append(list, Tensor{"tiles of " + at.name(), Activation, int64(scratch), true})
		}
		if at.width > 0 {
			list = append(list, Tensor{Name: at.name(), Role: Activation, Bytes: int64(blocks[at.node].size)})
		}
		if at.remembers() {
			bytes := int64(state.Layers[layerOf[at.node]].Bytes(entries))
			list = append(list, Tensor{Name: "cache of " + at.name(), Role: State, Bytes: bytes})
		}
	}
	output := choiceBytes(s) + candidateBytes(s) + p.valueBytes(s)
	return append(list, Tensor{Name: "choices", Role: Output, Bytes: int64(output)})
}

// MatrixValues is how many weights every token is multiplied by, and how many
// more a token that needs logits is.
func (l *Lane) MatrixValues() (everyToken, sampled int64) {
	for _, n := range l.nodes {
		weights := n.matrices()
		if n.mixture != nil {
			weights = slices.Repeat(present(n.mixture.patterns[:]...), n.mixture.Top)
		}
		for _, w := range weights {
			values := int64(w.shape[0]) * int64(w.shape[1])
			if n.byHeads() { // It may use only some of each head's rows.
				values = int64(n.in[0].width) * int64(n.width) * int64(n.group) / int64(w.shape[0])
			}
			switch {
			case n.height > 0: // A table is computed once in a pass.
			case n.everyToken:
				everyToken += values
			default:
				sampled += values
			}
		}
	}
	return everyToken, sampled
}
