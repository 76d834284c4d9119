package kernel

import (
	"slices"

	"github.com/klauspost/cpuid/v2"

	"github.com/sluice/sluice/internal/device"
)

func vectorSets() []*Set {
	cpu := &cpuid.CPU
	if !cpu.Supports(cpuid.AVX2, cpuid.FMA3, cpuid.F16C) {
		return nil
	}
	if !cpu.Supports(cpuid.AVX512F, cpuid.AVX512DQ, cpuid.AVX512BW) {
		return []*Set{avx2}
	}
	// Sums of int8 are exact, so VNNI changes no bit and needs no set of its own.
	wide := *avx512
	if cpu.Supports(cpuid.AVX512VNNI) {
		wide.int8, wide.peaks[device.Int8] = vnni, peakInt8AVX512
	}
	sets := []*Set{&wide, avx2}
	if !cpu.Supports(cpuid.AVX512BF16) {
		return sets
	}
	pairs := wide
	pairs.Name = "avx512bf16"
	pairs.bf16 = bf16AVX512
	pairs.paged[BF16] = pagedBF16AVX512
	pairs.peaks[device.BFloat16] = peakBF16AVX512
	// AMD's cores issue VDPBF16PS as often as a float32 multiply-add, which doubles
	// the speed. On Intel's it has not been measured, and might round for no gain.
	if cpu.VendorID == cpuid.AMD {
		return slices.Insert(sets, 0, &pairs)
	}
	return slices.Insert(sets, 1, &pairs)
}

var bf16AVX512 = &bf16Kernels{
	[]tile{
		{12, 2, tile12BF16AVX512}, {8, 2, tile8BF16AVX512}, {6, 2, tile6BF16AVX512}, {4, 2, tile4BF16AVX512},
		{3, 2, tile3BF16AVX512}, {2, 2, tile2BF16AVX512}, {1, 2, tile1BF16AVX512},
	},
	[types]packFunc{
		BF16: packPairsAVX512,
		Q80:  packQ80BF16AVX512, Q40: packQ40BF16AVX512, Q50: packQ50BF16AVX512,
		Q4K: packQ4KBF16AVX512, Q5K: packQ5KBF16AVX512, Q6K: packQ6KBF16AVX512,
		Q41: packQ41BF16AVX512, Q51: packQ51BF16AVX512, Q2K: packQ2KBF16AVX512, Q3K: packQ3KBF16AVX512,
		IQ4NL: packIQ4NLBF16AVX512, IQ4XS: packIQ4XSBF16AVX512,
		IQ3S: packIQ3SBF16AVX512, MXFP4: packMXFP4BF16AVX512,
		FP8: packFP8BF16AVX512, FP4: packFP4BF16AVX512, Int4: packInt4BF16AVX512,
	},
	directPairsAVX512, roundBF16AVX512,
}

var pagedBF16AVX512 = []pagedTile{
	{12, keys12BF16AVX512, values12BF16AVX512}, {8, keys8BF16AVX512, values8BF16AVX512},
	{6, keys6BF16AVX512, values6BF16AVX512}, {4, keys4BF16AVX512, values4BF16AVX512},
	{3, keys3BF16AVX512, values3BF16AVX512}, {2, keys2BF16AVX512, values2BF16AVX512},
	{1, keys1BF16AVX512, values1BF16AVX512},
}

var vnni = &int8Kernels{
	[]tile{
		{6, 2, tile6Int8AVX512}, {5, 2, tile5Int8AVX512}, {4, 2, tile4Int8AVX512},
		{3, 2, tile3Int8AVX512}, {2, 2, tile2Int8AVX512}, {1, 2, tile1Int8AVX512},
	},
	quantizeRowAVX2, quantizePanelAVX512,
	[types]packFunc{
		Q80: packQ80Int8AVX512, Q40: packQ40Int8AVX512, Q50: packQ50Int8AVX512,
		Q4K: packQ4KInt8AVX512, Q5K: packQ5KInt8AVX512, Q6K: packQ6KInt8AVX512,
		Q41: packQ41Int8AVX512, Q51: packQ51Int8AVX512, Q2K: packQ2KInt8AVX512, Q3K: packQ3KInt8AVX512,
		IQ4NL: packIQ4NLInt8AVX512, IQ4XS: packIQ4XSInt8AVX512,
		IQ3S: packIQ3SInt8AVX512, MXFP4: packMXFP4Int8AVX512,
	},
}

var avx2 = &Set{
	Name: "avx2",
	tiles: []tile{
		{6, 1, tile6AVX2}, {5, 1, tile5AVX2}, {4, 1, tile4AVX2},
		{3, 2, tile3AVX2}, {2, 2, tile2AVX2}, {1, 2, tile1AVX2},
	},
	pack: [types]packFunc{
		F32: packF32AVX2, F16: packF16AVX2, BF16: packBF16AVX2,
		Q80: packQ80AVX2, Q40: packQ40AVX2, Q50: packQ50AVX2,
		Q4K: packQ4KAVX2, Q5K: packQ5KAVX2, Q6K: packQ6KAVX2,
		Q41: packQ41AVX2, Q51: packQ51AVX2, Q2K: packQ2KAVX2, Q3K: packQ3KAVX2,
		IQ4NL: packIQ4NLAVX2, IQ4XS: packIQ4XSAVX2,
		IQ3S: packIQ3SAVX2, MXFP4: packMXFP4AVX2,
		FP8: packFP8AVX2, FP4: packFP4AVX2, Int4: packInt4AVX2,
	},
	direct: [types]directFunc{F32: directF32AVX2, F16: directF16AVX2, BF16: directBF16AVX2},
	paged: [BF16 + 1][]pagedTile{
		F32: {
			{6, keys6AVX2, values6AVX2}, {5, keys5AVX2, values5AVX2},
			{4, keys4AVX2, values4AVX2}, {3, keys3AVX2, values3AVX2},
			{2, keys2AVX2, values2AVX2}, {1, keys1AVX2, values1AVX2},
		},
		F16: {
			{6, keys6F16AVX2, values6F16AVX2}, {5, keys5F16AVX2, values5F16AVX2},
			{4, keys4F16AVX2, values4F16AVX2}, {3, keys3F16AVX2, values3F16AVX2},
			{2, keys2F16AVX2, values2F16AVX2}, {1, keys1F16AVX2, values1F16AVX2},
		},
	},
	pairs: &pairKernels{
		[]tile{
			{6, 1, tile6PairsAVX2}, {5, 1, tile5PairsAVX2}, {4, 1, tile4PairsAVX2},
			{3, 2, tile3PairsAVX2}, {2, 2, tile2PairsAVX2}, {1, 2, tile1PairsAVX2},
		},
		packPairsAVX2,
	},
	int8: &int8Kernels{
		[]tile{
			{6, 1, tile6Int8AVX2}, {5, 1, tile5Int8AVX2}, {4, 1, tile4Int8AVX2},
			{3, 1, tile3Int8AVX2}, {2, 1, tile2Int8AVX2}, {1, 1, tile1Int8AVX2},
		},
		quantizeRowAVX2, quantizePanelAVX2,
		[types]packFunc{
			Q80: packQ80Int8AVX2, Q40: packQ40Int8AVX2, Q50: packQ50Int8AVX2,
			Q4K: packQ4KInt8AVX2, Q5K: packQ5KInt8AVX2, Q6K: packQ6KInt8AVX2,
			Q41: packQ41Int8AVX2, Q51: packQ51Int8AVX2, Q2K: packQ2KInt8AVX2, Q3K: packQ3KInt8AVX2,
			IQ4NL: packIQ4NLInt8AVX2, IQ4XS: packIQ4XSInt8AVX2,
			IQ3S: packIQ3SInt8AVX2, MXFP4: packMXFP4Int8AVX2,
		},
	},
	peaks:    [device.Operands]func(int){device.Float32: peakAVX2, device.Int8: peakInt8AVX2},
	widenF16: widenF16AVX2, widenBF16: widenBF16AVX2, widenFP8: widenFP8AVX2, narrowF16: narrowF16AVX2,
	add: addAVX2, mul: mulAVX2, scale: scaleAVX2, shift: shiftAVX2, rotate: rotateAVX2,
	silu: siluAVX2, gelu: geluAVX2, gates: gateKernels{decayAVX2, sigmoidAVX2, clampAVX2},
	sum: sumAVX2, sumSquares: sumSquaresAVX2, max: maxAVX2, expSum: expSumAVX2,
}

var avx512 = &Set{
	Name: "avx512",
	tiles: []tile{
		{12, 2, tile12AVX512}, {8, 2, tile8AVX512}, {6, 2, tile6AVX512}, {4, 2, tile4AVX512},
		{3, 2, tile3AVX512}, {2, 2, tile2AVX512}, {1, 2, tile1AVX512},
	},
	pack: [types]packFunc{
		F32: packF32AVX512, F16: packF16AVX512, BF16: packBF16AVX512,
		Q80: packQ80AVX512, Q40: packQ40AVX512, Q50: packQ50AVX512,
		Q4K: packQ4KAVX512, Q5K: packQ5KAVX512, Q6K: packQ6KAVX512,
		Q41: packQ41AVX512, Q51: packQ51AVX512, Q2K: packQ2KAVX512, Q3K: packQ3KAVX512,
		IQ4NL: packIQ4NLAVX512, IQ4XS: packIQ4XSAVX512,
		IQ3S: packIQ3SAVX512, MXFP4: packMXFP4AVX512,
		FP8: packFP8AVX512, FP4: packFP4AVX512, Int4: packInt4AVX512,
	},
	direct: [types]directFunc{F32: directF32AVX512, F16: directF16AVX512, BF16: directBF16AVX512},
	paged: [BF16 + 1][]pagedTile{
		F32: {
			{12, keys12AVX512, values12AVX512}, {8, keys8AVX512, values8AVX512},
			{6, keys6AVX512, values6AVX512}, {4, keys4AVX512, values4AVX512},
			{3, keys3AVX512, values3AVX512}, {2, keys2AVX512, values2AVX512},
			{1, keys1AVX512, values1AVX512},
		},
		F16: {
			{12, keys12F16AVX512, values12F16AVX512}, {8, keys8F16AVX512, values8F16AVX512},
			{6, keys6F16AVX512, values6F16AVX512}, {4, keys4F16AVX512, values4F16AVX512},
			{3, keys3F16AVX512, values3F16AVX512}, {2, keys2F16AVX512, values2F16AVX512},
			{1, keys1F16AVX512, values1F16AVX512},
		},
	},
	int8:     avx2.int8,
	peaks:    [device.Operands]func(int){device.Float32: peakAVX512, device.Int8: peakInt8AVX2},
	widenF16: widenF16AVX512, widenBF16: widenBF16AVX512, widenFP8: widenFP8AVX512, narrowF16: narrowF16AVX512,
	add: addAVX512, mul: mulAVX512, scale: scaleAVX512, shift: shiftAVX512, rotate: rotateAVX512,
	silu: siluAVX512, gelu: geluAVX512, gates: gateKernels{decayAVX512, sigmoidAVX512, clampAVX512},
	sum: sumAVX512, sumSquares: sumSquaresAVX512, max: maxAVX512, expSum: expSumAVX512,
}
