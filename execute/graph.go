package execute

import (
	"cmp"
	"slices"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/loader"
)

// A graph is a step's operations, each after its inputs.
type graph struct {
	nodes  []*node
	head   *node // The lane gives this for each sample.
	logits *node // This is the head, if that is a product whose logits are reduced to a choice.
	// logitCap, unless it is 0, is the Scalar of a Softcap that the logits go through.
	logitCap float32
	readAs   map[int32]int32 // Every table is looked up at these ids in place of those.
	unpooled bool            // The head has a row for every token.
}

// inputs are the nodes that an operation reads as its A, B and so on.
type inputs [device.MaxInputs]*node

// A node is an operation and the tensor that it gives.
type node struct {
	kind       device.Kind
	in         inputs
	width      int
	operand    device.Operand // The tensor has this type.
	weights    [2]*constant
	vectors    [2]*constant
	scalar     float32
	group      int
	first      int
	activation device.Kind // Only a Gated has an activation.
	reduction  device.Reduction
	height     int          // Unless this is 0, the tensor is a table of so many rows, whatever the wave.
	pooling    Pooling      // This is set if the tensor has a row for each sequence, and not for each token.
	padding    *int         // The node treats the token with this id apart: see [Lane.Unpad].
	cache      device.Cache // This is the cache's geometry, without a buffer.
	state      device.State // This is the geometry of an ordered operation's state.
	store      *node        // This node fills the cache that an Attend reads.
	summaries  *node        // This node fills its cache of summaries, if it has one.
	mixture    *mixture
	position   Position
	joined     *joinedRows // Unless this is nil, the tensor is some columns of wider rows, from column on.
	column     int

	uses       int
	everyToken bool // This is false if only the tokens that need logits need the node.
}

// remembers reports whether a node keeps something of each token for those after it.
func (n *node) remembers() bool { return n.kind == device.Store || n.kind.Operation().Ordered }

// allVectors lists the constants that a node needs on the device for good.
func (n *node) allVectors() []*constant {
	if n.mixture != nil {
		return present(n.mixture.biases[:]...)
	}
	return present(n.vectors[:]...)
}

// prune drops what the head does not depend on, counts uses, and finds the nodes
// that feed no cache. In the last layer those are all but the key and value
// products, so a prompt's tokens skip most of it.
func (g *graph) prune() {
	for _, n := range g.nodes {
		n.uses = 0
		n.everyToken = n.remembers()
	}
	g.head.uses = 1
	g.head.everyToken = g.head.everyToken || g.unpooled
	for _, n := range slices.Backward(g.nodes) {
		for _, in := range append(n.in[:], n.store, n.summaries) {
			if in != nil && n.uses > 0 {
				in.uses++
				in.everyToken = in.everyToken || n.everyToken || n.kind == device.Reduce
			}
		}
	}
	g.nodes = slices.DeleteFunc(g.nodes, func(n *node) bool { return n.uses == 0 })
}

// fuse turns f(linear(x)), and that times linear(x), into one operation, which
// writes no product to memory. The bits are those of the separate operations, in all whole panels of a row.
func (g *graph) fuse() {
	g.prune()
	only := func(n *node, kind device.Kind) bool { return n.kind == kind && n.uses == 1 && n.weights[1] == nil }
	for _, n := range g.nodes {
		switch a, b := n.in[0], n.in[1]; {
		case n.kind.Operation().Function && only(a, device.Linear):
			n.activation = n.kind
			n.kind = device.Gated
			n.in, n.weights, n.vectors = a.in, a.weights, a.vectors
		case n.kind == device.Mul && a.width == b.width:
			if b.kind == device.Gated {
				a, b = b, a
			}
			halves := only(a, device.Gated) && only(b, device.Linear) && a.in[0] == b.in[0]
			if halves && a.weights[0].transposed == b.weights[0].transposed {
				n.kind = device.Gated
				n.activation = a.activation
				n.in = a.in
				n.weights = [2]*constant{a.weights[0], b.weights[0]}
				n.vectors = [2]*constant{a.vectors[0], b.vectors[0]}
			}
		}
	}
	g.prune()
}

// round gives each product its input in the type that choose names for it. The
// node that computes the input rounds it, unless something needs it otherwise; a
// copy is then rounded.
func (g *graph) round(choose func(weights []*constant) device.Operand) {
	type rounding struct {
		of *node
		to device.Operand
	}
	wanted := map[*node]rounding{}
	asked := map[rounding]int{}
	for _, n := range g.nodes {
		var weights []*constant
		if n.mixture != nil {
			weights = present(n.mixture.matrices[0][:downPart]...)
		} else if n.kind == device.Linear || n.kind == device.Gated {
			weights = n.matrices()
		}
		if len(weights) > 0 && choose(weights) != device.Float32 {
			wanted[n] = rounding{n.in[0], choose(weights)}
			asked[wanted[n]]++
		}
	}
	copies := map[rounding]*node{}
	var nodes []*node
	for _, n := range g.nodes {
		switch r, ok := wanted[n]; {
		case !ok:
		case asked[r] == r.of.uses && r.of.writes(r.to):
			r.of.operand = r.to
		case copies[r] == nil:
			copies[r] = &node{
				kind:     device.Scale,
				in:       inputs{r.of},
				width:    r.of.width,
				height:   r.of.height,
				operand:  r.to,
				scalar:   1,
				position: n.position,
			}
			nodes = append(nodes, copies[r])
			fallthrough
		default:
			n.in[0] = copies[r]
		}
		nodes = append(nodes, n)
	}
	g.nodes = nodes
	g.prune()
}

// writes reports whether a node can give its tensor in a type other than float32.
func (n *node) writes(o device.Operand) bool {
	if n.kind == device.Attend {
		return cmp.Or(n.cache.Latent, n.cache.HeadDim)%o.Grain() == 0
	}
	return n.kind.Operation().InPlace || n.kind == device.Gated
}

// bind finds each constant in the checkpoint's headers.
func (g *graph) bind(from *loader.Checkpoint) error {
	for _, n := range g.nodes {
		if n.mixture != nil {
			if err := n.mixture.bind(from); err != nil {
				return err
			}
		}
		for _, c := range append(present(n.weights[:]...), n.allVectors()...) {
			if c.literal != nil {
				continue
			}
			if err := c.bind(from); err != nil {
				return err
			}
		}
	}
	return nil
}

// name says which tensor a node gives, for people.
func (n *node) name() string {
	for _, c := range []*constant{n.weights[0], n.vectors[0]} {
		if c != nil && c.literal == nil {
			return string(n.kind) + "(" + c.tensor.Name + ")"
		}
	}
	return string(n.kind) + "@" + n.position.String()
}
