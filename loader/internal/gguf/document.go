package gguf

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/sluice/sluice/internal/layout"
)

// A document is a small file that is written whenever it is read.
type document struct {
	name  string
	write func(*writer)
}

func jsonDocument(name string, v any) document {
	return document{name, func(w *writer) { w.json(v) }}
}

// publish writes each document once, to learn its size and find any fault in it.
func publish(documents []document) (layout.Tree, error) {
	var tree layout.Tree
	for _, d := range documents {
		leaf := layout.Leaf{Path: d.name, Open: d.open}
		for chunk, err := range d.chunks {
			leaf.Size += int64(len(chunk))
			err = cmp.Or(err, layout.CheckSize(d.name, leaf.Size))
			if err != nil {
				return nil, fmt.Errorf("making %s from its metadata: %w", d.name, err)
			}
		}
		tree = append(tree, leaf)
	}
	return tree, nil
}

func (d document) chunks(yield func([]byte, error) bool) {
	w := &writer{yield: yield}
	d.write(w)
	if !errors.Is(w.err, errUnwanted) {
		yield(w.buf, w.err)
	}
}

func (d document) open() (io.Reader, error) {
	r := new(reader)
	r.next, r.stop = iter.Pull2(d.chunks)
	return r, nil
}

type reader struct {
	next   func() ([]byte, error, bool) //nolint:staticcheck // the order is iter.Pull2's
	stop   func()
	unread []byte
	err    error
}

func (r *reader) Read(p []byte) (int, error) {
	for len(r.unread) == 0 {
		if r.err != nil {
			return 0, r.err
		}
		var more bool
		r.unread, r.err, more = r.next()
		if !more {
			r.err = io.EOF
		}
	}
	n := copy(p, r.unread)
	r.unread = r.unread[n:]
	return n, nil
}

func (r *reader) Close() error {
	r.stop()
	return nil
}

var errUnwanted = errors.New("the reader has gone")

// writer gathers a document into chunks. It keeps its first error.
type writer struct {
	buf   []byte
	yield func([]byte, error) bool
	err   error
	items int // The list that is being written has this many so far.
}

func (w *writer) check(err error) { w.err = cmp.Or(w.err, err) }

func (w *writer) text(s string) {
	w.buf = append(w.buf, s...)
	w.items = 0
}

func (w *writer) json(v any) {
	encoded, err := json.Marshal(v)
	w.buf = append(w.buf, encoded...)
	w.check(err)
}

func (w *writer) quote(s []byte) {
	var err error
	w.buf, err = jsontext.AppendQuote(w.buf, s)
	if err != nil {
		w.check(fmt.Errorf("token %.40q is not UTF-8", s))
	}
}

// open writes an object without its last brace, for more members to follow.
func (w *writer) open(members object) {
	w.json(members)
	w.buf = w.buf[:max(0, len(w.buf)-1)]
}

// item begins one of a list that text opened, and reports whether to go on.
func (w *writer) item() bool {
	const chunk = 32 << 10
	if w.err == nil && len(w.buf) >= chunk {
		if !w.yield(w.buf, nil) {
			w.err = errUnwanted
		}
		w.buf = w.buf[:0]
	}
	w.items++
	if w.items > 1 {
		w.buf = append(w.buf, ',')
	}
	return w.err == nil
}
