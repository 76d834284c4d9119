package execute

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"go.starlark.net/starlark"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/loader"
)

const (
	maxExperts = 1 << 16 // This counts the experts of all layers.
	// expertHeap bounds the heap that describes an expert, its tensors in the checkpoint included.
	expertHeap = 4096
)

// A mixture is a layer of gated feed-forward blocks, of which each token takes a few.
// Its node is a Scatter of the tokens A, by the router's scores B.
type mixture struct {
	patterns   [3]*constant // These are the gate, up and down matrices, with {} for an expert's number.
	count, top int
	normalize  bool
	activation device.Kind

	matrices [][3]*constant // Binding fills these in, for each expert.
	first    int            // This is the place of its first expert among the lane's.
	inner    device.Operand // The down product multiplies in this type.
}

func (r *recorder) experts(unpack unpacker) (starlark.Value, error) {
	var x, scores tensor
	var gate, up, down weight
	m := &mixture{activation: device.SiLU}
	err := unpack("x", &x, "scores", &scores, "gate", &gate, "up", &up, "down", &down,
		"top", &m.top, "normalize", &m.normalize)
	if err != nil {
		return nil, err
	}
	m.patterns = [3]*constant{gate.constant, up.constant, down.constant}
	m.count = scores.width
	if err := gate.fits(0, x.width); err != nil {
		return nil, err
	}
	if err := cmp.Or(up.fits(gate.shape...), down.fits(x.width, gate.shape[0])); err != nil {
		return nil, err
	}
	r.expertCount += m.count
	if m.top < 1 || m.top > m.count || r.expertCount > maxExperts {
		return nil, fmt.Errorf("experts: cannot take the top %d of %d, or the step has more than %d",
			m.top, m.count, maxExperts)
	}
	if slices.ContainsFunc(m.patterns[:], func(c *constant) bool { return c.transposed }) {
		return nil, errors.New("experts: a matrix cannot be transposed")
	}
	return r.add(&node{kind: device.Scatter, in: [2]*node{x.node, scores.node}, width: x.width, mixture: m})
}

func (m *mixture) bind(from *loader.Checkpoint) error {
	m.matrices = make([][3]*constant, m.count)
	for e := range m.matrices {
		for i, pattern := range m.patterns {
			c := *pattern
			c.names = nil
			for _, name := range pattern.names {
				c.names = append(c.names, strings.Replace(name, "{}", strconv.Itoa(e), 1))
			}
			if err := c.bind(from); err != nil {
				return err
			}
			c.names = nil
			m.matrices[e][i] = &c
			if c.tensor.Type != m.matrices[0][i].tensor.Type {
				const why = "the experts of a layer must be stored alike"
				return &FormatError{Tensor: c.tensor.Name, Type: string(c.tensor.Type), Why: why}
			}
		}
	}
	return nil
}

// listExperts makes a unit of each expert.
func (l *Lane) listExperts(p Precision) {
	for _, n := range l.nodes {
		m := n.mixture
		if m == nil {
			continue
		}
		m.first = len(l.experts)
		m.inner = l.operandOf(m.matrices[0][2:], p)
		for _, matrices := range m.matrices {
			u := Unit{EveryToken: n.everyToken}
			for i, w := range matrices {
				l.add(&u, w, 0, w.shape[0], []device.Operand{n.in[0].operand, n.in[0].operand, m.inner}[i])
			}
			l.experts = append(l.experts, u)
		}
	}
}

// Experts lists a unit for each expert of each mixture. No pass has them: they
// come from a [Bank].
func (l *Lane) Experts() []Unit { return l.experts }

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

// The operations that take some tokens through one expert.
const (
	gatherOp = iota
	gatedOp
	downOp
	scatterOp
	expertOps
)

// expertOps describes them without their buffers. They pass on three tensors: the
// tokens, the expert's inner values, and its results.
func (l *Lane) expertOps(n *node, rows int) (ops [expertOps]device.Op) {
	m := n.mixture
	x := l.tensorOf(n.in[0].operand, n.width)
	inner := l.tensorOf(m.inner, m.patterns[0].shape[0])
	out := l.tensorOf(device.Float32, n.width)
	var w [3]device.Matrix
	for i, c := range m.matrices[0] {
		w[i] = device.Matrix{Type: c.tensor.Type, N: c.shape[0], K: c.shape[1]}
	}
	act := device.Activation{Function: m.activation}
	gateAndUp := [2]device.Matrix{w[0], w[1]}
	return [...]device.Op{
		gatherOp:  {Kind: device.Gather, Rows: rows, A: x, Out: x},
		gatedOp:   {Kind: device.Gated, Rows: rows, A: x, Out: inner, Weights: gateAndUp, Activation: act},
		downOp:    {Kind: device.Linear, Rows: rows, A: inner, Out: out, Weights: [2]device.Matrix{w[2]}},
		scatterOp: {Kind: device.Scatter, Rows: rows, A: out, Out: out},
	}
}

// mixing is the sizes that suffice for any one of a lane's mixtures.
type mixing struct {
	passed          [3]int // These are the bytes of the tensors between an expert's operations.
	experts, routes int
	scores          int // This counts floats.
}

func (l *Lane) mixing(s Shape) (most mixing) {
	for _, n := range l.nodes {
		if m, rows := n.mixture, n.rows(s); m != nil {
			for i, op := range l.expertOps(n, rows) {
				if i < len(most.passed) {
					most.passed[i] = max(most.passed[i], 4*rows*op.Out.Stride)
				}
			}
			most.experts, most.routes = max(most.experts, m.count), max(most.routes, rows*m.top)
			most.scores = max(most.scores, rows*l.stride(device.Float32, m.count))
		}
	}
	return most
}

func (m mixing) routeBytes() int { return m.routes * device.SizeOf[device.Route]() }

func (m mixing) deviceBytes() int { return m.passed[0] + m.passed[1] + m.passed[2] + m.routeBytes() }

func (m mixing) hostBytes() int {
	choices := m.routes * device.SizeOf[choice]()
	ops := m.experts * expertOps * device.SizeOf[device.Op]()
	return 4*m.scores + m.routeBytes() + choices + ops
}
