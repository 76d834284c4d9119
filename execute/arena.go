package execute

import (
	"github.com/sluice/sluice/capture"
	"github.com/sluice/sluice/internal/device"
)

// Needs is the memory that a pass takes besides its matrices and its [StateLayout], in bytes.
type Needs struct {
	Arena     int // The device holds the temporaries, and the input and output of a wave.
	Host      int // The host holds its side of that input and output.
	Workspace int // The kernels share this scratch.
	Unpack    int // A discrete device unpacks weights with this scratch.
	Vectors   int // Norm weights and biases always stay on the device.
	Heap      int // The Go heap holds the description of the pass, and its recordings.
	// ResidentExperts is how much more the arena takes with [Placement.ResidentExperts].
	ResidentExperts int
}

// pieceHeap bounds the heap that a launch takes, with its node and its parts.
const pieceHeap = 2560

// sideStreams serve a discrete device's runner: they upload, unpack and spill.
const sideStreams = 3

// Needs plans the memory for a shape.
func (p *Pass) Needs(s Shape) Needs {
	_, arena := p.layOut(s)
	mirrored := p.inputBytes(s) + choiceBytes(s) + p.valueBytes(s) + p.library.WaveBytes(p.bounds(s))
	mixing := p.mixing(s, false)
	n := Needs{Arena: arena + mirrored + candidateBytes(s) + mixing.deviceBytes(), Host: mirrored + mixing.hostBytes()}
	n.Heap = len(p.pieces)*pieceHeap + len(p.experts)*expertHeap + s.Recorded*capture.OpHeap
	n.ResidentExperts = p.mixing(s, p.traits.Discrete).deviceBytes() - mixing.deviceBytes()
	n.Host += 4 * p.sequenceValues(s)
	seen := map[device.Key]bool{}
	workspace := func(op *device.Op) (most int) {
		// A smaller bucket may choose another plan, with more scratch.
		for key := op.Key(); key.Bucket > 0 && !seen[key]; key.Bucket /= 2 {
			seen[key] = true
			most = max(most, device.WorkspaceClass(p.library.Plan(key).Workspace))
		}
		return most
	}
	for _, op := range p.ops(s) {
		n.Workspace = max(n.Workspace, workspace(&op))
	}
	for _, units := range [][]Unit{p.Units, p.experts} {
		for i := range units {
			if blocks := units[i].Blocks; blocks > 0 {
				n.Unpack = max(n.Unpack, workspace(&device.Op{Kind: device.Unpack, Rows: blocks}))
			}
		}
	}
	longest := 0
	for _, node := range p.nodes {
		for _, v := range node.allVectors() {
			n.Vectors += v.vectorBytes()
			longest = max(longest, v.vectorBytes())
		}
	}
	if p.traits.Discrete {
		// A vector is on the device twice while it is widened. On the CPU the arena is not yet resident then.
		streams := sideStreams * p.library.WaveBytes(device.Bounds{})
		n.Arena += longest + streams
		n.Host += streams
	}
	return n
}

func (l *Lane) bounds(s Shape) device.Bounds {
	return device.Bounds{
		Tokens: s.Tokens, Samples: s.Sequences, Context: l.context, Vocabulary: l.Vocabulary(),
		Probes: s.Probes, Adjustments: s.Adjustments,
	}
}

// valueStride is the floats in which each sample's values come back.
func (p *Pass) valueStride(s Shape) int {
	if p.logits != nil {
		return s.Probes
	}
	return p.stride(device.Float32, p.head.width)
}

func (p *Pass) valueBytes(s Shape) int {
	if p.unpooled {
		return 4 * s.Tokens * p.valueStride(s)
	}
	return 4 * s.Sequences * p.valueStride(s)
}

// sequenceValues is the room in which an unpooled head's rows for one sequence are put in order.
func (p *Pass) sequenceValues(s Shape) int {
	if !p.unpooled {
		return 0
	}
	return min(s.Tokens, p.context) * p.head.width
}

func choiceBytes(s Shape) int { return s.Sequences * device.SizeOf[device.Choice]() }
func candidateBytes(s Shape) int {
	return s.Sequences * s.Candidates * device.SizeOf[device.Candidate]()
}

func (c *constant) vectorBytes() int {
	return 4 * device.Pad(c.values())
}

func (n *node) rows(s Shape) int {
	switch {
	case n.height > 0:
		return n.height
	case n.everyToken:
		return s.Tokens
	}
	return s.Sequences
}
