// Package pack reads and writes packs: one file with a model's weights,
// losslessly compressed, and its config and tokenizer. A Pack may be used from
// many goroutines at once; a Writer belongs to one.
//
// # Format, version 1
//
// Numbers are little-endian, and checksums are 64-bit XXH3. A pack is a header,
// every tensor's blocks, the small files, and an index, with no gaps, so that
// each byte is under one checksum.
//
// The header is 4096 bytes, and is written last:
//
//	0     "SLUICEPK"
//	8     uint64  version
//	16    uint64  offset of the index
//	24    uint64  length of the manifest
//	32    uint64  number of blocks
//	40    uint64  checksum of the index
//	48    zeros
//	4088  uint64  checksum of the header up to here
//
// The index is the manifest, which is JSON (see [manifest]), then the stored
// length of each block as a uint32. Tensors and files lie in the manifest's order.
//
// A tensor is cut into blocks of its "block" bytes; the last may be shorter. A
// stored block is a uint64, then a body. The uint64 is the body's checksum XOR
// the block's number in the pack, so a block in the wrong place fails too. A body
// as long as the block is the block itself. A shorter one, which only BF16, F16
// and F32 tensors have, takes the block in groups of eight elements, and holds:
//
//	the sign and mantissa bits of each group: 8 bytes, or 24 for F32 (see internal/codec)
//	the elements after the last whole group, as they are
//	a huff0 table, then the 8 exponent bytes of each group as huff0 4X streams
//
// An element's exponent byte is the eight bits below its sign, which for F16
// takes in three bits of the mantissa.
package pack

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/zeebo/xxh3"

	"github.com/sluice/sluice/internal/codec"
	"github.com/sluice/sluice/internal/layout"
)

const (
	magic        = "SLUICEPK"
	version      = 1
	headerSize   = 4096
	checksumSize = 8
	maxBlock     = codec.MaxBlock
	// maxBlocks bounds the index's memory. It allows for over a terabyte of weights.
	maxBlocks = 8 << 20
)

var le = binary.LittleEndian

// ErrNotPack marks a file that does not begin as a pack does.
var ErrNotPack = errors.New("not a pack")

// manifest describes a pack's contents.
type manifest struct {
	Name     string   `json:"name"`
	Revision string   `json:"revision"`
	Tensors  []Tensor `json:"tensors"`
	Files    []file   `json:"files"`
}

// Tensor is one tensor of a pack.
type Tensor struct {
	Name  string `json:"name"`
	Type  string `json:"type"`
	Shape []int  `json:"shape"`
	Bytes int64  `json:"bytes"`
	Block int64  `json:"block"`

	blocks *blockTable
	first  int64 // This is the number of its first block.
	width  int   // An element has this many bytes. It is 0 if the type is not compressed.
}

type file struct {
	Name     string `json:"name"`
	Bytes    int64  `json:"bytes"`
	Checksum uint64 `json:"xxh3,string"`

	offset int64
}

func elementWidth(dtype string) int {
	switch dtype {
	case "BF16", "F16":
		return 2
	case "F32":
		return 4
	}
	return 0
}

type header struct {
	Version, IndexOffset, ManifestBytes, Blocks, IndexChecksum uint64
}

func (h header) encode() []byte {
	b := make([]byte, headerSize)
	_, _ = binary.Encode(b[copy(b, magic):], le, h) // The header fits.
	le.PutUint64(b[headerSize-checksumSize:], xxh3.Hash(b[:headerSize-checksumSize]))
	return b
}

// parseHeader reads b, the first headerSize bytes (or all) of a file of size bytes.
func parseHeader(b []byte, size int64) (h header, err error) {
	if !bytes.HasPrefix(b, []byte(magic)) {
		return h, ErrNotPack
	}
	if len(b) < headerSize {
		return h, fmt.Errorf("the pack is truncated: it has only %d bytes", size)
	}
	_, _ = binary.Decode(b[len(magic):], le, &h) // There are enough bytes.
	switch {
	case h.Version != version:
		return h, fmt.Errorf("the pack's header says version %d, and this Sluice reads version %d; "+
			"upgrade Sluice or pack the model again", h.Version, version)
	case !bytes.Equal(b, h.encode()):
		return h, damaged("header")
	case h.IndexOffset == 0:
		return h, errors.New("the pack was never finished; pack the model again")
	case h.ManifestBytes > layout.MaxIndex, h.Blocks > maxBlocks, h.IndexOffset < headerSize, h.IndexOffset > 1<<60:
		return h, errors.New("the pack's header describes an impossible index")
	}
	if want := int64(h.IndexOffset) + h.indexBytes(); size != want {
		return h, fmt.Errorf("the pack is truncated or extended: it has %d bytes, and should have %d; copy it again",
			size, want)
	}
	return h, nil
}

func (h header) indexBytes() int64 { return int64(h.ManifestBytes + 4*h.Blocks) }

func damaged(part string) error {
	return fmt.Errorf("the pack's %s is damaged (wrong checksum); copy it or pack the model again", part)
}
