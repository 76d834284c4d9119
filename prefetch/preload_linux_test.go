package prefetch

import (
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"
)

func TestOnlyTheWeightsThatStayComeFromThePageCache(t *testing.T) {
	dir := t.TempDir()
	check(t, os.CopyFS(dir, os.DirFS(folderOf("gqa")))) // That leaves them in the cache.
	file := must(os.Open(filepath.Join(dir, "model.safetensors")))
	var cached unix.Cachestat_t
	_ = unix.Cachestat(uint(file.Fd()), &unix.CachestatRange{}, &cached, 0)
	check(t, file.Close())

	// These are the bytes that a pass has from the disk itself, and the bytes that it asks for.
	fromDisk := func(options ...Option) (read, asked int64) {
		r := rigFor(t, must(Choose(demandsFor(t, dir, options...))))
		var before, after unix.Rusage
		check(t, unix.Getrusage(unix.RUSAGE_SELF, &before))
		must(r.generate(t.Context(), r.feed(), 1))
		check(t, unix.Getrusage(unix.RUSAGE_SELF, &after))
		return 512 * (after.Inblock - before.Inblock), r.Transfers()[Preload].Bytes + r.Transfers()[DiskToHost].Bytes
	}
	streamed, asked := fromDisk(WithHostBudget(0))
	if cached.Cache == 0 || streamed == 0 {
		t.Skip("this kernel or file system does not show its page cache, or has no disk")
	}
	if streamed < asked/2 {
		t.Errorf("of %d streamed bytes, only %d came from the disk", asked, streamed)
	}
	if read, asked := fromDisk(); read > asked/8 {
		t.Errorf("of %d bytes that stay, %d came from the disk", asked, read)
	}
}
