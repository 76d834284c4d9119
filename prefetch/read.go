package prefetch

import (
	"context"
	"fmt"

	"github.com/sluice/sluice/execute"
	"github.com/sluice/sluice/internal/codec"
	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/loader"
)

// The functions here take a list and an index, since both the units of a pass and the
// experts are read so, and an error gives the index.

// cachePayload reads a unit's payload for a discrete device into memory that keeps it.
func (s *Store) cachePayload(ctx context.Context, units []execute.Unit, i int, through *hostBuffers, to []byte) error {
	staging := through.staging
	if units[i].Blocks > 0 {
		staging = to
	}
	_, err := s.readPayload(ctx, units, i, staging, to, &s.transfers.preloads)
	return err
}

// readPayload reads a unit for a discrete device: into staging if the device unpacks it,
// and otherwise into rows.
func (s *Store) readPayload(
	ctx context.Context, units []execute.Unit, i int, staging, rows []byte, counter *transferCounter,
) (payload, error) {
	if units[i].Blocks == 0 {
		return payload{bytes: rows}, s.fetch(ctx, units, i, staging, rows, counter)
	}
	if err := s.read(ctx, units, i, staging, counter); err != nil {
		return payload{}, err
	}
	return payload{bytes: staging, packed: true}, s.verify(units, i, staging)
}

// fetch reads a unit and, if it is packed, unpacks it from staging.
func (s *Store) fetch(
	ctx context.Context, units []execute.Unit, i int, staging, to []byte, counter *transferCounter,
) error {
	if !units[i].Packed() {
		return s.read(ctx, units, i, to, counter)
	}
	if err := s.read(ctx, units, i, staging, counter); err != nil {
		return err
	}
	return s.unpack(units, i, staging, to)
}

func (s *Store) read(ctx context.Context, units []execute.Unit, i int, to []byte, counter *transferCounter) error {
	defer counter.end(units[i].Stored, counter.begin())
	// What streams is never copied from the page cache, since that would take the processor's time in every pass.
	once := counter == &s.transfers.preloads
	return unitError(units, i, readParts(ctx, s.checkpoint, &units[i], to, once))
}

func (s *Store) unpack(units []execute.Unit, i int, stored, to []byte) error {
	counter := &s.transfers.unpacks
	defer counter.end(units[i].Size, counter.begin())
	return unitError(units, i, unpackParts(s.checkpoint, &units[i], stored, to))
}

// verify checks the blocks of a unit that the device will unpack, and lists them after what is stored.
func (s *Store) verify(units []execute.Unit, i int, stored []byte) error {
	counter := &s.transfers.unpacks
	defer counter.end(0, counter.begin())
	u := &units[i]
	rest := device.View[codec.Block](stored[u.Stored:payloadBytes(u)])
	for _, p := range u.Parts {
		blocks := rest[:p.Extent.Blocks()]
		if err := s.checkpoint.Verify(p.Extent, stored[p.StoredOffset:], blocks); err != nil {
			return unitError(units, i, err)
		}
		for b := range blocks {
			blocks[b].Body += int64(p.StoredOffset)
			blocks[b].To += int64(p.Start(true))
		}
		rest = rest[len(blocks):]
	}
	return nil
}

// The device reads the loader's list of blocks as its own.
var _ = device.Block(codec.Block{})

func describeUnit(units []execute.Unit, i int) string {
	return fmt.Sprintf("unit %d (%v)", i, &units[i])
}

// unitError names the unit in an error that is not nil.
func unitError(units []execute.Unit, i int, err error) error {
	if err == nil {
		return nil
	}
	return &execute.IOError{Cause: fmt.Errorf("%s: %w", describeUnit(units, i), err)}
}

func readParts(ctx context.Context, from *loader.Checkpoint, u *execute.Unit, to []byte, once bool) error {
	if from.IsRemote() {
		reads := make([]loader.Read, len(u.Parts))
		for i, p := range u.Parts {
			reads[i] = loader.Read{Extent: p.Extent, Buffer: to[p.StoredOffset:]}
			reads[i].Extent.Once = once
		}
		return from.ReadAll(ctx, reads)
	}
	for _, p := range u.Parts {
		p.Extent.Once = once
		if err := from.Read(ctx, p.Extent, to[p.StoredOffset:]); err != nil {
			return err
		}
	}
	return nil
}

func unpackParts(from *loader.Checkpoint, u *execute.Unit, stored, to []byte) error {
	for _, p := range u.Parts {
		if !p.Extent.Packed { // It shares a unit with a part that is.
			copy(to[p.Offset:], stored[p.StoredOffset:][:p.Extent.Stored])
			continue
		}
		if err := from.Unpack(p.Extent, stored[p.StoredOffset:], to[p.Offset:]); err != nil {
			return err
		}
	}
	return nil
}
