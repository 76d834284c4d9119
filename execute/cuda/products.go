//go:build cuda && cgo

package cuda

import (
	"cmp"
	"fmt"
	"os"
	"regexp"
	"slices"
	"sync"

	"gorgonia.org/cu"

	"github.com/sluice/sluice/execute/cuda/internal/kernel"
	"github.com/sluice/sluice/internal/device"
)

// overrideVariable replaces the choice of algorithms. It may hold one of the words below, or an algorithm.
const overrideVariable = "SLUICE_CUDA_PRODUCTS"

const (
	byShape    = "auto"   // Each shape gets the fastest algorithm that has the pinned one's bits.
	pinnedOnly = "pinned" // Every shape gets the pinned one.
	ownKernel  = "own"    // Every shape gets Sluice's own kernel.
)

var overrides = regexp.MustCompile(`^(auto|pinned|own|\d+\.\d+)$`)

// products is what a card knows of how to multiply.
type products struct {
	libraryBytes int // cuBLASLt has this much of the start of a product's workspace.
	override     string

	mu     sync.Mutex
	depths map[depth]*choices
}

// A depth is all that a product's order of summation may depend on: buckets change
// its rows, and cuts its columns.
type depth struct {
	operand device.Operand
	k       int
}

func (d depth) String() string { return fmt.Sprint(d.operand, "x", d.k) }

// A shape is the rows and the columns of a product.
type shape struct{ m, n int }

// choices is the algorithms of one depth.
type choices struct {
	pinned  *algorithm // This sets the bits. If it is nil, Sluice's own kernel does.
	bits    []byte     // The pinned algorithm gave these for the depth's sample.
	agrees  map[algorithm]bool
	byShape map[shape]*algorithm
}

// startProducts comes after cuBLASLt has been started. It returns the products' part of the card's numerics.
func (c *card) startProducts(major, library int) (numerics string, err error) {
	// cuBLAS's manual recommends these. Given less, it may pass over its fastest kernels without a word.
	c.libraryBytes = kernel.MaxLibraryWorkspace
	if major < 9 {
		c.libraryBytes = 4 << 20
	}
	c.depths = map[depth]*choices{}
	c.override = cmp.Or(os.Getenv(overrideVariable), byShape)
	if !overrides.MatchString(c.override) {
		return "", fmt.Errorf("%s is %q: it must be auto, pinned, own, or an algorithm as a report lists it, "+
			"such as 66.24", overrideVariable, c.override)
	}
	numerics = fmt.Sprint("cublasLt", library)
	if c.override != byShape && c.override != pinnedOnly {
		numerics += ":" + c.override
	}
	return numerics, nil
}

// A libraryPart is the detail of a plan: cuBLASLt has so many bytes at the start of the workspace.
type libraryPart int

func (c *card) Plan(key device.Key) device.Plan {
	if !kernel.HasProducts(key) {
		return device.Plan{Workspace: kernel.Workspace(key)}
	}
	return device.Plan{Workspace: c.libraryBytes + kernel.Workspace(key), Detail: libraryPart(c.libraryBytes)}
}

// Fallback names the products of a depth if they cannot go to cuBLASLt, and so have other bits.
func (c *card) Fallback(operand device.Operand, k int) (name string, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	d := depth{operand, k}
	chosen, err := c.choicesFor(d)
	if err != nil || chosen.pinned != nil || c.override == ownKernel {
		return "", err
	}
	return ownKernel + ":" + d.String(), nil
}

// multiply needs the context to be current.
func (c *card) multiply(on cu.Stream, p *kernel.Product, workspace uint64) error {
	a, err := c.algorithmFor(p)
	switch {
	case err != nil:
		return err
	case a == nil:
		own := kernel.Own(*p)
		return c.kernels.launch(on, &own)
	}
	return a.multiply(on, p, workspace, c.libraryBytes)
}

// algorithmFor gives nil for a product that Sluice's own kernel must do.
func (c *card) algorithmFor(p *kernel.Product) (*algorithm, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	chosen, err := c.choicesFor(depth{p.Type, p.K})
	if err != nil {
		return nil, err
	}
	a, known := chosen.byShape[shape{p.M, p.N}]
	if known {
		return a, nil
	}
	a = chosen.pinned
	if a != nil && c.override == byShape {
		a, err = c.fastestLike(chosen, p)
		if err != nil {
			return nil, err
		}
	}
	chosen.byShape[shape{p.M, p.N}] = a
	return a, nil
}

func (c *card) choicesFor(d depth) (*choices, error) {
	if chosen := c.depths[d]; chosen != nil {
		return chosen, nil
	}
	chosen := &choices{agrees: map[algorithm]bool{}, byShape: map[shape]*algorithm{}}
	if c.override != ownKernel {
		if err := c.do(func() error { return c.pinAlgorithm(chosen, d) }); err != nil {
			return nil, fmt.Errorf("choose an algorithm for products of %s: %w", d, err)
		}
	}
	c.depths[d] = chosen
	return chosen, nil
}

// Algorithms says what the process's products have run on, with a line for each depth and algorithm.
func (c *card) Algorithms() (lines []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for d, chosen := range c.depths {
		used := map[string][]shape{}
		for s, a := range chosen.byShape {
			name := ownKernel
			if a != nil {
				name = fmt.Sprintf("%s, with the bits of %s", a, chosen.pinned)
			}
			used[name] = append(used[name], s)
		}
		for name, shapes := range used {
			rows := span(shapes, func(s shape) int { return s.m })
			columns := span(shapes, func(s shape) int { return s.n })
			lines = append(lines, fmt.Sprintf("%s: %s, for %s rows by %s columns", d, name, rows, columns))
		}
	}
	slices.Sort(lines)
	return lines
}

// span spells the range of one side of some shapes.
func span(shapes []shape, side func(shape) int) string {
	least, most := side(shapes[0]), side(shapes[0])
	for _, s := range shapes {
		least, most = min(least, side(s)), max(most, side(s))
	}
	if least == most {
		return fmt.Sprint(least)
	}
	return fmt.Sprint(least, " to ", most)
}
