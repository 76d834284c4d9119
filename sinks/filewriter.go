package sinks

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"github.com/sluice/sluice/internal/excerpt"
	"github.com/sluice/sluice/internal/table"
)

// A position is where the writing of an output's files has got to.
type position struct {
	part    int
	receipt receipt // This is the open file's.
	// published is how many rows the output has, or -1 if it has no file of this job's.
	published int64
	// replace says that a file may be there already under the open one's name.
	replace bool
}

// startOfLast returns the position from which the last of a folder's parts is written again.
// The receipts are those of the last two parts at least, if there are two.
func startOfLast(parts int, receipts []receipt) position {
	last := len(receipts) - 1
	at := position{part: parts - 1, published: receipts[last].End, replace: true}
	if last > 0 {
		at.receipt = receipts[last-1]
		at.receipt.First = at.receipt.End
	}
	return at
}

// A fileWriter puts rows, in order, in the files of an output.
//
// In a folder, the last part is replaced by a longer one at each commit until it
// is a full row group. So no part is small but the last, and a reader never sees
// a row twice.
type fileWriter struct {
	*Output
	position
	encoder encoder
	full    bool // The next row begins a new part.
}

func (o *Output) newFileWriter(record []byte, at position) (*fileWriter, error) {
	at.receipt.Version = receiptVersion
	at.receipt.Job = record
	encoder, err := o.format.start(o)
	return &fileWriter{Output: o, position: at, encoder: encoder}, err
}

// startAfresh removes a folder's parts, and returns the position of an output's first row.
// A single file stays until the new one replaces it.
func (o *Output) startAfresh(ctx context.Context, files []string) (position, error) {
	at := position{published: -1}
	if !o.folder {
		at.replace = o.overwrite || o.extend
		return at, nil
	}
	for _, name := range files {
		if err := o.checkActive(ctx); err != nil {
			return at, err
		}
		if err := o.publisher.Remove(ctx, name); err != nil {
			return at, err
		}
	}
	return at, nil
}

// put publishes a scratch file.
func (o *Output) put(ctx context.Context, file *stagedFile, name string, replace bool) error {
	if err := o.work.held(); err != nil {
		return err
	}
	if err := o.publisher.Put(ctx, name, file.content(), replace); err != nil {
		return err
	}
	return o.work.drop(file.name)
}

// checkActive returns an error if the job has been cancelled, or has lost its workspace.
func (o *Output) checkActive(ctx context.Context) error {
	if err := context.Cause(ctx); err != nil {
		return err
	}
	return o.work.held()
}

// write takes a row, a value for each of the output's own fields, and the row's error if it failed.
func (w *fileWriter) write(ctx context.Context, row table.Row, own []any, failure *string) (err error) {
	r := &w.receipt
	if w.full {
		if err := w.publish(ctx); err != nil {
			return err
		}
		w.encoder.nextFile()
		w.part++
		w.replace = false
		r.First = r.End
	}
	w.full, err = w.encoder.write(row, own)
	if err != nil {
		return err
	}
	r.End++
	if w.layout.sparse {
		r.Next = row.Number + 1
	}
	if failure != nil {
		r.Errors++
		if r.Errors == 1 {
			r.FirstError = strings.ToValidUTF8(excerpt.Remove(*failure), "\uFFFD")
		}
	}
	return nil
}

// publish writes the open file, if the output would gain by it. A table of no
// rows still gets a file, for its schema.
func (w *fileWriter) publish(ctx context.Context) error {
	r := w.receipt
	whole := r.End == w.layout.Rows
	r.Finished = whole && w.layout.sparse
	if r.End <= w.published && !r.Finished || !whole && (r.End == 0 || !w.folder) {
		return nil
	}
	if !whole {
		r.Counts = Counts{}
	}
	err := w.encoder.publish(ctx, w.fileName(w.part), r, w.replace)
	if errors.Is(err, fs.ErrExist) && !w.replace {
		advice := "pass --overwrite"
		if w.layout.sparse {
			advice = "set Overwrite"
		}
		return fmt.Errorf("%w: it appeared while the job ran. "+
			"The results are safe: move it away or %s, and run the job again", fs.ErrExist, advice)
	}
	w.published = r.End
	w.replace = true
	return err
}
