package hub

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/sluice/sluice/loader/internal/direct"
)

// A partial is a download that only this process writes to. Its name is its own, since
// on many shared file systems a lock keeps out only the processes of one machine.
type partial struct {
	blob string // This is the path that the whole file will have.
	path string
}

func newPartial(blob string) partial {
	return partial{blob, blob + ".sluice-" + rand.Text()[:12] + ".incomplete"}
}

// parked is where a download that was stopped waits for any process to continue it.
func (p partial) parked() string { return p.blob + ".incomplete" }

// park leaves what has arrived for the next download.
func (p partial) park() { _ = os.Rename(p.path, p.parked()) }

// others lists the partials of this blob that are another machine's, or a killed process's.
func (p partial) others() (files []fs.FileInfo) {
	entries, _ := os.ReadDir(filepath.Dir(p.blob))
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), filepath.Base(p.blob)+".sluice-") {
			continue
		}
		if info, err := entry.Info(); err == nil {
			files = append(files, info)
		}
	}
	return files
}

// inherit starts from an earlier download, if there is one. It takes one that is parked, and
// copies any other, whose writer may be alive. Failure only leaves more to be downloaded.
func (p partial) inherit(ctx context.Context) {
	if os.Rename(p.parked(), p.path) == nil {
		return
	}
	var longest fs.FileInfo
	for _, other := range p.others() {
		if longest == nil || other.Size() > longest.Size() {
			longest = other
		}
	}
	if longest == nil {
		return
	}
	from, err := direct.Open(filepath.Join(filepath.Dir(p.blob), longest.Name()))
	if err != nil {
		return
	}
	defer from.Close() //nolint:errcheck // only read
	to, err := os.Create(p.path)
	if err != nil {
		return
	}
	_ = copyAll(ctx, &direct.Writer{File: to}, from)
	_ = to.Close()
}

// publish makes the partial a blob. It leaves alone a blob that another machine has
// finished meanwhile, because jobs may be reading that.
func (p partial) publish(blob string) error {
	if err := os.Link(p.path, blob); err != nil && !exists(blob) {
		return os.Rename(p.path, blob) // The file system has no hard links.
	}
	return nil
}

// sweep deletes every partial of a blob that is now whole. A machine that is still
// writing one finds the blob when it fails or finishes.
func (p partial) sweep() {
	for _, other := range p.others() {
		_ = os.Remove(filepath.Join(filepath.Dir(p.blob), other.Name()))
	}
	_ = os.Remove(p.parked())
}

// copyAll is io.Copy that stops on a cancel.
func copyAll(ctx context.Context, to io.Writer, from *direct.File) error {
	contents := from.Reader(0, from.Size())
	for ctx.Err() == nil {
		_, err := io.CopyN(to, contents, 64<<20)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
	}
	return ctx.Err()
}
