package execute

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"go.starlark.net/starlark"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/loader"
)

const (
	maxExperts = 1 << 16 // This counts the experts of all layers.
	// expertHeap bounds the heap that describes an expert, its tensors in the checkpoint included.
	expertHeap = 4096
)

// The parts of an expert, in the order of [device.Expert].
const (
	gatePart = iota
	upPart
	downPart
	expertParts
)

// A mixture is a layer of feed-forward blocks, of which each token takes a few. Its node
// is an Experts of the tokens A, and its second input is what the routing reads. In a pass, a
// ChooseExperts comes before it.
type mixture struct {
	device.Routing // Its buffers are left unset.
	// Each pattern is stacked, or has {} for an expert's number. That of upPart may be nil.
	patterns   [expertParts]*constant
	biases     [expertParts]*constant // Each is stacked, or nil.
	activation device.Activation

	matrices [][expertParts]*constant // Binding fills these in, for each expert.
	first    int                      // This is the place of its first expert among the lane's.
	inner    device.Operand           // The down product multiplies in this type.
}

func (r *recorder) experts(unpack unpacker) (starlark.Value, error) {
	var x, scores, chooseBy, chosen, scales tensor
	var gate, up, down weight
	var limit, slope positive
	var shift number
	var interleaved bool
	var biases *starlark.List
	function := string(device.SiLU)
	m := &mixture{Routing: device.Routing{Softmax: true, Groups: 1, TopGroups: 1}}
	err := unpack("x", &x, "scores", &scores, "gate", &gate, "up", orNone{&up}, "down", &down,
		"top", &m.Top, "normalize", &m.Normalize, "softmax?", &m.Softmax, "choose_by??", &chooseBy,
		"groups??", &m.Groups, "top_groups??", &m.TopGroups, "chosen??", &chosen, "scales??", &scales,
		"activation??", &function, "limit??", &limit, "slope??", &slope, "shift??", &shift,
		"interleaved?", &interleaved, "biases??", &biases)
	if err != nil {
		return nil, err
	}
	m.Experts = scores.width
	m.patterns = [...]*constant{gate.constant, up.constant, down.constant}
	m.activation = device.Activation{
		Function: device.Kind(function), Interleaved: interleaved,
		Limit: float32(limit), Slope: float32(slope), Shift: float32(shift),
	}
	if !m.activation.Function.Operation().Function {
		return nil, unsupported("experts with the activation %.40s", function)
	}
	r.expertCount += m.Experts
	if r.expertCount > maxExperts {
		return nil, fmt.Errorf("experts: the step has more than %d", maxExperts)
	}
	if err := cmp.Or(m.checkShapes(x.width), m.takeBiases(biases), checkRouting(&m.Routing)); err != nil {
		return nil, fmt.Errorf("experts: %w", err)
	}
	read, err := r.joinRouting(&m.Routing, scores, chooseBy, chosen, scales)
	if err != nil {
		return nil, err
	}
	return r.add(&node{kind: device.Experts, in: inputs{x.node, read}, width: x.width, mixture: m})
}

// checkShapes checks that the matrices lead from a token's width back to it.
func (m *mixture) checkShapes(width int) error {
	gate, up, down := weightOf(m.patterns[gatePart]), weightOf(m.patterns[upPart]), weightOf(m.patterns[downPart])
	if err := down.fitsEach(width, 0); err != nil {
		return err
	}
	inner := down.shape[1]
	for _, pattern := range m.patterns {
		if pattern != nil && pattern.stacked != 0 && pattern.stacked != m.Experts {
			return fmt.Errorf("%v is a stack of %d, and there are %d scores",
				weightOf(pattern), pattern.stacked, m.Experts)
		}
	}
	switch {
	case m.activation.Interleaved && up.constant != nil:
		return errors.New("up must be None if gate is interleaved")
	case m.activation.Shift != 0 && up.constant == nil && !m.activation.Interleaved:
		return errors.New("shift is added to the up projection, and there is none")
	case m.activation.Interleaved:
		return gate.fitsEach(2*inner, width)
	case up.constant != nil:
		return cmp.Or(gate.fitsEach(inner, width), up.fitsEach(inner, width))
	}
	return gate.fitsEach(inner, width)
}

func (m *mixture) takeBiases(list *starlark.List) error {
	if list == nil {
		return nil
	}
	if list.Len() != expertParts {
		return errors.New("biases must be a list of three")
	}
	for part, pattern := range m.patterns {
		var bias weight
		if err := (orNone{&bias}).Unpack(list.Index(part)); err != nil {
			return err
		}
		if bias.constant == nil {
			continue
		}
		if pattern == nil || bias.stacked != m.Experts || !slices.Equal(bias.shape, bias.whole) {
			return fmt.Errorf("%v must be a whole stack of %d vectors, for a matrix", bias, m.Experts)
		}
		if err := bias.fitsEach(pattern.shape[0]); err != nil {
			return err
		}
		table := []int{m.Experts, pattern.shape[0]}
		m.biases[part] = &constant{names: bias.names, whole: table, shape: table}
	}
	return nil
}

func (m *mixture) bind(from *loader.Checkpoint) error {
	m.matrices = make([][expertParts]*constant, m.Experts)
	for e := range m.matrices {
		for part, pattern := range m.patterns {
			if pattern == nil {
				continue
			}
			c, err := pattern.bindExpert(from, e)
			if err != nil {
				return err
			}
			m.matrices[e][part] = c
			if c.tensor.Type != m.matrices[0][part].tensor.Type {
				const why = "the experts of a layer must be stored alike"
				return &FormatError{Tensor: c.tensor.Name, Type: string(c.tensor.Type), Why: why}
			}
		}
	}
	return nil
}

// present lists those of some constants that are not nil.
func present(constants ...*constant) []*constant {
	return slices.DeleteFunc(slices.Clone(constants), func(c *constant) bool { return c == nil })
}

// listExperts makes a unit of each expert.
func (l *Lane) listExperts(p Precision) {
	for _, n := range l.nodes {
		m := n.mixture
		if m == nil {
			continue
		}
		m.first = len(l.experts)
		m.inner = l.operandOf(m.matrices[0][downPart:], p)
		operands := [...]device.Operand{n.in[0].operand, n.in[0].operand, m.inner}
		for _, matrices := range m.matrices {
			u := Unit{EveryToken: n.everyToken}
			for part, w := range matrices {
				if w != nil {
					l.add(&u, w, 0, w.shape[0], operands[part])
				}
			}
			l.experts = append(l.experts, u)
		}
	}
}

// Experts lists a unit for each expert of each mixture. No pass has them: they
// come from a [Bank].
func (l *Lane) Experts() []Unit { return l.experts }

// Mixtures lists where the experts of each mixture end in [Lane.Experts], in the order of a pass.
func (l *Lane) Mixtures() (ends []int) {
	for _, n := range l.nodes {
		if m := n.mixture; m != nil {
			ends = append(ends, m.first+m.Experts)
		}
	}
	return ends
}

// Routed is the share of the experts' weights that a token takes.
func (l *Lane) Routed() float64 {
	taken := 0
	for _, n := range l.nodes {
		if n.mixture != nil {
			taken += n.mixture.Top
		}
	}
	return float64(taken) / float64(max(len(l.experts), 1))
}

// ExpertValues is how many of the experts' weights a token is multiplied by, whether or not it needs logits.
func (l *Lane) ExpertValues() (values int64) {
	for _, n := range l.nodes {
		if m := n.mixture; m != nil && n.everyToken {
			for _, w := range present(m.patterns[:]...) {
				values += int64(m.Top) * int64(w.shape[0]) * int64(w.shape[1])
			}
		}
	}
	return values
}

// expertsOp describes a mixture's operation without its buffers. Its Weights only show a device
// the types and sizes of an expert's first and last matrices.
func (l *Lane) expertsOp(n *node) device.Op {
	m := n.mixture
	x, out := l.tensorOf(n.in[0].operand, n.width), l.tensorOf(device.Float32, n.width)
	inner := l.tensorOf(m.inner, m.patterns[downPart].shape[1])
	op := device.Op{
		Kind: device.Experts, Out: out, A: x, B: x, C: inner, D: out, Activation: m.activation, Routing: &m.Routing,
	}
	for i, part := range []int{gatePart, downPart} {
		w := m.matrices[0][part]
		op.Weights[i] = w.matrix(w.shape[0])
	}
	return op
}

// routingOp describes the operation that comes before a mixture's Experts, without its buffers.
func (l *Lane) routingOp(experts *device.Op, n *node) device.Op {
	return device.Op{
		Kind: device.ChooseExperts, Rows: experts.Rows, Covers: experts.Covers,
		A: l.tensorOf(device.Float32, n.in[1].width), Routing: experts.Routing,
	}
}

// expertScratch is the bytes of a mixture's B, C and D. A launch of resident experts takes all the routes.
// Otherwise it takes as many as there are tokens, which suffices for any one expert.
func (l *Lane) expertScratch(n *node, s Shape, resident bool) (bytes [3]int) {
	routes := n.rows(s)
	if resident {
		routes *= n.mixture.Top
	}
	op := l.expertsOp(n)
	for i, t := range []device.Tensor{op.B, op.C, op.D} {
		bytes[i] = 4 * routes * t.Stride
	}
	if l.traits.Discrete {
		bytes[0] = 0
	}
	return bytes
}

// mixing is the sizes that suffice for any one of a lane's mixtures.
type mixing struct {
	scratch         [3]int // These are the bytes of an Experts' B, C and D.
	experts, routes int
	described       int // The runner describes this many experts at a time.
	tableBytes      int // A discrete device has a table of those.
}

func (l *Lane) mixing(s Shape, resident bool) (most mixing) {
	for _, n := range l.nodes {
		if m := n.mixture; m != nil {
			for i, bytes := range l.expertScratch(n, s, resident) {
				most.scratch[i] = max(most.scratch[i], bytes)
			}
			most.experts = max(most.experts, m.Experts)
			most.routes = max(most.routes, n.rows(s)*m.Top)
		}
	}
	most.described = most.experts
	if l.traits.Discrete {
		most.described = len(l.experts) // They may all be resident.
		most.tableBytes = most.described * device.SizeOf[device.ExpertEntry]()
	}
	return most
}

func (m mixing) visitBytes() int { return m.routes * device.SizeOf[device.Visit]() }
func (m mixing) routeBytes() int { return m.routes * device.SizeOf[device.Route]() }
func (m mixing) endBytes() int   { return 4 * m.experts }

func (m mixing) deviceBytes() int {
	return m.scratch[0] + m.scratch[1] + m.scratch[2] + m.visitBytes() + m.routeBytes() + m.endBytes() + m.tableBytes
}

func (m mixing) hostBytes() int {
	// A device may describe each expert's operations again as it runs them.
	launches := m.experts * (device.SizeOf[expertLaunch]() + 2*pieceHeap)
	return m.endBytes() + m.tableBytes + m.described*device.SizeOf[device.Expert]() + launches
}
