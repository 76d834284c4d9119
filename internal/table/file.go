package table

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// A file is one input, and what Open learned about it.
type file struct {
	fsys        fileSystem
	path        string      // or stdinName
	info        fs.FileInfo // nil for standard input until it is spooled
	size        int64
	pipe        bool     // It is not a regular file, and can be read only once.
	version     version  // as it was when first opened, which is the only one that is read
	spool       *os.File // if set, read in place of path
	form        form
	compression compression
	charset     charset
	options     Options
	named       bool // It is an input in itself, and was not found in a folder or by a glob.
	// partition holds the values that the file's folders give its rows. Nil is null.
	partition [][]byte
	// partitionKey spells out the columns that the file's folders give it, and their
	// values. They are as much a part of the input as its bytes. It is "" if there are none.
	partitionKey string
	// masked is the path with * for the values of partitions that are not kept, if it has any.
	masked string

	first     int64 // the number of its first row in the table
	rows      int64
	blank     int64 // The rows that were skipped because they are blank.
	recut     bool  // Options.Legacy may cut it into other rows or cells.
	footprint int64 // heap held while this file is read
	order     []int // for each column of the schema, its place in this file; nil if the same
	source    func(*handle) (source, error)

	// Of a Parquet file, in bytes.
	footerAt    int64
	footerBytes int64 // The used columns take this much, before any page is read.
}

// A source yields the rows of one file, with cells in the file's own order.
type source interface {
	// next returns io.EOF after the last row.
	next() (Row, error)
	// skip passes over the first rows, as quickly as the format allows.
	skip(rows int64) error
}

func (f *file) span() span { return span{f.first, f.first + f.rows} }

var parquetMagic = []byte("PAR1")

var errEmpty = errors.New("it is empty (0 bytes), and may be cut short: see whether the copy or command that made it failed")

// prepare copies a pipe or a file that cannot be read at any offset, and settles its
// compression. It refuses what is not a table.
func (f *file) prepare(ctx context.Context, o Options, pool *zstdPool) error {
	f.options = o
	identify := func(h *handle) error { return f.identify(h, pool) }
	if !f.pipe {
		if err := f.with(ctx, identify); !errors.Is(err, errSequential) {
			return err
		}
	}
	listed := f.size
	open := func() (io.ReadCloser, error) { return f.fsys.open(f.path) }
	if f.info == nil {
		open = func() (io.ReadCloser, error) { return io.NopCloser(o.Stdin), nil }
	}
	if err := f.spoolFrom(ctx, o.SpoolDir, open); err != nil {
		return err
	}
	if !f.pipe && f.size != listed {
		return errChanged
	}
	return f.with(ctx, identify)
}

func (f *file) identify(h *handle, pool *zstdPool) error {
	start, err := io.ReadAll(io.LimitReader(h.stored(), foreignStart))
	if err != nil {
		return err
	}
	if err := f.refuseForeign(start); err != nil {
		return err
	}
	f.compression = compressionOf(start, pool)
	// pandas' manual gives such names to Parquet files whose pages are compressed.
	if _, suffix := splitName(f.path); suffix != "" && f.compression == (compression{}) && !bytes.HasPrefix(start, parquetMagic) {
		return fmt.Errorf("the name ends in %s, but the file is cut short or is neither gzip nor zstd: decompress or rename it", suffix)
	}
	// Spark leaves a text file empty for a part that has no rows. Even then, Parquet has a footer.
	isPart := !f.named || strings.HasPrefix(filepath.Base(f.path), "part-")
	if len(start) == 0 && (!isPart || f.form == parquetForm) && !f.options.Legacy {
		return errEmpty
	}
	return nil
}

// unpack settles the format of a pipe, and decompresses a Parquet file, which is read from its end.
func (f *file) unpack(ctx context.Context) error {
	if f.form == unknownForm {
		err := f.with(ctx, func(h *handle) error {
			w, err := h.window()
			if err == nil {
				f.form = formOfStart(w.data)
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	if f.form != parquetForm || f.compression == (compression{}) {
		return nil
	}
	return f.with(ctx, func(h *handle) error {
		content, err := h.content()
		if err != nil {
			return err
		}
		f.compression = compression{}
		return f.spoolFrom(ctx, f.options.SpoolDir, func() (io.ReadCloser, error) { return io.NopCloser(content), nil })
	})
}
