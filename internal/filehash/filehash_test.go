package filehash

import (
	"bytes"
	"context"
	"errors"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A subject is a file that is large enough to be cached, with a cache of its own.
type subject struct {
	t           *testing.T
	path, cache string
	sums        atomic.Int64 // It counts the times that the file was read for its hash.
}

func newSubject(t *testing.T) *subject {
	s := &subject{t: t, path: filepath.Join(t.TempDir(), "file"), cache: t.TempDir()}
	t.Setenv(CacheVariable, s.cache)
	check(t, os.WriteFile(s.path, bytes.Repeat([]byte("a"), smallestCached+1), 0o600))
	return s
}

func (s *subject) pin() (*os.File, *Version) {
	f, err := os.Open(s.path)
	check(s.t, err)
	s.t.Cleanup(func() { _ = f.Close() })
	v, err := Pin(f)
	check(s.t, err)
	check(s.t, v.stamps[0].awaitNextTick(s.t.Context()))
	return f, v
}

func (s *subject) method() Method {
	return Method{Name: "counted", Sum: func(ctx context.Context, f File) (string, error) {
		s.sums.Add(1)
		return Bytes.Sum(ctx, f)
	}}
}

func (s *subject) hash() string {
	f, v := s.pin()
	sum, err := v.Hash(s.t.Context(), f, s.method())
	check(s.t, err)
	return sum
}

// edit changes the last byte, and keeps the size and the time.
func (s *subject) edit() error {
	info, err := os.Stat(s.path)
	check(s.t, err)
	f, err := os.OpenFile(s.path, os.O_WRONLY, 0)
	check(s.t, err)
	_, err = f.WriteAt([]byte("b"), info.Size()-1)
	return errors.Join(err, f.Close(), os.Chtimes(s.path, info.ModTime(), info.ModTime()))
}

func TestAFileIsReadOnceUntilItChanges(t *testing.T) {
	s := newSubject(t)
	first := s.hash()
	if again := s.hash(); again != first || s.sums.Load() != 1 {
		t.Errorf("got %s and %s from %d reads", first, again, s.sums.Load())
	}
	check(t, s.edit())
	if edited := s.hash(); edited == first || edited != s.hash() || s.sums.Load() != 2 {
		t.Errorf("got %s and, after an edit, %s from %d reads", first, edited, s.sums.Load())
	}
	if entries, _ := filepath.Glob(filepath.Join(s.cache, "*", "*")); len(entries) != 1 {
		t.Errorf("one path has the entries %q", entries)
	}
}

func TestTroubleWithTheCacheCostsOnlyARead(t *testing.T) {
	s := newSubject(t)
	want := s.hash()
	entries, _ := filepath.Glob(filepath.Join(s.cache, "*", "*"))
	whole, err := os.ReadFile(entries[0])
	check(t, err)
	for _, text := range [][]byte{nil, whole[:20], whole[:40], append([]byte("x"), whole[1:]...)} {
		check(t, os.WriteFile(entries[0], text, 0o600))
		if got := s.hash(); got != want {
			t.Errorf("with the entry %q: got %s, want %s", text, got, want)
		}
	}
	t.Setenv(CacheVariable, os.DevNull)
	if got := s.hash(); got != want || s.sums.Load() != 6 {
		t.Errorf("with no cache: got %s, want %s, after %d reads", got, want, s.sums.Load())
	}
}

func TestConcurrentHashesAgree(t *testing.T) {
	s := newSubject(t)
	sums := make([]string, 8)
	var wg sync.WaitGroup
	for i := range sums {
		f, v := s.pin()
		wg.Go(func() { sums[i], _ = v.Hash(t.Context(), f, Bytes) })
	}
	wg.Wait()
	for _, sum := range sums {
		if want := s.hash(); sum != want {
			t.Errorf("got %q, want %s", sum, want)
		}
	}
}

func TestAChangeDuringAHashFailsItAndIsNotCached(t *testing.T) {
	s := newSubject(t)
	f, v := s.pin()
	_, err := v.Hash(t.Context(), f, Method{Name: "counted", Sum: func(context.Context, File) (string, error) {
		return "torn", s.edit()
	}})
	if !errors.Is(err, ErrChanged) || s.hash() == "torn" {
		t.Errorf("got the error %v, and then the sum %s", err, s.hash())
	}
}

func TestWhichChangesFailARead(t *testing.T) {
	chmod := func(s *subject) error { return os.Chmod(s.path, 0o400) }
	for name, c := range map[string]struct {
		change                  func(*subject) error
		failsBefore, failsAfter bool // They are for before and after the file is hashed.
	}{
		"chmod": {change: chmod},
		"link":  {change: func(s *subject) error { return os.Link(s.path, s.path+"2") }},
		"replaced by rename": {change: func(s *subject) error {
			return errors.Join(os.WriteFile(s.path+"2", []byte("new"), 0o600), os.Rename(s.path+"2", s.path))
		}},
		"touch": {
			func(s *subject) error { return os.Chtimes(s.path, time.Time{}, time.Unix(1e9, 0)) },
			true,
			true,
		},
		"the same mode":  {func(s *subject) error { return os.Chmod(s.path, 0o600) }, true, false},
		"edit":           {(*subject).edit, true, true},
		"truncate":       {func(s *subject) error { return os.Truncate(s.path, 10) }, true, true},
		"extend":         {func(s *subject) error { return os.Truncate(s.path, 1<<20) }, true, true},
		"edit and chmod": {func(s *subject) error { return errors.Join(s.edit(), chmod(s)) }, false, true},
	} {
		for hashed, fails := range map[bool]bool{false: c.failsBefore, true: c.failsAfter} {
			s := newSubject(t)
			f, v := s.pin()
			if hashed {
				_, err := v.Hash(t.Context(), f, s.method())
				check(t, err)
			}
			check(t, c.change(s))
			for range 2 {
				n, err := v.ReadAt(t.Context(), f, make([]byte, 4), 0)
				if errors.Is(err, ErrChanged) != fails || (n == 0) != fails {
					t.Errorf("%s, hashed %v: got %d bytes and %v", name, hashed, n, err)
				}
			}
			if s.sums.Load() > 2 {
				t.Errorf("%s: the file was hashed %d times", name, s.sums.Load())
			}
		}
	}
}

func TestAHashWaitsForTheFileClockToTick(t *testing.T) {
	for _, c := range []struct{ age, want time.Duration }{
		{5 * time.Millisecond, 15 * time.Millisecond},
		{time.Second + 1, 0},
		{time.Second, time.Second}, // A time in whole seconds may be FAT's.
		{-time.Hour - 1, 20 * time.Millisecond},
	} {
		synctest.Test(t, func(t *testing.T) {
			start := time.Now()
			check(t, stamp{changed: start.Add(-c.age).UnixNano()}.awaitNextTick(t.Context()))
			if got := time.Since(start); got != c.want {
				t.Errorf("for a change %v ago it waited %v, want %v", c.age, got, c.want)
			}
		})
	}
}

func TestAFileWithAMadeUpTimeIsNotCached(t *testing.T) {
	f, v := newSubject(t).pin()
	image := v.stamps[0]
	image.changed = int64(time.Second)
	if Bytes.entryFor(f, v.stamps[0]) == "" || Bytes.entryFor(f, image) != "" {
		t.Error("only the file with a real time should have an entry")
	}
}

func TestADerivedSumIsComputedOnceForEachKey(t *testing.T) {
	t.Setenv(CacheVariable, t.TempDir())
	for _, c := range []struct {
		key, computed string
		size          int64
		fails         bool
		want          string
	}{
		{"a", "broken", smallestCached, true, ""},
		{"a", "first", smallestCached, false, "first"},
		{"a", "second", smallestCached, false, "first"},
		{"b", "third", smallestCached, false, "third"},
		{"a", "small", smallestCached - 1, false, "small"},
	} {
		got, err := Derived(c.key, c.size, func() (string, error) {
			if c.fails {
				return c.computed, os.ErrClosed
			}
			return c.computed, nil
		})
		if (err != nil) != c.fails || err == nil && got != c.want {
			t.Errorf("%+v: got %q, %v", c, got, err)
		}
	}
}
