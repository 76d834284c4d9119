package sinks

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/sluice/sluice/sinks/internal/disk"
)

var everyOutput = []string{"out.parquet", "out.jsonl", "out/"}

// pausable calls pause before each operation on a path.
type pausable struct {
	unsynced
	pause func()
}

func (p pausable) Open(path string) (disk.File, error) {
	p.pause()
	return p.unsynced.Open(path)
}

func (p pausable) Rename(from, to string) error {
	p.pause()
	return p.unsynced.Rename(from, to)
}

func (p pausable) Remove(path string) error {
	p.pause()
	return p.unsynced.Remove(path)
}

func TestAJobPausedAnywhereLeavesItsSuccessorAlone(t *testing.T) {
	l := layoutOf(t, input(t, "in.csv", "id\n0\n1\n"), oneString...)
	first := func(system disk.FS, path string) (err error) {
		o, err := claim(t.Context(), system, path, ClaimOptions{}, storyGroup)
		if err != nil {
			return err
		}
		defer func() { err = errors.Join(err, o.Close()) }()
		if _, _, err := o.Prepare(t.Context(), l, true, sameAs("1")); err != nil {
			return err
		}
		if err := o.Begin(t.Context(), []byte("1")); err != nil {
			return err
		}
		if err := errors.Join(o.Write(0, []any{"first"}, nil), o.Write(1, []any{"first"}, nil)); err != nil {
			return err
		}
		_, err = o.Finish(t.Context())
		return err
	}
	for _, name := range everyOutput {
		failures := 0
		for step := 0; ; step++ {
			path := t.TempDir() + "/" + name
			finish(t, begin(t, path, l, "0", false), "old")
			var second *Output
			published := false
			left := step
			err := first(pausable{pause: func() {
				left--
				if left != -1 {
					return
				}
				lines, _ := readLines(path)
				published = len(lines) == 3 && lines[2] == `"1" "first" null`
				check(t, os.RemoveAll(WorkPath(path, "")))
				second = begin(t, path, l, "2", true)
				check(t, errors.Join(second.Write(0, []any{"second"}, nil), second.Commit(t.Context())))
			}}, path)
			if second == nil {
				break
			}
			if !published {
				failures++
				wantError(t, err, "was deleted or moved while the job ran")
			}
			// The second job has kept its journal, and has the output to itself.
			check(t, second.Close())
			second = begin(t, path, l, "2", true)
			finish(t, second, "resumed")
			wantLines(t, path, "id output error", `"0" "second" null`, `"1" "resumed" null`)
		}
		if failures < 4 {
			t.Errorf("%s: the first job was stopped at only %d places", name, failures)
		}
	}
}

// wantPrivate checks that only the owner may use what is in root, but for a folder of parts itself.
func wantPrivate(t *testing.T, root string, atLeast int) {
	t.Helper()
	seen := 0
	check(t, filepath.WalkDir(root, func(path string, d fs.DirEntry, err error) error {
		if err != nil || path == root || d.Name() == "out" {
			return err
		}
		info, err := d.Info()
		seen++
		if err == nil && info.Mode().Perm()&0o077 != 0 {
			t.Errorf("%s has the mode %v", path, info.Mode())
		}
		return err
	}))
	if seen < atLeast {
		t.Errorf("%s holds only %d files", root, seen)
	}
}

func wantMode(t *testing.T, path string, want fs.FileMode) {
	t.Helper()
	info, err := os.Stat(path)
	check(t, err)
	if info.Mode().Perm() != want {
		t.Errorf("%s has the mode %v, want %v", path, info.Mode(), want)
	}
}

func TestAPrivateOutputStaysPrivate(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("there a file's rights are its folder's")
	}
	l := layoutOf(t, input(t, "in.csv", "id\n0\n1\n"), oneString...)
	limited := l
	limited.Rows = 1
	limited.Limited = true
	for _, name := range everyOutput {
		for _, overwrite := range []bool{true, false} {
			root := t.TempDir()
			path := root + "/" + name
			finish(t, begin(t, path, limited, "1", false), "old")
			check(t, os.Chmod(firstFile(path), 0o600))
			// Only a new receipt is ours to make private.
			_ = os.Chmod(receiptPath(path), 0o600)

			// The job stops once with nothing written, when a folder has lost its old parts.
			o := begin(t, path, l, "1", overwrite)
			wantPrivate(t, root, 5)
			check(t, o.Close())

			o = begin(t, path, l, "1", overwrite)
			check(t, errors.Join(o.Write(1, []any{"new"}, nil), o.Commit(t.Context())))
			copied := filepath.Join(root, "copied")
			check(t, errors.Join(os.Mkdir(copied, 0o777), CopyWork(copied, WorkPath(path, ""))))
			finish(t, o, "new")
			wantPrivate(t, root, 3)
			wantMode(t, firstFile(path), 0o600)
		}
	}
}

func TestAnOutputKeepsItsMode(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("there a file's rights are its folder's")
	}
	l := layoutOf(t, input(t, "in.csv", "id\n0\n"), oneString...)
	for _, name := range everyOutput {
		path := t.TempDir() + "/" + name
		finish(t, begin(t, path, l, "1", false), "old")
		for _, mode := range []fs.FileMode{0o666, 0o640, 0o400} {
			check(t, os.Chmod(firstFile(path), mode))
			finish(t, begin(t, path, l, "1", true), "new")
			wantMode(t, firstFile(path), mode)
		}
	}

	path := filepath.Join(t.TempDir(), "out.jsonl")
	finish(t, begin(t, path, l, "1", false), "old")
	o := begin(t, path, l, "1", true)
	check(t, os.Chmod(path, 0o600))
	finish(t, o, "new")
	wantMode(t, path, 0o600)
	wantMode(t, receiptPath(path), 0o600)
}

func TestRestrictClosesAFolderOnlyForAPrivateOutput(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("there a file's rights are its folder's")
	}
	output := input(t, "out.parquet", "")
	for mode, want := range map[fs.FileMode]fs.FileMode{0o644: 0o777, 0o640: 0o750, 0o600: 0o700} {
		folder := t.TempDir()
		check(t, errors.Join(os.Chmod(folder, 0o777), os.Chmod(output, mode), Restrict(folder, output)))
		wantMode(t, folder, want)
	}
}

func TestAKilledJobsScratchFilesAreRemoved(t *testing.T) {
	path := filepath.Join(t.TempDir(), "out.parquet")
	killed := filepath.Join(WorkPath(path, ""), "KILLED"+scratchSuffix)
	check(t, os.MkdirAll(killed, 0o777))
	for _, folder := range []string{killed, WorkPath(path, "")} {
		check(t, os.WriteFile(filepath.Join(folder, spillName), []byte("pages"), 0o666))
	}
	finish(t, begin(t, path, twoRows(t), "1", false), "new")
	wantAbsent(t, WorkPath(path, ""))
}
