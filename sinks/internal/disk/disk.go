// Package disk is the file operations by which an output changes. They are an
// interface so that a test can fail them, and tell what a crash would keep.
package disk

import (
	"errors"
	"io"
	"os"
	"runtime"
	"syscall"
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
}

// System is the operating system's files.
type System struct{}

func (System) Open(path string) (File, error) { return os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o666) }
func (System) Mkdir(path string) error        { return os.Mkdir(path, 0o777) }
func (System) Remove(path string) error       { return os.Remove(path) }
func (System) Rename(from, to string) error   { return os.Rename(from, to) }

// SyncDir does nothing where the file system has no way to.
func (System) SyncDir(path string) error {
	if runtime.GOOS == "windows" {
		return nil
	}
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	if err = f.Sync(); errors.Is(err, errors.ErrUnsupported) || errors.Is(err, syscall.EINVAL) {
		err = nil
	}
	return errors.Join(err, f.Close())
}
