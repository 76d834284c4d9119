package machine

import (
	"unsafe"

	"golang.org/x/sys/windows"
)

var getProcessMemoryInfo = windows.NewLazySystemDLL("kernel32.dll").NewProc("K32GetProcessMemoryInfo")

// processMemoryCounters is PROCESS_MEMORY_COUNTERS.
type processMemoryCounters struct {
	size           uint32
	_              uint32
	peakWorkingSet uintptr
	_              [7]uintptr
}

func peakRSS() int64 {
	var c processMemoryCounters
	c.size = uint32(unsafe.Sizeof(c))
	process := uintptr(windows.CurrentProcess())
	ok, _, _ := getProcessMemoryInfo.Call(process, uintptr(unsafe.Pointer(&c)), uintptr(c.size))
	if ok == 0 {
		return 0
	}
	return int64(c.peakWorkingSet)
}
