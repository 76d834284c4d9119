package filehash

import (
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// askServer brings a network file's attributes up to date. An NFS client otherwise
// trusts its copy for up to a minute, while direct reads fetch another machine's
// writes at once. It does nothing to a local file. unix.Statx would allocate.
func askServer(f *os.File) {
	var noPath byte
	var unused unix.Statx_t
	_, _, _ = unix.Syscall6(unix.SYS_STATX, f.Fd(), uintptr(unsafe.Pointer(&noPath)),
		unix.AT_EMPTY_PATH|unix.AT_STATX_FORCE_SYNC, unix.STATX_BASIC_STATS, uintptr(unsafe.Pointer(&unused)), 0)
}
