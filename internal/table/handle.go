package table

import (
	"context"
	"errors"
	"io"
	"os"

	"github.com/sluice/sluice/internal/filehash"
)

// A handle is an open file. Its reads fail once ctx is done, or the file has changed.
type handle struct {
	ctx     context.Context
	file    *file
	os      *os.File
	spooled bool // os is shared with other handles
	// longRows says that there is room for Parquet rows of over longRowBytes.
	longRows bool
	// besides is what the reader holds apart from this file's window. It is set only for the survey.
	besides int64
}

var errChanged = filehash.ErrChanged

func (f *file) open(ctx context.Context) (h *handle, err error) {
	h = &handle{ctx: ctx, file: f, os: f.spool, spooled: f.spool != nil}
	if h.spooled {
		return h, nil
	}
	h.os, err = os.Open(f.path)
	if err != nil {
		return nil, errors.Unwrap(err) // the caller names the file
	}
	if f.version == nil { // This is in Open, which has only one goroutine.
		f.version, err = filehash.Pin(h.os)
	}
	if err == nil && f.version.Size() != f.info.Size() {
		err = errChanged
	}
	if err == nil {
		err = h.check()
	}
	if err != nil {
		h.close()
		return nil, err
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

// check returns an error if the file has changed.
func (h *handle) check() error {
	_, err := h.ReadAt(nil, 0)
	return err
}

func (h *handle) unchanged() bool { return h.check() == nil }

func (h *handle) ReadAt(p []byte, at int64) (int, error) {
	if err := context.Cause(h.ctx); err != nil {
		return 0, err
	}
	if h.spooled {
		return h.os.ReadAt(p, at)
	}
	// No row may come from other bytes than those that a job's hash is of.
	return h.file.version.ReadAt(h.ctx, h.os, p, at)
}

// sum returns the hash of the file's bytes.
func (h *handle) sum() (string, error) {
	if h.spooled {
		return filehash.Bytes.Sum(h.ctx, h.os)
	}
	return h.file.version.Hash(h.ctx, h.os, filehash.Bytes)
}

// stored returns the file's bytes from its start.
func (h *handle) stored() io.Reader { return io.NewSectionReader(h, 0, h.file.info.Size()) }

// content returns the file's bytes from its start, decompressed.
func (h *handle) content() (io.Reader, error) { return h.file.compression.open(h.stored()) }
