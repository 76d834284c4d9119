package sinks

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"runtime"
	"testing"
)

func TestParquetKeepsSchemaAndMetadata(t *testing.T) {
	path := filepath.Join(t.TempDir(), "out.parquet")
	l := layoutOf(t, "../internal/table/testdata/pyarrow.parquet")
	finish(t, begin(t, path, l, `{"model":"m"}`, false))
	in, out := l.Source.Schema(), openTable(t, path).Schema()
	for i, c := range in.Columns() {
		if got, want := out.Columns()[i].Elements(), c.Elements(); !reflect.DeepEqual(got, want) {
			t.Errorf("got %+v, want %+v", got, want)
		}
	}
	if out.Metadata("sluice") != `{"model":"m"}` {
		t.Error("metadata is missing")
	}
}

func liveHeap() int64 {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

// A heapWatcher is a context that measures the heap now and then, when it is asked whether it is done.
type heapWatcher struct {
	context.Context
	calls, peak int64
}

func (w *heapWatcher) Value(key any) any {
	w.calls++
	if w.calls%10_000 == 0 {
		w.peak = max(w.peak, liveHeap())
	}
	return w.Context.Value(key)
}

func (w *heapWatcher) Err() error {
	w.Value(nil)
	return w.Context.Err()
}

// TestFootprints takes a table from CSV through Parquet to JSON Lines and back.
// Its first row finishes last.
func TestFootprints(t *testing.T) {
	if testing.Short() {
		t.Skip("it needs many rows, and starts no goroutine")
	}
	const rows = 100_000
	dir := t.TempDir()
	from := filepath.Join(dir, "a.csv")
	f, err := os.Create(from)
	check(t, err)
	w := bufio.NewWriter(f)
	_, _ = w.WriteString("id,text\n")
	for i := range rows {
		_, _ = fmt.Fprintf(w, "%d,review %0100x\n", i, i*i)
	}
	check(t, errors.Join(w.Flush(), f.Close()))

	for _, name := range []string{"b.parquet", "c.jsonl", "d/"} {
		to := dir + "/" + name
		before := min(liveHeap(), liveHeap())
		l := layoutOf(t, from, oneString...)
		l.Keep = []string{"id", "text"}
		o := begin(t, to, l, "{}", false)
		bound := l.Source.Footprint() + Footprint(to, l)
		for row := range l.Rows {
			check(t, o.Write((row+1)%rows, []any{"a short answer"}, nil))
		}
		watcher := &heapWatcher{Context: t.Context(), peak: liveHeap()}
		all, err := o.Finish(watcher)
		check(t, errors.Join(err, o.Close()))
		if peak := watcher.peak - before; all.Rows != rows || watcher.calls < rows || peak > bound || bound > 8<<20 {
			t.Errorf("%s: %d rows held %d bytes, with a stated bound of %d", name, all.Rows, peak, bound)
		}
		from = to
	}
}
