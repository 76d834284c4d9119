package loader_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"testing"

	"github.com/sluice/sluice/loader"
	"github.com/sluice/sluice/loader/internal/direct"
)

func packed(t testing.TB, source string, order ...string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "model.pack")
	check(t, loader.Pack(t.Context(), open(t, source, loader.Options{}), order, path, nil))
	return path
}

// gaussian makes a model of one bf16 matrix, "w", and returns its folder and bytes.
func gaussian(t testing.TB, rows, columns int) (string, []byte) {
	random := rand.New(rand.NewPCG(1, 2))
	var data []byte
	for range rows * columns {
		data = binary.LittleEndian.AppendUint16(data, uint16(math.Float32bits(float32(random.NormFloat64()*0.02))>>16))
	}
	header := fmt.Sprintf(
		`{"w": {"dtype": "BF16", "shape": [%d, %d], "data_offsets": [0, %d]}}`,
		rows,
		columns,
		len(data),
	)
	file := string(binary.LittleEndian.AppendUint64(nil, uint64(len(header)))) + header + string(data)
	return folder(t, "", map[string]string{"config.json": "{}", "model.safetensors": file}), data
}

func TestPackKeepsOrderAndOrigin(t *testing.T) {
	c := open(t, packed(t, "testdata/single", "ones", "embed", "ones"), loader.Options{})
	if got := c.Tensors(); got[0].Name != "ones" || got[1].Name != "embed" || c.Name() != "testdata/single" {
		t.Errorf("%s has %v", c.Name(), got)
	}
}

func TestPackOfLargeMatrices(t *testing.T) {
	for _, shape := range [][2]int{{4200, 576}, {130, 5120}, {3, 131072}, {2, 150001}} {
		source, data := gaussian(t, shape[0], shape[1])
		path := packed(t, source)
		if size := len(readFile(t, path)); size*100 > len(data)*68 {
			t.Errorf("%v: %d bytes were packed into %d", shape, len(data), size)
		}
		c := open(t, path, loader.Options{})
		w, _ := c.Tensor("w")
		row := int64(2 * shape[1])
		for _, r := range [][2]int64{{0, w.Bytes}, {row, row}, {w.Bytes - row - 3, row + 3}} {
			if got, err := fetch(t, c, w, r[0], r[1]); err != nil || !bytes.Equal(got, data[r[0]:][:r[1]]) {
				t.Errorf("%v: range %v differs (error %v)", shape, r, err)
			}
		}
		if shape[0] < 128 {
			continue
		}
		if e := c.Extent(
			w,
			64*row,
			64*row,
		); e.Lead != 0 || int64(e.Size) != 64*row ||
			e.Stored > e.Size*68/100+2*loader.Align {
			t.Errorf("%v: 64 rows take %+v", shape, e)
		}
		if e := c.Extent(w, 77*row, row); e.Stored > 48<<10 || int64(e.Size) != direct.Up(row) {
			t.Errorf("%v: one row takes %+v", shape, e)
		}
	}
}

// readAll returns the first error in reading everything in a pack.
func readAll(t *testing.T, path string) error {
	c, err := loader.Open(t.Context(), path, loader.Options{})
	if err != nil {
		return err
	}
	defer c.Close() //nolint:errcheck // only read
	for _, tensor := range c.Tensors() {
		if _, err := fetch(t, c, tensor, 0, tensor.Bytes); err != nil {
			wantError(t, err, fmt.Sprintf("tensor %q", tensor.Name))
			return err
		}
	}
	_, err = fs.ReadFile(c.Files(), "chat_template.jinja")
	return err
}

func TestFlippedByteIsNamed(t *testing.T) {
	path := packed(t, "testdata/single")
	check(t, readAll(t, path))
	data := readFile(t, path)
	f, err := os.OpenFile(path, os.O_WRONLY, 0)
	check(t, err)
	defer f.Close() //nolint:errcheck // a scratch file
	place := regexp.MustCompile(`header|index|tensor|(generation_)?config.json|chat_template.jinja`)
	var named []string
	for i := range data {
		// Every byte of the header's fields, and a sample elsewhere, closer where the parts are small.
		if i > 56 && i%211 != 0 && (i < len(data)-1500 || i%11 != 0) && i != len(data)-1 {
			continue
		}
		_, err := f.WriteAt([]byte{data[i] ^ 1<<(i%8)}, int64(i))
		check(t, err)
		err = readAll(t, path)
		if err == nil {
			t.Fatalf("a flip in byte %d went unnoticed", i)
		}
		named = append(named, place.FindString(err.Error()))
		_, err = f.WriteAt(data[i:i+1], int64(i))
		check(t, err)
	}
	want := []string{"header", "tensor", "config.json", "generation_config.json", "chat_template.jinja", "index"}
	if got := slices.Compact(named); !slices.Equal(got, want) {
		t.Errorf("through the file, the errors named %q", got)
	}
}

func TestPackCutShortOrNewer(t *testing.T) {
	data := string(readFile(t, packed(t, "testdata/single")))
	for text, want := range map[string]string{
		data[:100]:                   "truncated",
		data[:len(data)-1]:           "truncated",
		data + "\n":                  "extended",
		data[:8] + "\x02" + data[9:]: "version 2",
	} {
		wantError(t, readAll(t, filepath.Join(folder(t, "", map[string]string{"p": text}), "p")), want)
	}
}

func TestInterruptedPack(t *testing.T) {
	source, _ := gaussian(t, 4200, 576)
	dir := folder(t, "", map[string]string{"p": "old"})
	ctx, cancel := context.WithCancel(t.Context())
	err := loader.Pack(ctx, open(t, source, loader.Options{}), nil, filepath.Join(dir, "p"), func(done, total int64) {
		if done < total {
			return
		}
		// This is what a kill would leave.
		partial, _ := filepath.Glob(filepath.Join(dir, "p.*"))
		wantError(t, readAll(t, partial[0]), "never finished")
		cancel()
	})
	left, _ := os.ReadDir(dir)
	if !errors.Is(err, context.Canceled) || len(left) != 1 || string(readFile(t, filepath.Join(dir, "p"))) != "old" {
		t.Errorf("got %v, and left %v", err, left)
	}
}

func TestPackRefusals(t *testing.T) {
	dir := folder(t, "single", nil)
	c := open(t, dir, loader.Options{})
	out := filepath.Join(dir, "p")
	wantError(t, loader.Pack(t.Context(), c, []string{"absent"}, out, nil), `no tensor "absent"`)
	wantError(t, loader.Pack(t.Context(), c, nil, dir, nil), "name a file")
	wantError(t, loader.Pack(t.Context(), c, nil, c.Paths()[0], nil), "part of the model")
	wantError(t, loader.Pack(t.Context(), c, nil, filepath.Join(dir, "config.json"), nil), "part of the model")
	wantError(
		t,
		loader.Pack(t.Context(), open(t, dir, loader.Options{SkipWeights: true}), nil, out, nil),
		"without its weights",
	)
}

// BenchmarkUnpack decodes every tensor of the model in the folder $SLUICE_BENCH_MODEL,
// or of a made-up one, from memory and on one core.
func BenchmarkUnpack(b *testing.B) {
	source := os.Getenv("SLUICE_BENCH_MODEL")
	if source == "" {
		source, _ = gaussian(b, 8192, 2048)
	}
	c := open(b, packed(b, source), loader.Options{})
	const slice = 4 << 20
	var extents []loader.Extent
	var stored [][]byte
	var total int64
	for _, tensor := range c.Tensors() {
		for offset := int64(0); offset < tensor.Bytes; offset += slice {
			e := c.Extent(tensor, offset, min(slice, tensor.Bytes-offset))
			buf := direct.Buffer(e.Stored)
			check(b, c.Read(b.Context(), e, buf))
			extents = append(extents, e)
			stored = append(stored, buf)
		}
		total += tensor.Bytes
	}
	dst := direct.Buffer(slice + loader.Align)
	b.SetBytes(total)
	for b.Loop() {
		for i, e := range extents {
			if err := c.Unpack(e, stored[i], dst); err != nil {
				b.Fatal(err)
			}
		}
	}
	info, err := os.Stat(c.Paths()[0])
	check(b, err)
	b.ReportMetric(100*float64(info.Size())/float64(total), "%size")
}
