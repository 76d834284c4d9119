package pack

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"

	"github.com/zeebo/xxh3"

	"github.com/sluice/sluice/internal/dtype"
	"github.com/sluice/sluice/internal/layout"
	"github.com/sluice/sluice/internal/parsecost"
	"github.com/sluice/sluice/loader/internal/direct"
)

// Pack is the contents of an open pack.
type Pack struct {
	Name, Revision string
	Tensors        []Tensor
	Files          fs.FS
	TableBytes     int64 // It is the memory that the tensors keep for finding their blocks.
}

// Open reads and checks a pack's header and index. The result reads from f.
func Open(f *direct.File, parsed *parsecost.Counter) (*Pack, error) {
	start, err := io.ReadAll(f.Reader(0, headerSize))
	if err != nil {
		return nil, err
	}
	h, err := parseHeader(start, f.Size())
	if err != nil {
		return nil, err
	}
	if err := parsed.Take(h.indexBytes() * 3 / 2); err != nil {
		return nil, fmt.Errorf("the pack's index: %w", err)
	}
	// Apart, so that the manifest's text is not kept alive by the lengths.
	text, lengths := make([]byte, h.ManifestBytes), make([]byte, 4*h.Blocks)
	digest := xxh3.New()
	index := io.TeeReader(f.Reader(int64(h.IndexOffset), h.indexBytes()), digest)
	for _, part := range [][]byte{text, lengths} {
		if _, err := io.ReadFull(index, part); err != nil {
			return nil, err
		}
	}
	if digest.Sum64() != h.IndexChecksum {
		return nil, damaged("index")
	}
	if err := cmp.Or(layout.CheckValues(text, layout.MaxListValues), parsed.Take(parsecost.JSON(text))); err != nil {
		return nil, fmt.Errorf("the pack's manifest: %w", err)
	}
	m, err := parseIndex(text, lengths, int64(h.IndexOffset))
	if err != nil {
		return nil, fmt.Errorf("the pack's index is malformed: %w", err)
	}
	return &Pack{
		Name:       m.Name,
		Revision:   m.Revision,
		Tensors:    m.Tensors,
		Files:      tree(f, m.Files),
		TableBytes: int64(len(lengths)),
	}, nil
}

// parseIndex checks that an index accounts for exactly the bytes between the header and end.
func parseIndex(text, lengths []byte, end int64) (*manifest, error) {
	m := new(manifest)
	if err := json.Unmarshal(text, m); err != nil {
		return nil, err
	}
	blocks := newBlockTable(lengths)
	next := int64(0)
	seen := map[string]bool{}
	for i := range m.Tensors {
		t := &m.Tensors[i]
		if seen[t.Name] {
			return nil, fmt.Errorf("tensor %q appears twice", t.Name)
		}
		seen[t.Name] = true
		t.blocks = blocks
		t.first = next
		t.width = elementWidth(t.Type)
		n, err := t.countBlocks()
		if err != nil {
			return nil, fmt.Errorf("tensor %q: %w", t.Name, err)
		}
		next += n
	}
	if next != blocks.count() {
		return nil, fmt.Errorf("it lists %d blocks, and its tensors have %d", blocks.count(), next)
	}
	offset := blocks.offset(next)
	for i := range m.Files {
		f := &m.Files[i]
		if !fs.ValidPath(f.Name) || f.Name == "." || f.Bytes < 0 || f.Bytes > end-offset {
			return nil, fmt.Errorf("file %q of %d bytes is impossible", f.Name, f.Bytes)
		}
		f.offset = offset
		offset += f.Bytes
	}
	if offset != end {
		return nil, fmt.Errorf("its contents end at byte %d, not %d", offset, end)
	}
	return m, nil
}

// countBlocks also checks the tensor and the lengths of its blocks.
func (t *Tensor) countBlocks() (int64, error) {
	if err := dtype.CheckSize(dtype.Type(t.Type), t.Shape, t.Bytes); err != nil {
		return 0, err
	}
	if t.Bytes < 0 || t.Block <= 0 || t.Block > maxBlock || t.Block%int64(max(1, t.width)) != 0 {
		return 0, fmt.Errorf("%d bytes in blocks of %d are impossible", t.Bytes, t.Block)
	}
	n := int64(0)
	for left := t.Bytes; left > 0; left, n = left-t.Block, n+1 {
		if t.first+n >= t.blocks.count() {
			return 0, errors.New("its blocks are not all listed")
		}
		size := min(left, t.Block)
		if body := t.blocks.length(t.first+n) - checksumSize; body < size/2 || body > size {
			return 0, fmt.Errorf("a block of %d bytes cannot be stored in %d", size, body)
		}
	}
	return n, nil
}

// blockTable finds blocks in little over four bytes of memory each.
type blockTable struct {
	lengths []byte  // They are kept as the file has them.
	marks   []int64 // These are the offsets of every markEvery'th block.
}

const markEvery = 32

func newBlockTable(lengths []byte) *blockTable {
	b := &blockTable{lengths: lengths}
	b.marks = make([]int64, b.count()/markEvery+1)
	b.marks[0] = headerSize
	for i := 1; i < len(b.marks); i++ {
		last := int64(i)*markEvery - 1
		b.marks[i] = b.offset(last) + b.length(last)
	}
	return b
}

func (b *blockTable) count() int64 { return int64(len(b.lengths) / 4) }

func (b *blockTable) length(i int64) int64 { return int64(le.Uint32(b.lengths[4*i:])) }

// offset is where block i starts or, for i == count, where the last one ends.
func (b *blockTable) offset(i int64) int64 {
	offset := b.marks[i/markEvery]
	for j := i - i%markEvery; j < i; j++ {
		offset += b.length(j)
	}
	return offset
}
