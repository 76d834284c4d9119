package cpu

import (
	"bytes"
	"errors"
	"testing"

	"github.com/sluice/sluice/internal/codec"
	"github.com/sluice/sluice/internal/device"
)

func TestUnpackDecodesRangesAndSpoilsMalformedBlocks(t *testing.T) {
	block := bytes.Repeat([]byte{1, 60, 2, 61, 3, 60, 4, 62, 5, 60, 6, 60}, 343)
	stored := make([]byte, 3+len(block))
	size, length := int64(len(block)), int64(codec.Encode(stored[3:], block, 2))
	blocks := []device.Block{
		{Body: 3, Length: length, Size: size, Width: 2, From: 32, Count: size - 32, To: 16},
		{Body: 3, Length: length - 1, Size: size, Width: 2, Count: 16},
	}
	d, _ := New(KernelSets()[0], 2)
	dispatch, err := device.NewContext(d, device.Bounds{}, 0)
	if err != nil {
		t.Fatal(err)
	}
	tensor := func(b []byte) device.Tensor {
		return device.Tensor{Buffer: device.Buffer{Memory: &memory{b}, Size: len(b)}}
	}
	out := make([]byte, size-16)
	err = dispatch.Dispatch(
		&device.Op{
			Kind: device.Unpack,
			Rows: len(blocks),
			A:    tensor(stored),
			B:    tensor(device.Bytes(blocks)),
			Out:  tensor(out),
		},
	)
	if err := errors.Join(err, dispatch.Finish(), dispatch.Close()); err != nil || length == size {
		t.Fatalf("%v, with a body of %d bytes", err, length)
	}
	if want := append(bytes.Repeat([]byte{0xff}, 16), block[32:]...); !bytes.Equal(out, want) {
		t.Errorf("got %x, want %x", out[:64], want[:64])
	}
}
