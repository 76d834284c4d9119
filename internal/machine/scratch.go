package machine

import (
	"errors"
	"os"
)

// A Scratch is a file that lasts no longer than the process, where the system
// allows that, and bypasses the page cache. Buffers, offsets and lengths must be
// multiples of 4,096 bytes.
type Scratch struct {
	*os.File
	named bool
}

// NewScratch creates a scratch file in dir. It reads as zeros, and takes disk space as it is written.
func NewScratch(dir string, size int64) (*Scratch, error) {
	f, err := os.CreateTemp(dir, "sluice-*.scratch")
	if err != nil {
		return nil, err
	}
	// Windows cannot remove an open file.
	s := &Scratch{File: f, named: os.Remove(f.Name()) != nil}
	if err := f.Truncate(size); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	bypassCache(f)
	return s, nil
}

// Close discards the file.
func (s *Scratch) Close() error {
	err := s.File.Close()
	if s.named {
		err = errors.Join(err, os.Remove(s.Name()))
	}
	return err
}
