// Package table reads Parquet, JSON Lines and CSV files as one stream of rows.
//
// Open looks through the input once (the whole of a text file, the footer of
// a Parquet file and the page headers of the rows to be read), so the columns,
// the number of rows and the memory needed are known, and an unusable file is
// refused, before any work starts. A row keeps its cells as the file had them;
// a Column converts one only when asked to.
//
// Read, Rewind, Footprint and Close belong to one goroutine. Everything else is immutable
// after Open and safe for concurrent use. Nothing runs in the background: to
// cancel, stop reading and call Close. A cancelled Open returns at once, and
// may leave one read of a pipe waiting.
package table

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
)

const (
	// MaxRowBytes is the size above which a row becomes an error row.
	MaxRowBytes = 8 << 20
	// maxColumns bounds the columns of a text file.
	maxColumns = 4096
	// maxNameBytes bounds the name of a JSON field that becomes a column.
	maxNameBytes = 4096
)

var errTooLarge = fmt.Errorf("the row is larger than the limit of %d MiB: split or shorten it", MaxRowBytes>>20)

// Options says where a table is, how to read it, and which of its columns are wanted.
// The zero value reads every column of local files.
type Options struct {
	// FS, if set, holds the inputs in place of this machine's disks. Each input is then the
	// name of a file, folder or glob from its root, such as "data/*.parquet" or ".".
	//
	// A file that is an [io.ReaderAt] is read in place, and of a Parquet file only the parts that
	// are needed. Any other file is first copied to SpoolDir. A file may be opened many times,
	// from several goroutines. Reading fails if its size or modification time changes.
	FS fs.FS
	// Want names the columns that must be there. It also helps to find the header
	// and delimiter of a CSV file.
	Want []string
	// Keep names the other columns to read. Nil keeps all. A column that is in
	// neither list is not decoded, and nothing in it can fail a row or a file.
	Keep []string
	// Format is "parquet", "jsonl", "csv" or "tsv", for inputs whose name does not say.
	// Without it a pipe's first bytes decide, and a file is refused.
	Format string
	// Encoding names the encoding of text files that have no byte order mark,
	// as the WHATWG Encoding Standard does. The default is UTF-8.
	Encoding string
	// Quotes says how a CSV or TSV file quotes: "double", "backslash" or "none".
	// Without it, a file that could be read in more than one way is refused.
	Quotes string
	// Stdin is what the input "-" reads.
	Stdin io.Reader
	// SpoolDir is the folder for temporary copies, such as those of pipes and of compressed Parquet
	// files. They have no names, and vanish on Close. The default is the system's temporary folder.
	SpoolDir string
	// Span, if set, is given the table's number of rows, and narrows the reader to the
	// rows from first up to end. Parquet row groups outside them are not read.
	Span func(total int64) (first, end int64)
	// AnySize lifts the limit of 8 MiB a row from Parquet files.
	AnySize bool
	// Check, if set, is told how many bytes of heap the reader is about to hold, before
	// it allocates them. An error from it stops Open or Read, which returns that error.
	Check func(footprint int64) error
	// Reclaim, if set, is called before a large buffer is allocated, to give garbage
	// back to the system. It may be [runtime/debug.FreeOSMemory].
	Reclaim func()
	// Legacy gives the rows and columns that the first release of Sluice read, so that
	// a job which it began can continue. Leave it unset otherwise.
	Legacy bool
}

// A Reader reads a table: the rows of one or more Parquet, JSON Lines or CSV files, in order.
// Its columns and its number of rows are known as soon as it is open. It must be closed.
//
// Read, Rewind, Footprint and Close belong to one goroutine. The other methods, and the
// rows and columns, are safe for concurrent use.
type Reader struct {
	schema     *Schema
	files      []*file
	total      int64
	span       span
	footprint  int64
	skipped    Skipped
	partitions []string
	clone      bool
	longRows   bool // The footprint has room for Parquet rows of over longRowBytes.
	// beforeReading is set while Open may read some rows, and so take the whole footprint.
	beforeReading func() error

	index  int // of the file being read
	handle *handle
	source source
	inFile int64 // rows read from it
	number int64
	err    error
}

// A span is the rows from first up to end.
type span struct{ first, end int64 }

// shared counts the rows that are in both spans.
func (s span) shared(other span) int64 {
	return max(0, min(s.end, other.end)-max(s.first, other.first))
}

// Open opens files, folders, globs, pipes and "-" as one table: in the order
// given, and by name within a folder or glob. It reads pipes to their end.
func Open(ctx context.Context, inputs []string, o Options) (*Reader, error) {
	found, err := findFiles(ctx, inputs, o)
	if err != nil {
		return nil, err
	}
	r := &Reader{files: found.files, skipped: found.skipped, schema: &Schema{}}
	if err := r.survey(ctx, found, o); err != nil {
		return nil, errors.Join(err, r.Close())
	}
	return r, nil
}

func (o Options) check(footprint int64) error {
	if o.Check == nil {
		return nil
	}
	return o.Check(footprint)
}

// A surveyor fills in the handle's file and adds its columns to s.
type surveyor func(h *handle, s *Schema, o Options) error

var surveyors = map[form]surveyor{parquetForm: surveyParquet, jsonlForm: surveyJSONL, csvForm: surveyCSV}

// prepare settles the format of the files, and makes each readable at any offset.
func (r *Reader) prepare(ctx context.Context, listing int64, o Options) error {
	pool := &zstdPool{spare: make(chan zstdDecoder, 2), reclaim: o.Reclaim} // A clone may be read at the same time.
	for _, f := range r.files {
		if err := f.prepare(ctx, o, pool); err != nil {
			return f.fail(ctx, err)
		}
		if f.compression.zstdWindow > 0 {
			r.footprint = max(r.footprint, listing+f.compression.footprint())
		}
	}
	if r.footprint > 0 {
		if err := o.check(r.footprint); err != nil {
			return err
		}
	}
	first := r.files[0]
	for _, f := range r.files {
		if err := f.unpack(ctx); err != nil {
			return f.fail(ctx, err)
		}
		if f.form != first.form {
			return fmt.Errorf("%s and %s have different formats: select one kind with a glob", first.path, f.path)
		}
	}
	if !o.Legacy && !slices.ContainsFunc(r.files, func(f *file) bool { return f.size > 0 }) {
		return first.fail(ctx, errEmpty)
	}
	return checkQuotes(o.Quotes, first.form)
}

func (r *Reader) survey(ctx context.Context, found *finder, o Options) error {
	partitions, err := found.findPartitions()
	if err != nil {
		return err
	}
	inFiles := o.forFiles(partitions)
	if err := r.prepare(ctx, found.footprint, inFiles); err != nil {
		return err
	}
	first := r.files[0]
	r.schema.form = first.form
	for _, f := range r.files {
		err := f.with(ctx, func(h *handle) error {
			h.besides = fileFootprint + found.footprint + f.compression.footprint()
			return surveyors[f.form](h, r.schema, inFiles)
		})
		if err != nil {
			return f.fail(ctx, err)
		}
		f.first, r.total = r.total, r.total+f.rows
	}
	if err := r.schema.checkPartitionFields(partitions); err != nil {
		return err
	}
	if err := r.schema.finish(first.path, r.total, inFiles); err != nil {
		return err
	}
	if err := r.addPartitions(partitions, o); err != nil {
		return err
	}
	whole := span{0, r.total}
	wanted := whole
	if o.Span != nil {
		wanted.first, wanted.end = o.Span(r.total)
	}
	always := found.footprint + r.schema.footprint()
	for _, f := range r.files {
		if err := f.eachGroup(ctx, wanted, measureGroup); err != nil {
			return err
		}
		r.footprint = max(r.footprint, always+f.footprint+f.compression.footprint())
	}
	// What a column holds must not depend on the span.
	r.span = whole
	r.beforeReading = func() error { return o.check(r.footprint) }
	defer func() { r.beforeReading = nil }()
	if err := r.sampleChats(o); err != nil {
		return err
	}
	r.span = wanted
	return r.Rewind()
}

// fail names the file. A decoder takes a cancelled read for damage, so the
// cancel comes first.
func (f *file) fail(ctx context.Context, err error) error {
	return fmt.Errorf("%s: %w", f.path, cmp.Or(context.Cause(ctx), err))
}

// Schema returns the table's columns.
func (r *Reader) Schema() *Schema { return r.schema }

// Total returns the number of rows in the whole input, error rows included.
func (r *Reader) Total() int64 { return r.total }

// BlankRows returns the number of rows in the whole input that are skipped: blank ones, and titles above a header.
func (r *Reader) BlankRows() (rows int64) {
	for _, f := range r.files {
		rows += f.blank
	}
	return rows
}

// DiffersUnderLegacy reports whether Options.Legacy may give other columns, or cut a file into other rows.
func (r *Reader) DiffersUnderLegacy() bool {
	return len(r.partitions) > 0 || slices.ContainsFunc(r.files, func(f *file) bool { return f.recut })
}

// First returns the number of the first row that the reader gives.
func (r *Reader) First() int64 { return r.span.first }

// Footprint bounds the heap that the reader holds, apart from rows, whose
// size Row.Size gives. It grows once if Read meets a long Parquet row.
func (r *Reader) Footprint() int64 { return r.footprint }

// Paths returns the paths of the table's files on this machine, in the order that they are
// read. That of "-" is "standard input". A file in [Options.FS] has none and is left out,
// unless that FS gives this machine's own files, as os.DirFS does.
func (r *Reader) Paths() []string {
	var paths []string
	for _, f := range r.files {
		if path := f.fsys.localPath(f.path); path != "" {
			paths = append(paths, path)
		}
	}
	return paths
}

// Skipped describes the files in the input's folders that are not read.
func (r *Reader) Skipped() Skipped { return r.skipped }

// Read returns the next row, or io.EOF after the last. A malformed row comes
// back with Row.Err set; an error from Read itself is final.
func (r *Reader) Read() (Row, error) {
	if r.beforeReading != nil && r.source == nil && r.err == nil {
		r.err = r.beforeReading()
	}
	for r.err == nil {
		if r.index == len(r.files) || r.number == r.span.end && r.number < r.total {
			return Row{}, io.EOF
		}
		f := r.files[r.index]
		row, err := r.readFrom(f)
		if err == nil {
			return row, nil
		}
		switch {
		case errors.Is(err, io.EOF):
			r.index++
			r.closeFile()
		case errors.Is(err, errLongRow):
			r.err = r.allowLongRows(f.options)
			r.closeFile() // The row is read again.
		default:
			r.err = fmt.Errorf("%s: %w", f.path, err)
		}
	}
	return Row{}, r.err
}

// allowLongRows makes room for the buffer of long rows, for one such row, and for the one
// before it. A Parquet file's headers cannot tell whether it has any, and few files do.
func (r *Reader) allowLongRows(o Options) error {
	r.longRows = true
	r.footprint += 3 * longBufferBytes
	if r.clone {
		return nil
	}
	return o.check(r.footprint)
}

func (r *Reader) readFrom(f *file) (row Row, err error) {
	if r.source == nil {
		if r.handle, err = f.open(context.Background()); err != nil {
			return Row{}, err
		}
		r.handle.longRows = r.longRows
		if r.source, err = f.source(r.handle); err != nil {
			return Row{}, err
		}
		r.inFile = r.number - f.first
		if err := r.source.skip(r.inFile); errors.Is(err, io.EOF) {
			return Row{}, errChanged
		} else if err != nil {
			return Row{}, err
		}
	}
	row, err = r.source.next()
	if errors.Is(err, io.EOF) && (r.inFile != f.rows || !r.handle.unchanged()) {
		return Row{}, errChanged
	}
	if err != nil {
		return Row{}, err
	}
	if f.order != nil {
		cells := slices.Clone(row.cells)
		for i, at := range f.order {
			row.cells[i] = cells[at]
		}
	}
	r.addPartitionCells(&row, f)
	row.Number = r.number
	row.path = cmp.Or(f.masked, f.path)
	row.form = r.schema.form
	if row.Err != nil {
		row.Err = fmt.Errorf("%s: %w", row.Place(), row.Err)
		row.bytes += 3 * len(row.Err.Error()) // each wrapping repeats the text
	}
	r.number++
	r.inFile++
	return row, nil
}

func (r *Reader) closeFile() {
	if closer, ok := r.source.(io.Closer); ok {
		_ = closer.Close() // It holds only scratch files.
	}
	r.handle.close()
	r.source, r.handle, r.inFile = nil, nil, 0
}

// Rewind makes the next Read return the first row again.
func (r *Reader) Rewind() error {
	r.index, r.number = 0, r.span.first
	for r.index < len(r.files) && r.files[r.index].span().end <= r.number {
		r.index++
	}
	r.closeFile()
	return nil
}

// Clone returns a reader of the same table, at its first row. It takes as much
// memory as r while it reads, and must be closed before r is.
func (r *Reader) Clone() *Reader {
	clone := &Reader{
		schema: r.schema, files: r.files, total: r.total, span: r.span,
		footprint: r.footprint, skipped: r.skipped, partitions: r.partitions, longRows: r.longRows, clone: true,
	}
	_ = clone.Rewind() // it has no file to close
	return clone
}

// Close releases the open file and the spools. Rows already read stay valid.
func (r *Reader) Close() error {
	r.err = fs.ErrClosed
	r.closeFile()
	if !r.clone {
		for _, f := range r.files {
			f.dropSpool()
		}
	}
	return nil
}
