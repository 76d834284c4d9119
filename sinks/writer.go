package sinks

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/sluice/sluice/internal/excerpt"
	"github.com/sluice/sluice/internal/table"
)

// A writer puts rows, in order, in the files of an output.
//
// In a folder, the last part is replaced by a longer one at each commit until it
// is a full row group. So no part is small but the last, and a reader never sees
// a row twice.
type writer struct {
	*Output
	encoder encoder
	receipt receipt // of the open file
	part    int
	shown   int64 // rows that the output has, or -1 if it is not this job's
}

func (o *Output) newWriter(ctx context.Context, record []byte) (w *writer, err error) {
	w = &writer{Output: o, shown: -1}
	if o.format.folder {
		err = w.findParts(ctx)
	}
	if w.receipt.Version, w.receipt.Job = receiptVersion, record; err == nil {
		w.encoder, err = o.format.start(o)
	}
	return w, err
}

// findParts goes on from the start of this job's last part, or removes another's.
func (w *writer) findParts(ctx context.Context) error {
	files, err := w.format.files(w.work.path)
	if err != nil || len(files) == 0 {
		return err
	}
	if w.resume || w.extend {
		receipts := w.format.receipts(ctx, files)
		if last := len(files) - 1; len(receipts) > last && receipts[last].End <= w.layout.Rows {
			if w.part, w.shown = last, receipts[last].End; last > 0 {
				w.receipt = receipts[last-1]
				w.receipt.First = w.receipt.End
			}
			return nil
		}
	}
	for _, path := range files {
		if err := cmp.Or(context.Cause(ctx), w.work.discard(path)); err != nil {
			return err
		}
	}
	return nil
}

// write takes a row, a value for each of the output's own fields, and the row's error if it failed.
func (w *writer) write(ctx context.Context, row table.Row, own []any, failure *string) error {
	full, err := w.encoder.write(row, own)
	if err != nil {
		return err
	}
	r := &w.receipt
	if r.End++; failure != nil {
		if r.Errors++; r.Errors == 1 {
			r.FirstError = strings.ToValidUTF8(excerpt.Remove(*failure), "\uFFFD")
		}
	}
	if full {
		err = w.publish(ctx)
		w.encoder.next()
		w.part, r.First = w.part+1, r.End
	}
	return err
}

// publish writes the open file, if the output would gain by it. A table of no
// rows still gets a file, for its schema.
func (w *writer) publish(ctx context.Context) error {
	r, path := w.receipt, w.work.path
	if r.End <= w.shown || r.End < w.layout.Rows && (r.End == 0 || !w.format.folder) {
		return nil
	}
	if w.format.folder {
		path = filepath.Join(path, partName(w.part))
	} else if _, err := os.Lstat(path); !errors.Is(err, fs.ErrNotExist) && !w.overwrite && !w.extend {
		return fmt.Errorf("%w: it appeared while the job ran. The results are safe: move it away or pass --overwrite, and run the job again", fs.ErrExist)
	}
	if r.End < w.layout.Rows {
		r.Counts = Counts{}
	}
	w.shown = r.End
	return w.encoder.publish(ctx, path, r)
}
