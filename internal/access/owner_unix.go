//go:build unix

package access

import (
	"io/fs"
	"os"
	"syscall"
)

// chown gives the file at path, which info describes, the user and group of another, as far
// as the process may. It reports whether the two then have the same group.
func chown(path string, info, other fs.FileInfo) bool {
	has, wants := info.Sys().(*syscall.Stat_t), other.Sys().(*syscall.Stat_t)
	if has.Uid != wants.Uid {
		_ = os.Chown(path, int(wants.Uid), -1) // Only root may.
	}
	return has.Gid == wants.Gid || os.Chown(path, -1, int(wants.Gid)) == nil
}
