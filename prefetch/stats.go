package prefetch

import (
	"sync"
	"sync/atomic"
	"time"
)

// Counts is how well the weights have kept ahead of the device.
type Counts struct {
	Hits      int64 // These units were there when the device needed them.
	Stalls    int64 // It waited for these.
	Evictions int64 // These left a slot.
	// Stalled is the length of the stalls, waits for a spilled KV cache included.
	Stalled time.Duration
	// Uploading is how much longer a discrete device waited for units that were on the bus.
	Uploading time.Duration
}

type counts struct{ hits, stalls, evictions, stalled, uploading atomic.Int64 }

// Counts may be called at any time.
func (s *Store) Counts() Counts {
	c := &s.counts
	return Counts{
		Hits:      c.hits.Load(),
		Stalls:    c.stalls.Load(),
		Evictions: c.evictions.Load(),
		Stalled:   time.Duration(c.stalled.Load()),
		Uploading: time.Duration(c.uploading.Load()),
	}
}

// BankStats is what a bank of experts has done.
type BankStats struct {
	Hits      int64 `json:"hits"`   // These routed experts were in the bank.
	Misses    int64 `json:"misses"` // These had to be read.
	Evictions int64 `json:"evictions"`
	// ReadAhead counts the experts that were read before their router had chosen, and
	// Unused those of them that it then did not choose. The others are among the misses.
	ReadAhead int64 `json:"read_ahead"`
	Unused    int64 `json:"read_ahead_unused"`
	// HeldPeak is the most experts that were in use or on their way at once.
	HeldPeak     int     `json:"held_peak"`
	HitRate      float64 `json:"hit_rate"`
	StallSeconds float64 `json:"stall_seconds"` // The device waited this long for experts.
}

// Rate is the share of hits, and 1 if there was no miss. A GPU that holds every expert routes
// without the bank, which then counts neither.
func (s BankStats) Rate() float64 {
	if s.Misses == 0 {
		return 1
	}
	return float64(s.Hits) / float64(s.Hits+s.Misses)
}

// A Direction is one way in which bytes move.
type Direction string

// These are the directions. On the CPU nothing moves between host and device.
const (
	Preload       Direction = "preload"        // The weights that stay are read before the first pass.
	DiskToHost    Direction = "disk_to_host"   // Streamed units, experts and rows of the embedding table are read.
	Unpack        Direction = "unpack"         // Bytes count as they come out, and seconds are the host's alone.
	HostToDevice  Direction = "host_to_device" // Weights and a spilled KV cache are uploaded.
	DeviceToHost  Direction = "device_to_host"
	HostToScratch Direction = "host_to_scratch"
	ScratchToHost Direction = "scratch_to_host"
)

// A Transfer is the total of the movements in one direction.
type Transfer struct {
	Bytes       int64   `json:"bytes"`
	Seconds     float64 `json:"seconds"`      // This is summed over movements, which overlap.
	BusySeconds float64 `json:"busy_seconds"` // At least one was under way for this long.
}

// Transfers returns what has moved so far.
func (s *Store) Transfers() map[Direction]Transfer {
	t := &s.transfers
	totals := map[Direction]Transfer{
		Preload:       t.preloads.read(),
		DiskToHost:    t.reads.read(),
		Unpack:        t.unpacks.read(),
		HostToScratch: t.spills.read(),
		ScratchToHost: t.refills.read(),
	}
	if s.plan.discrete() {
		totals[HostToDevice] = t.uploads.read()
		totals[DeviceToHost] = t.downloads.read()
	}
	return totals
}

// transferCounters has a counter for each direction.
type transferCounters struct {
	preloads, reads, unpacks, uploads, downloads, spills, refills transferCounter
}

// A transferCounter adds up the movements in one direction.
type transferCounter struct {
	mu     sync.Mutex
	total  Transfer
	active int
	since  time.Time // The busy time has been added up to then.
}

func (c *transferCounter) begin() time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := time.Now()
	c.active++
	if c.active == 1 {
		c.since = now
	}
	return now
}

func (c *transferCounter) end(bytes int, start time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := time.Now()
	c.total.Bytes += int64(bytes)
	c.total.Seconds += now.Sub(start).Seconds()
	c.active--
	// The reads of a slow source overlap from the first to the last, so this cannot wait for a pause.
	c.total.BusySeconds += now.Sub(c.since).Seconds()
	c.since = now
}

func (c *transferCounter) read() Transfer {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.total
}
