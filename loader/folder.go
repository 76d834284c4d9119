package loader

import (
	"fmt"
	"maps"
	"path/filepath"
	"slices"

	"github.com/sluice/sluice/internal/layout"
	"github.com/sluice/sluice/loader/internal/safetensors"
)

func (c *Checkpoint) openFolder(dir string) error {
	c.folder = &pinnedFolder{files: c.source.folder(dir), dir: dir}
	c.files = c.folder
	names, err := list(c.source, dir)
	switch {
	case err != nil || c.skipWeights:
		return err
	case slices.Contains(names, layout.Weights): // As in transformers, it wins over an index.
		return c.openShard(dir, layout.Weights, nil)
	case slices.Contains(names, layout.Index):
		return c.openShards(dir)
	case slices.Contains(names, layout.Config):
		return layout.NoWeights(names)
	}
	return fmt.Errorf("%w: %w", ErrNotFound, layout.NoWeights(names))
}

func (c *Checkpoint) openShards(dir string) error {
	before := c.parsed.Held
	index, err := safetensors.ReadIndex(c.parsed.Files(c.files))
	if err != nil {
		return err
	}
	indexBytes := c.parsed.Held - before
	defer func() { c.parsed.Held -= indexBytes }()
	for _, shard := range index.Shards() {
		if err := c.openShard(dir, shard, index); err != nil {
			return err
		}
	}
	for _, name := range slices.Sorted(maps.Keys(index)) {
		if _, ok := c.byName[name]; !ok {
			return fmt.Errorf("%s puts tensor %q in %s, which lacks it", layout.Index, name, index[name])
		}
	}
	return nil
}

func (c *Checkpoint) openShard(dir, shard string, index safetensors.Index) error {
	f, err := c.source.openWeights(filepath.Join(dir, shard))
	if err != nil {
		return err
	}
	c.weights = append(c.weights, f)
	end := c.parsed.Scope()
	entries, err := safetensors.Parse(c.parsed.Reader(f.Reader(0, f.Size())), f.Size())
	end()
	if err != nil {
		return fmt.Errorf("%s: %w", f.Path(), err)
	}
	for _, e := range entries {
		if home, listed := index[e.Name]; listed && home != shard {
			continue
		}
		if other, twice := c.Tensor(e.Name); twice {
			return fmt.Errorf("tensor %q is in both %s and %s, and the index does not say which to use",
				e.Name, other.at.file.Path(), f.Path())
		}
		at := location{name: e.Name, bytes: e.Bytes, file: f, offset: e.Offset}
		if err := c.add(e.Type, e.Shape, at); err != nil {
			return err
		}
	}
	return nil
}
