package kernel

import (
	"math/bits"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/dtype"
)

// This file launches the grouped product of src/product.cuh. These sizes are also there, and in its cores.
const (
	tileRows, tileColumns = 128, 128
	lineBytes             = 128 // A stage has this much of each row.
	productShared         = 3 * (tileRows + tileColumns) * lineBytes
	// HopperShared is the shared memory of every kernel in [HopperPTX].
	HopperShared = 4 * (tileRows + 2*tileColumns) * lineBytes
	runValues    = 32 // src/runs.cuh widens this many values at a time.
)

// These are the ways in which a product loads its weights, from the fastest on.
const (
	copied int32 = iota
	byRuns
	byQuads
)

// loadingOf is the fastest way in which a product in the operand o can load w.
func loadingOf(w *device.Matrix, o device.Operand) int32 {
	pitch := w.Size / w.N
	if w.Offset%16 != 0 {
		return byQuads
	}
	if w.Type == o.Stored() && pitch%16 == 0 {
		return copied
	}
	if o != device.BFloat16 || w.K%runValues != 0 || w.Size%4 != 0 {
		return byQuads
	}
	switch w.Type {
	case dtype.MXFP4, dtype.Q40, dtype.Q80, dtype.Q4K, dtype.Q5K, dtype.Q6K:
		return byRuns
	case dtype.FP8, dtype.FP4, dtype.Int4:
		if columns := w.Scales.Columns; columns >= w.K || columns >= runValues && bits.OnesCount(uint(columns)) == 1 {
			return byRuns
		}
	}
	return byQuads
}

var productKernels = map[device.Operand]string{
	device.Float32: "product_f32", device.BFloat16: "product_bf16", device.Float16: "product_f16",
}

// productStep launches a grouped product whose rows make at most so many tiles.
func productStep(a Args, o device.Operand, tiles int) Step {
	columns := int(a.out.width)
	if a.up.depth > 0 {
		columns *= 2
	}
	s := Step{Kernel: productKernels[o], Args: a, Persistent: true}
	s.launch(tiles*ceilDiv(columns, tileColumns), blockThreads, productShared)
	return s
}

// Own gives the launch that computes p with Sluice's own kernel, in place of cuBLASLt. It needs no workspace.
func Own(p Product) Step {
	stored, perWord := storedTypes[p.Type.Stored()], p.Type.PerWord()
	a := Args{
		out:      tensor{address: p.Out, width: int32(p.N), stride: int32(p.OutStride)},
		a:        tensor{address: p.A, width: int32(p.K), stride: int32(p.AStride / perWord), rounded: stored},
		weights:  matrix{address: p.Weights, stored: stored, depth: int32(p.K), step: 1},
		grouping: grouping{loading: copied, pitch: int32(4 * p.WeightStride / perWord)},
		rows:     int32(p.M),
	}
	return productStep(a, p.Type, ceilDiv(p.M, tileRows))
}
