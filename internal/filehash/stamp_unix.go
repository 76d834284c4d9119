//go:build unix

package filehash

import (
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

// localStamp does not use f.Stat, which allocates.
//
//nolint:unconvert // The fields' types differ between systems.
func localStamp(f *os.File) (stamp, error) {
	askServer(f)
	var s unix.Stat_t
	err := unix.Fstat(int(f.Fd()), &s)
	for err == unix.EINTR { //nolint:errorlint // A system call's error is never wrapped.
		err = unix.Fstat(int(f.Fd()), &s)
	}
	if err != nil {
		return stamp{}, &fs.PathError{Op: "stat", Path: f.Name(), Err: err}
	}
	return stamp{
		device: uint64(s.Dev), inode: s.Ino, size: s.Size, modified: s.Mtim.Nano(), changed: s.Ctim.Nano(),
		access: access{links: uint64(s.Nlink), mode: uint32(s.Mode), owner: s.Uid, group: s.Gid},
	}, nil
}
