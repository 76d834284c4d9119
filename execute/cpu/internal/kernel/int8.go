package kernel

import (
	"math"
	"unsafe"

	"github.com/sluice/sluice/internal/device"
)

// Both sides of an int8 product are cut along k into blocks, each with the scale
// that makes its largest magnitude 127. In a packed panel a block is blockWords
// rows, in which a word holds four weights of one output plus 128, as VNNI wants
// them; then comes a row of scales.
const (
	blockValues = device.Int8Block
	blockWords  = blockValues / 4
)

type rowBlock struct {
	values [blockValues]int8
	scale  float32
	offset int32
}

type panelBlock struct {
	values [blockWords][Panel][4]uint8
	scales [Panel]float32
}

// quantize calls put with every gap-th value of src, scaled and rounded, and returns the scale.
func quantize(src []float32, gap int, put func(i, value int)) float32 {
	// As integers, so that a NaN wins and spoils the scale. The floor keeps the inverse finite.
	bits := math.Float32bits(1e-30)
	for i := 0; i < len(src); i += gap {
		bits = max(bits, math.Float32bits(src[i])&math.MaxInt32)
	}
	largest := math.Float32frombits(bits)
	by := float64(127 / largest)
	for i := 0; i*gap < len(src); i++ {
		put(i, int(math.RoundToEven(float64(src[i*gap])*by)))
	}
	return largest * (1.0 / 127)
}

// quantizeBlock fills a block from up to a block's values, and then with zeros.
func quantizeBlock(dst *rowBlock, src []float32) {
	*dst = rowBlock{}
	dst.scale = quantize(src, 1, func(i, value int) {
		dst.values[i] = int8(value)
		dst.offset -= 128 * int32(value)
	})
}

func quantizeRowGo(dst, src *float32, blocks int) {
	to := unsafe.Slice((*rowBlock)(unsafe.Pointer(dst)), blocks)
	from := unsafe.Slice(src, blocks*blockValues)
	for b := range to {
		quantizeBlock(&to[b], from[b*blockValues:][:blockValues])
	}
}

func quantizePanelGo(dst, src *float32, blocks int) {
	to := unsafe.Slice((*panelBlock)(unsafe.Pointer(dst)), blocks)
	from := unsafe.Slice(src, blocks*blockValues*Panel)
	for b := range to {
		for j := range Panel {
			column := from[b*blockValues*Panel:][j : blockValues*Panel]
			to[b].scales[j] = quantize(column, Panel, func(i, value int) {
				to[b].values[i/4][j][i%4] = uint8(value + 128)
			})
		}
	}
}

func tileInt8Go(
	a *float32, _ int, b *float32, _, panelStride int, c *float32, _, blocks, panels int,
	add bool, _ uintptr, _ int,
) {
	row := unsafe.Slice((*rowBlock)(unsafe.Pointer(a)), blocks)
	out := unsafe.Slice(c, panels*Panel)
	if !add {
		clear(out)
	}
	for p := range panels {
		panel := unsafe.Slice((*panelBlock)(unsafe.Add(unsafe.Pointer(b), p*panelStride)), blocks)
		for k := range row {
			x, w := &row[k], &panel[k]
			for j := range Panel {
				sum := x.offset
				for i := range blockWords {
					v, u := x.values[4*i:][:4], &w.values[i][j]
					sum += int32(v[0])*int32(u[0]) + int32(v[1])*int32(u[1]) +
						int32(v[2])*int32(u[2]) + int32(v[3])*int32(u[3])
				}
				out[p*Panel+j] += float32(sum) * w.scales[j] * x.scale
			}
		}
	}
}
