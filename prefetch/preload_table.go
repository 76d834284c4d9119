package prefetch

import (
	"context"
	"errors"
	"fmt"

	"github.com/sluice/sluice/execute"
	"github.com/sluice/sluice/internal/machine"
	"github.com/sluice/sluice/loader"
)

const (
	// remoteTableReadBytes is the most in one read of a table from a store, which needs more in flight than a disk.
	remoteTableReadBytes = 32 << 20
	// minSectionReads is the fewest reads for which a section of the table is worth a reader of its own.
	minSectionReads = 4
)

// tableReadBytes is the size of each read of a table that is preloaded. Tests make it smaller.
var tableReadBytes int64 = 1 << 20

// A section is the bytes of the table that one reader has yet to preload.
type section struct{ at, end int64 }

// preload reads the whole table. Each reader takes a section, and reads through the part of it that is still
// empty, so it needs no buffer. The ends of the sections, where that part is too small, then share one.
func (e *embeddings) preload(ctx context.Context) (err error) {
	e.keptRows = e.keptRows[:e.table.Bytes]
	sections := e.sections()
	err = inParallel(ctx, len(sections), func(ctx context.Context, reader int) error {
		return e.readInPlace(ctx, &sections[reader])
	})
	if err != nil {
		return err
	}
	var buffer []byte
	defer func() { err = errors.Join(err, machine.Free(buffer)) }()
	for _, s := range sections {
		for s.at < s.end {
			extent, _ := e.nextRead(s)
			buffer, err = ensureSize(buffer, extent.Size+extent.Staging())
			if err != nil {
				return err
			}
			if err := e.readNext(ctx, &s, buffer); err != nil {
				return err
			}
		}
	}
	e.whole = true
	return nil
}

// sections divides the table among its readers. A read from a store is already many requests at once.
func (e *embeddings) sections() (sections []section) {
	readers := int64(1)
	if e.store.plan.discrete() && !e.store.checkpoint.IsRemote() {
		readers = max(1, min(maxPreloaders, e.table.Bytes/(minSectionReads*tableReadBytes)))
	}
	for i := range readers {
		sections = append(sections, section{at: e.table.Bytes * i / readers, end: e.table.Bytes * (i + 1) / readers})
	}
	return sections
}

// readInPlace reads a section for as long as what is left of it has room for a read.
func (e *embeddings) readInPlace(ctx context.Context, s *section) error {
	for s.at < s.end {
		empty := e.keptRows[min(int64(alignUp(int(s.at))), s.end):s.end]
		if extent, _ := e.nextRead(*s); extent.Size+extent.Staging() > len(empty) {
			break
		}
		if err := e.readNext(ctx, s, empty); err != nil {
			return err
		}
	}
	return nil
}

func (e *embeddings) nextRead(s section) (extent loader.Extent, length int64) {
	length = min(tableReadBytes, s.end-s.at)
	if e.store.checkpoint.IsRemote() {
		length = max(length, min(remoteTableReadBytes, (s.end-s.at)/3))
	}
	extent = e.store.checkpoint.Extent(e.table, s.at, length)
	extent.Once = true
	return extent, length
}

// readNext makes a section's next read, through a buffer that has room for it.
func (e *embeddings) readNext(ctx context.Context, s *section, through []byte) error {
	extent, length := e.nextRead(*s)
	counter := &e.store.transfers.preloads
	start := counter.begin()
	data, err := e.store.checkpoint.Fetch(ctx, extent, through)
	counter.end(extent.Stored, start)
	if err != nil {
		return &execute.IOError{Cause: fmt.Errorf("the embeddings: %w", err)}
	}
	copy(e.keptRows[s.at:], data[:length])
	s.at += length
	return nil
}

// ensureSize replaces a buffer from [machine.Alloc] if it is too small.
func ensureSize(buffer []byte, size int) ([]byte, error) {
	if len(buffer) >= size {
		return buffer, nil
	}
	if err := machine.Free(buffer); err != nil {
		return nil, err
	}
	return machine.Alloc(size)
}
