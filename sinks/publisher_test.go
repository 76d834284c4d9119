package sinks

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
)

const bucketURL = "memory://bucket/"

// A bucket is a Publisher in memory.
type bucket struct {
	files map[string][]byte
	// before, if set, is told of each call, which fails with its error.
	before func(call string) error
}

func newBucket() *bucket { return &bucket{files: map[string][]byte{}} }

func (b *bucket) enter(call string) error {
	if b.before == nil {
		return nil
	}
	return b.before(call)
}

func (b *bucket) Put(_ context.Context, name string, content *io.SectionReader, replace bool) error {
	if err := b.enter("Put"); err != nil {
		return err
	}
	if _, taken := b.files[name]; taken && !replace {
		return fs.ErrExist
	}
	data, err := io.ReadAll(content)
	if err != nil {
		return err
	}
	b.files[name] = data
	return b.enter("the answer to Put")
}

func (b *bucket) Open(_ context.Context, name string) (File, error) {
	if err := b.enter("Open"); err != nil {
		return nil, err
	}
	data, found := b.files[name]
	if !found {
		return nil, fs.ErrNotExist
	}
	return bucketFile{bytes.NewReader(data), b}, nil
}

func (b *bucket) List(_ context.Context, folder string) (names []string, _ error) {
	for name := range b.files {
		if rest, found := strings.CutPrefix(name, folder); found {
			names = append(names, rest)
		}
	}
	return names, b.enter("List")
}

func (b *bucket) Remove(_ context.Context, name string) error {
	err := b.enter("Remove")
	if err == nil {
		delete(b.files, name)
	}
	return err
}

type bucketFile struct {
	*bytes.Reader
	bucket *bucket
}

func (bucketFile) Close() error { return nil }

func (f bucketFile) ReadAt(p []byte, at int64) (int, error) {
	if err := f.bucket.enter("ReadAt"); err != nil {
		return 0, err
	}
	return f.Reader.ReadAt(p, at)
}

// lines returns the rows of all of a bucket's tables.
func (b *bucket) lines(t *testing.T) (all []string) {
	t.Helper()
	for _, name := range slices.Sorted(maps.Keys(b.files)) {
		lines, err := readContent(filepath.Base(name), string(b.files[name]))
		check(t, err)
		all = append(all, lines[1:]...)
	}
	return all
}

func (b *bucket) options(t *testing.T, name string) Options {
	o := optionsFor(name)
	o.Publisher = b
	o.WorkDir = filepath.Join(t.TempDir(), "work")
	return o
}

func TestAPublisherGetsTheFilesOfALocalOutput(t *testing.T) {
	for _, name := range everyOutput {
		root, b := t.TempDir(), newBucket()
		o := b.options(t, name)
		check(t, program(root+"/"+name, optionsFor(name), 7, true))
		check(t, program(bucketURL+name, o, 7, true))
		got := map[string]string{}
		for name, data := range b.files {
			got[strings.TrimPrefix(name, bucketURL)] = string(data)
		}
		if want := filesIn(t, root); !maps.Equal(got, want) {
			t.Errorf(
				"the bucket has %q, and differs from %q",
				slices.Sorted(maps.Keys(got)),
				slices.Sorted(maps.Keys(want)),
			)
		}
		wantAbsent(t, o.WorkDir)

		o.WorkDir = ""
		wantError(t, program(bucketURL+name, o, 7, true), "set WorkDir")
	}
}

// A call that fails once must not be taken for a missing or foreign file, which Overwrite would replace.
func TestAFailureOfThePublisherIsReportedAndLosesNothing(t *testing.T) {
	errReset := errors.New("the connection was reset")
	for _, name := range everyOutput {
		want := newBucket()
		check(t, program(bucketURL+name, want.options(t, name), 7, true))
		for call := 0; ; call++ {
			b := newBucket()
			o := b.options(t, name)
			check(t, program(bucketURL+name, o, 3, false))
			o.Overwrite = call%2 == 0
			left := call
			b.before = func(string) error {
				left--
				if left == -1 {
					return errReset
				}
				return nil
			}
			err := errors.Join(program(bucketURL+name, o, 7, true), program(bucketURL+name, o, 7, true))
			if left >= 0 {
				check(t, err)
				if o.Overwrite {
					continue
				}
				break
			}
			if !errors.Is(err, errReset) {
				t.Errorf("%s: call %d failed, and the error is %v", name, call, err)
			}
			check(t, program(bucketURL+name, o, 7, true))
			if !reflect.DeepEqual(b.files, want.files) {
				t.Errorf("%s: call %d failed, and the output differs from an unbroken run's", name, call)
			}
		}
	}
}

func TestPartsAreContinuedFromAnEmptyDisk(t *testing.T) {
	b := newBucket()
	first, second := b.options(t, "out/"), b.options(t, "out/")
	check(t, program(bucketURL+"out/", first, 3, false))
	w, err := Open(t.Context(), bucketURL+"out/", second)
	check(t, err)
	if w.Next() != 3 {
		t.Errorf("the second machine goes on from %d", w.Next())
	}
	// What it has only in its journal is kept too.
	check(t, errors.Join(w.Write(record(3)), w.Close()))
	check(t, program(bucketURL+"out/", second, 6, false))
	// The first machine's journal is now behind the parts.
	check(t, program(bucketURL+"out/", first, 7, false))
	check(t, os.RemoveAll(first.WorkDir))
	check(t, program(bucketURL+"out/", first, 7, true))
	if got, want := b.lines(t), wantedLines(7); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestAFileThatAppearsInABucketIsKept(t *testing.T) {
	for _, name := range everyOutput {
		b := newBucket()
		w, err := Open(t.Context(), bucketURL+name, b.options(t, name))
		check(t, err)
		theirs := firstFile(bucketURL + name)
		b.files[theirs] = []byte("theirs")
		check(t, w.Write(record(0)))
		wantError(t, w.Finish(t.Context()), "appeared while the job ran")
		check(t, w.Close())
		if len(b.files) != 1 || string(b.files[theirs]) != "theirs" {
			t.Errorf("the bucket has %q", b.files)
		}
	}
}

func TestEndlessPartsCostTheSameHoweverManyThereAre(t *testing.T) {
	type cost struct {
		calls        map[string]int
		journalBytes int64
	}
	b := newBucket()
	o := b.options(t, "out/")
	// Each round starts the program, and has it write and commit three parts' rows.
	round := func(i int64) cost {
		c := cost{calls: map[string]int{}}
		b.before = func(call string) error {
			c.calls[call]++
			return nil
		}
		check(t, program(bucketURL+"out/", o, i*3*o.PartRows, false))
		journal, err := os.Stat(filepath.Join(o.WorkDir, journalName))
		check(t, err)
		c.journalBytes = journal.Size()
		return c
	}
	var costs []string
	for i := range int64(16) {
		costs = append(costs, fmt.Sprint(round(i+1)))
	}
	// From the third round on, the numbers of the rows have two digits.
	if len(slices.Compact(costs[3:])) != 1 {
		t.Errorf("the costs of the rounds are %v", costs)
	}
	if got, want := b.lines(t), wantedLines(16*3*o.PartRows); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
