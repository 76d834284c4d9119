package loader

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/parsecost"
	"github.com/sluice/sluice/loader/internal/direct"
	"github.com/sluice/sluice/loader/internal/hub"
	"github.com/sluice/sluice/loader/internal/layout"
	"github.com/sluice/sluice/loader/internal/safetensors"
)

// Open opens a folder, a pack, a GGUF file or any shard of one. If there is no
// such path it opens a hub model, which it downloads if need be: name or
// name:file.gguf, either of which may end in @revision. Of the weights it reads
// only the headers.
func Open(ctx context.Context, name string, o Options) (*Checkpoint, error) {
	c := &Checkpoint{name: name, byName: map[string]int{}, weightless: o.SkipWeights, parsed: o.Parsed, hashing: o.Hashing}
	c.throttle.rate = o.ReadLimit
	err := c.open(ctx, name, o)
	if err == nil {
		err = c.countSmallFiles()
	}
	if err == nil {
		err = c.readConfig()
	}
	if err != nil {
		_ = c.Close()
		return nil, fmt.Errorf("model %s: %w", name, err)
	}
	// Only now, so that a doubt about generation_config.json stops only those who ask for it again.
	c.files = doubtfulFiles{c.files, c.unknown}
	return c, nil
}

func (c *Checkpoint) open(ctx context.Context, name string, o Options) error {
	info, err := os.Stat(name)
	ext := strings.ToLower(filepath.Ext(name))
	switch {
	case err == nil && info.IsDir():
		return c.openFolder(name)
	case err == nil && isGGUF(name):
		return c.openGGUF(name)
	case err == nil:
		return c.openPack(name)
	case errors.Is(err, fs.ErrPermission):
		return err
	case strings.Contains(name, "://"):
		return fmt.Errorf("%w: a URL is not read; name a model on the hub as OWNER/NAME", ErrNotFound)
	}
	repo, ok := hub.ParseName(name)
	if !ok || repo.File == "" && (ext == ".pack" || ext == ".safetensors" || ext == ".gguf") {
		return fmt.Errorf("%w: no such file or folder; %s", ErrNotFound, nearest(name))
	}
	return c.openHub(ctx, repo, o)
}

// countSmallFiles counts config.json as kept, and each of the others as parsed and let go. It
// passes over the vocabulary, which is never held whole, and leaves other errors to a file's parser.
func (c *Checkpoint) countSmallFiles() error {
	count := func(name string) error {
		if name != layout.Config {
			defer c.parsed.Scope()()
		}
		f, err := c.parsed.Files(c.files).Open(name)
		if err != nil {
			return err
		}
		_, err = io.Copy(io.Discard, f)
		return errors.Join(err, f.Close())
	}
	names := []string{layout.Config, layout.Generation}
	if c.weightless {
		names = slices.DeleteFunc(layout.Companions(true), func(name string) bool { return name == layout.Tokenizer })
	}
	// A lane has a copy of the config.
	for _, name := range append(names, layout.Config) {
		if err := count(name); errors.Is(err, parsecost.ErrOverBudget) {
			return err
		}
	}
	return nil
}

// nearest says what the closest existing folder above a missing path holds.
func nearest(path string) string {
	for {
		parent := filepath.Dir(filepath.Clean(path))
		if names, err := list(parent); err == nil || parent == path {
			return fmt.Sprintf("%q holds %s", parent, layout.List(names))
		}
		path = parent
	}
}

// list names what a folder holds, but for hidden files.
func list(dir string) ([]string, error) {
	entries, err := os.ReadDir(dir)
	var names []string
	for _, e := range entries {
		if !strings.HasPrefix(e.Name(), ".") {
			names = append(names, e.Name())
		}
	}
	return names, err
}

func (c *Checkpoint) openFolder(dir string) error {
	c.folder = pinFolder(dir)
	c.files = c.folder
	names, err := list(dir)
	switch {
	case err != nil || c.weightless:
		return err
	case slices.Contains(names, layout.Weights): // transformers too prefers it to an index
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
	f, err := direct.Open(filepath.Join(dir, shard))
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
			return fmt.Errorf("tensor %q is in both %s and %s, and the index does not say which to use", e.Name, other.at.file.Path(), f.Path())
		}
		if err := c.add(e.Type, e.Shape, location{name: e.Name, bytes: e.Bytes, file: f, offset: e.Offset}); err != nil {
			return err
		}
	}
	return nil
}
