package device

import (
	"math/bits"

	"github.com/sluice/sluice/internal/dtype"
)

// A Kind is what an operation computes. A and B are its inputs.
type Kind string

// The kinds of operation.
const (
	Embed        Kind = "embed"      // Out = Weights[0], which holds one gathered row for each token
	Position     Kind = "position"   // Out = row (position + Scalar) of Vectors[0]
	Segment      Kind = "segment"    // Out = row 1 of Vectors[0] in the second text of a pair, else row 0
	RMSNorm      Kind = "rms_norm"   // Out = A / sqrt(mean(A²) + Scalar) × Vectors[0], in each Group
	LayerNorm    Kind = "layer_norm" // Out = the RMSNorm of A - mean(A), + Vectors[1]
	Linear       Kind = "linear"     // Out = A × Weights[0]ᵀ + Vectors[0]
	Gated        Kind = "gated"      // Out = Activation(the Linear of index 0) × the Linear of index 1, if there is one
	Add          Kind = "add"        // Out = A + B
	Mul          Kind = "mul"        // Out = A × B
	Scale        Kind = "scale"      // Out = A × Scalar
	Shift        Kind = "shift"      // Out = A + Scalar
	Angles       Kind = "angles"     // Out = Scalar × (cosines, then sines) of position × Vectors[0]
	Rope         Kind = "rope"       // Out = each Group of A, with the halves of its start turned by the angles B
	Unzip        Kind = "unzip"      // Out = each Group of A, with its even values before its odd ones
	Store        Kind = "store"      // writes the keys A and values B to Cache
	Attend       Kind = "attend"     // Out = softmax(Scalar × A × keysᵀ) × values, over Cache
	Mean         Kind = "mean"       // Out = the mean of A over the tokens of a sample's sequence
	Gather       Kind = "gather"     // Out = the row of A that each of Routes names, as it is stored
	Scatter      Kind = "scatter"    // adds Weight × each row of A to the row of Out that its route names, and spoils A
	SampleLogits Kind = "pick"       // folds the logits A into Sampler's choices
	Unpack       Kind = "unpack"     // Out = the bytes A, decoded by the [Block] that B has for each of Rows

	SiLU     Kind = "silu"      // Out = A / (1 + e^-A)
	GELU     Kind = "gelu"      // Out = A × the normal distribution's function at A
	GELUTanh Kind = "gelu_tanh" // the same, approximated with tanh
	ReLU     Kind = "relu"
	Tanh     Kind = "tanh"
)

// Activations lists the kinds that apply a function to each value.
var Activations = []Kind{SiLU, GELU, GELUTanh, ReLU, Tanh}

// A Form is the part of a wave that an attention kernel serves.
type Form string

// The forms of a lane.
const (
	Decode  Form = "decode"  // A wave has one token of one sequence.
	Batch   Form = "batch"   // A wave has one token each of several sequences.
	Prefill Form = "prefill" // A wave has chunks of consecutive tokens.
)

// A Cover says which of an operation's rows are live.
type Cover uint8

// The covers. A wave's count is launch data, so that a recording serves a whole bucket.
const (
	AllRows    Cover = iota
	TokenRows        // There is a live row for each of the wave's tokens.
	SampleRows       // There is a live row for each of its samples, whose tokens come first.
)

// An Op is one operation, as plain data that can be compared. Out may be the same memory as A or B
// in those that work row by row and keep the width.
type Op struct {
	Kind       Kind
	Rows       int // The tensors have room for this many rows, and a product may write them all.
	Covers     Cover
	Out, A, B  Tensor
	Weights    [2]Matrix
	Ahead      Matrix    // The next product's first matrix, if it is on the device, is a hint for caches.
	Vectors    [2]Buffer // Vectors are float32. A bias may be empty.
	Scalar     float32
	Group      int // This many values go together in a row, such as a head's.
	Activation Kind
	Cache      Cache
	Sampler    Sampler
	Routes     Buffer // This holds a [Route] for each of Rows.
}

// Live is the number of rows, from the first, that op must compute. It is never more than Rows.
func (op *Op) Live(w *Wave) int {
	switch op.Covers {
	case TokenRows:
		return len(w.Tokens)
	case SampleRows:
		return len(w.Samples)
	}
	return op.Rows
}

// A Block is one of a pack's blocks, whose checksum the host has verified. One that
// is malformed all the same gives bytes of 0xff, which are NaN in every type.
type Block struct {
	Body, Length int64 // These say where the body is in A, and how long.
	// These are the bytes of the decoded block, and of an element (0 if the type is not compressed).
	Size, Width int64
	// Count of those bytes, from From on, go to To in Out. The range begins with a
	// group of eight elements, and ends with one or with the block.
	From, Count, To int64
}

// A Route is one token's visit to an expert.
type Route struct {
	Row    int32
	Weight float32
	First  bool // The token has visited no other expert, so its row of a Scatter's Out starts from zero.
}

// A Tensor is rows of Width values that start Stride 32-bit words apart. Each
// row has room for Width rounded up to its type's grain. Only the A of a product
// may have a type other than float32, and only a Gated, an Attend or an
// operation that works row by row can write one.
type Tensor struct {
	Buffer
	Type          Operand
	Width, Stride int
}

// Lanes is the number of values to which rows are padded.
const Lanes = 16

// Pad rounds n up to a multiple of [Lanes].
func Pad(n int) int { return (n + Lanes - 1) / Lanes * Lanes }

// A Matrix is N rows of K values in their stored type.
type Matrix struct {
	Buffer
	Type dtype.Type
	N, K int
	// Arranged says that [Library.Arrange] has had it, for the operand of its product.
	Arranged bool
}

// PageTokens is the number of positions in a page of the KV cache.
const PageTokens = 16

// A Cache is one layer's keys and values. For each page and then each head it
// holds the keys as [HeadDim][PageTokens], then the values as
// [PageTokens][Pad(HeadDim)].
type Cache struct {
	Buffer
	Type           dtype.Type
	Heads, HeadDim int
	Causal         bool
	Window         int // Unless this is 0, a token sees this many positions, its own included.
	Context, Chunk int // These bound the positions in a sequence, and the tokens in a span.
}

// HeadValues is the number of values that one head has in one page.
func (c Cache) HeadValues() int { return PageTokens * (c.HeadDim + Pad(c.HeadDim)) }

// SampleTile is the number of logits that are reduced together. Tiles lie at
// absolute token ids, so a head may be cut at any multiple of it without
// changing a bit.
const SampleTile = 256

// A Sampler says which logits a SampleLogits holds, and where each row's state is.
type Sampler struct {
	First, Vocabulary int    // These are the id of the first logit, and the number of ids.
	Choices           Buffer // This holds a [Choice] for each row.
	Candidates        Buffer // This holds MaxCandidates [Candidate] values for each row.
	MaxCandidates     int
	Probed            Tensor // Each row gets the log-probabilities of its sample's Probes.
}

// A Key is everything about an operation that a plan may depend on.
type Key struct {
	Kind                Kind
	Bucket              int // This is Rows, rounded up to a power of two.
	Width, Depth        int // These are the widths of Out and of A.
	OutStride, InStride int
	OutType, InType     Operand
	Type                dtype.Type // The weights are stored in this type.
	Alignment           int        // The weights are aligned to this many bytes, up to 64.
	Cache               Cache      // The cache's buffer is left out.
}

// Key returns the key of op's plan.
func (op *Op) Key() Key {
	cache := op.Cache
	cache.Buffer = Buffer{}
	offsets := uint(op.Weights[0].Offset | op.Weights[1].Offset | 64)
	return Key{
		Kind: op.Kind, Bucket: powerOfTwo(op.Rows),
		Width: op.Out.Width, Depth: op.A.Width, OutStride: op.Out.Stride, InStride: op.A.Stride,
		OutType: op.Out.Type, InType: op.A.Type,
		Type: op.Weights[0].Type, Alignment: 1 << bits.TrailingZeros(offsets),
		Cache: cache,
	}
}

func powerOfTwo(n int) int { return 1 << bits.Len(uint(max(n, 1)-1)) }
