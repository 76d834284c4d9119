package input

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/sluice/sluice/internal/filehash"
	"github.com/sluice/sluice/internal/table/core"
)

// A fileSystem is where the inputs are: this machine's disks, or an [fs.FS]. Either
// way its paths are spelled as package filepath spells them.
type fileSystem interface {
	// checkInput refuses what cannot be the name of an input.
	checkInput(input string) error
	stat(path string) (fs.FileInfo, error)
	lstat(path string) (fs.FileInfo, error)
	readDir(path string) ([]fs.DirEntry, error)
	open(path string) (fs.File, error)
	// hasEntry reports whether a folder has an entry that matches a valid glob.
	hasEntry(folder, pattern string) bool
	// absolute returns a path that starts at the root.
	absolute(path string) string
	// realPath returns an absolute path without links. Its last names need not exist.
	realPath(path string) string
	// name spells an absolute path as the user would.
	name(path string) string
	// localPath returns the path of a file or folder on this machine, or "" if it has none.
	localPath(path string) string
	// pin notes the version that an open file has now.
	pin(f randomAccessFile) (version, error)
}

func fileSystemOf(o core.Options) fileSystem {
	if o.FS == nil {
		return localDisk{}
	}
	return givenFS{o.FS}
}

// A randomAccessFile is an open file that can be read at any offset.
type randomAccessFile interface {
	fs.File
	io.ReaderAt
}

// A version is the contents that a file had when it was first opened. Its methods are
// given that file, opened any number of times, and fail if it has changed since.
type version interface {
	size() int64
	check(ctx context.Context, f randomAccessFile) error
	readAt(ctx context.Context, f randomAccessFile, p []byte, at int64) (int, error)
	hash(ctx context.Context, f randomAccessFile) (string, error)
}

// isLocal reports whether a file's description comes from this machine's operating system,
// and so tells it from every other file.
func isLocal(info fs.FileInfo) bool { return os.SameFile(info, info) }

// withoutPath returns the cause of a file system's error, for a caller that names the file itself.
func withoutPath(err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return pathErr.Err
	}
	return err
}

// localDisk is the file system of this machine.
type localDisk struct{}

func (localDisk) checkInput(string) error                    { return nil }
func (localDisk) stat(path string) (fs.FileInfo, error)      { return os.Stat(path) }
func (localDisk) lstat(path string) (fs.FileInfo, error)     { return os.Lstat(path) }
func (localDisk) readDir(path string) ([]fs.DirEntry, error) { return os.ReadDir(path) }
func (localDisk) open(path string) (fs.File, error)          { return os.Open(path) }
func (localDisk) name(path string) string                    { return path }
func (localDisk) localPath(path string) string               { return path }

func (localDisk) hasEntry(folder, pattern string) bool {
	return givenFS{os.DirFS(folder)}.hasEntry(".", pattern)
}

// absolute returns the path itself if there is no working folder to start it from.
func (localDisk) absolute(path string) string {
	if abs, err := filepath.Abs(path); err == nil {
		return abs
	}
	return path
}

func (d localDisk) realPath(path string) string {
	target, err := filepath.EvalSymlinks(path)
	switch {
	case err != nil && filepath.Dir(path) != path:
		return filepath.Join(d.realPath(filepath.Dir(path)), filepath.Base(path))
	case err != nil:
		return path
	case filepath.IsAbs(target):
		return target
	}
	// A leading ".." starts from where the working folder really is.
	here, _ := filepath.EvalSymlinks(d.absolute("."))
	return filepath.Join(here, target)
}

func (localDisk) pin(f randomAccessFile) (version, error) {
	pinned, err := filehash.Pin(f.(*os.File))
	return localVersion{pinned}, err
}

// A localVersion knows a file by its inode and change time, so its hash can be cached between runs.
type localVersion struct{ pinned *filehash.Version }

func (v localVersion) size() int64 { return v.pinned.Size() }

func (v localVersion) check(ctx context.Context, f randomAccessFile) error {
	return v.pinned.Check(ctx, f.(*os.File))
}

func (v localVersion) readAt(ctx context.Context, f randomAccessFile, p []byte, at int64) (int, error) {
	return v.pinned.ReadAt(ctx, f.(*os.File), p, at)
}

func (v localVersion) hash(ctx context.Context, f randomAccessFile) (string, error) {
	return v.pinned.Hash(ctx, f.(*os.File), filehash.Bytes)
}
