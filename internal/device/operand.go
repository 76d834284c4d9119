package device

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
	Operands // There are this many types.
)

// Int8Block is the number of values that share a scale. With one scale for a
// whole row, the few huge activations that models have would round the rest to zero.
const Int8Block = 64

func (o Operand) String() string { return [...]string{"f32", "bf16", "int8"}[o] }

// PerWord is the number of values in 32 bits.
func (o Operand) PerWord() int { return 1 << o }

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
	case BFloat16:
		return Pad(n) / 2
	case Int8:
		return (n + Int8Block - 1) / Int8Block * (Int8Block/4 + 2)
	}
	return n
}
