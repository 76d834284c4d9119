// Package dtype is the table of the types in which weights are stored. The loader, the
// devices and their kernels all take a type's size from it. It holds no state.
package dtype

import (
	"fmt"
	"math"
	"slices"
)

// Type is a tensor's element type, as safetensors or ggml spells it. A checkpoint may
// hold types other than the constants, and they are listed as they are.
type Type string

// The floating-point types, all little-endian.
const (
	F32  Type = "F32"
	F16  Type = "F16"
	BF16 Type = "BF16"
)

// The quantised types of GGUF, which store each row as blocks of 32 values or,
// for those that end in K or S, of 256.
const (
	Q80 Type = "Q8_0"
	Q40 Type = "Q4_0"
	Q50 Type = "Q5_0"
	Q4K Type = "Q4_K"
	Q5K Type = "Q5_K"
	Q6K Type = "Q6_K"
	Q41 Type = "Q4_1"
	Q51 Type = "Q5_1"
	Q2K Type = "Q2_K"
	Q3K Type = "Q3_K"

	IQ4NL Type = "IQ4_NL"
	IQ4XS Type = "IQ4_XS"
	IQ3S  Type = "IQ3_S"
	MXFP4 Type = "MXFP4" // Each block has its own scale. Safetensors files have [FP4] instead.
)

// These types are codes, whose scales are in a plane of their own.
const (
	FP8  Type = "F8_E4M3"
	FP4  Type = "F4_E2M1" // A byte has two codes, the first in its low half.
	Int4 Type = "I4"      // These are packed like FP4, and each is its number plus 8.
)

// E8M0 is a type of scales: the byte e stands for 2^(e - 127).
const E8M0 Type = "F8_E8M0"

// Scaled reports whether a matrix of type t has a plane of scales.
func (t Type) Scaled() bool { return t == FP8 || t == FP4 || t == Int4 }

// Computed lists the types that every device computes with.
var Computed = []Type{
	F32, F16, BF16,
	Q80, Q40, Q50, Q4K, Q5K, Q6K, Q41, Q51, Q2K, Q3K, IQ4NL, IQ4XS, IQ3S, MXFP4,
	FP8, FP4, Int4,
}

type entry struct {
	name          Type
	values, bytes int // A block holds so many values in so many bytes.
}

// table has every type whose size is known. It is searched in order, so the types that
// are looked up most often come first.
var table = []entry{
	{F32, 1, 4}, {F16, 1, 2}, {BF16, 1, 2},
	{Q80, 32, 34}, {Q40, 32, 18}, {Q50, 32, 22}, {Q4K, 256, 144}, {Q5K, 256, 176}, {Q6K, 256, 210},
	{Q41, 32, 20}, {Q51, 32, 24}, {Q2K, 256, 84}, {Q3K, 256, 110},
	{IQ4NL, 32, 18}, {IQ4XS, 256, 136}, {IQ3S, 256, 110}, {MXFP4, 32, 17},

	{FP8, 1, 1}, {FP4, 2, 1}, {Int4, 2, 1}, {E8M0, 1, 1},

	// The other types of safetensors.
	{"F4", 2, 1}, {"F6_E2M3", 4, 3}, {"F6_E3M2", 4, 3},
	{"BOOL", 1, 1}, {"U8", 1, 1}, {"I8", 1, 1}, {"F8_E5M2", 1, 1},
	{"I16", 1, 2}, {"U16", 1, 2}, {"I32", 1, 4}, {"U32", 1, 4},
	{"I64", 1, 8}, {"U64", 1, 8}, {"F64", 1, 8}, {"C64", 1, 8},

	// The other types of ggml.
	{"Q1_0", 128, 18}, {"Q2_0", 64, 18}, {"Q8_K", 256, 292},
	{"IQ1_S", 256, 50}, {"IQ1_M", 256, 56}, {"IQ2_XXS", 256, 66}, {"IQ2_XS", 256, 74}, {"IQ2_S", 256, 82},
	{"IQ3_XXS", 256, 98}, {"TQ1_0", 256, 54}, {"TQ2_0", 256, 66}, {"NVFP4", 64, 36},
}

// Block gives the number of values in one of t's blocks, and the bytes that they take. A type
// with no quantisation has blocks of one value. Both numbers are 0 for an unknown type.
func (t Type) Block() (values, bytes int) {
	for _, e := range table {
		if e.name == t {
			return e.values, e.bytes
		}
	}
	return 0, 0
}

// Size is the number of bytes in one value of a type whose blocks hold one value, such as F32.
func (t Type) Size() int {
	_, bytes := t.Block()
	return bytes
}

// Readable reports whether t is one of the constants, which Sluice computes with.
func (t Type) Readable() bool { return slices.Contains(Computed, t) }

// Bytes is the size of a tensor of type t, or 0 if t is unknown. It returns an error for a
// shape that no such tensor can have.
func Bytes(t Type, shape []int) (int64, error) {
	count, row := int64(1), int64(1)
	for _, n := range shape {
		row = int64(n)
		if n < 0 || n > 0 && count > math.MaxInt64/64/row {
			return 0, fmt.Errorf("shape %v is impossible", shape)
		}
		count *= row
	}
	values, bytes := t.Block()
	// Blocks that have scales lie within a row. Others only fill out bytes, and may cross rows.
	const smallestScaled = 32
	switch {
	case values == 0:
		return 0, nil
	case (values >= smallestScaled || t.Scaled()) && row%int64(values) != 0:
		return 0, fmt.Errorf("rows of %d values are not whole %s blocks of %d", row, t, values)
	case count%int64(values) != 0:
		return 0, fmt.Errorf("shape %v of %s does not fill whole bytes", shape, t)
	}
	return count / int64(values) * int64(bytes), nil
}

// CheckSize returns an error unless a tensor of this type and shape takes size bytes.
// A tensor of an unknown type may have any size.
func CheckSize(t Type, shape []int, size int64) error {
	want, err := Bytes(t, shape)
	if values, _ := t.Block(); err == nil && values > 0 && want != size {
		return fmt.Errorf("shape %v of %s takes %d bytes, but %d are stored", shape, t, want, size)
	}
	return err
}
