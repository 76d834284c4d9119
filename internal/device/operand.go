package device

import "github.com/sluice/sluice/internal/dtype"

// An Operand is the type in which a product multiplies. Its input is rounded to
// that type by the operation that writes it, and its sums are always float32.
type Operand uint8

// The operand types.
const (
	Float32 Operand = iota
	BFloat16
	// Int8 rows are blocks of [Int8Block] signed bytes, each followed by its float32
	// scale and by -128 times its sum, as an int32.
	Int8
	// Float16 has NaN in place of a value that it cannot hold. Only a GPU multiplies in it.
	Float16
)

// Operands is the number of types, from the first, that a processor may multiply in.
const Operands = Float16

// Int8Block is the number of values that share a scale. With one scale for a
// whole row, the few huge activations that models have would round the rest to zero.
const Int8Block = 64

func (o Operand) String() string { return [...]string{"f32", "bf16", "int8", "f16"}[o] }

// Stored is the stored type that has the same values. Int8 has none.
func (o Operand) Stored() dtype.Type { return [...]dtype.Type{dtype.F32, dtype.BF16, "", dtype.F16}[o] }

// PerWord is the number of values in 32 bits.
func (o Operand) PerWord() int { return [...]int{1, 2, 4, 2}[o] }

// Grain is the number of columns at whose multiples a row may be written in parts.
// A rounded row is filled up to one with zeros.
func (o Operand) Grain() int {
	if o == Int8 {
		return Int8Block
	}
	return Lanes
}

// Words is the number of 32-bit words that hold a row's first n values.
func (o Operand) Words(n int) int {
	switch o {
	case BFloat16, Float16:
		return Pad(n) / 2
	case Int8:
		return (n + Int8Block - 1) / Int8Block * (Int8Block/4 + 2)
	}
	return n
}
