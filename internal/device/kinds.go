package device

// A Kind is what an operation computes. A to E are its inputs.
type Kind string

// These kinds look values up.
const (
	// Embed gives the rows of Weights[0], which holds one gathered row for each token. If there is an A,
	// Weights[0] is a whole table instead, and each row of A is an int32 that names one of its rows.
	Embed Kind = "embed"
	// Position gives row position / Group + Scalar of Vectors[0], and starts again after the last
	// row. So a table of one row gives that row to every token.
	Position Kind = "position"
	Segment  Kind = "segment" // Out = row 1 of Vectors[0] in the second text of a pair, else row 0
	Angles   Kind = "angles"  // Out = Scalar × (cosines, then sines) of (position + First) × Vectors[0]
)

// These kinds compute each row from the same row of their inputs.
const (
	// RMSNorm gives A / sqrt(mean(A²) + Scalar) in each Group, times Vectors[0]. That has
	// one value for each column of a group, or of the row, or is empty.
	RMSNorm   Kind = "rms_norm"
	LayerNorm Kind = "layer_norm" // Out = the RMSNorm of A - mean(A), + Vectors[1] if there is one
	Add       Kind = "add"        // Out = A + B
	Mul       Kind = "mul"        // Out = A × B. Each value of a narrower B serves A.Width / B.Width neighbours.
	Scale     Kind = "scale"      // Out = A × Scalar
	Shift     Kind = "shift"      // Out = A + Scalar
	Min       Kind = "min"        // Out = the smaller of A and Scalar, or NaN if A is
	Max       Kind = "max"        // Out = the larger of A and Scalar, or NaN if A is
	Softcap   Kind = "softcap"    // Out = Scalar × tanh(A / Scalar)
	Rope      Kind = "rope"       // Out = each Group of A, with the halves of its start turned by the angles B
	Unzip     Kind = "unzip"      // Out = each Group of A, with its even values before its odd ones
	Columns   Kind = "columns"    // Out = of each Group of A, equally many values from the one at First on
	Join      Kind = "join"       // Out = Group parts, each of which is that part of A and then that part of B
	// Mix reads A as rows of Group values, and B as a matrix with a row for each of those. Part j of
	// Out, of Group values, is the sum over i of B[i][j] × A[i], in order of i.
	Mix Kind = "mix"
	// Sinkhorn reads A as a square matrix of Group rows. It takes the softmax of each row, and adds
	// Scalar. Then it divides the columns by their sums plus Scalar, the rows likewise, and so on,
	// until it has divided the columns First times.
	Sinkhorn Kind = "sinkhorn"
)

// These kinds apply a function to each value.
const (
	SiLU     Kind = "silu"      // Out = A / (1 + e^-A)
	GELU     Kind = "gelu"      // Out = A × the normal distribution's function at A
	GELUTanh Kind = "gelu_tanh" // the same, approximated with tanh
	ReLU     Kind = "relu"
	ReLU2    Kind = "relu2" // Out = the square of the ReLU
	Tanh     Kind = "tanh"
	Sigmoid  Kind = "sigmoid"
	Softplus Kind = "softplus" // Out = log(1 + e^A)
	Exp      Kind = "exp"
	Sqrt     Kind = "sqrt"
)

// These kinds multiply by weights.
const (
	Linear Kind = "linear" // Out = A × Weights[0]ᵀ + Vectors[0]
	Gated  Kind = "gated"  // Out = the Activation of the Linear of index 0, and of index 1 if there is one
	// HeadLinear gives each head a matrix of its own. Weights[0] has Group rows for each head, and
	// the head's matrix W is some of those, from the one at First on. The head's part of Out is its part
	// of A × Wᵀ. A and Out are float32, and a head's part of Out is written without padding.
	HeadLinear Kind = "head_linear"
	// HeadLinearT is the same with A × W, so that a head's part of Out is as wide as a row of W.
	HeadLinearT Kind = "head_linear_transposed"
	// ChooseExperts reads a row of A for each token, and fills the buffers of its [Routing]. Of experts that
	// tie it takes the first. A row with a value that is not finite, or that names an expert that does not
	// exist, visits the first experts with weights of NaN.
	ChooseExperts Kind = "route"
	// Experts takes rows of A through the listed experts, by the Routing. A token's row of Out is the
	// weighted sum of its results, in the order of their experts, and a launch goes on from where the one
	// before left it. The list is in order of number, and leaves out no expert between its ends that has routes.
	// B, C and D are scratch, with a row for each route of those experts: its input, which a discrete device
	// does without, its activation, and its result.
	Experts Kind = "experts"
)

// These kinds see other tokens of a sequence.
const (
	Store Kind = "store" // writes the keys A and values B to Cache, or only A if that is latent
	// Attend gives softmax(Scalar × A × keysᵀ) × values, over Cache. Vectors[0] is empty, or has a sink for
	// each head of A: a further score in its softmax, which is not scaled and has no value.
	//
	// With a Group, scores also depend on the distance from the query to the key, and no heads share keys. A
	// device need not support that. Vectors[1] has the bucket of each distance, with that of 0 in its middle and
	// those of later keys after it. Its ends serve all further distances. B, C and D, of which any may be left
	// out, have a row for each of the Group buckets. A score is then Scalar × (query × key + query × C +
	// D × key) + B, where B has one value for each head.
	Attend Kind = "attend"
	// Reduce gives the [Reduction] of A over the tokens of a sample's sequence, from position First on. The
	// sample is at position 0. With no such token, it gives zeros.
	Reduce Kind = "reduce"
	// Convolve gives each column the sum of its last Group values, oldest first, times that column's
	// row of Vectors[0], plus Vectors[1] if there is one. Values before a sequence's start are 0.
	// Its State holds the Group - 1 rows before the next, oldest first, each of Pad(Out.Width) values.
	Convolve Kind = "convolve"
	// Recur is linear attention. Each head's State is a matrix S of State.Rows by State.Columns, whose
	// rows are padded. A token has the query A, key B, value C, log of decay D and rate E, of which the
	// last two have one value for each head. Neighbouring heads share a query and a key, if there are
	// fewer of those. A token sets S = e^D × S + Bᵀ × (E × C), and gives A × S.
	Recur Kind = "recur"
	// DeltaRule is Recur with C - B × (e^D × S) in place of C.
	DeltaRule Kind = "delta_rule"
	// Compress pools the tokens of each block of Group positions: a column of Out is the sum of that column
	// of A, weighted by the softmax of that column of B over the tokens. Only the last token of a block
	// gets that row, and the others get zeros. If A is twice as wide as Out, a block pools the
	// second halves of its own tokens, and the first halves of the block before it.
	// Its State holds three rows of Pad(A.Width) values for the softmax so far: the largest score, the
	// sum of weights and the weighted sum.
	Compress Kind = "compress"
)

// A Reduction makes one row of the rows of several tokens.
type Reduction uint8

// The reductions.
const (
	Mean         Reduction = iota
	MeanSqrtLen            // The sum is divided by the square root of the count.
	WeightedMean           // A token's weight is its position plus 1.
	Largest                // A column has its largest value, or NaN if it has one.
	FirstRow
	LastRow
)

// These kinds begin and end a pass.
const (
	Unpack       Kind = "unpack" // Out = the bytes A, decoded by the [Block] that B has for each of Rows
	SampleLogits Kind = "pick"   // folds the logits A into Sampler's choices
)

// MaxInputs is the most tensors that an operation reads.
const MaxInputs = 5

// An Operation is what a lane must know of a kind. Every device runs every one, and
// package suite has the reference that it must agree with.
type Operation struct {
	Kind Kind
	// Function says that it has one input and no attribute, and applies a function to each value.
	// A step file calls it by its name, and it can be an [Activation].
	Function bool
	InPlace  bool // Out may be the same memory as A. It may also have any [Operand] as its type.
	Weights  bool // It multiplies by matrices, which are in units.
	// Ordered says that it carries a [State] along each of a wave's runs. So it covers all
	// the wave's tokens, and takes those of a sequence in order.
	Ordered bool
}

// Operations is the table of all kinds.
var Operations = []Operation{
	{Kind: Embed}, {Kind: Position}, {Kind: Segment}, {Kind: Angles},

	{Kind: RMSNorm, InPlace: true},
	{Kind: LayerNorm, InPlace: true},
	{Kind: Add, InPlace: true},
	{Kind: Mul, InPlace: true},
	{Kind: Scale, InPlace: true},
	{Kind: Shift, InPlace: true},
	{Kind: Min, InPlace: true},
	{Kind: Max, InPlace: true},
	{Kind: Softcap, InPlace: true},
	{Kind: Rope, InPlace: true},
	{Kind: Unzip}, {Kind: Columns}, {Kind: Join}, {Kind: Mix}, {Kind: Sinkhorn},

	{Kind: SiLU, Function: true, InPlace: true},
	{Kind: GELU, Function: true, InPlace: true},
	{Kind: GELUTanh, Function: true, InPlace: true},
	{Kind: ReLU, Function: true, InPlace: true},
	{Kind: ReLU2, Function: true, InPlace: true},
	{Kind: Tanh, Function: true, InPlace: true},
	{Kind: Sigmoid, Function: true, InPlace: true},
	{Kind: Softplus, Function: true, InPlace: true},
	{Kind: Exp, Function: true, InPlace: true},
	{Kind: Sqrt, Function: true, InPlace: true},

	{Kind: Linear, Weights: true},
	{Kind: Gated, Weights: true},
	{Kind: HeadLinear, Weights: true},
	{Kind: HeadLinearT, Weights: true},
	{Kind: ChooseExperts}, {Kind: Experts},

	{Kind: Store}, {Kind: Attend}, {Kind: Reduce},
	{Kind: Convolve, Ordered: true},
	{Kind: Recur, Ordered: true},
	{Kind: DeltaRule, Ordered: true},
	{Kind: Compress, Ordered: true},

	{Kind: Unpack}, {Kind: SampleLogits},
}

// Operation finds k in the table. It is the zero value for an unknown kind.
func (k Kind) Operation() Operation { return operationOf[k] }

var operationOf = func() map[Kind]Operation {
	all := map[Kind]Operation{}
	for _, o := range Operations {
		all[o.Kind] = o
	}
	return all
}()
