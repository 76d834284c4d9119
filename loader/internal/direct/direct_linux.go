package direct

import (
	"os"

	"golang.org/x/sys/unix"
)

func openUncached(path string) (*os.File, error) {
	return os.OpenFile(path, os.O_RDONLY|unix.O_DIRECT, 0)
}

// noReadAhead matters because pages read ahead lie outside the range that is dropped.
func noReadAhead(f *os.File) { _ = unix.Fadvise(int(f.Fd()), 0, 0, unix.FADV_RANDOM) }

// dropPages takes a length of 0 to mean the rest of the file.
func dropPages(f *os.File, offset, length int64) {
	_ = unix.Fadvise(int(f.Fd()), offset, length, unix.FADV_DONTNEED)
}
