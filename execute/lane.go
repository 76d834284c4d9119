package execute

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/loader"
)

const (
	defaultContext = 2048
	maxContext     = 1 << 24
	maxChunk       = 256
)

// Options says how to compile a lane. The zero value suits most uses.
type Options struct {
	// Step is the step file. If it is nil, the model's family has its built-in one.
	Step *Step
	// Precision is [Auto] if it is empty.
	Precision Precision
	// Context is the most positions in a sequence. With 0 it is 2,048, or the model's
	// own limit or Usual where one of those is fewer.
	Context int
	// Usual, unless it is 0, bounds the context that a Context of 0 gives.
	Usual int
	// Head is what the lane gives. It is [Logits] if it is empty.
	Head Head
	// Pooling says how the [Hidden] head makes one row of a sequence.
	Pooling Pooling
	// Skip is how many tokens at the start of a sequence the pooling leaves out.
	Skip int
	// Dense lists the layers that follow the pooling.
	Dense [4]Dense
	// Legacy is for continuing a job with a record of version 1, whose rows must all get the
	// same arithmetic. The config gets no defaults of its family, and padding is a token like any other.
	Legacy bool
}

// A Lane is a step compiled for one checkpoint, device and precision.
type Lane struct {
	*graph
	checkpoint *loader.Checkpoint
	library    device.Library
	traits     device.Traits
	embeds     []*node
	table      *constant // This is the table of the first of embeds.
	last       *node     // This is the last product or, if any has scales, the last of those.
	padded     []*node   // These nodes treat the padding token apart.
	experts    []Unit
	whole      bool
	unpacks    bool // The device is discrete, and decodes a pack's blocks.
	rowBuffer  int
	context    int
	options    Options
}

// Options is those that the lane was compiled with.
func (l *Lane) Options() Options { return l.options }

// Compile builds the lane of a checkpoint.
func Compile(c *loader.Checkpoint, d Device, o Options) (*Lane, error) {
	if !slices.Contains(Precisions, cmp.Or(o.Precision, Auto)) {
		return nil, &NotYetError{Feature: fmt.Sprintf("the precision %q", o.Precision)}
	}
	context, err := chooseContext(c.Config(), o.Context, cmp.Or(o.Usual, defaultContext))
	if err != nil {
		return nil, err
	}
	g, err := graphOf(c, context, o)
	if err != nil {
		return nil, err
	}
	l := &Lane{graph: g, checkpoint: c, library: d, traits: d.Traits(), context: context, options: o}
	l.unpacks = l.traits.Discrete && d.Supports(&device.Op{Kind: device.Unpack}, device.Prefill) == nil
	if err := l.findEnds(); err != nil {
		return nil, err
	}
	for _, n := range g.nodes {
		if n.padding != nil && !o.Legacy {
			l.padded = append(l.padded, n)
		}
		if n.kind != device.Position || n.group > 0 { // A cycle has no end.
			continue
		}
		longest := n.vectors[0].shape[0] - int(n.scalar)
		l.context = min(l.context, longest)
		if o.Context > longest {
			return nil, &ContextError{Context: o.Context, Longest: longest}
		}
	}
	l.whole, _ = l.Whole()
	if err := g.bind(c); err != nil {
		return nil, err
	}
	if err := l.checkTables(); err != nil {
		return nil, err
	}
	g.round(func(weights []*constant) device.Operand { return l.operandOf(weights, o.Precision) })
	if l.traits.Discrete {
		g.join()
	}
	l.listExperts(o.Precision)
	if err := l.followScales(); err != nil {
		return nil, err
	}
	kv := loader.F16
	// A GPU's attention has the tensor cores only in float16.
	rounds := o.Precision == BFloat16 && l.traits.Discrete
	if o.Precision == Float32 || l.last.weights[0].tensor.Type == loader.F32 && !rounds {
		kv = loader.F32
	}
	for _, n := range g.nodes {
		if n.cache.Heads > 0 {
			n.cache.Type = loader.BF16
			attend := device.Op{Kind: device.Attend, Cache: n.cache}
			if o.Precision != BFloat16 || d.Supports(&attend, device.Prefill) != nil {
				n.cache.Type = kv
			}
			n.cache.Context = l.context
		}
	}
	if err := l.noteFallbacks(d); err != nil {
		return nil, err
	}
	return l, nil
}

// noteFallbacks adds to the lane's numerics the products that its device cannot multiply in its usual way.
func (l *Lane) noteFallbacks(d Device) error {
	chooser, ok := d.(device.Chooser)
	if !ok {
		return nil
	}
	var names []string
	for _, n := range l.nodes {
		if n.kind != device.Linear && n.kind != device.Gated {
			continue
		}
		name, err := chooser.Fallback(n.in[0].operand, n.in[0].width)
		if err != nil {
			return err
		}
		if name != "" && !slices.Contains(names, name) {
			names = append(names, name)
			l.traits.Numerics += "+" + name
		}
	}
	return nil
}

// graphOf runs the step file on the checkpoint's config, and refuses whatever in the
// checkpoint the resulting graph would ignore.
func graphOf(c *loader.Checkpoint, context int, o Options) (*graph, error) {
	if err := c.CheckQuantization(); err != nil {
		return nil, unsupported("%v", err)
	}
	if o.Legacy {
		return fusedGraph(c, legacyConfig(c, o.Step), context, o)
	}
	if unread := c.UnreadWeights(); unread != "" {
		return nil, unsupported("%s", unread)
	}
	config, err := modelConfig(c, o.Step)
	if err != nil {
		return nil, err
	}
	g, err := fusedGraph(c, config, context, o)
	if err != nil {
		return nil, err
	}
	return g, g.checkAttention(config, o.Step, context)
}

func fusedGraph(c *loader.Checkpoint, config map[string]any, context int, o Options) (*graph, error) {
	if o.Step == nil {
		step, err := builtInStep(config)
		if err != nil {
			return nil, err
		}
		o.Step = &step
	}
	g, err := lift(c, *o.Step, config, context, o)
	if err != nil {
		return nil, err
	}
	if err := g.adapt(c); err != nil {
		return nil, err
	}
	g.fuse()
	return g, nil
}

func (l *Lane) operandOf(weights []*constant, p Precision) device.Operand {
	switch fastest := l.library.Operand(weights[0].tensor.Type); {
	case p == Int8:
		return device.Int8
	case p == BFloat16:
		return l.library.Operand(loader.BF16)
	case p == Float32 || l.library.Operand(weights[len(weights)-1].tensor.Type) != fastest:
		return device.Float32
	default:
		return fastest
	}
}

// Operand is the type in which the last product multiplies, as every one does unless
// the checkpoint mixes types.
func (l *Lane) Operand() device.Operand { return l.last.in[0].operand }

// Traits describes the lane's device.
func (l *Lane) Traits() device.Traits { return l.traits }

// findEnds checks that the graph starts from a table of embeddings, and that
// logits are a product with one for each of its rows.
func (l *Lane) findEnds() error {
	for _, n := range l.nodes {
		if len(n.matrices()) > 0 && !n.weights[0].adapts && !n.weights[0].afterPooling {
			l.last = n
		}
		if n.kind == device.Embed {
			table := *n.weights[0] // A tied head has the same constant, and is not gathered.
			table.gathered = true
			n.weights[0] = &table
			l.embeds = append(l.embeds, n)
			l.table = cmp.Or(l.table, n.weights[0])
		}
	}
	if l.table == nil || l.last == nil ||
		l.logits != nil && (l.logits.kind != device.Linear || l.logits.width > l.table.shape[0]) {
		return &NotYetError{Feature: "a step that does not run from an embed to a linear over its vocabulary"}
	}
	return nil
}

// followScales refuses codes anywhere but in a product. If there are any, one of their products
// stands for the lane, since the head of such a model is seldom quantised.
func (l *Lane) followScales() error {
	for _, n := range l.nodes {
		lookedUp := n.allVectors()
		switch {
		case n.kind == device.Embed:
			lookedUp = n.weights[:1]
		case n.mixture != nil && n.mixture.matrices[0][gatePart].scales != nil:
			l.last = &node{in: n.in, weights: [2]*constant{n.mixture.matrices[0][gatePart]}}
		case len(n.matrices()) > 0 && n.weights[0].scales != nil && !n.byHeads():
			l.last = n
		}
		for _, c := range lookedUp {
			if c.scales != nil {
				const why = "only the matrices of products may have scales, and not tables or vectors"
				return &FormatError{Tensor: c.tensor.Name, Type: string(c.tensor.Type), Why: why}
			}
		}
	}
	return nil
}

func chooseContext(config map[string]any, asked, usual int) (int, error) {
	longest := maxContext
	if given := textConfig(config)["max_position_embeddings"]; given != nil {
		n, _ := given.(json.Number)
		positions, _ := n.Float64()
		if !(positions >= 1) {
			return 0, unsupported("a max_position_embeddings of %.40s in config.json", fmt.Sprint(given))
		}
		longest = int(min(positions, maxContext))
	}
	switch {
	case asked == 0:
		return min(defaultContext, usual, longest), nil
	case asked < 0 || asked > longest:
		return 0, &ContextError{Context: asked, Longest: longest}
	}
	return asked, nil
}

// Context is the most positions that a sequence may have.
func (l *Lane) Context() int { return l.context }

// Vocabulary is the number of token ids that the model takes.
func (l *Lane) Vocabulary() int { return l.table.shape[0] }

// Table is the first of [Lane.Tables], the vocabulary. Its rows are gathered, so it is in no unit
// unless the head is tied to it.
func (l *Lane) Table() loader.Tensor { return l.table.tensor }

// RowBuffer is the size of a buffer that [loader.Checkpoint.Fetch] can read any
// one row of a table into.
func (l *Lane) RowBuffer() int { return l.rowBuffer }

// Compressed reports whether the checkpoint is a pack.
func (l *Lane) Compressed() bool { return l.checkpoint.IsPack() }

// Checkpoint is where the lane's weights are.
func (l *Lane) Checkpoint() *loader.Checkpoint { return l.checkpoint }

// op describes columns lo to hi of a node, without the buffers.
func (l *Lane) op(n *node, lo, hi int) device.Op {
	if n.mixture != nil {
		return l.expertsOp(n)
	}
	op := device.Op{
		Kind:       n.kind,
		Scalar:     n.scalar,
		Group:      n.group,
		First:      n.first,
		Activation: device.Activation{Function: n.activation},
		Reduction:  n.reduction,
		Cache:      n.cache,
		State:      n.state,
		Out:        l.tensorOf(n.operand, n.width),
	}
	op.Out.Width = hi - lo
	for i, to := range op.Inputs() {
		if in := n.in[i]; in != nil {
			*to = l.tensorOf(in.operand, l.held(in))
			to.Width = in.width
		}
	}
	if n.byHeads() {
		op.A.Width = n.inputColumn(hi) - n.inputColumn(lo)
	}
	if n.isTable() {
		op.A = device.Tensor{Width: n.width, Stride: n.width}
	}
	if n.summaries != nil {
		op.Summaries = n.summaries.cache
	}
	for i, w := range present(n.weights[:]...) {
		op.Weights[i] = w.matrix(n.weightRow(hi) - n.weightRow(lo))
	}
	return op
}

func (l *Lane) tensorOf(o device.Operand, width int) device.Tensor {
	return device.Tensor{Type: o, Width: width, Stride: l.stride(o, width)}
}

// stride is an odd number of cache lines. At a power of two, the rows of a
// matrix tile would all compete for one set of the cache. A GPU wants its rows aligned instead.
func (l *Lane) stride(o device.Operand, width int) int {
	if l.traits.Discrete {
		return ceilDiv(o.Words(width), alignment/4) * (alignment / 4)
	}
	return device.Pad(o.Words(width)) | device.Lanes
}

// matrices lists the weights that a node needs in a unit.
func (n *node) matrices() []*constant {
	if !n.kind.Operation().Weights {
		return nil
	}
	return present(n.weights[:]...)
}
