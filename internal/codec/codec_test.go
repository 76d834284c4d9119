package codec

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"testing"
)

// TestSplitTakesTheExponents checks the word tricks against one element at a time.
func TestSplitTakesTheExponents(t *testing.T) {
	src := make([]byte, 320)
	_, _ = rand.NewChaCha8([32]byte{}).Read(src)
	for _, width := range []int{2, 4} {
		var want []byte
		for element := range slices.Chunk(src, width) {
			want = append(want, byte(le.Uint16(element[width-2:])>>7))
		}
		exponents := make([]byte, len(want))
		rest := make([]byte, len(src)-len(want))
		back := make([]byte, len(src))
		split(exponents, rest, src, width)
		merge(back, exponents, rest, width)
		for i := 0; i < len(want); i += Group {
			slices.Sort(want[i : i+Group])
			slices.Sort(exponents[i : i+Group])
		}
		if !bytes.Equal(exponents, want) || !bytes.Equal(back, src) {
			t.Errorf("width %d: exponents %x, want %x; round trip %x", width, exponents, want, back)
		}
	}
}

func FuzzBlock(f *testing.F) {
	encode := func(block []byte, width int) []byte {
		body := make([]byte, len(block))
		return body[:Encode(body, block, width)]
	}
	sample := bytes.Repeat([]byte{1, 60, 2, 61, 3, 60, 4, 62, 5, 60, 6, 60}, 343)
	f.Add(sample, uint16(len(sample)/2), false)
	f.Add(sample, uint16(7), true)
	f.Add(encode(sample, 2), uint16(len(sample)/2), false)
	f.Fuzz(func(t *testing.T, data []byte, elements uint16, wide bool) {
		width := 2
		if wide {
			width = 4
		}
		// As a stored body, it may fail but not panic.
		size := int(elements) * width
		_ = Decode(make([]byte, size), data, size, 0, width)

		// As weights, it must come back from any group on.
		block := data[:min(len(data), MaxBlock)/width*width]
		body := encode(block, width)
		from := size % (len(block) + 1) / (Group * width) * (Group * width)
		back := make([]byte, len(block)-from)
		if err := Decode(back, body, len(block), from, width); err != nil || !bytes.Equal(back, block[from:]) {
			t.Fatalf("the block changed (error %v)", err)
		}
	})
}
