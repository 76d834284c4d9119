package machine

import (
	"fmt"
	"runtime"
)

// SpareMemory returns how many more bytes the process could use without
// swapping or being killed, counting page cache as free. On Linux that is the
// least of what the machine and each control group around the process have
// left, and of what the process's limits let it map.
func SpareMemory() (int64, error) {
	n, err := spareMemory()
	if err != nil {
		return 0, fmt.Errorf("find out how much memory is spare: %w", err)
	}
	return n, nil
}

// PeakRSS returns the most bytes that this process has had resident, by the
// system's own count, or 0 if the system does not say.
func PeakRSS() int64 { return peakRSS() }

// Threads returns how many workers can compute at once under the process's
// affinity, GOMAXPROCS and the CPU limits of its control groups. A fraction of
// a CPU counts as a whole one.
func Threads() int {
	// GOMAXPROCS alone would not do: its default is never below 2, and heeds
	// only the innermost control group.
	return min(runtime.GOMAXPROCS(0), runtime.NumCPU(), cpuLimit())
}

// CachedBytes returns how many of the file's bytes are in the page cache,
// without bringing any in. The error wraps [errors.ErrUnsupported] on systems
// other than Linux, and for a file that the user neither owns nor may write,
// of which Linux keeps this secret.
func CachedBytes(path string) (int64, error) {
	n, err := cachedBytes(path)
	if err != nil {
		return 0, fmt.Errorf("measure the page cache of %s: %w", path, err)
	}
	return n, nil
}

// DropCache writes the file's changed pages to disk and evicts the file from
// the page cache, except for pages that some process has mapped. The error
// wraps [errors.ErrUnsupported] on systems other than Linux, and for a file
// system that lives in memory.
func DropCache(path string) error {
	if err := dropCache(path); err != nil {
		return fmt.Errorf("drop the page cache of %s: %w", path, err)
	}
	return nil
}
