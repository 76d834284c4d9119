// Package sinks makes a job's output, and keeps its results safe until then.
//
// Results go to a journal in OUTPUT.sluice/ as their rows finish, in any order.
// The output is assembled from that and from a second reading of the input: a
// Parquet or JSON Lines file at the end, or a folder of Parquet parts at every
// commit. It has the kept input columns, the row's number if asked for, the
// results, then "error". So a slow row holds no other in memory, and the bytes of
// the output do not depend on when the job committed or how often it was killed.
//
// Call [Claim], then Prepare, Begin, any number of Write and Commit, Finish and
// Close. Between Begin and Finish, three goroutines may each call one of Done,
// Write and Commit. The package starts none. Close may come at any point, and
// keeps what has been committed. To join shards, call PrepareMerge and Merge in place
// of all between Claim and Close.
//
// Done and Write take a row's number in the whole input. The journal and the
// receipts count from the output's own first row.
package sinks

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"syscall"

	"github.com/sluice/sluice/internal/excerpt"
	"github.com/sluice/sluice/sinks/internal/disk"
	"github.com/sluice/sluice/sinks/internal/journal"
	"github.com/sluice/sluice/sinks/internal/pqfile"
)

// An Output is the right to write to a path, and the work that has been done for it.
type Output struct {
	// Count, if set before Begin, says how a row's results add to the output's [Counts].
	Count func(results []any) Counts

	work      *workspace
	format    fileFormat
	journal   *journal.Journal
	groupRows int64

	columns   columns
	layout    Layout
	overwrite bool
	// What Prepare decided.
	resume   bool // the journal is this job's
	extend   bool // the output is this job's, and has too few rows
	complete bool // the journal is of no further use

	done     *journal.Cursor
	encoded  []byte
	assembly *assembly
}

// Claim locks the output at path, and reads what an earlier job left of its work.
// The path is a .parquet or .jsonl file, or a folder. If workDir is set, it stands
// in for OUTPUT.sluice/.
func Claim(ctx context.Context, path, workDir string) (*Output, error) {
	return claim(ctx, disk.System{}, path, workDir, pqfile.GroupRows)
}

func claim(ctx context.Context, system disk.FS, path, workDir string, groupRows int64) (_ *Output, err error) {
	o := &Output{groupRows: groupRows}
	if o.format, err = formatOf(path); err != nil {
		return nil, err
	}
	if o.work, err = newWorkspace(system, path, workDir, o.format.folder); err != nil {
		return nil, err
	}
	if o.journal, err = o.work.openJournal(ctx); err != nil {
		return nil, errors.Join(o.blame(err), o.work.close(false))
	}
	return o, nil
}

// Dir is a folder on the output's disk, for scratch files that have no name.
func (o *Output) Dir() string { return o.work.dir }

// A Tally counts the rows of a layout that have their results.
type Tally struct {
	Rows, Errors int64
	FirstError   string // It has no text from a cell.
	// Counts is known only of a whole output.
	Counts Counts
}

// Earlier returns the record of the job that last worked on the output, or nil.
// Finished says that the job left no work undone.
func (o *Output) Earlier(ctx context.Context) (record []byte, finished bool) {
	if record, finished = o.journal.Job(); record != nil {
		return record, finished
	}
	files, _ := o.format.files(o.work.path) // Prepare reports what is wrong with them.
	if len(files) == 0 {
		return nil, false
	}
	last, _ := o.format.receipt(ctx, files[len(files)-1])
	return last.Job, true
}

// A Comparison is given the record of an earlier job. It returns "" if the
// present job is the same one, and otherwise says what has changed.
type Comparison func(record []byte) (changed string, err error)

// Prepare decides whether the job starts, continues or is already finished, and
// changes nothing. What is in the way is an error that wraps fs.ErrExist, unless
// overwrite is set. Even then, an input is not replaced and unfinished work of
// the same job is continued.
func (o *Output) Prepare(ctx context.Context, l Layout, overwrite bool, compare Comparison) (done Tally, finished bool, err error) {
	if o.columns, err = l.columns(); err != nil {
		return done, false, err
	}
	o.layout, o.overwrite = l, overwrite
	return o.prepare(ctx, l.Source.Paths(), compare)
}

func (o *Output) prepare(ctx context.Context, inputs []string, compare Comparison) (done Tally, finished bool, err error) {
	overwrite := o.overwrite
	files, err := o.format.files(o.work.path)
	if err = cmp.Or(err, checkReplaceable(files, inputs)); err != nil {
		return done, false, o.blame(err)
	}
	guarded := len(files) > 0 && !overwrite
	// A finished job's journal is there for a higher limit, and is in no other job's way.
	if record, finished := o.journal.Job(); record != nil && (!finished || !overwrite) {
		changed, err := compare(record)
		if err != nil {
			return done, false, err
		}
		if o.resume = changed == ""; !o.resume && !overwrite && !finished {
			return done, false, o.refuse("belongs to a job with other settings: %s. Undo that to continue it, or pass --overwrite to start again", changed)
		}
	}
	if guarded {
		if done, finished, err = o.checkExisting(ctx, files, compare); err != nil || finished {
			return done, finished, err
		}
	}
	if done = (Tally{}); o.resume {
		done, err = o.tally()
	}
	return done, false, o.blame(err)
}

// checkExisting allows an output that is this job's own, and has no more rows than it.
func (o *Output) checkExisting(ctx context.Context, files []string, compare Comparison) (_ Tally, finished bool, _ error) {
	receipts := o.format.receipts(ctx, files)
	if len(receipts) < len(files) {
		return Tally{}, false, cmp.Or(context.Cause(ctx), o.refuse("exists: pass --overwrite to replace it"))
	}
	last := receipts[len(receipts)-1]
	changed, err := compare(last.Job)
	switch {
	case err != nil:
		return Tally{}, false, err
	case changed != "":
		return Tally{}, false, o.refuse("exists, and is from a job with other settings: %s. Pass --overwrite to replace it", changed)
	case last.End > o.layout.Rows:
		return Tally{}, false, o.refuse("exists, and has %d rows, which is over --limit %d: pass --overwrite to replace it", last.End, o.layout.Rows)
	case last.End < o.layout.Rows:
		o.extend = true
		return Tally{}, false, nil
	}
	// The job may have been killed just before it made the output's name durable.
	err = o.work.fs.SyncDir(o.work.home)
	o.complete = err == nil && o.resume && !o.layout.Limited
	return last.tally(), true, o.blame(err)
}

// An existsError is fs.ErrExist with a better message.
type existsError struct{ error }

func (existsError) Is(target error) bool { return target == fs.ErrExist }

func (o *Output) refuse(format string, args ...any) error {
	return existsError{fmt.Errorf("output %s %s", o.work.path, fmt.Sprintf(format, args...))}
}

func (o *Output) blame(err error) error { return blame(o.work.path, err) }

func blame(path string, err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT):
		return fmt.Errorf("output %s: the disk is full (%w): make room, and run the same command to continue", path, err)
	}
	return fmt.Errorf("output %s: %w", path, err)
}

func (o *Output) tally() (t Tally, err error) {
	rows := o.journal.Cursor()
	for row := range o.layout.Rows {
		found, failed, err := rows.Has(row)
		if failed && t.Errors == 0 {
			var text []byte
			text, err = rows.Read(row)
			t.FirstError = excerpt.Remove(string(text))
		}
		if err != nil {
			return t, err
		}
		if found {
			t.Rows++
		}
		if failed {
			t.Errors++
		}
	}
	return t, nil
}

// count reads every row's results from the journal, so the rows of earlier runs count too.
func (o *Output) count() (counts Counts, _ error) {
	if o.Count == nil {
		return counts, nil
	}
	rows := o.journal.Cursor()
	var results []any
	for row := range o.layout.Rows {
		found, failed, err := rows.Has(row)
		if err != nil {
			return counts, err
		}
		if !found || failed {
			continue
		}
		data, err := rows.Read(row)
		if err == nil {
			results, err = readResults(results[:0], o.columns.results, data)
		}
		if err != nil {
			return counts, err
		}
		counts = counts.Add(o.Count(results))
	}
	return counts, nil
}

// errorText is a row's error as the output may hold it. An excerpt can be of any
// column, so it is left out unless all are kept. A Line has no columns to leave out.
func (o *Output) errorText(message string) string {
	if o.layout.Keep != nil && o.layout.Line == nil {
		return excerpt.Remove(message)
	}
	return message
}

// Begin starts or continues the job, whose record is a JSON object. It goes in
// the journal and the output, and a later job's Comparison is given it.
func (o *Output) Begin(ctx context.Context, record []byte) error {
	w, err := o.begin(ctx, record)
	o.assembly, o.done = &assembly{writer: w, source: o.layout.Source.Clone(), results: o.journal.Cursor()}, o.journal.Cursor()
	return o.blame(err)
}

func (o *Output) begin(ctx context.Context, record []byte) (*writer, error) {
	w, err := o.newWriter(ctx, record)
	if err == nil {
		err = o.journal.Begin(record, o.resume)
	}
	return w, cmp.Or(err, o.work.syncDirs())
}

// Done reports whether a row had its results before Begin, or may have since. It
// is quickest for rows in rising order.
func (o *Output) Done(row int64) (bool, error) {
	found, _, err := o.done.Has(row - o.layout.Source.First())
	return found, o.blame(err)
}

// Write adds the results of a row that is not done: a value for each of
// Layout.Results, of its Kind's Go type, or nil for null. If rowErr is set, they
// are ignored. Write keeps nothing that it is given.
func (o *Output) Write(row int64, results []any, rowErr error) (err error) {
	var data []byte
	if rowErr != nil {
		data = append(o.encoded[:0], o.errorText(rowErr.Error())...)
	} else if data, err = appendResults(o.encoded[:0], o.columns.results, results); err != nil {
		return o.blame(fmt.Errorf("row %d: %w", row, err))
	}
	if cap(data) <= resultBytes {
		o.encoded = data
	}
	return o.blame(o.journal.Add(row-o.layout.Source.First(), data, rowErr != nil))
}

// Commit makes every row written so far durable. A folder's parts then get the
// rows up to the first that is missing; ctx can cut only that short.
func (o *Output) Commit(ctx context.Context) error {
	err := o.journal.Sync()
	if err == nil && o.format.folder {
		err = o.assembly.advance(ctx)
	}
	return o.blame(err)
}

// Finish makes the whole output appear, durably. Every row must be done.
func (o *Output) Finish(ctx context.Context) (Tally, error) {
	err := o.journal.Sync()
	if err == nil {
		err = o.assembly.advance(ctx)
	}
	made := o.assembly.receipt
	switch {
	case err != nil:
	case made.End < o.layout.Rows:
		err = fmt.Errorf("row %d has no result", made.End)
	case !o.layout.Limited:
		o.complete = true
	default:
		err = o.journal.Finish(made.End)
	}
	return made.tally(), o.blame(err)
}

// Close gives up the claim. It keeps OUTPUT.sluice/ only if a later job could
// use rows from it.
func (o *Output) Close() (err error) {
	if o.assembly != nil {
		err = o.assembly.source.Close()
	}
	record, _ := o.journal.Job()
	return o.blame(errors.Join(err, o.work.close(o.complete || record == nil)))
}
