package hub

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path"
	"strings"
	"sync"
	"time"
)

// previewBlock is how much of a file is asked for at a time. A GGUF header has about ten.
const previewBlock = 1 << 20

var errNoRanges = errors.New("the server does not send parts of files")

// A preview serves some of a commit's files from the hub, by ranged reads. It keeps what it
// has read in a temporary file, since a header is read several times and may be large.
type preview struct {
	fetch func(r remote, offset int64, into []byte) error
	files map[string]remote

	mu     sync.Mutex
	kept   *os.File
	places map[blockKey]int64 // It says where each block is in kept.
	failed error              // It is the first failure to read, which is no fault of a file.
}

type blockKey struct {
	file   string
	number int64
}

// vet lets Client.Vet refuse some files before they are downloaded. If they cannot
// be read in parts, it passes them, and the download tells what is wrong.
func (w *connection) vet(ctx context.Context, s snapshot, files []string) error {
	p := &preview{files: map[string]remote{}, places: map[blockKey]int64{}}
	p.fetch = func(r remote, offset int64, into []byte) error {
		return w.retry(ctx, func() (bool, error) { return false, w.readRange(ctx, r, offset, into) })
	}
	for _, file := range files {
		r, err := w.describe(ctx, s, file)
		if err != nil {
			return fmt.Errorf("download %s: %w", file, err)
		}
		if r.size < 0 {
			return nil
		}
		p.files[file] = r
	}
	// The system's temporary folder may be in memory.
	_ = os.MkdirAll(s.cache, 0o777)
	var err error
	if p.kept, err = os.CreateTemp(s.cache, ".preview-*"); err != nil {
		return nil //nolint:nilerr // The download meets the same trouble, and has the advice for it.
	}
	defer os.Remove(p.kept.Name()) //nolint:errcheck // It is only a copy.
	defer p.kept.Close()           //nolint:errcheck // So is this.
	if err := w.Vet(p); p.failed == nil {
		return err
	}
	return ctx.Err()
}

func (w *connection) readRange(ctx context.Context, r remote, offset int64, into []byte) error {
	span := fmt.Sprintf("%d-%d", offset, offset+int64(len(into))-1)
	res, err := w.send(ctx, http.MethodGet, r.path, span, w.stallTimeout)
	if err != nil {
		return err
	}
	defer res.Body.Close() //nolint:errcheck // only read
	whole := res.StatusCode == http.StatusOK && offset == 0
	if !whole && !strings.HasPrefix(res.Header.Get("Content-Range"), "bytes "+span+"/") {
		return errNoRanges
	}
	_, err = io.ReadFull(res.Body, into)
	return err
}

// place finds a block in kept, and first fetches it if need be.
func (p *preview) place(r remote, number int64) (int64, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	key := blockKey{r.file, number}
	if at, ok := p.places[key]; ok || p.failed != nil {
		return at, p.failed
	}
	at := int64(len(p.places)) * previewBlock
	block := make([]byte, min(previewBlock, r.size-number*previewBlock))
	p.failed = p.fetch(r, number*previewBlock, block)
	if p.failed == nil {
		_, p.failed = p.kept.WriteAt(block, at)
	}
	p.places[key] = at
	return at, p.failed
}

func (p *preview) Open(name string) (fs.File, error) {
	r, ok := p.files[name]
	if !ok {
		return nil, &fs.PathError{Op: "open", Path: name, Err: fs.ErrNotExist}
	}
	f := &previewFile{preview: p, remote: r}
	f.Reader = io.NewSectionReader(f, 0, r.size)
	return f, nil
}

// A previewFile is an [fs.File], an [io.ReaderAt] and its own [fs.FileInfo].
type previewFile struct {
	io.Reader
	preview *preview
	remote
}

func (f *previewFile) ReadAt(into []byte, offset int64) (done int, err error) {
	for done < len(into) {
		if offset >= f.size {
			return done, io.EOF
		}
		at, err := f.preview.place(f.remote, offset/previewBlock)
		if err != nil {
			return done, err
		}
		within := offset % previewBlock
		length := min(int64(len(into)-done), previewBlock-within, f.size-offset)
		if _, err := f.preview.kept.ReadAt(into[done:][:length], at+within); err != nil {
			return done, err
		}
		done += int(length)
		offset += length
	}
	return done, nil
}

func (f *previewFile) Stat() (fs.FileInfo, error) { return f, nil }
func (f *previewFile) Close() error               { return nil }
func (f *previewFile) Name() string               { return path.Base(f.file) }
func (f *previewFile) Size() int64                { return f.size }
func (f *previewFile) Mode() fs.FileMode          { return 0o444 }
func (f *previewFile) ModTime() time.Time         { return time.Time{} }
func (f *previewFile) IsDir() bool                { return false }
func (f *previewFile) Sys() any                   { return nil }
