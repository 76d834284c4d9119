package machine

import "golang.org/x/sys/unix"

func adviseHugePages([]byte) {}

func peakRSS() int64 {
	var usage unix.Rusage
	if unix.Getrusage(unix.RUSAGE_SELF, &usage) != nil {
		return 0
	}
	return usage.Maxrss // macOS gives it in bytes.
}
