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
// is an Experts of the tokens A, and its second input is what the routing reads.
type mixture struct {
	routing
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
	m := &mixture{routing: routing{softmax: true, groups: 1, topGroups: 1}}
	err := unpack("x", &x, "scores", &scores, "gate", &gate, "up", orNone{&up}, "down", &down,
		"top", &m.top, "normalize", &m.normalize, "softmax?", &m.softmax, "choose_by??", &chooseBy,
		"groups??", &m.groups, "top_groups??", &m.topGroups, "chosen??", &chosen, "scales??", &scales,
		"activation??", &function, "limit??", &limit, "slope??", &slope, "shift??", &shift,
		"interleaved?", &interleaved, "biases??", &biases)
	if err != nil {
		return nil, err
	}
	m.count = scores.width
	m.patterns = [...]*constant{gate.constant, up.constant, down.constant}
	m.activation = device.Activation{
		Function: device.Kind(function), Interleaved: interleaved,
		Limit: float32(limit), Slope: float32(slope), Shift: float32(shift),
	}
	if !m.activation.Function.Operation().Function {
		return nil, unsupported("experts with the activation %.40s", function)
	}
	r.expertCount += m.count
	if r.expertCount > maxExperts {
		return nil, fmt.Errorf("experts: the step has more than %d", maxExperts)
	}
	if err := cmp.Or(m.checkShapes(x.width), m.takeBiases(biases), m.checkRouting()); err != nil {
		return nil, fmt.Errorf("experts: %w", err)
	}
	read, err := r.joinRouting(&m.routing, scores, chooseBy, chosen, scales)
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
		if pattern != nil && pattern.stacked != 0 && pattern.stacked != m.count {
			return fmt.Errorf("%v is a stack of %d, and there are %d scores",
				weightOf(pattern), pattern.stacked, m.count)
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
		if pattern == nil || bias.stacked != m.count || !slices.Equal(bias.shape, bias.whole) {
			return fmt.Errorf("%v must be a whole stack of %d vectors, for a matrix", bias, m.count)
		}
		if err := bias.fitsEach(pattern.shape[0]); err != nil {
			return err
		}
		table := []int{m.count, pattern.shape[0]}
		m.biases[part] = &constant{names: bias.names, whole: table, shape: table}
	}
	return nil
}

func (m *mixture) bind(from *loader.Checkpoint) error {
	m.matrices = make([][expertParts]*constant, m.count)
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
			ends = append(ends, m.first+m.count)
		}
	}
	return ends
}

// Routed is the share of the experts' weights that a token takes.
func (l *Lane) Routed() float64 {
	taken := 0
	for _, n := range l.nodes {
		if n.mixture != nil {
			taken += n.mixture.top
		}
	}
	return float64(taken) / float64(max(len(l.experts), 1))
}

// ExpertValues is how many of the experts' weights a token is multiplied by, whether or not it needs logits.
func (l *Lane) ExpertValues() (values int64) {
	for _, n := range l.nodes {
		if m := n.mixture; m != nil && n.everyToken {
			for _, w := range present(m.patterns[:]...) {
				values += int64(m.top) * int64(w.shape[0]) * int64(w.shape[1])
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
	op := device.Op{Kind: device.Experts, Out: out, A: x, B: x, C: inner, D: out, Activation: m.activation}
	for i, part := range []int{gatePart, downPart} {
		w := m.matrices[0][part]
		op.Weights[i] = w.matrix(w.shape[0])
	}
	return op
}

// mixing is the sizes that suffice for any one of a lane's mixtures.
type mixing struct {
	scratch         [3]int // These are the bytes of an Experts' B, C and D.
	experts, routes int
	scores          int // This counts floats.
}

func (l *Lane) mixing(s Shape) (most mixing) {
	for _, n := range l.nodes {
		if m, rows := n.mixture, n.rows(s); m != nil {
			op := l.expertsOp(n)
			for i, t := range []device.Tensor{op.B, op.C, op.D} {
				most.scratch[i] = max(most.scratch[i], 4*rows*t.Stride)
			}
			most.experts, most.routes = max(most.experts, m.count), max(most.routes, rows*m.top)
			most.scores = max(most.scores, rows*l.stride(device.Float32, n.in[1].width))
		}
	}
	return most
}

func (m mixing) routeBytes() int { return m.routes * device.SizeOf[device.Route]() }

func (m mixing) deviceBytes() int { return m.scratch[0] + m.scratch[1] + m.scratch[2] + m.routeBytes() }

func (m mixing) hostBytes() int {
	choices := m.routes * device.SizeOf[choice]()
	// A device may describe each expert's operations again as it runs them.
	launches := m.experts * (device.SizeOf[expertLaunch]() + device.SizeOf[device.Expert]() + 2*pieceHeap)
	return 4*m.scores + m.routeBytes() + choices + launches
}
