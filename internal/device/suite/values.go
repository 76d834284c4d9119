package suite

import (
	"bytes"
	"encoding/binary"
	"math"
	"slices"

	"github.com/x448/float16"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/dtype"
)

// poison is NaN in every type. It fills whatever an operation must neither use nor change.
func poison(n int) []byte { return bytes.Repeat([]byte{0xff}, n) }

func poisoned(b []byte) bool { return bytes.Count(b, []byte{0xff}) == len(b) }

func (r *rig) bytes(n int) []byte { return each(n, func(int) byte { return byte(r.Uint32()) }) }

func each[T any](n int, f func(i int) T) []T {
	list := make([]T, n)
	for i := range list {
		list[i] = f(i)
	}
	return list
}

// normal returns rows of random values that float32 holds exactly.
func (r *rig) normal(rows, width int, deviation float64) [][]float64 {
	return each(rows, func(int) []float64 {
		return each(width, func(int) float64 { return float64(float32(deviation * r.NormFloat64())) })
	})
}

// vector uploads rows as one list of float32.
func (r *rig) vector(rows ...[]float64) device.Buffer {
	return r.upload(encode(slices.Concat(rows...), dtype.F32))
}

// operands lists the types, but for int8, that the device's operations can read and write.
func (r *rig) operands() []device.Operand {
	all := []device.Operand{device.Float32, r.device.Operand(dtype.BF16), r.device.Operand(dtype.F16)}
	slices.Sort(all)
	return slices.Compact(all)
}

// encode rounds to nearest even, except that E8M0 keeps only a value's exponent.
func encode(values []float64, t dtype.Type) (data []byte) {
	data = make([]byte, 0, len(values)*t.Size())
	for _, x := range values {
		switch bits := math.Float32bits(float32(x)); t {
		case dtype.F16:
			data = binary.LittleEndian.AppendUint16(data, float16.Fromfloat32(float32(x)).Bits())
		case dtype.BF16:
			data = binary.LittleEndian.AppendUint16(data, uint16((bits+0x7fff+bits>>16&1)>>16))
		case dtype.E8M0:
			data = append(data, byte(bits>>23))
		default:
			data = binary.LittleEndian.AppendUint32(data, bits)
		}
	}
	return data
}

func decode(data []byte, t dtype.Type) []float64 {
	return each(len(data)/t.Size(), func(i int) float64 {
		switch t {
		case dtype.F16:
			return float64(float16.Frombits(binary.LittleEndian.Uint16(data[2*i:])).Float32())
		case dtype.BF16:
			return float64(math.Float32frombits(uint32(binary.LittleEndian.Uint16(data[2*i:])) << 16))
		case dtype.E8M0:
			return math.Ldexp(1, int(data[i])-127)
		}
		return float64(math.Float32frombits(binary.LittleEndian.Uint32(data[4*i:])))
	})
}

func rounded(rows [][]float64, t dtype.Type) [][]float64 {
	return each(len(rows), func(i int) []float64 { return decode(encode(rows[i], t), t) })
}

// compare allows an error of tolerance × (1 + |want|), and the rounding to a type.
// Where want is beyond the range of that type, got must not be finite.
func compare(what string, got, want []float64, tolerance float64, o device.Operand) {
	for i, x := range want {
		allowed := tolerance * (1 + math.Abs(x))
		largest := math.MaxFloat32
		switch o {
		case device.BFloat16:
			allowed += math.Abs(x) / 256
		case device.Float16:
			allowed += math.Abs(x) / 2048
			largest = 65520
		}
		finite := math.Abs(x) <= largest
		if finite && !(math.Abs(got[i]-x) <= allowed) || !finite && got[i]-got[i] == 0 {
			fail("%s, value %d: got %g, want %g ± %.2g", what, i, got[i], x, allowed)
		}
	}
}

// A sheet is rows of bytes on the host, with their layout on the device.
type sheet struct {
	device.Tensor     // Its buffer is left unset.
	pitch         int // Rows are this many bytes apart.
	// Of an output's row, size bytes are the result, and no more than room may be written.
	size, room int
	rows       [][]byte
}

// blank lays out a tensor with a gap between its rows, as a lane does.
func blank(o device.Operand, width int) sheet {
	stride := device.Pad(o.Words(width)) + device.Lanes
	return sheet{
		Tensor: device.Tensor{Type: o, Width: width, Stride: stride},
		pitch:  4 * stride, size: 4 * o.Words(width), room: 4 * device.Pad(width) / o.PerWord(),
	}
}

func filled(o device.Operand, rows [][]float64) sheet {
	s := blank(o, len(rows[0]))
	for _, row := range rows {
		data := encode(row, o.Stored())
		s.rows = append(s.rows, append(data, make([]byte, s.size-len(data))...))
	}
	return s
}

// image returns the memory of count rows, which begin with the given ones.
func (s sheet) image(count int, rows [][]byte) []byte {
	data := poison(count * s.pitch)
	for i, row := range rows {
		copy(data[i*s.pitch:], row)
	}
	return data
}

// values decodes a row, with the zeros that fill up a rounded one.
func (s sheet) values(row []byte) []float64 { return decode(row[:s.size], s.Type.Stored()) }

// tensor uploads a sheet to the first of count rows.
func (r *rig) tensor(s sheet, count int) device.Tensor {
	t := s.Tensor
	t.Buffer = r.upload(s.image(count, s.rows))
	return t
}

// results returns an output's live rows. Unless it is a product's, the others must be unchanged.
func (r *rig) results(s sheet, b device.Buffer, live int, product bool) (rows [][]byte) {
	for row := range slices.Chunk(r.download(b), s.pitch) {
		if !poisoned(row[s.room:]) || len(rows) == live && !product && !poisoned(row) {
			fail("something was written past the %d live rows, or past their %d values", live, s.Width)
		}
		if len(rows) < live {
			rows = append(rows, row[:s.size])
		}
	}
	return rows
}
