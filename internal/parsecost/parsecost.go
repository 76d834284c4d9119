// Package parsecost counts the memory that a model's small files and headers take once they
// are parsed. They are read before any plan can be made, so it counts each as it is read, and
// stops the read before the parser can go over the budget.
//
// A Counter belongs to one goroutine. Nothing here blocks.
package parsecost

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
)

// These bound the heap for JSON that is decoded into maps and slices, with the collector's
// slack. Three bytes of text can take hundreds, so the marks before a value count apart.
const (
	perByte   = 8 // This allows for buffers that double, and for copies of the text.
	perComma  = 96
	perMember = 48
	perList   = 64
	perObject = 512
)

// ErrOverBudget is the error of a file that there is no room to parse.
var ErrOverBudget = errors.New("the budget is too small even to open it: " +
	"pass a larger --memory; `sluice plan` without --memory shows the smallest for a job")

// A Counter is the memory of what has been parsed. A nil Counter counts nothing.
type Counter struct {
	Limit      int64 // Zero is no limit.
	Held, Peak int64
}

// Take counts memory that is about to be allocated.
func (c *Counter) Take(bytes int64) error {
	if c == nil {
		return nil
	}
	c.Held += bytes
	c.Peak = max(c.Peak, c.Held)
	if c.Limit > 0 && c.Held > c.Limit {
		return ErrOverBudget
	}
	return nil
}

// Scope returns a function that gives back all that is taken until it is called.
func (c *Counter) Scope() (end func()) {
	if c == nil {
		return func() {}
	}
	held := c.Held
	return func() { c.Held = held }
}

// Text is the memory for a string of some length that is read whole.
func Text(length int64) int64 { return perByte * length }

// JSON is the memory for decoding text, which may be any part of a document. It counts
// marks even in strings, which is quick and never too few.
func JSON(text []byte) int64 {
	count := func(mark string) int { return bytes.Count(text, []byte(mark)) }
	marks := perComma*count(",") + perMember*count(":") + perList*count("[") + perObject*count("{")
	return Text(int64(len(text))) + int64(marks)
}

// Reader counts the JSON that is read through it.
func (c *Counter) Reader(r io.Reader) io.Reader { return reader{r, c} }

type reader struct {
	from    io.Reader
	counter *Counter
}

func (r reader) Read(p []byte) (int, error) {
	const step = 64 << 10 // A large buffer is not filled before it is counted.
	n, err := r.from.Read(p[:min(len(p), step)])
	if over := r.counter.Take(JSON(p[:n])); over != nil {
		return 0, over
	}
	return n, err
}

// Files counts the JSON that is read from any of some files.
func (c *Counter) Files(files fs.FS) fs.FS { return folder{files, c} }

type folder struct {
	files   fs.FS
	counter *Counter
}

func (f folder) Open(name string) (fs.File, error) {
	opened, err := f.files.Open(name)
	if err != nil {
		return nil, err
	}
	return file{opened, name, f.counter}, nil
}

type file struct {
	fs.File
	name    string
	counter *Counter
}

func (f file) Read(p []byte) (int, error) {
	n, err := f.counter.Reader(f.File).Read(p)
	if errors.Is(err, ErrOverBudget) {
		err = &fs.PathError{Op: "read", Path: f.name, Err: err}
	}
	return n, err
}
