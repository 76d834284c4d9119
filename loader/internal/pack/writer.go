package pack

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/zeebo/xxh3"

	"github.com/sluice/sluice/internal/layout"
	"github.com/sluice/sluice/loader/internal/direct"
)

// Writer writes a pack: first its tensors, then its files, then Finish.
type Writer struct {
	disk     direct.Writer
	out      *bufio.Writer
	written  int64
	manifest manifest
	lengths  []byte
	total    int64
	stored   [checksumSize + maxBlock]byte
}

// NewWriter starts a pack, of about total bytes of weights, in an empty file.
func NewWriter(f *os.File, name, revision string, total int64) (*Writer, error) {
	w := &Writer{
		disk:     direct.Writer{File: f},
		manifest: manifest{Name: name, Revision: revision},
		total:    total,
	}
	w.out = bufio.NewWriterSize(&w.disk, 1<<20)
	return w, w.write(header{Version: version}.encode())
}

// blockGoal is the most that a block should hold. Small blocks make one
// embedding row cheap to fetch; large ones keep a large model's index small.
func blockGoal(total int64) int64 { return min(max(total>>17, 64<<10), maxBlock) }

// blockSize is a power-of-two number of rows, at most 64, so that slices cut at
// multiples of 64 rows share no block. Only a row over maxBlock is itself cut.
// Rows as short as a large model's scales go more to a block, or there would be over maxBlocks.
func blockSize(shape []int, bytes, total int64) int64 {
	goal := blockGoal(total)
	if bytes == 0 {
		return goal
	}
	row := bytes
	for _, n := range shape[:max(0, len(shape)-1)] {
		row /= int64(max(1, n))
	}
	if row == 0 || row > maxBlock {
		return goal &^ (direct.Align - 1)
	}
	size := row
	for size < max(64*row, total/(maxBlocks/4)) && 2*size <= goal {
		size *= 2
	}
	return size
}

func (w *Writer) write(b []byte) error {
	n, err := w.out.Write(b)
	w.written += int64(n)
	return err
}

// AddTensor appends a tensor, whose bytes it asks read for a few MiB at a time.
func (w *Writer) AddTensor(
	name, dtype string,
	shape []int,
	bytes int64,
	read func(offset, length int64) ([]byte, error),
) error {
	block := blockSize(shape, bytes, w.total)
	tensor := Tensor{Name: name, Type: dtype, Shape: shape, Bytes: bytes, Block: block}
	w.manifest.Tensors = append(w.manifest.Tensors, tensor)
	step := (4 << 20) / block * block
	for offset := int64(0); offset < bytes; offset += step {
		data, err := read(offset, min(step, bytes-offset))
		if err != nil {
			return err
		}
		for raw := range slices.Chunk(data, int(block)) {
			number := int64(len(w.lengths) / 4)
			if number == maxBlocks {
				return fmt.Errorf("tensor %q: a pack holds at most %d blocks", name, maxBlocks)
			}
			stored := encode(w.stored[:], raw, elementWidth(dtype), number)
			w.lengths = le.AppendUint32(w.lengths, uint32(len(stored)))
			if err := w.write(stored); err != nil {
				return err
			}
		}
	}
	return nil
}

// AddFile appends a small file.
func (w *Writer) AddFile(name string, r io.Reader) error {
	digest := xxh3.New()
	n, err := io.Copy(io.MultiWriter(w.out, digest), r)
	w.written += n
	w.manifest.Files = append(w.manifest.Files, file{Name: name, Bytes: n, Checksum: digest.Sum64()})
	return err
}

// Finish writes the index and, once the rest is durable, the header.
func (w *Writer) Finish() error {
	text, err := json.Marshal(w.manifest)
	if err != nil {
		return err
	}
	if len(text) > layout.MaxIndex {
		return fmt.Errorf("the list of %d tensors is over the limit of %d MiB",
			len(w.manifest.Tensors), layout.MaxIndex>>20)
	}
	index := append(text, w.lengths...)
	h := header{version, uint64(w.written), uint64(len(text)), uint64(len(w.lengths) / 4), xxh3.Hash(index)}
	if err := w.write(index); err != nil {
		return err
	}
	if err := w.out.Flush(); err != nil {
		return err
	}
	if err := w.disk.Sync(); err != nil {
		return err
	}
	if _, err := w.disk.File.WriteAt(h.encode(), 0); err != nil {
		return err
	}
	return w.disk.Sync()
}
