package loader_test

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/sluice/sluice/loader"
	"github.com/sluice/sluice/loader/internal/direct"
)

// matrixFolder holds one tensor, "w", at an odd offset.
func matrixFolder(t testing.TB, kind loader.Type, rows, columns int) (string, []byte) {
	data := make([]byte, rows*columns*kind.Size())
	random := rand.New(rand.NewPCG(1, 2))
	for i := range data {
		data[i] = byte(random.Uint32())
		if (i+1)%kind.Size() == 0 {
			data[i] &= 0x83 // few exponents, so that a pack compresses them
		}
	}
	header := fmt.Sprintf(
		"%-101s",
		fmt.Sprintf(`{"w":{"dtype":%q,"shape":[%d,%d],"data_offsets":[0,%d]}}`, kind, rows, columns, len(data)),
	)
	file := string(binary.LittleEndian.AppendUint64(nil, uint64(len(header)))) + header + string(data)
	return folder(t, "", map[string]string{"config.json": "{}", "model.safetensors": file}), data
}

func TestTransposed(t *testing.T) {
	for _, m := range []struct {
		kind          loader.Type
		rows, columns int
	}{{loader.F32, 701, 803}, {loader.BF16, 37, 130}, {loader.F16, 1, 5}} {
		dir, data := matrixFolder(t, m.kind, m.rows, m.columns)
		var want []byte
		for i := range m.rows * m.columns {
			want = append(want, data[(i%m.rows*m.columns+i/m.rows)*m.kind.Size():][:m.kind.Size()]...)
		}
		for _, path := range []string{dir, packed(t, dir)} {
			c := open(t, path, loader.Options{})
			stored, _ := c.Tensor("w")
			view := c.Transposed(stored)
			row := int64(m.rows * m.kind.Size())
			if view.Name != "w" || !slices.Equal(view.Shape, []int{m.columns, m.rows}) {
				t.Fatalf("the view of %+v is %+v", stored, view)
			}
			for _, r := range [][2]int64{{0, view.Bytes}, {row, 3 * row}, {view.Bytes - row, row}} {
				if got, err := fetch(t, c, view, r[0], r[1]); err != nil || !bytes.Equal(got, want[r[0]:][:r[1]]) {
					t.Errorf("%s: %v of %v differs (error %v)", path, r, m, err)
				}
			}
			if got, err := fetch(t, c, c.Transposed(view), 0, view.Bytes); err != nil || !bytes.Equal(got, data) {
				t.Errorf("%s: %v differs when transposed twice (error %v)", path, m, err)
			}
			_, err := fetch(t, c, view, 1, row)
			wantError(t, err, `"w"`, "cannot read")

			e := c.Extent(view, 0, view.Bytes)
			buf := direct.Buffer(e.Size + e.Staging())
			if n := testing.AllocsPerRun(2, func() { _, err = c.Fetch(t.Context(), e, buf) }); n != 0 || err != nil {
				t.Errorf("%s: %v allocations, error %v", path, n, err)
			}
		}
	}
}

func TestATransposedStackHasEachMatrixTransposed(t *testing.T) {
	const stack, rows, columns, width = 3, 37, 130, 2
	dir, data := matrixFolder(t, loader.BF16, stack*rows, columns)
	for _, path := range []string{dir, packed(t, dir)} {
		c := open(t, path, loader.Options{})
		stored, _ := c.Tensor("w")
		stored.Shape = []int{stack, rows, columns}
		view := c.Transposed(stored)
		for row := range int64(stack * columns) {
			var want []byte
			for i := range int64(rows) {
				want = append(want, data[((row/columns*rows+i)*columns+row%columns)*width:][:width]...)
			}
			if got, err := fetch(t, c, view, row*rows*width, rows*width); err != nil || !bytes.Equal(got, want) {
				t.Fatalf("%s: row %d differs (error %v)", path, row, err)
			}
		}
		_, err := fetch(t, c, view, (columns-1)*rows*width, 2*rows*width)
		wantError(t, err, `"w"`, "cannot read")
	}
}

func BenchmarkTransposed(b *testing.B) {
	dir, _ := matrixFolder(b, loader.F32, 768, 3072)
	c := open(b, dir, loader.Options{})
	w, _ := c.Tensor("w")
	e := c.Extent(c.Transposed(w), 0, w.Bytes)
	stored, dst := direct.Buffer(e.Stored), direct.Buffer(e.Size)
	check(b, c.Read(b.Context(), e, stored))
	b.SetBytes(w.Bytes)
	for b.Loop() {
		check(b, c.Unpack(e, stored, dst))
	}
}
