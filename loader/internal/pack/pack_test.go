package pack

import (
	"encoding/binary"
	"strings"
	"testing"
)

func TestBlockSize(t *testing.T) {
	for _, test := range []struct {
		shape       []int
		total, want int64
	}{
		{[]int{1000, 72}, 1e6, 64 * 144},
		{[]int{49152, 576}, 269e6, 32 * 1152},
		{[]int{8, 1000, 576}, 269e6, 32 * 1152},
		{[]int{5120, 5120}, 28e9, 16 * 10240},
		{[]int{5120, 13824}, 28e9, 4 * 27648},
		{[]int{128, 5760, 90, 8}, 60e9, 32 << 10},
		{[]int{2, 100000}, 1e6, 200000},
		{[]int{2, 200000}, 1e6, 64 << 10},
	} {
		size := int64(2)
		for _, n := range test.shape {
			size *= int64(n)
		}
		if got := blockSize(test.shape, size, test.total); got != test.want {
			t.Errorf("%+v: got %d", test, got)
		}
	}
}

const goodManifest = `{"tensors": [{"name": "w", "type": "BF16", "shape": [3, 32], "bytes": 192, "block": 128}],
	"files": [{"name": "config.json", "bytes": 2, "xxh3": "0"}]}`

var goodLengths, _ = binary.Append(nil, le, []uint32{100, 72})

const goodEnd = headerSize + 174

func TestMalformedIndex(t *testing.T) {
	if _, err := parseIndex([]byte(goodManifest), goodLengths, goodEnd); err != nil {
		t.Fatal(err)
	}
	for _, test := range [][3]string{
		{`"block": 128`, `"block": 0`, "impossible"},
		{`"block": 128`, `"block": 127`, "impossible"},
		{`"block": 128`, `"block": 64`, "cannot be stored"},
		{`[3, 32]`, `[4, 32]`, "takes 256 bytes"},
		{`[3, 32], "bytes": 192`, `[9, 32], "bytes": 576`, "not all listed"},
		{`[3, 32], "bytes": 192`, `[2, 32], "bytes": 128`, "lists 2 blocks"},
		{`128}`, `128}, {"name": "w"}`, "twice"},
		{`"bytes": 2,`, `"bytes": 1,`, "contents end"},
		{`"bytes": 2,`, `"bytes": 9223372036854775807,`, "impossible"},
		{`config.json`, `../config.json`, "impossible"},
	} {
		_, err := parseIndex([]byte(strings.Replace(goodManifest, test[0], test[1], 1)), goodLengths, goodEnd)
		if err == nil || !strings.Contains(err.Error(), test[2]) {
			t.Errorf("%q: got %v", test, err)
		}
	}
}

// FuzzIndex starts behind the checksums, which a forger can compute.
func FuzzIndex(f *testing.F) {
	f.Add([]byte(goodManifest), goodLengths, uint32(goodEnd))
	f.Fuzz(func(t *testing.T, text, lengths []byte, end uint32) {
		m, err := parseIndex(text, lengths, int64(end))
		if err != nil {
			return
		}
		next := int64(headerSize)
		for _, tensor := range m.Tensors {
			if tensor.Bytes == 0 {
				continue
			}
			s := tensor.Span(0, tensor.Bytes)
			if s.Start != next || s.End > int64(end) || s.From != 0 || s.To != tensor.Bytes {
				t.Fatalf("accepted %+v at %+v", tensor, s)
			}
			next = s.End
		}
	})
}
