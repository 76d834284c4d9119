package direct

import "os"

// warmMargin is how much must be cached after a range, for a read of it to add nothing to the cache.
// A program that stopped reading there has left a mark on one of its last pages, and whoever
// reads that page sets off more read-ahead, even after asking for none.
const warmMargin = 32 << 20

// openWarm opens the path of a file again, for ordinary reads. It returns nil if the page cache
// has none of the file, if the system will not say, or if the path now leads to another.
func openWarm(file *os.File, path string) *os.File {
	if cachedBytes(file, 0, 0) == 0 {
		return nil
	}
	warm, err := os.Open(path)
	if err != nil {
		return nil
	}
	was, wasErr := file.Stat()
	is, isErr := warm.Stat()
	if wasErr != nil || isErr != nil || !os.SameFile(was, is) {
		_ = warm.Close()
		return nil
	}
	noReadAhead(warm)
	return warm
}

// isWarm reports whether a range can be read from the page cache alone.
func (f *File) isWarm(offset, length int64) bool {
	length = min(length+warmMargin, f.size-offset)
	return f.warm != nil && length > 0 && cachedBytes(f.warm, offset, length) >= length
}
