package loader

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/sluice/sluice/loader/internal/hub"
)

// download brings a model or an adapter into the hub's cache.
func (c *Checkpoint) download(ctx context.Context, repo hub.Repo, o Options) (hub.Copy, error) {
	client, err := hub.FromEnvironment()
	if err != nil {
		return hub.Copy{}, err
	}
	client.Progress = o.Progress
	client.Waiting = o.Waiting
	client.Parsed = &c.parsed
	client.Vet = func(remote fs.FS) error { return c.vetGGUF(remote, repo.File, o) }
	cached, err := client.Fetch(ctx, repo, !o.SkipWeights)
	if errors.Is(err, ErrNotFound) {
		// It may be a mistyped path that happens to look like a hub name.
		if _, statErr := os.Stat(filepath.Dir(c.name)); statErr == nil {
			err = fmt.Errorf("%w; nor is it a file or folder: %s", err, nearest(c.source, c.name))
		}
	}
	return cached, err
}

// vetGGUF opens a GGUF file that is still on the hub, which reads only its header.
func (c *Checkpoint) vetGGUF(remote fs.FS, file string, o Options) error {
	header := &Checkpoint{
		name: c.name, source: givenFS{remote}, byName: map[string]int{}, parsed: c.parsed, adapter: c.adapter,
	}
	defer header.Close() //nolint:errcheck // only read
	if err := header.openGGUF(file); err != nil {
		return err
	}
	if err := header.readConfig(); err != nil || o.Vet == nil {
		return err
	}
	return o.Vet(header)
}

func (c *Checkpoint) openHub(ctx context.Context, repo hub.Repo, o Options) error {
	cached, err := c.download(ctx, repo, o)
	if err != nil {
		return err
	}
	c.name = repo.Name
	c.revision = cached.Commit
	if repo.File != "" {
		c.name += ":" + repo.File
		return c.openGGUF(filepath.Join(cached.Dir, repo.File))
	}
	c.unknown = cached.Unknown
	return c.openFolder(cached.Dir)
}

// CachedFiles is like [Checkpoint.Files], but takes a file that the hub's cache lacks to be absent.
func (c *Checkpoint) CachedFiles() fs.FS {
	if unconfirmed, ok := c.files.(unconfirmedFiles); ok {
		return c.adapter.over(unconfirmed.FS)
	}
	return c.Files()
}

// unconfirmedFiles refuses to say that a file is missing when nobody has asked the hub for it. So
// only the work that a file could affect is refused: modules.json stops an embedding, and not
// a generation.
type unconfirmedFiles struct {
	fs.FS
	unknown map[string]error
}

func (d unconfirmedFiles) Open(name string) (fs.File, error) {
	if err := d.unknown[name]; err != nil {
		return nil, err
	}
	return d.FS.Open(name)
}

func (d unconfirmedFiles) Stat(name string) (fs.FileInfo, error) {
	if err := d.unknown[name]; err != nil {
		return nil, err
	}
	return fs.Stat(d.FS, name)
}
