package device

import (
	"math/bits"

	"github.com/sluice/sluice/internal/dtype"
)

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
	Out        Tensor
	A, B, C    Tensor
	D, E       Tensor
	Weights    [2]Matrix
	Vectors    [2]Buffer // Vectors are float32. A bias may be empty.
	Scalar     float32
	Group      int // This many values go together in a row, such as a head's.
	First      int // The operation passes over this many columns, or rows of a matrix, in each group.
	Activation Activation
	Reduction  Reduction
	Cache      Cache
	Summaries  Cache // A latent Attend also sees the entries of this cache, if it has Heads.
	State      State
	Sampler    Sampler
	Routing    *Routing
	Experts    *[]Expert
	Table      Buffer // On a discrete device, this holds an [ExpertEntry] for each of Experts.
	Routes     Buffer // A Gather or a Scatter has a [Route] here for each of Rows.
}

// Inputs lists the places of op's inputs, in order.
func (op *Op) Inputs() [MaxInputs]*Tensor { return [...]*Tensor{&op.A, &op.B, &op.C, &op.D, &op.E} }

// An Activation turns a gate g, and the up projection u if there is one, into
// Function(Slope × g) / Slope × (u + Shift). Before that, g is held to at most Limit, and u
// to within ±Limit. A Slope or a Limit of 0 is left out.
type Activation struct {
	Function            Kind
	Slope, Shift, Limit float32
	// Interleaved says that Weights[0] and Vectors[0] have both projections, and so twice
	// as many rows as Out has columns: the gate in the even rows, and the other in the odd.
	Interleaved bool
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

// A Tensor is rows of Width values that start Stride 32-bit words apart. Each
// row has room for Width rounded up to its type's grain. Only the A of a product
// may have a type other than float32, and only a Gated, an Attend or an
// operation that works row by row can write one.
type Tensor struct {
	Buffer
	Type          Operand
	Width, Stride int
}

// From drops the rows before the given one, and the given number of words from each row.
func (t Tensor) From(row, word int) Tensor {
	offset := 4 * (row*t.Stride + word)
	t.Buffer = t.Slice(offset, t.Size-offset)
	return t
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
	Scales   Scales // Only a type that is [dtype.Type.Scaled] has these.
}

// Scales is the plane of a matrix that says what its codes are worth. The value in row n and
// column k is its code, as a float32, times the scale in row (First + n) / Rows and column
// k / Columns of the plane. The plane's rows have no gaps, and may start at any address.
type Scales struct {
	Buffer
	Type          dtype.Type // It is F32, F16, BF16 or E8M0.
	Rows, Columns int        // A block of this many rows and columns shares a scale. The last may be partial.
	First         int        // The matrix starts this many rows into its first block.
}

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
	Group               int
	Inner               int // An expert has this many values between its products, and a head's matrix in a row.
	InnerType           Operand
	Interleaved         bool
	Experts, Top        int   // These are as in [Routing].
	SummaryEvery        int   // An Attend sees a summary of each block of so many positions, unless this is 0.
	Cache               Cache // The cache's buffer is left out.
	State               State // So is the state's.
}

// Key returns the key of op's plan.
func (op *Op) Key() Key {
	cache := op.Cache
	cache.Buffer = Buffer{}
	state := op.State
	state.Buffer = Buffer{}
	offsets := uint(op.Weights[0].Offset | op.Weights[1].Offset | 64)
	key := Key{
		Kind: op.Kind, Bucket: powerOfTwo(op.Rows),
		Width: op.Out.Width, Depth: op.A.Width, OutStride: op.Out.Stride, InStride: op.A.Stride,
		OutType: op.Out.Type, InType: op.A.Type,
		Type: op.Weights[0].Type, Alignment: 1 << bits.TrailingZeros(offsets),
		Group: op.Group, Interleaved: op.Activation.Interleaved,
		SummaryEvery: op.Summaries.Every, Cache: cache, State: state,
	}
	if r := op.Routing; r != nil {
		key.Experts, key.Top = r.Experts, r.Top
	}
	switch op.Kind {
	case Experts:
		key.Inner, key.InnerType = op.C.Width, op.C.Type
	case HeadLinear, HeadLinearT:
		key.Inner = op.Weights[0].K
	}
	return key
}

func powerOfTwo(n int) int { return 1 << bits.Len(uint(max(n, 1)-1)) }
