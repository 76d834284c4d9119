package loader

import (
	"fmt"
	"io"
	"path/filepath"
	"strings"

	"github.com/sluice/sluice/loader/internal/direct"
	"github.com/sluice/sluice/loader/internal/gguf"
	"github.com/sluice/sluice/loader/internal/layout"
)

// isGGUF also knows a file by how it begins, since some programs store it under its hash.
func isGGUF(path string) bool {
	if strings.EqualFold(filepath.Ext(path), ".gguf") {
		return true
	}
	f, err := direct.Open(path)
	if err != nil {
		return false
	}
	defer f.Close() //nolint:errcheck // only read
	start, _ := io.ReadAll(f.Reader(0, int64(len(gguf.Magic))))
	return string(start) == gguf.Magic
}

// openGGUF opens every shard even without weights: the config depends on their tensors.
func (c *Checkpoint) openGGUF(path string) error {
	var shards []gguf.File
	for _, shard := range layout.GGUFShards(path) {
		f, err := direct.Open(shard)
		if err != nil {
			return err
		}
		c.weights = append(c.weights, f)
		shards = append(shards, gguf.File{
			Name: filepath.Base(shard), Size: f.Size(),
			Section: func(offset, length int64) io.Reader { return f.Reader(offset, length) },
		})
	}
	end := c.parsed.Scope()
	m, err := gguf.Open(shards, &c.parsed)
	end()
	if err != nil {
		return err
	}
	if c.files = m.Files; c.weightless {
		return nil
	}
	for _, t := range m.Tensors {
		if err := c.add(t.Type, t.Shape, location{name: t.Name, bytes: t.Bytes, file: c.weights[t.File], offset: t.Offset}); err != nil {
			return err
		}
	}
	return nil
}

// checkBlocks holds quantised tensors to their sizes in packs and safetensors
// files too, whose readers take any size for a type that is not their own.
func (c *Checkpoint) checkBlocks() error {
	for _, t := range c.tensors {
		if !t.Type.Readable() {
			continue
		}
		size, err := gguf.Size(string(t.Type), t.Shape)
		if err == nil && size != t.Bytes {
			err = fmt.Errorf("shape %v of %s takes %d bytes, but %d are stored", t.Shape, t.Type, size, t.Bytes)
		}
		if err != nil {
			return fmt.Errorf("%s: tensor %q: %w", t.at.file.Path(), t.Name, err)
		}
	}
	return nil
}
