// Package disk is the file operations by which an output changes. They are an
// interface so that a test can fail them, and tell what a crash would keep.
package disk

import (
	"errors"
	"io"
	"os"
	"runtime"
	"syscall"

	"github.com/gofrs/flock"

	"github.com/sluice/sluice/internal/access"
)

// A File is open for reading and writing.
type File interface {
	io.ReaderAt
	io.WriterAt
	Truncate(size int64) error
	// Sync makes the contents durable, but not the name.
	Sync() error
	Close() error
}

// An FS changes files and folders.
type FS interface {
	// Open creates the file if there is none.
	Open(path string) (File, error)
	Mkdir(path string) error
	Remove(path string) error
	Rename(from, to string) error
	// SyncDir makes a folder's names durable.
	SyncDir(path string) error
	// TryLock creates the lock's file if there is none, and reports whether it got the lock.
	TryLock(lock *flock.Flock) (bool, error)
	// Limit and Give change who may use a file, as the methods of the rights do.
	Limit(path string, rights access.Rights) error
	Give(path string, rights access.Rights) error
}

// System is the operating system's files.
type System struct{}

func (System) Open(path string) (File, error) { return os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o666) }
func (System) Mkdir(path string) error        { return os.Mkdir(path, 0o777) }
func (System) Remove(path string) error       { return os.Remove(path) }
func (System) Rename(from, to string) error   { return os.Rename(from, to) }

func (System) TryLock(lock *flock.Flock) (bool, error)       { return lock.TryLock() }
func (System) Limit(path string, rights access.Rights) error { return rights.Limit(path) }
func (System) Give(path string, rights access.Rights) error  { return rights.Give(path) }

// SyncDir does nothing where the file system has no way to.
func (System) SyncDir(path string) error {
	if runtime.GOOS == "windows" {
		return nil
	}
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	err = f.Sync()
	if errors.Is(err, errors.ErrUnsupported) || errors.Is(err, syscall.EINVAL) {
		err = nil
	}
	return errors.Join(err, f.Close())
}
