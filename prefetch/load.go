package prefetch

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/sluice/sluice/execute"
	"github.com/sluice/sluice/internal/codec"
	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/loader"
)

// A dock is the host's buffers of a [transit].
type dock struct {
	buffer   device.Buffer
	staging  []byte
	crossing *crossing // nil on the CPU
}

// each calls f for the numbers below n, with as many goroutines as there are docks.
func each(ctx context.Context, docks []*dock, n int, f func(ctx context.Context, through *dock, i int) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	var next atomic.Int64
	var loading sync.WaitGroup
	for _, through := range docks {
		loading.Go(func() {
			for i := int(next.Add(1) - 1); i < n && ctx.Err() == nil; i = int(next.Add(1) - 1) {
				if err := f(ctx, through, i); err != nil {
					cancel(err)
				}
			}
		})
	}
	loading.Wait()
	return context.Cause(ctx)
}

// settlers is how many units settle at once. Each takes up to 16 rows of a matrix
// from the heap, which the plan does not count by lookahead.
const settlers = 4

// loadKept reads the units that stay, through the slots.
func (s *Store) loadKept(ctx context.Context) error {
	var docks []*dock
	for _, l := range s.slots {
		docks = append(docks, &l.dock)
	}
	settling := make(chan struct{}, settlers)
	return each(ctx, docks, len(s.units), func(ctx context.Context, through *dock, i int) error {
		u, to := &s.units[i], s.kept[i]
		switch placed := s.plan.Units[i].Placement; {
		case placed == Streamed:
			return nil
		case placed == Cached && s.bus == nil:
			return s.read(ctx, s.units, i, to.Host(), &s.preloads)
		case placed == Cached:
			return s.cache(ctx, s.units, i, through, to.Host())
		case s.bus != nil:
			// The host unpacks it, so that the device needs no room for what happens once.
			if err := s.fetch(ctx, s.units, i, through.staging, through.buffer.Host(), &s.preloads); err != nil {
				return err
			}
			return through.crossing.carry(u, image{bytes: through.buffer.Host()}, to)
		}
		if err := s.fetch(ctx, s.units, i, through.staging, to.Host(), &s.preloads); err != nil {
			return err
		}
		settling <- struct{}{}
		s.plan.pass.Repack(u, to)
		<-settling
		return nil
	})
}

// cache reads a unit's image for a discrete device, to keep it.
func (s *Store) cache(ctx context.Context, units []execute.Unit, i int, through *dock, to []byte) error {
	staging := through.staging
	if units[i].Blocks > 0 {
		staging = to
	}
	_, err := s.prepare(ctx, units, i, staging, to, &s.preloads)
	return err
}

// prepare reads a unit's image, which is in staging if the device unpacks it and otherwise in rows.
func (s *Store) prepare(ctx context.Context, units []execute.Unit, i int, staging, rows []byte, m *meter) (image, error) {
	if units[i].Blocks == 0 {
		return image{bytes: rows}, s.fetch(ctx, units, i, staging, rows, m)
	}
	if err := s.read(ctx, units, i, staging, m); err != nil {
		return image{}, err
	}
	return image{staging, true}, s.verify(units, i, staging)
}

// fetch reads a unit and, if it is packed, unpacks it from staging.
func (s *Store) fetch(ctx context.Context, units []execute.Unit, i int, staging, to []byte, m *meter) error {
	if !units[i].Packed() {
		return s.read(ctx, units, i, to, m)
	}
	if err := s.read(ctx, units, i, staging, m); err != nil {
		return err
	}
	return s.unpack(units, i, staging, to)
}

func (s *Store) read(ctx context.Context, units []execute.Unit, i int, to []byte, m *meter) error {
	defer m.end(units[i].Stored, m.begin())
	return blame(units, i, read(ctx, s.from, &units[i], to))
}

func (s *Store) unpack(units []execute.Unit, i int, stored, to []byte) error {
	defer s.unpacks.end(units[i].Size, s.unpacks.begin())
	return blame(units, i, unpack(s.from, &units[i], stored, to))
}

// verify checks the blocks of a unit that the device will unpack, and lists them after what is stored.
func (s *Store) verify(units []execute.Unit, i int, stored []byte) error {
	defer s.unpacks.end(0, s.unpacks.begin())
	u := &units[i]
	rest := device.View[codec.Block](stored[u.Stored:imageBytes(u)])
	for _, p := range u.Parts {
		list := rest[:p.Extent.Blocks()]
		if err := s.from.Verify(p.Extent, stored[p.StoredOffset:], list); err != nil {
			return blame(units, i, err)
		}
		for b := range list {
			list[b].Body, list[b].To = list[b].Body+int64(p.StoredOffset), list[b].To+int64(p.Offset)
		}
		rest = rest[len(list):]
	}
	return nil
}

// The device reads the loader's list as its own.
var _ = device.Block(codec.Block{})

func blame(units []execute.Unit, unit int, err error) error {
	if err == nil {
		return nil
	}
	return &execute.IOError{Cause: fmt.Errorf("unit %d (%v): %w", unit, &units[unit], err)}
}

func read(ctx context.Context, from *loader.Checkpoint, u *execute.Unit, to []byte) error {
	for _, p := range u.Parts {
		if err := from.Read(ctx, p.Extent, to[p.StoredOffset:]); err != nil {
			return err
		}
	}
	return nil
}

func unpack(from *loader.Checkpoint, u *execute.Unit, stored, to []byte) error {
	for _, p := range u.Parts {
		if err := from.Unpack(p.Extent, stored[p.StoredOffset:], to[p.Offset:]); err != nil {
			return err
		}
	}
	return nil
}
