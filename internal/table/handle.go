package table

import (
	"context"
	"errors"
	"io"
	"os"

	"github.com/sluice/sluice/internal/filehash"
)

// An identity is the version that a file had when it was first opened, which is
// the only one that is read.
type identity = *filehash.Version

// A handle is an open file. Its reads fail once ctx is done, or the file has changed.
type handle struct {
	ctx     context.Context
	file    *file
	os      *os.File
	spooled bool // os is shared with other handles
}

var errChanged = filehash.ErrChanged

func (f *file) open(ctx context.Context) (h *handle, err error) {
	h = &handle{ctx: ctx, file: f, os: f.spool, spooled: f.spool != nil}
	if !h.spooled {
		if h.os, err = os.Open(f.path); err != nil {
			return nil, errors.Unwrap(err) // the caller names the file
		}
	}
	if !h.unchanged() {
		h.close()
		return nil, errChanged
	}
	return h, nil
}

// with calls use with the open file.
func (f *file) with(ctx context.Context, use func(*handle) error) error {
	h, err := f.open(ctx)
	if err != nil {
		return err
	}
	defer h.close()
	return use(h)
}

func (h *handle) close() {
	if h != nil && !h.spooled {
		_ = h.os.Close() // it was only read
	}
}

func (h *handle) unchanged() bool {
	if h.spooled {
		return true
	}
	now, err := h.os.Stat()
	return err == nil && now.Size() == h.file.info.Size() && now.ModTime().Equal(h.file.info.ModTime())
}

func (h *handle) ReadAt(p []byte, at int64) (int, error) {
	if err := context.Cause(h.ctx); err != nil {
		return 0, err
	}
	// No row may come from other bytes than those that a job's digest is of.
	n, err := h.os.ReadAt(p, at)
	if !h.unchanged() {
		return 0, errChanged
	}
	return n, err
}

// sum returns the hash of the file's bytes.
func (h *handle) sum() (string, error) {
	if h.spooled {
		return filehash.Bytes.Sum(h.ctx, h.os)
	}
	var version identity
	version, err := filehash.Pin(h.os)
	if err != nil {
		return "", err
	}
	return version.Hash(h.ctx, h.os, filehash.Bytes)
}

// stored returns the file's bytes from its start.
func (h *handle) stored() io.Reader { return io.NewSectionReader(h, 0, h.file.info.Size()) }

// content returns the file's bytes from its start, decompressed.
func (h *handle) content() (io.Reader, error) { return h.file.compression.open(h.stored()) }
