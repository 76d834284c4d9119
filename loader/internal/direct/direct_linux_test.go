package direct

import (
	"bytes"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// cachedPages asks the kernel how much of a file is in the page cache.
func cachedPages(t *testing.T, f *os.File, size int) (n int) {
	mapping, err := unix.Mmap(int(f.Fd()), 0, size, unix.PROT_READ, unix.MAP_SHARED)
	check(t, err)
	pages := make([]byte, size/os.Getpagesize()+1)
	if _, _, errno := unix.Syscall(
		unix.SYS_MINCORE,
		address(mapping),
		uintptr(size),
		uintptr(unsafe.Pointer(&pages[0])),
	); errno != 0 {
		t.Fatal(errno)
	}
	check(t, unix.Munmap(mapping))
	return bytes.Count(pages, []byte{1})
}

func TestReadsLeaveNothingInThePageCache(t *testing.T) {
	data := make([]byte, 4<<20+123)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	path := filepath.Join(t.TempDir(), "weights")
	out, err := os.Create(path)
	check(t, err)
	defer out.Close() //nolint:errcheck // settled below
	w := Writer{File: out}
	_, err = w.Write(data)
	check(t, err)
	check(t, w.Sync())
	var system unix.Statfs_t
	check(t, unix.Statfs(path, &system))
	onDisk := system.Type != unix.TMPFS_MAGIC && system.Type != unix.OVERLAYFS_SUPER_MAGIC

	for name, open := range map[string]func() (*File, error){
		"direct":   func() (*File, error) { return Open(path) },
		"fallback": func() (*File, error) { return openCached(path) },
	} {
		t.Run(name, func(t *testing.T) {
			f, err := open()
			check(t, err)
			// The first range stops short of the end, where read-ahead would show.
			for _, r := range [][2]int{{0, 1 << 20}, {5, 1}, {3<<20 + 1, 1<<20 + 122}, {len(data), 0}} {
				got, err := io.ReadAll(f.Reader(int64(r[0]), int64(r[1])))
				if err != nil || !bytes.Equal(got, data[r[0]:][:r[1]]) {
					t.Errorf("range %v differs (error %v)", r, err)
				}
			}
			check(t, f.Close())
			if !onDisk {
				t.Skip("the temporary folder may be in memory, so its pages cannot be counted")
			}
			if n := cachedPages(t, out, len(data)); n != 0 {
				t.Errorf("%d pages are cached", n)
			}
		})
	}
}

// blocksRead counts the 512-byte blocks that the process has had from a disk.
func blocksRead(t *testing.T) int64 {
	var usage unix.Rusage
	check(t, unix.Getrusage(unix.RUSAGE_SELF, &usage))
	return usage.Inblock
}

func TestAReadOnceTakesWhatIsCachedAndLeavesTheCacheAsItWas(t *testing.T) {
	const size, step, left = 2*warmMargin + 123, 1 << 20, warmMargin + 8<<20
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{1}).Read(data)
	path := filepath.Join(t.TempDir(), "weights")
	check(t, os.WriteFile(path, data, 0o600))
	other, err := os.Open(path)
	check(t, err)
	defer other.Close() //nolint:errcheck // It is only read.
	check(t, other.Sync())
	written := cachedBytes(other, 0, 0)
	dropPages(other, 0, 0)
	if written == 0 || cachedBytes(other, 0, 0) > 0 {
		t.Skip("this kernel or file system does not show its page cache")
	}

	// Another program reads the start of the file, and then all of it.
	for _, c := range []struct{ cached, spared int64 }{{0, 0}, {left, left - warmMargin - step}, {size, size}} {
		_, err := io.CopyN(io.Discard, other, c.cached)
		check(t, err)
		_, err = other.Seek(0, io.SeekStart)
		check(t, err)
		f, err := Open(path)
		check(t, err)
		pages, blocks := cachedBytes(other, 0, 0), blocksRead(t)
		got := Buffer(int(Up(size)))
		for at := 0; at < len(got); at += step {
			check(t, f.ReadOnce(t.Context(), got[at:min(at+step, len(got))], int64(at)))
		}
		read := 512 * (blocksRead(t) - blocks)
		if !bytes.Equal(got[:size], data) || read > Up(size-c.spared) || cachedBytes(other, 0, 0) != pages {
			t.Errorf("with %d bytes cached, %d came from the disk and %d are cached, or the bytes differ",
				pages, read, cachedBytes(other, 0, 0))
		}
		blocks = blocksRead(t)
		check(t, f.ReadAligned(t.Context(), got[:step], 0))
		if read := 512 * (blocksRead(t) - blocks); read < step {
			t.Errorf("a read that may be repeated had only %d bytes from the disk", read)
		}
		check(t, f.Close())
	}
}
