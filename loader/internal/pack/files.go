package pack

import (
	"io"

	"github.com/zeebo/xxh3"

	"github.com/sluice/sluice/internal/layout"
	"github.com/sluice/sluice/loader/internal/direct"
)

// tree serves a pack's small files from disk.
func tree(pack *direct.File, files []file) layout.Tree {
	leaves := make(layout.Tree, len(files))
	for i, f := range files {
		leaves[i] = layout.Leaf{Path: f.Name, Size: f.Bytes, Open: func() (io.Reader, error) { return f.open(pack) }}
	}
	return leaves
}

// open reads the file through once to verify it: a JSON decoder stops at the
// last brace, and would never see an error that was kept for the end.
func (f file) open(pack *direct.File) (io.Reader, error) {
	if err := layout.CheckSize(f.Name, f.Bytes); err != nil {
		return nil, err
	}
	digest := xxh3.New()
	if _, err := io.Copy(digest, pack.Reader(f.offset, f.Bytes)); err != nil {
		return nil, err
	}
	if digest.Sum64() != f.Checksum {
		return nil, damaged("copy of this file")
	}
	return pack.Reader(f.offset, f.Bytes), nil
}
