//go:build cuda && cgo

package cuda

import (
	"fmt"
	"slices"
	"sync"

	"github.com/sluice/sluice/execute/cuda/internal/kernel"
	"github.com/sluice/sluice/internal/device"
)

// products is what a card knows of how to multiply.
type products struct {
	libraryBytes int      // cuBLASLt has this much of the start of a product's workspace.
	algorithms   sync.Map // This maps a depth to its *product.
}

// startProducts comes after cuBLASLt has been started. It returns the products' part of the card's numerics.
func (c *card) startProducts(major, library int) (numerics string, err error) {
	c.libraryBytes = libraryWorkspace(major)
	return fmt.Sprint("cublasLt", library), nil
}

// libraryWorkspace is the workspace that cuBLAS's manual recommends for a compute capability.
// Given less, it may pass over its fastest kernels without a word.
func libraryWorkspace(major int) int {
	if major < 9 {
		return 4 << 20
	}
	return kernel.MaxLibraryWorkspace
}

// A depth is all that a product's order of summation may depend on: buckets change
// its rows, and cuts its columns.
type depth struct {
	operand device.Operand
	k       int
}

// A product is the plan of all the products of one depth.
type product struct {
	depth
	algorithm *algorithm
	err       error // A launch reports this.
}

// Plan's detail is a []*product, with one for each depth among the operation's products.
func (c *card) Plan(key device.Key) device.Plan {
	var products []*product
	for _, k := range kernel.Products(key) {
		d := depth{k.InType, k.Depth}
		chosen, ok := c.algorithms.Load(d)
		if !ok {
			chosen, _ = c.algorithms.LoadOrStore(d, c.choose(d))
		}
		products = append(products, chosen.(*product))
	}
	if products == nil {
		return device.Plan{}
	}
	return device.Plan{Workspace: c.libraryBytes + kernel.Workspace(key), Detail: slices.Compact(products)}
}

// choose takes the algorithm for a typical product: a full wave, through weights that
// are about square. So a narrow model gets small tiles, and a wide one large.
func (c *card) choose(d depth) *product {
	const rows, mostColumns = 2048, 4096
	stride := device.Pad(d.k)
	columns := min(stride, mostColumns)
	typical := kernel.Product{
		M:            rows,
		N:            columns,
		K:            d.k,
		OutStride:    columns,
		AStride:      stride,
		WeightStride: stride,
		Type:         d.operand,
	}
	p := &product{depth: d, algorithm: new(algorithm)}
	if err := c.do(func() error { return p.algorithm.choose(&typical, c.libraryBytes) }); err != nil {
		p.err = fmt.Errorf("find an algorithm that sums %d products of %s in one sequence: %w", d.k, d.operand, err)
	}
	return p
}
