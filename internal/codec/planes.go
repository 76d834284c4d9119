package codec

import (
	"math/bits"
	"unsafe"
)

// Group is the number of elements whose exponent bytes fill one 64-bit word.
const Group = 8

// The exponent bytes in a word of 16-bit and of 32-bit elements.
const (
	exponents16 = 0x7f807f807f807f80
	exponents32 = 0x7f8000007f800000
)

// swap exchanges the masked bits of two words.
func swap(a, b, mask uint64) (uint64, uint64) {
	t := (a ^ b) & mask
	return a ^ t, b ^ t
}

// split separates the whole groups of src into exponent bytes and the rest.
//
// Rather than gather bytes one by one, it trades bits between a group's words.
// The first word is turned left by a byte, and swaps what then lies under the
// mask for the next word's exponents; and so on for each further word. The
// first ends up all exponents, which a turn right by 7 puts on byte boundaries,
// and the others hold the rest.
func split(exponents, rest, src []byte, width int) {
	mask := uint64(exponents16)
	if width == 4 {
		mask = exponents32
	}
	for ; len(src) >= Group*width; src, exponents = src[Group*width:], exponents[8:] {
		x := le.Uint64(src)
		for i := 1; i < width; i++ {
			var other uint64
			x, other = swap(bits.RotateLeft64(x, 8), le.Uint64(src[8*i:]), mask)
			le.PutUint64(rest, other)
			rest = rest[8:]
		}
		le.PutUint64(exponents, bits.RotateLeft64(x, -7))
	}
}

// merge undoes split for the whole groups of dst. Each width has a loop of its
// own, since this runs for every weight on every pass.
func merge(dst, exponents, rest []byte, width int) {
	groups := len(dst) / (Group * width)
	words := arrays[[8]byte](exponents, groups)
	if width == 2 {
		in := arrays[[8]byte](rest, groups)[:len(words)]
		out := arrays[[16]byte](dst, groups)[:len(words)]
		for i := range words {
			x, b := swap(bits.RotateLeft64(le.Uint64(words[i][:]), 7), le.Uint64(in[i][:]), exponents16)
			le.PutUint64(out[i][0:], bits.RotateLeft64(x, -8))
			le.PutUint64(out[i][8:], b)
		}
		return
	}
	in := arrays[[24]byte](rest, groups)[:len(words)]
	out := arrays[[32]byte](dst, groups)[:len(words)]
	for i := range words {
		x, d := swap(bits.RotateLeft64(le.Uint64(words[i][:]), 7), le.Uint64(in[i][16:]), exponents32)
		x, c := swap(bits.RotateLeft64(x, -8), le.Uint64(in[i][8:]), exponents32)
		x, b := swap(bits.RotateLeft64(x, -8), le.Uint64(in[i][0:]), exponents32)
		le.PutUint64(out[i][0:], bits.RotateLeft64(x, -8))
		le.PutUint64(out[i][8:], b)
		le.PutUint64(out[i][16:], c)
		le.PutUint64(out[i][24:], d)
	}
}

// arrays views the start of b as n arrays. That moves the bounds checks, which
// cost as much as the merging does, out of the loop.
func arrays[A [8]byte | [16]byte | [24]byte | [32]byte](b []byte, n int) []A {
	var a A
	if n == 0 {
		return nil
	}
	_ = b[n*len(a)-1]
	return unsafe.Slice((*A)(unsafe.Pointer(&b[0])), n)
}
