package prefetch

import (
	"sync"
	"time"
)

type meter struct {
	mu     sync.Mutex
	total  Transfer
	active int
	since  time.Time // when active last rose from zero
}

func (m *meter) begin() time.Time {
	m.mu.Lock()
	defer m.mu.Unlock()
	now := time.Now()
	if m.active++; m.active == 1 {
		m.since = now
	}
	return now
}

func (m *meter) end(bytes int, start time.Time) {
	m.mu.Lock()
	defer m.mu.Unlock()
	now := time.Now()
	m.total.Bytes += int64(bytes)
	m.total.Seconds += now.Sub(start).Seconds()
	if m.active--; m.active == 0 {
		m.total.BusySeconds += now.Sub(m.since).Seconds()
	}
}

func (m *meter) read() Transfer {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.total
}

// meters has one for each direction.
type meters struct{ preloads, reads, unpacks, uploads, downloads, spills, refills meter }

// Transfers returns what has moved so far.
func (s *Store) Transfers() map[Direction]Transfer {
	totals := map[Direction]Transfer{}
	for direction, m := range map[Direction]*meter{
		Preload: &s.preloads, DiskToHost: &s.reads, Unpack: &s.unpacks, HostToScratch: &s.spills, ScratchToHost: &s.refills,
	} {
		totals[direction] = m.read()
	}
	if s.plan.discrete() {
		totals[HostToDevice], totals[DeviceToHost] = s.uploads.read(), s.downloads.read()
	}
	return totals
}
