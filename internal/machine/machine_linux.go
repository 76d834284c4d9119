package machine

import (
	"errors"
	"io/fs"
	"math"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// hugeBlock is the smallest size that holds a whole aligned 2 MiB page
// wherever the block starts.
const hugeBlock = 4 << 20

// adviseHugePages cannot make a block outgrow its size: the kernel uses a huge
// page only where all of it lies within advised memory.
func adviseHugePages(b []byte) {
	if len(b) >= hugeBlock {
		_ = unix.Madvise(b, unix.MADV_HUGEPAGE) // It is only a hint, which a kernel may not know.
	}
}

// peakRSS avoids getrusage, whose peak survives exec and so may be that of the
// program that started this one.
func peakRSS() int64 {
	kib, _ := host.field("proc/self/status", "VmHWM:")
	return kib << 10
}

// RSS returns the bytes that this process has resident now, or 0 if the system does not say.
func RSS() int64 {
	kib, _ := host.field("proc/self/status", "VmRSS:")
	return kib << 10
}

func spareMemory() (int64, error) { return host.spareMemory() }

func cpuLimit() int { return host.cpuLimit() }

// kernelFiles reads /proc and /sys from a file system that tests can replace.
type kernelFiles struct{ root fs.FS }

var host = kernelFiles{os.DirFS("/")}

func (k kernelFiles) spareMemory() (int64, error) {
	kib, ok := k.field("proc/meminfo", "MemAvailable:")
	if !ok {
		return 0, errors.New("cannot read MemAvailable from /proc/meminfo")
	}
	return min(kib<<10, k.cgroupSpare(), k.mappable()), nil
}

// unmappedMargin is address space that the Go runtime takes beyond what is resident.
// It maps its heap 64 MiB at a time, and a new thread may map as much.
const unmappedMargin = 192 << 20

// mappable returns how much more the process may map under `ulimit -v`, `ulimit -d`
// and strict overcommit. These count a page whether or not it has been touched.
func (k kernelFiles) mappable() int64 {
	spare := int64(math.MaxInt64)
	for limit, used := range map[string]string{"Max address space": "VmSize:", "Max data size": "VmData:"} {
		_, rest, _ := strings.Cut(k.text("proc/self/limits"), limit)
		if bytes, ok := numberAt(strings.Fields(rest), 0); ok {
			kib, _ := k.field("proc/self/status", used)
			spare = min(spare, bytes-kib<<10-unmappedMargin)
		}
	}
	const strict = 2
	if mode, _ := k.number("proc/sys/vm/overcommit_memory", 0); mode == strict {
		limit, _ := k.field("proc/meminfo", "CommitLimit:")
		committed, _ := k.field("proc/meminfo", "Committed_AS:")
		spare = min(spare, (limit-committed)<<10-unmappedMargin)
	}
	return max(spare, 0)
}

// text returns a file's contents. A file that cannot be read is empty: which
// files exist depends on the kernel and on the controllers in use.
func (k kernelFiles) text(name string) string {
	b, _ := fs.ReadFile(k.root, name)
	return string(b)
}

// number returns the file's i-th word, if that is an integer and not, say, "max".
func (k kernelFiles) number(name string, i int) (int64, bool) {
	return numberAt(strings.Fields(k.text(name)), i)
}

// field returns the integer that follows key at the start of a line.
func (k kernelFiles) field(name, key string) (int64, bool) {
	for line := range strings.Lines(k.text(name)) {
		if words := strings.Fields(line); len(words) > 0 && words[0] == key {
			return numberAt(words, 1)
		}
	}
	return 0, false
}

func numberAt(words []string, i int) (int64, bool) {
	if i >= len(words) {
		return 0, false
	}
	n, err := strconv.ParseInt(words[i], 10, 64)
	if err != nil {
		return 0, false
	}
	return n, true
}
