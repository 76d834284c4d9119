package kernel

import "github.com/klauspost/cpuid/v2"

// Every arm64 processor that Go runs on has NEON, with fused multiplies and F16 conversions.
func vectorSets() []*Set { return []*Set{neon} }

var neon = &Set{
	Name: "neon",
	tiles: []tile{
		{6, 1, tile6NEON}, {5, 1, tile5NEON}, {4, 1, tile4NEON},
		{3, 2, tile3NEON}, {2, 2, tile2NEON}, {1, 2, tile1NEON},
	},
	pack: [types]packFunc{
		F32: packF32NEON, F16: packF16NEON, BF16: packBF16NEON,
		Q80: packQ80NEON, Q40: packQ40NEON, Q50: packQ50NEON,
		Q4K: packQ4KNEON, Q5K: packQ5KNEON, Q6K: packQ6KNEON,
		Q41: packQ41NEON, Q51: packQ51NEON, Q2K: packQ2KNEON, Q3K: packQ3KNEON,
		IQ4NL: packIQ4NLNEON, IQ4XS: packIQ4XSNEON,
		IQ3S: packIQ3SNEON, MXFP4: packMXFP4NEON,
		FP8: packFP8NEON, FP4: packFP4NEON, Int4: packInt4NEON,
	},
	int8:     int8NEON(cpuid.CPU.Supports(cpuid.ASIMDDP)),
	widenF16: widenF16NEON, widenBF16: widenBF16NEON, widenFP8: widenFP8NEON, narrowF16: narrowF16NEON,
	add: addNEON, mul: mulNEON, scale: scaleNEON, shift: shiftNEON, rotate: rotateNEON,
	silu: siluNEON, gelu: geluNEON, gates: gateKernels{decayNEON, sigmoidNEON, clampNEON},
	sum: sumNEON, sumSquares: sumSquaresNEON, max: maxNEON, expSum: expSumNEON,
}

// int8NEON has vector tiles only with the dot-product extension. Go fuses the
// plain tile's last multiply and add on arm64, so the bits are the same without it.
func int8NEON(dotProduct bool) *int8Kernels {
	tiles := plain.int8.tiles
	if dotProduct {
		tiles = []tile{
			{5, 1, tile5Int8NEON}, {4, 1, tile4Int8NEON},
			{3, 1, tile3Int8NEON}, {2, 1, tile2Int8NEON}, {1, 1, tile1Int8NEON},
		}
	}
	return &int8Kernels{tiles: tiles, row: quantizeRowNEON, panel: quantizePanelNEON, pack: [types]packFunc{
		Q80: packQ80Int8NEON, Q40: packQ40Int8NEON, Q50: packQ50Int8NEON,
		Q4K: packQ4KInt8NEON, Q5K: packQ5KInt8NEON, Q6K: packQ6KInt8NEON,
		Q41: packQ41Int8NEON, Q51: packQ51Int8NEON, Q2K: packQ2KInt8NEON, Q3K: packQ3KInt8NEON,
		IQ4NL: packIQ4NLInt8NEON, IQ4XS: packIQ4XSInt8NEON,
		IQ3S: packIQ3SInt8NEON, MXFP4: packMXFP4Int8NEON,
	}}
}
