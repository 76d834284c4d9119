package table

import (
	"context"
	"errors"
	"io"

	"github.com/sluice/sluice/internal/filehash"
)

// A handle is an open file. Its reads fail once ctx is done, or the file has changed.
type handle struct {
	ctx     context.Context
	file    *file
	opened  randomAccessFile
	spooled bool // The open file is a spool, which other handles share.
	// longRows says that there is room for Parquet rows of over longRowBytes.
	longRows bool
	// besides is what the reader holds apart from this file's window. It is set only for the survey.
	besides int64
}

var errChanged = filehash.ErrChanged

// errSequential is the error of a file that has to be copied to a spool.
var errSequential = errors.New("the file is not an io.ReaderAt")

func (f *file) open(ctx context.Context) (*handle, error) {
	if f.spool != nil {
		return &handle{ctx: ctx, file: f, opened: f.spool, spooled: true}, nil
	}
	opened, err := f.fsys.open(f.path)
	if err != nil {
		return nil, withoutPath(err)
	}
	random, ok := opened.(randomAccessFile)
	if !ok {
		_ = opened.Close() // It was not even read.
		return nil, errSequential
	}
	h := &handle{ctx: ctx, file: f, opened: random}
	if f.version == nil { // This is in Open, which has only one goroutine.
		f.version, err = f.fsys.pin(random)
	}
	if err == nil && f.version.size() != f.size {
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
		_ = h.opened.Close() // it was only read
	}
}

// check returns an error if the file has changed.
func (h *handle) check() error {
	if err := context.Cause(h.ctx); err != nil || h.spooled {
		return err
	}
	return h.file.version.check(h.ctx, h.opened)
}

func (h *handle) unchanged() bool { return h.check() == nil }

func (h *handle) ReadAt(p []byte, at int64) (int, error) {
	if err := context.Cause(h.ctx); err != nil {
		return 0, err
	}
	if h.spooled {
		return h.opened.ReadAt(p, at)
	}
	// No row may come from other bytes than those that a job's hash is of.
	return h.file.version.readAt(h.ctx, h.opened, p, at)
}

// sum returns the hash of the file's bytes.
func (h *handle) sum() (string, error) {
	if h.spooled {
		return filehash.Bytes.Sum(h.ctx, h.file.spool)
	}
	return h.file.version.hash(h.ctx, h.opened)
}

// stored returns the file's bytes from its start.
func (h *handle) stored() io.Reader { return io.NewSectionReader(h, 0, h.file.size) }

// content returns the file's bytes from its start, decompressed.
func (h *handle) content() (io.Reader, error) { return h.file.compression.open(h.stored()) }
