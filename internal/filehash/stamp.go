package filehash

import (
	"context"
	"os"
	"time"
)

// A stamp is what the file system says of a file, and moves whenever its bytes do.
type stamp struct {
	device, inode     uint64
	size              int64
	modified, changed int64 // In nanoseconds since 1970.
	access            access
}

// access is the part of a stamp that moves the change time and leaves the bytes alone.
type access struct {
	links              uint64
	mode, owner, group uint32
}

func stampOf(f File) (stamp, error) {
	if local, ok := f.(*os.File); ok {
		return localStamp(local)
	}
	info, err := f.Stat()
	if err != nil {
		return stamp{}, err
	}
	return stamp{size: info.Size(), modified: info.ModTime().UnixNano()}, nil
}

func (s stamp) onlyAccessDiffers(old stamp) bool {
	differs := s.access != old.access
	s.access = old.access
	s.changed = old.changed
	return differs && s == old
}

// hasRealTime is false in a read-only image that was built to be reproducible. There
// every file has one early date, and two images can give different files one stamp.
func (s stamp) hasRealTime() bool { return time.Unix(0, s.changed).Year() >= 2000 }

// awaitNextTick waits until a write would move the stamp. File times come from a
// coarse clock, so a second write just after the first may get the same time.
func (s stamp) awaitNextTick(ctx context.Context) error {
	tick := 20 * time.Millisecond
	if s.changed%int64(time.Second) == 0 {
		tick = 2 * time.Second // FAT has the coarsest times.
	}
	// A file server's clock may be ahead of ours, and one tick is enough even then.
	wait := min(tick, tick-time.Since(time.Unix(0, s.changed)))
	if wait > 0 {
		select {
		case <-ctx.Done():
		case <-time.After(wait):
		}
	}
	return context.Cause(ctx)
}
