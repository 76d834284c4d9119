// Package filehash knows a file by its contents. It notices when a file that is
// being read changes, and remembers hashes between runs so that a large file is
// read for its hash only once.
//
// Both rest on a file's stamp: its device, inode, size, modification time and
// change time. A program can put the modification time back, but not the change
// time, so a file whose stamp is the same has the same bytes.
//
// A file that is not an [os.File] has only a size and a modification time. A change to
// either is noticed, but another file may have the same ones, so its hash is never cached.
//
// A Version may be used from many goroutines, and the cache from many processes.
// A cancelled hash leaves nothing behind.
package filehash

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"sync"
)

// ErrChanged is the error of a read from a file that no longer has the bytes that it had.
var ErrChanged = errors.New("the file changed while it was being read: run the job again once nothing writes to it")

// A File is an open file. It is an [os.File], or any other that can be read at an offset.
type File interface {
	io.ReaderAt
	Stat() (fs.FileInfo, error)
}

// A Method is one way to hash a file.
type Method struct {
	// Name stands for the method in the cache. Methods that can give different
	// sums for one file must have different names.
	Name string
	// Sum reads the file directly, not through a Version.
	Sum func(context.Context, File) (string, error)
}

// A Version is the contents that a file had when it was pinned.
//
// A stamp also moves for harmless reasons, such as a chmod, a new link or the loss of the
// file's name. These keep the size and the modification time, but so does an edit that puts
// the time back. So once a Version has been hashed, such a file is hashed again, and is taken
// if the sum is the same. Until then it is taken only if its permissions, owner or number of
// links account for the new stamp.
//
// A new modification time is never taken. It may be that of a long write which is still
// under way, and which a hash could overtake.
type Version struct {
	size int64

	mu     sync.Mutex
	stamps []stamp // Every stamp that these contents have been seen under, oldest first.
	method Method
	sum    string // It is empty until Hash has succeeded.
}

// Pin notes the version that an open file has now.
func Pin(f File) (*Version, error) {
	s, err := stampOf(f)
	if err != nil {
		return nil, err
	}
	return &Version{size: s.size, stamps: []stamp{s}}, nil
}

// Size is the version's length in bytes.
func (v *Version) Size() int64 { return v.size }

// Read calls read, which reads from f, and returns its error. It returns ErrChanged
// instead if what was read may be of another version. It calls read again after a
// harmless change, and allocates nothing while there is no change.
func (v *Version) Read(ctx context.Context, f File, read func() error) error {
	for {
		v.mu.Lock()
		known := v.stamps
		v.mu.Unlock()
		readErr := read()
		// A write moves the stamp before it moves the bytes, so one look afterwards is enough.
		now, err := stampOf(f)
		if err != nil {
			return errors.Join(readErr, err)
		}
		if slices.Contains(known, now) {
			return readErr
		}
		if err := v.accept(ctx, f, now); err != nil {
			return err
		}
	}
}

// Check returns the error that [Version.Read] would if f has changed.
func (v *Version) Check(ctx context.Context, f File) error {
	return v.Read(ctx, f, func() error { return nil })
}

// ReadAt is f.ReadAt through [Version.Read]. It returns no bytes that may be of another version.
func (v *Version) ReadAt(ctx context.Context, f File, p []byte, at int64) (n int, err error) {
	var readErr error
	err = v.Read(ctx, f, func() error {
		n, readErr = f.ReadAt(p, at)
		return nil
	})
	if err != nil {
		return 0, err
	}
	return n, readErr
}

// accept adds a new stamp to the version's own, if the file's contents are the same.
func (v *Version) accept(ctx context.Context, f File, now stamp) error {
	v.mu.Lock()
	defer v.mu.Unlock()
	last := v.stamps[len(v.stamps)-1]
	switch {
	case slices.Contains(v.stamps, now):
		return nil
	case now.size < v.size:
		return fmt.Errorf("it has shrunk (%w), so %w", io.ErrUnexpectedEOF, ErrChanged)
	case now.size > v.size, now.modified != last.modified, v.sum == "" && !now.onlyAccessDiffers(last):
		return ErrChanged
	case v.sum != "":
		sum, err := v.method.cachedSum(ctx, f)
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if err != nil || sum != v.sum {
			return errors.Join(ErrChanged, err)
		}
	}
	v.stamps = append(v.stamps, now)
	return nil
}

// Hash returns the sum of this version of f, from the cache if it is there. A Version
// has one method. Once Hash has succeeded it gives that sum whatever becomes of the file.
func (v *Version) Hash(ctx context.Context, f File, method Method) (string, error) {
	v.mu.Lock()
	sum := v.sum
	v.mu.Unlock()
	if sum != "" {
		return sum, nil
	}
	err := v.Read(ctx, f, func() (err error) {
		sum, err = method.cachedSum(ctx, f)
		return err
	})
	if err != nil {
		return "", err
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	v.method = method
	v.sum = sum
	return sum, nil
}
