package suite

import (
	"bytes"
	"math"
	"math/bits"

	"github.com/sluice/sluice/internal/codec"
	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/dtype"
)

// A packed is the body of a block, and what some of that block must decode to.
type packed struct {
	device.Block // Its places are left unset.
	body, want   []byte
}

// pack returns a block of the given number of elements, in one of a few manners that
// give its table of exponents different forms.
func (r *rig) pack(manner, elements int) packed {
	t := []dtype.Type{dtype.BF16, dtype.F32, dtype.F16, dtype.BF16, dtype.F32}[manner]
	block := encode(each(elements, func(i int) float64 {
		switch manner {
		case 3: // few symbols, and low ones, have their weights listed plainly
			return math.Ldexp(1+r.Float64(), r.IntN(3)-126)
		case 4: // codes of every length
			return math.Ldexp(1+r.Float64(), -bits.TrailingZeros(uint(i+1)))
		}
		return 0.02 * r.NormFloat64()
	}), t)
	body := make([]byte, len(block))
	body = body[:codec.Encode(body, block, t.Size())]
	if len(body) == len(block) {
		fail("%d elements of manner %d do not compress, so they would check nothing", elements, manner)
	}
	return packed{device.Block{Size: int64(len(block)), Width: int64(t.Size())}, body, block}
}

const manners = 5

func (p packed) cut(from, to int) packed {
	p.From = int64(from)
	p.want = p.want[from:to]
	return p
}

func unpack(r *rig) {
	raw := r.bytes(1003)
	plain := packed{device.Block{Size: int64(len(raw))}, raw, raw}
	blocks := []packed{plain, plain.cut(64, len(raw)), r.pack(0, codec.MaxBlock/2)}
	for manner := range manners {
		// The streams part within a group, and a few elements are left over.
		p := r.pack(manner, 4104+manner)
		group := codec.Group * int(p.Width)
		end := len(p.want)
		blocks = append(blocks, p, p.cut(3*group, 200*group), p.cut(300*group, end), p.cut(end/group*group, end))
	}
	r.unpack(blocks)
}

// unpackMalformed damages tables and streams, and expects what package codec makes of them.
func unpackMalformed(r *rig, count int) {
	sound := each(manners, func(manner int) packed { return r.pack(manner, 1024) })
	r.unpack(each(count, func(i int) packed {
		p := sound[i%manners]
		table := len(p.want) - len(p.want)/int(p.Width)
		p.body = bytes.Clone(p.body)
		switch r.IntN(8) {
		case 0:
			p.body = p.body[:table-1+r.IntN(40)]
		case 1:
			p.body = p.body[:len(p.body)-1]
		case 2:
			p.body[table+r.IntN(len(p.body)-table)] ^= 1 << r.IntN(8)
		case 3:
			p.body[table+r.IntN(30)] = byte(r.Uint32())
		default:
			p.body[table+r.IntN(30)] ^= 1 << r.IntN(8)
		}
		p.want = make([]byte, p.Size)
		if codec.Decode(p.want, p.body, int(p.Size), 0, int(p.Width)) != nil {
			p.want = poison(int(p.Size))
		}
		return p
	}))
}

func (r *rig) unpack(list []packed) {
	var stored, want []byte
	blocks := each(len(list), func(i int) device.Block {
		p := list[i]
		want = append(want, make([]byte, 16-len(want)%16)...) // This gap must stay as it is.
		p.Body = int64(len(stored))
		p.Length = int64(len(p.body))
		p.To = int64(len(want))
		p.Count = int64(len(p.want))
		stored = append(stored, p.body...)
		want = append(want, p.want...)
		return p.Block
	})
	tensor := func(data []byte) device.Tensor { return device.Tensor{Buffer: r.upload(data)} }
	out := tensor(make([]byte, len(want)))
	r.launch(device.Op{
		Kind: device.Unpack,
		Rows: len(blocks),
		Out:  out,
		A:    tensor(stored),
		B:    tensor(device.Bytes(blocks)),
	})
	got := r.download(out.Buffer)
	checked := int64(0)
	for i, b := range blocks {
		for ; checked < b.To+b.Count; checked++ {
			if got[checked] != want[checked] {
				fail("block %d (%+v), byte %d: got %#x, want %#x", i, b, checked-b.To, got[checked], want[checked])
			}
		}
	}
}
