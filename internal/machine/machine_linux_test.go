package machine

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"
)

// mapping returns the resident bytes and the flags of the mapping that holds b.
func mapping(t *testing.T, b []byte) (resident int, flags string) {
	t.Helper()
	at := uintptr(unsafe.Pointer(&b[0]))
	inside := false
	for line := range strings.Lines(host.text("proc/self/smaps")) {
		var from, to uintptr
		var kib int
		if _, err := fmt.Sscanf(line, "%x-%x", &from, &to); err == nil {
			inside = from <= at && at < to
		} else if _, err := fmt.Sscanf(line, "Rss: %d", &kib); err == nil && inside {
			resident = kib << 10
		} else if inside && strings.HasPrefix(line, "VmFlags:") {
			return resident, line
		}
	}
	t.Fatalf("no mapping holds %#x", at)
	return 0, ""
}

func TestLargeBlockIsLazyAndNeverOutgrowsItsSize(t *testing.T) {
	if host.text("sys/kernel/mm/transparent_hugepage/enabled") == "" {
		t.Skip("no transparent huge pages, whose advice keeps the block a mapping of its own")
	}
	const n = 9<<20 + 1
	b := alloc(t, n)
	if resident, flags := mapping(t, b); resident != 0 || !strings.Contains(flags, " hg") {
		t.Errorf("a new block has %d bytes resident and %q, want 0 and the flag hg", resident, flags)
	}
	touch(b)
	want := n - 1 + os.Getpagesize()
	if resident, _ := mapping(t, b); resident != want {
		t.Errorf("a touched block has %d bytes resident, want %d", resident, want)
	}
}

func TestRSSCountsABlockOnlyWhileItIsHeld(t *testing.T) {
	const size = 64 << 20
	b, err := Alloc(size)
	if err != nil {
		t.Fatal(err)
	}
	touch(b)
	held := RSS()
	if err := Free(b); err != nil {
		t.Fatal(err)
	}
	// The rest of the process may grow or shrink a little meanwhile.
	if fall := held - RSS(); fall < size*3/4 || fall > size*5/4 {
		t.Errorf("RSS fell by %d with a block of %d", fall, size)
	}
}

func TestPeakRSSIsNotInherited(t *testing.T) {
	const parentSize, marker = 128 << 20, "MACHINE_TEST_CHILD"
	if os.Getenv(marker) != "" {
		if got := PeakRSS(); got >= parentSize {
			t.Errorf("PeakRSS = %d, which is the parent's", got)
		}
		return
	}
	touch(alloc(t, parentSize))
	child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	child.Env = append(os.Environ(), marker+"=1")
	if out, err := child.CombinedOutput(); err != nil {
		t.Errorf("%v\n%s", err, out)
	}
}

func TestCachedBytesFollowsWritesAndDrops(t *testing.T) {
	path := filepath.Join(t.TempDir(), "weights")
	f, err := os.Create(path)
	if err != nil {
		t.Fatal(err)
	}
	check := func(when string, want int64) {
		t.Helper()
		if got, err := CachedBytes(path); got != want || err != nil {
			t.Errorf("%s: CachedBytes = %d, %v, want %d", when, got, err, want)
		}
	}
	check("empty", 0)

	// A hole, so that the file spans two windows, and a last page that is partial.
	const head, tail = 2 << 20, 100
	_, errHead := f.Write(make([]byte, head))
	_, errTail := f.WriteAt(make([]byte, tail), mincoreWindow)
	if err := errors.Join(errHead, errTail, f.Close()); err != nil {
		t.Fatal(err)
	}
	check("written", head+tail)

	if err := DropCache(path); errors.Is(err, errors.ErrUnsupported) {
		t.Skip(err)
	} else if err != nil {
		t.Fatal(err)
	}
	check("dropped", 0)
	check("measured again", 0)
}

func TestPageCacheErrorsNameTheFile(t *testing.T) {
	dir := t.TempDir()
	missing, pipe := filepath.Join(dir, "missing"), filepath.Join(dir, "pipe")
	if err := unix.Mkfifo(pipe, 0o600); err != nil {
		t.Fatal(err)
	}
	for _, path := range []string{missing, pipe, dir} {
		_, errMeasure := CachedBytes(path)
		for _, err := range []error{errMeasure, DropCache(path)} {
			if err == nil || !strings.Contains(err.Error(), path) ||
				errors.Is(err, fs.ErrNotExist) != (path == missing) {
				t.Errorf("%s: got %v", path, err)
			}
		}
	}
}

func TestAnAllocationThatIsRefusedGivesAdvice(t *testing.T) {
	if _, err := Alloc(1 << 60); err == nil || !strings.Contains(err.Error(), "pass a smaller --memory") {
		t.Errorf("got %v", err)
	}
}
