package sinks

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/sluice/sluice/internal/excerpt"
	"github.com/sluice/sluice/internal/table"
	"github.com/sluice/sluice/sinks/internal/journal"
)

// receiptVersion is the version of a receipt's JSON form.
const receiptVersion = 1

// A receipt says which job wrote one file of an output, and which of its rows that has.
type receipt struct {
	Version int             `json:"format"`
	Job     json.RawMessage `json:"job,omitempty"`
	First   int64           `json:"first"`
	End     int64           `json:"end"` // one more than the last
	// These are about all rows before End, those of earlier parts too.
	Errors     int64  `json:"errors"`
	FirstError string `json:"first_error,omitempty"`
	// Counts is of the whole output, and only its last file has it.
	Counts Counts `json:"counts,omitzero"`
	// One of these tells the file from a copy that another program has written.
	Digest string `json:"digest,omitempty"` // of a JSON Lines file
	Footer int64  `json:"footer,omitempty"` // where that of a Parquet file begins
}

// Counts says how many of an output's rows have a result that is not whole.
type Counts struct {
	CutOff    int64 `json:"cut_off,omitempty"`   // Their output reached its limit of tokens.
	Truncated int64 `json:"truncated,omitempty"` // Their input was shortened.
}

// Add returns the counts of two sets of rows together.
func (c Counts) Add(other Counts) Counts {
	return Counts{CutOff: c.CutOff + other.CutOff, Truncated: c.Truncated + other.Truncated}
}

func (r receipt) tally() Tally {
	return Tally{Rows: r.End, Errors: r.Errors, FirstError: excerpt.Remove(r.FirstError), Counts: r.Counts}
}

// An encoder writes the files of one format.
type encoder interface {
	// write takes a value for each of the output's own fields. It reports whether
	// the file should end at this row.
	write(row table.Row, own []any) (full bool, err error)
	// publish puts the rows since the start of the file at path. Only a folder's
	// encoder can go on: with the same file or, after next, with a new one.
	publish(ctx context.Context, path string, r receipt) error
	next()
}

type fileFormat struct {
	folder    bool
	start     func(*Output) (encoder, error)
	footprint func(columns) int64
	// receipt returns that of a file, if it is as a job wrote it.
	receipt func(ctx context.Context, path string) (receipt, bool)
}

// IsFolder reports whether an output is a folder of parts.
func IsFolder(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir() || path != "" && os.IsPathSeparator(path[len(path)-1])
}

func formatOf(path string) (fileFormat, error) {
	if scheme := table.Scheme(path); scheme != "" {
		return fileFormat{}, fmt.Errorf("the output %s://... is a URL, and only local files are written: "+
			"name one, and upload it afterwards", scheme)
	}
	switch folder, ext := IsFolder(path), strings.ToLower(filepath.Ext(path)); {
	case folder || ext == ".parquet":
		return fileFormat{folder, startParquet, parquetFootprint, parquetReceipt}, nil
	case ext == ".jsonl":
		return fileFormat{false, startJSONL, jsonlFootprint, jsonlReceipt}, nil
	}
	return fileFormat{}, fmt.Errorf("output %s: unknown format: the name must end in .parquet or .jsonl, or in %c for a folder of parts", path, filepath.Separator)
}

// Footprint bounds the heap that the output for path and l holds between rows;
// writing a large row takes a few times its size for a moment. It is 0 for
// arguments that Claim or Prepare refuses.
func Footprint(path string, l Layout) int64 {
	format, err := formatOf(path)
	if err != nil {
		return 0
	}
	cols, err := l.columns()
	if err != nil {
		return 0
	}
	bytes := format.footprint(cols) + journal.Footprint
	if format.folder { // a file is assembled after the job has stopped reading
		bytes += l.Source.Footprint()
	}
	return bytes
}

func partName(i int) string { return fmt.Sprintf("part-%05d.parquet", i) }

// Exists reports whether there is a file of the output at path. It refuses a path that Claim would.
func Exists(path string) (bool, error) {
	format, err := formatOf(path)
	if err != nil {
		return false, err
	}
	files, err := format.files(path)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return len(files) > 0, blame(path, err)
}

// files lists what exists of the output at path.
func (f fileFormat) files(path string) (files []string, _ error) {
	if !f.folder {
		if _, err := os.Lstat(path); errors.Is(err, fs.ErrNotExist) {
			return nil, nil
		}
		return []string{path}, nil
	}
	entries, err := os.ReadDir(path)
	for _, e := range entries {
		var i int
		if _, bad := fmt.Sscanf(e.Name(), "part-%d.parquet", &i); bad == nil && e.Name() == partName(i) {
			files = append(files, filepath.Join(path, e.Name()))
		} else if strings.EqualFold(filepath.Ext(e.Name()), ".parquet") {
			return nil, fmt.Errorf("the folder holds %s, which a reader would take for part of the output: choose another folder", e.Name())
		}
	}
	return files, err
}

// receipts returns those of the files from the first on, as far as they are one table.
func (f fileFormat) receipts(ctx context.Context, files []string) (receipts []receipt) {
	var end int64
	for i, path := range files {
		r, ok := f.receipt(ctx, path)
		if !ok || r.Version != receiptVersion || r.First != end || f.folder && filepath.Base(path) != partName(i) {
			break
		}
		receipts, end = append(receipts, r), r.End
	}
	return receipts
}

// CheckApart is [CheckNotInput] for an output, where the inputs are only names.
func CheckApart(output string, inputs []string) error {
	return CheckNotInput(context.Background(), "output", output, inputs, table.Options{})
}

// CheckNotInput refuses to write to a path that is one of the inputs, or would be the next time
// that they were read. The path is an output, a trace or a report, and what says which.
func CheckNotInput(ctx context.Context, what, path string, inputs []string, o table.Options) error {
	if path == "" {
		return nil
	}
	file := path
	if IsFolder(file) {
		file = filepath.Join(file, partName(0))
	}
	if input := table.WouldRead(ctx, inputs, o, file); input != "" {
		return fmt.Errorf("%s %s is among the files of the input %s, and an input is never replaced or read back: "+
			"put it elsewhere", what, path, input)
	}
	return nil
}

func checkReplaceable(files, inputs []string) error {
	for _, path := range files {
		existing, err := os.Stat(path)
		if err != nil {
			continue // a link to nothing
		}
		if !existing.Mode().IsRegular() {
			return fmt.Errorf("%s is not a regular file: choose another output", path)
		}
		for _, input := range inputs {
			if info, err := os.Stat(input); err == nil && os.SameFile(existing, info) {
				return fmt.Errorf("it is also the input %s, and an input is never replaced: choose another output", input)
			}
		}
	}
	return nil
}
