package filehash

import (
	"io/fs"
	"os"
	"unsafe"

	"golang.org/x/sys/windows"
)

// basicInfo is FILE_BASIC_INFO, the only record that has the change time.
type basicInfo struct {
	created, accessed, written, changed windows.Filetime
	attributes                          uint32
	_                                   uint32
}

func localStamp(f *os.File) (stamp, error) {
	handle := windows.Handle(f.Fd())
	var info windows.ByHandleFileInformation
	var basic basicInfo
	err := windows.GetFileInformationByHandle(handle, &info)
	if err == nil {
		into := (*byte)(unsafe.Pointer(&basic))
		err = windows.GetFileInformationByHandleEx(handle, windows.FileBasicInfo, into, uint32(unsafe.Sizeof(basic)))
	}
	if err != nil {
		return stamp{}, &fs.PathError{Op: "stat", Path: f.Name(), Err: err}
	}
	if basic.changed == (windows.Filetime{}) { // FAT keeps no change time.
		basic.changed = basic.written
	}
	return stamp{
		device:   uint64(info.VolumeSerialNumber),
		inode:    uint64(info.FileIndexHigh)<<32 | uint64(info.FileIndexLow),
		size:     int64(info.FileSizeHigh)<<32 | int64(info.FileSizeLow),
		modified: basic.written.Nanoseconds(),
		changed:  basic.changed.Nanoseconds(),
		access:   access{links: uint64(info.NumberOfLinks), mode: info.FileAttributes},
	}, nil
}
