package bench

import (
	"encoding/binary"
	"math"
)

// A distribution is a normal one about 0, rounded to bf16 or to FP8.
type distribution struct {
	deviation float64
	fp8       bool
}

// fp8Codes reaches nearly to FP8's largest value, 448, as the codes of a block with its own scale do.
// Its quantiles are all far enough from 0 to be normal numbers.
var fp8Codes = distribution{deviation: 112, fp8: true}

// A quantiles table has evenly spaced quantiles of a distribution: one bf16 value in an entry, or two of FP8.
// They are few enough to stay in the L1 cache.
type quantiles [1 << 13]uint16

func (d distribution) quantiles() *quantiles {
	table := new(quantiles)
	at := func(i int) float64 {
		p := (float64(i%len(table)) + 0.5) / float64(len(table))
		return d.deviation * math.Sqrt2 * math.Erfinv(2*p-1)
	}
	for i := range table {
		table[i] = bf16(at(i))
		if d.fp8 {
			const stride = 5063 // At the golden ratio of the table, it makes the two values uncorrelated.
			table[i] = e4m3(at(i)) | e4m3(at(i*stride))<<8
		}
	}
	return table
}

// bf16 rounds x to the upper half of a float32.
func bf16(x float64) uint16 { return uint16((math.Float32bits(float32(x)) + 1<<15) >> 16) }

// e4m3 rounds x, which is in the range of that type's normal numbers, to FP8.
func e4m3(x float64) uint16 {
	const droppedBits, biasDifference = 20, 127 - 7
	magnitude := (math.Float32bits(float32(math.Abs(x)))+1<<(droppedBits-1))>>droppedBits - biasDifference<<3
	if x < 0 {
		magnitude |= 0x80
	}
	return uint16(magnitude)
}

// A generator makes weights. It looks each up among its distribution's quantiles,
// because computing one takes longer than writing it to disk.
type generator struct {
	state  uint64
	tables map[distribution]*quantiles
}

// splitMixStep is what the state gains for every 8 bytes of random values.
const splitMixStep = 0x9e3779b97f4a7c15

// newGenerator starts where one would be that had made the earlier tensors.
func newGenerator(earlier ...tensor) *generator {
	g := &generator{tables: map[distribution]*quantiles{}}
	for _, t := range earlier {
		if t.deviation != 0 {
			g.state += uint64(t.bytes()/8) * splitMixStep
		}
	}
	return g
}

// fill writes the next of a tensor's values to dst. If they are random, its length is a multiple of 8.
func (g *generator) fill(dst []byte, t tensor) {
	if t.deviation == 0 {
		for ; len(dst) >= 2; dst = dst[2:] {
			binary.LittleEndian.PutUint16(dst, bf16(t.constant))
		}
		return
	}
	table := g.tables[t.distribution]
	if table == nil {
		table = t.quantiles()
		g.tables[t.distribution] = table
	}

	// This is SplitMix64, written out because a call for each word would take most of the time.
	at := func(r uint64) uint64 { return uint64(table[r%uint64(len(table))]) }
	state := g.state
	for ; len(dst) >= 8; dst = dst[8:] {
		state += splitMixStep
		r := (state ^ state>>30) * 0xbf58476d1ce4e5b9
		r = (r ^ r>>27) * 0x94d049bb133111eb
		r ^= r >> 31
		binary.LittleEndian.PutUint64(dst, at(r)|at(r>>16)<<16|at(r>>32)<<32|at(r>>48)<<48)
	}
	g.state = state
}
