package prefetch

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/sluice/sluice/execute"
	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/machine"
	"github.com/sluice/sluice/internal/size"
	"github.com/sluice/sluice/loader"
)

// Probe measures the device, its bus and the disk for about the given time, in about
// the given bytes of host memory, and within the job's device budget.
func Probe(ctx context.Context, d device.Device, job *Demands, memory int, duration time.Duration) (s Speeds, err error) {
	lane, own := job.Lane, memory
	if job.discrete() {
		own = int(min(job.deviceBudget()/2, 1024*size.MiB))
		if s.Bus, err = probeBus(d, max(1, min(memory, own, 64*size.MiB, int(lane.Table().Bytes)))); err != nil {
			return s, err
		}
	}
	if s.Device, err = lane.Probe(d, own, duration/2); err != nil {
		return s, err
	}
	const readers = defaultSlots - 1
	units := lane.Cut(min(memory/(2*readers), 8*size.MiB)).Units
	results := make([]diskProbe, readers)
	start := time.Now()
	var running sync.WaitGroup
	for r := range results {
		running.Go(func() {
			for i := r; results[r].err == nil && (i == r || time.Since(start) < duration/2); i += readers {
				unit := i % len(units)
				results[r].err = blame(units, unit, results[r].fetch(ctx, lane.Checkpoint(), &units[unit]))
			}
		})
	}
	running.Wait()
	var unpacked float64
	var unpacking time.Duration
	for _, r := range results {
		s.Disk += r.read / r.reading.Seconds()
		unpacked, unpacking = unpacked+r.unpacked, unpacking+r.unpacking
		err = cmp.Or(err, r.err, machine.Free(r.buffer))
	}
	if unpacked > 0 {
		s.Unpack = unpacked / unpacking.Seconds()
	}
	return s, err
}

// probeBus returns the bytes a second of the fastest of a few uploads.
func probeBus(d device.Device, bytes int) (rate float64, err error) {
	copies, err := device.NewContext(d, device.Bounds{}, 0)
	if err != nil {
		return 0, err
	}
	own, ownErr := d.Alloc(bytes)
	host, hostErr := d.AllocHost(bytes)
	err = cmp.Or(ownErr, hostErr)
	for i := 0; i < 3 && err == nil; i++ {
		start := time.Now()
		copies.Upload(own, host.Host())
		err = copies.Finish()
		rate = max(rate, float64(bytes)/max(time.Since(start), time.Microsecond).Seconds())
	}
	return rate, errors.Join(err, copies.Close(), own.Free(), host.Free())
}

// A diskProbe is one reader's buffer and totals.
type diskProbe struct {
	buffer             []byte
	read, unpacked     float64
	reading, unpacking time.Duration
	err                error
}

func (p *diskProbe) fetch(ctx context.Context, from *loader.Checkpoint, u *execute.Unit) (err error) {
	need := u.Stored
	if u.Packed() {
		need += u.Size
	}
	if len(p.buffer) < need {
		if err = machine.Free(p.buffer); err == nil {
			p.buffer, err = machine.Alloc(need)
		}
		if err != nil {
			return err
		}
		clear(p.buffer) // so that the read is not charged for making it resident
	}
	start := time.Now()
	err = read(ctx, from, u, p.buffer)
	// A clock may be too coarse to see a small read.
	p.read, p.reading = p.read+float64(u.Stored), p.reading+max(time.Since(start), time.Microsecond)
	if err == nil && u.Packed() {
		start = time.Now()
		err = unpack(from, u, p.buffer, p.buffer[u.Stored:])
		p.unpacked, p.unpacking = p.unpacked+float64(u.Size), p.unpacking+max(time.Since(start), time.Microsecond)
	}
	return err
}
