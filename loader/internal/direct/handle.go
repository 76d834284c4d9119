package direct

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"sync/atomic"
)

// A Handle is an open file that can be read at any offset.
type Handle interface {
	fs.File
	io.ReaderAt
}

// OpenHandle opens a file of fsys. A file of the operating system is returned as it is.
// Any other is made to behave like one.
func OpenHandle(fsys fs.FS, name string) (Handle, error) {
	file, err := fsys.Open(name)
	if err != nil {
		return nil, err
	}
	switch file := file.(type) {
	case *os.File:
		return file, nil
	case Handle:
		info, err := file.Stat()
		if err != nil {
			return nil, errors.Join(&fs.PathError{Op: "stat", Path: name, Err: err}, file.Close())
		}
		return &strictHandle{Handle: file, name: name, size: info.Size()}, nil
	}
	err = fmt.Errorf("%s: the FS opens it as a %T, which is not an io.ReaderAt: "+
		"copy the model to a folder, or use an FS whose files can be read at any offset", name, file)
	return nil, errors.Join(err, file.Close())
}

// A strictHandle asks for no bytes past the end of its file, names the file in its
// errors, and cannot be read once it is closed.
type strictHandle struct {
	Handle
	name   string
	size   int64
	closed atomic.Bool
}

func (h *strictHandle) ReadAt(p []byte, at int64) (int, error) {
	if h.closed.Load() {
		return 0, &fs.PathError{Op: "read", Path: h.name, Err: fs.ErrClosed}
	}
	if at >= h.size {
		return 0, io.EOF
	}
	wanted := int(min(int64(len(p)), h.size-at))
	n, err := h.Handle.ReadAt(p[:wanted], at)
	switch {
	case n == len(p):
		return n, nil
	case n == wanted:
		return n, io.EOF
	case err == nil, errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		// A connection that is cut gives such an error, which must not pass for the end of the file.
		err = fmt.Errorf("a read ended at byte %d of %d: try again", at+int64(n), h.size)
	}
	return 0, &fs.PathError{Op: "read", Path: h.name, Err: err}
}

func (h *strictHandle) Close() error {
	if h.closed.Swap(true) {
		return &fs.PathError{Op: "close", Path: h.name, Err: fs.ErrClosed}
	}
	return h.Handle.Close()
}
