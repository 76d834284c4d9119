//go:build cuda && cgo

package cuda

// This file chooses among cuBLASLt's algorithms. Everything here needs the context to be current.

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/sluice/sluice/execute/cuda/internal/kernel"
	"github.com/sluice/sluice/internal/device"
)

const (
	// A typical product is a full wave, through weights that are about square.
	typicalRows, typicalColumns = 2048, 4096
	// A sample has this many rows and columns. Two orders of summation would differ in most of its results.
	sampleSide = 32
)

// product has no addresses, and rows without gaps.
func (d depth) product(rows, columns int) *kernel.Product {
	stride := device.Pad(d.k)
	return &kernel.Product{
		M: rows, N: columns, K: d.k, OutStride: columns, AStride: stride, WeightStride: stride, Type: d.operand,
	}
}

// pinAlgorithm takes the fastest algorithm for a typical product that also takes the smallest, and does
// run. If there is none, it leaves the depth to Sluice's own kernel.
func (c *card) pinAlgorithm(chosen *choices, d depth) error {
	offered, err := offers(d.product(typicalRows, min(device.Pad(d.k), typicalColumns)), c.libraryBytes)
	if err != nil {
		return err
	}
	named := c.override != byShape && c.override != pinnedOnly
	for _, a := range offered {
		if named && a.String() != c.override || !a.takes(d.product(1, device.Lanes), c.libraryBytes) {
			continue
		}
		chosen.bits, err = c.sample(a, d)
		if err != nil {
			return err
		}
		if chosen.bits != nil {
			chosen.pinned = a
			chosen.agrees[*a] = true
			return nil
		}
	}
	if named {
		return fmt.Errorf("%s is %s, which cannot run them: cuBLASLt offers %v", overrideVariable, c.override, offered)
	}
	return nil
}

// fastestLike finds the fastest algorithm for p that gives the pinned one's bits for a sample.
func (c *card) fastestLike(chosen *choices, p *kernel.Product) (*algorithm, error) {
	offered, err := offers(p, c.libraryBytes)
	if err != nil {
		return nil, err
	}
	for _, a := range offered {
		// One sample says less of an algorithm of another kind, which may divide its work by the shape.
		if a.id != chosen.pinned.id || !a.takes(p, c.libraryBytes) {
			continue
		}
		if _, tried := chosen.agrees[*a]; !tried {
			bits, err := c.sample(a, depth{p.Type, p.K})
			if err != nil {
				return nil, err
			}
			chosen.agrees[*a] = bytes.Equal(bits, chosen.bits)
		}
		if chosen.agrees[*a] {
			return a, nil
		}
	}
	return chosen.pinned, nil
}

// sample multiplies fixed random values with an algorithm. It gives no bits if cuBLASLt refuses to.
func (c *card) sample(a *algorithm, d depth) (bits []byte, err error) {
	p := d.product(sampleSide, sampleSide)
	matrix := 4 * sampleSide * p.AStride / d.operand.PerWord()
	bits = make([]byte, 4*sampleSide*sampleSide)
	b, err := c.Alloc(c.libraryBytes + 2*matrix + len(bits))
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, b.Free()) }()
	inputs, out := b.Slice(c.libraryBytes, 2*matrix), b.Slice(c.libraryBytes+2*matrix, len(bits))
	p.A, p.Weights, p.Out = address(inputs), address(inputs)+uint64(matrix), address(out)

	// Both copies wait, since their bytes are not pinned.
	chores := stream{card: c, handle: c.chores}
	values := sampleValues()
	chores.Upload(inputs, slices.Repeat(values, inputs.Size/len(values)+1)[:inputs.Size])
	refused := a.multiply(c.chores, p, address(b), c.libraryBytes) != nil
	chores.Download(bits, out)
	if err := chores.failed(); err != nil || refused {
		return nil, err
	}
	return bits, nil
}

// sampleValues are finite in every operand's type. Their number is four times a prime, so rows do not repeat.
var sampleValues = sync.OnceValue(func() []byte { return noise(8 * 4099) })
