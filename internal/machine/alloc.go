package machine

import "fmt"

// Alloc returns n zeroed, page-aligned bytes outside the Go heap, which must
// not hold Go pointers. The garbage collector neither counts nor frees them:
// call [Free].
//
// A page becomes resident when it is first touched. On Linux a large block
// asks for transparent huge pages, so one touch may bring in a whole huge
// page, but the block never takes more than n rounded up to an ordinary page.
func Alloc(n int) ([]byte, error) {
	if n < 0 {
		return nil, fmt.Errorf("allocate %d bytes: the size is negative", n)
	}
	if n == 0 {
		return nil, nil
	}
	b, err := mapPages(n)
	if err != nil {
		const advice = "pass a smaller --memory, or raise the process's limit (ulimit -v)"
		return nil, fmt.Errorf("allocate %d bytes: %w: %s", n, err, advice)
	}
	return b, nil
}

// Free returns a block from [Alloc] to the system at once; touching it
// afterwards crashes the process. The slice may have been shortened, but must
// have the block's start and capacity. Freeing nil does nothing.
func Free(b []byte) error {
	if cap(b) == 0 {
		return nil
	}
	if err := unmapPages(b[:cap(b)]); err != nil {
		return fmt.Errorf("free %d bytes: %w", cap(b), err)
	}
	return nil
}
