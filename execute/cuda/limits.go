//go:build cuda && cgo

package cuda

import (
	"errors"
	"math"
	"math/rand/v2"
	"time"

	"gorgonia.org/cu"

	"github.com/sluice/sluice/execute/cuda/internal/kernel"
	"github.com/sluice/sluice/internal/device"
)

// A square product of limitSide runs at a large card's full rate, and one of its matrices overflows the caches.
const limitSide = 8192

// Limits lets cuBLASLt multiply as it likes, so the rates owe nothing to Sluice's choices.
func (c *card) Limits(d time.Duration) (limits device.Limits, err error) {
	spare, err := c.Spare()
	if err != nil {
		return limits, err
	}
	side := limitSide
	for side > 256 && int64(12*side*side+c.libraryBytes) > spare/2 {
		side /= 2
	}
	matrix := 4 * side * side
	b, err := c.Alloc(c.libraryBytes + 3*matrix)
	if err != nil {
		return limits, err
	}
	defer func() { err = errors.Join(err, b.Free()) }()
	opened, err := c.NewStream(device.Bounds{})
	if err != nil {
		return limits, err
	}
	s := opened.(*stream)
	defer s.Close()
	// Zeros take less power, and so would run at a higher clock.
	for values, at := noise(min(matrix, 4<<20)), 0; at < 2*matrix; at += len(values) {
		s.Upload(b.Slice(c.libraryBytes+at, len(values)), values)
	}
	first := address(b) + uint64(c.libraryBytes)
	p := kernel.Product{A: first, Weights: first + uint64(matrix), Out: first + uint64(2*matrix)}
	limits.Arithmetic = map[string]float64{}
	for _, p.Type = range []device.Operand{device.BFloat16, device.Float16, device.Float32} {
		limits.Arithmetic[p.Type.String()] = s.bestRate(d/4, side, func(n int) (int, error) {
			p.M, p.N, p.K, p.OutStride, p.AStride, p.WeightStride = n, n, n, n, n, n
			return 2 * n * n * n, (*algorithm)(nil).multiply(s.handle, &p, address(b), c.libraryBytes)
		})
	}
	limits.Memory = s.bestRate(d/4, side, func(n int) (int, error) {
		// A copy moves each byte twice.
		return 8 * n * n, cu.MemcpyDtoDAsync(cu.DevicePtr(p.Out), cu.DevicePtr(p.A), int64(4*n*n), s.handle)
	})
	return limits, s.failed()
}

// noise is normal bf16 values. Each also makes a float16, and any two a float32.
func noise(bytes int) []byte {
	values := make([]uint16, bytes/2)
	r := rand.New(rand.NewPCG(0, 0))
	for i := range values {
		values[i] = uint16(math.Float32bits(float32(r.NormFloat64())) >> 16)
	}
	return device.Bytes(values)
}

// bestRate doubles the size of some work up to the most, and then its repeats, until it
// takes a while. It returns the highest rate at that size, since smaller ones fit in a cache.
func (s *stream) bestRate(d time.Duration, most int, queue func(size int) (work int, err error)) (best float64) {
	const rounds = 5
	size, repeats := 64, 1
	round := func() (rate float64, took time.Duration) {
		start, total := time.Now(), 0
		s.queue("measure", func() error {
			for range repeats {
				work, err := queue(size)
				total += work
				if err != nil {
					return err
				}
			}
			return s.handle.Synchronize()
		})
		took = time.Since(start)
		return float64(total) / took.Seconds(), took
	}
	for s.failed() == nil {
		if repeats == 1 {
			round() // a first launch loads its kernel
		}
		if _, took := round(); took > d/(4*rounds) {
			break
		} else if size < most {
			size *= 2
		} else {
			repeats *= 2
		}
	}
	for range rounds {
		rate, _ := round()
		best = max(best, rate)
	}
	return best
}
