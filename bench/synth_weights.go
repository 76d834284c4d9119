package bench

import (
	"encoding/binary"
	"math"
)

// deviation is that of the weights with which transformers starts a model.
const deviation = 0.02

// A normal draws bf16 weights. It looks each up among evenly spaced quantiles,
// because computing one takes longer than writing it to disk.
type normal struct {
	state     uint64
	quantiles [1 << 13]uint16 // These are few enough to stay in the L1 cache.
}

func newNormal() *normal {
	n := new(normal)
	for i := range n.quantiles {
		p := (float64(i) + 0.5) / float64(len(n.quantiles))
		n.quantiles[i] = bf16(deviation * math.Sqrt2 * math.Erfinv(2*p-1))
	}
	return n
}

// bf16 rounds x to the upper half of a float32.
func bf16(x float64) uint16 { return uint16((math.Float32bits(float32(x)) + 1<<15) >> 16) }

// fill writes weights to dst, whose length is a multiple of 8. The generator is
// SplitMix64, written out because a call for each word would take most of the time.
func (n *normal) fill(dst []byte) {
	at := func(r uint64) uint64 { return uint64(n.quantiles[r%uint64(len(n.quantiles))]) }
	state := n.state
	for ; len(dst) >= 8; dst = dst[8:] {
		state += 0x9e3779b97f4a7c15
		r := (state ^ state>>30) * 0xbf58476d1ce4e5b9
		r = (r ^ r>>27) * 0x94d049bb133111eb
		r ^= r >> 31
		binary.LittleEndian.PutUint64(dst, at(r)|at(r>>16)<<16|at(r>>32)<<32|at(r>>48)<<48)
	}
	n.state = state
}

func fillOnes(dst []byte) {
	for ; len(dst) >= 2; dst = dst[2:] {
		binary.LittleEndian.PutUint16(dst, bf16(1))
	}
}
