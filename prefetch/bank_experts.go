package prefetch

import (
	"context"
	"sync"
	"time"

	"github.com/sluice/sluice/execute"
	"github.com/sluice/sluice/internal/device"
)

// bankReaders is how many experts are read at once.
const bankReaders = 3

// A Bank keeps some of a mixture's experts on the device, and reads the others as
// tokens are routed to them, while the device works on the experts before.
type Bank struct {
	store   *Store
	plan    BankPlan
	experts []execute.Unit
	settled bool     // it has every expert, for good
	cached  [][]byte // by expert, its image if that stays in host memory
	docks   []*dock  // one for each reader
	reads   chan *bankSlot
	readers sync.WaitGroup
	cancel  context.CancelFunc

	mu      sync.Mutex
	changed sync.Cond
	slots   []bankSlot
	slotOf  []*bankSlot // by expert; nil if it is not in the bank
	// Of the routed experts, those before claimed have a slot, and those before given are the device's.
	routed         []int
	claimed, given int
	held, working  int // slots; of those, the ones that the device has yet to finish
	clock          int64
	stats          BankStats
}

type bankSlot struct {
	bank   *Bank
	buffer device.Buffer
	expert int // -1 if none
	err    error

	held, ready bool
	awaited     bool  // it is routed to, and not yet claimed
	used, uses  int64 // when last, and how often since it was read
}

func newBank(ctx context.Context, s *Store) *Bank {
	experts, plan, sizes := s.plan.pass.Experts(), *s.plan.Bank, s.plan.sizer
	b := &Bank{
		store: s, plan: plan, experts: experts, settled: plan.Slots == len(experts), cached: make([][]byte, len(experts)),
		reads: make(chan *bankSlot, plan.Slots), slots: make([]bankSlot, plan.Slots), slotOf: make([]*bankSlot, len(experts)),
	}
	b.changed.L = &b.mu
	for i := range b.slots {
		b.slots[i] = bankSlot{bank: b, buffer: s.own.take(int(sizes.slot)), expert: -1}
	}
	// Full waves leave the first experts in the slots, so the host keeps the last.
	for i := range plan.Cached {
		b.cached[len(experts)-1-i] = s.host.take(int(sizes.image)).Host()
	}
	ctx, b.cancel = context.WithCancel(ctx)
	for range readersOf(&plan) {
		through := new(s.newDock(sizes.reader))
		b.docks = append(b.docks, through)
		b.readers.Go(func() {
			for slot := range b.reads {
				err := b.read(ctx, slot, through)
				b.mu.Lock()
				slot.err, slot.ready = err, true
				b.mu.Unlock()
				b.changed.Broadcast()
			}
		})
	}
	return b
}

func (b *Bank) read(ctx context.Context, slot *bankSlot, through *dock) (err error) {
	s, meter, u := b.store, &b.store.reads, &b.experts[slot.expert]
	if b.settled {
		meter = &s.preloads
	}
	if through.crossing == nil {
		if err = s.fetch(ctx, b.experts, slot.expert, through.staging, slot.buffer.Host(), meter); err == nil && b.settled {
			s.plan.pass.Repack(u, slot.buffer)
		}
		return err
	}
	from := image{b.cached[slot.expert], u.Blocks > 0}
	if from.bytes == nil {
		if from, err = s.prepare(ctx, b.experts, slot.expert, through.staging, through.buffer.Host(), meter); err != nil {
			return err
		}
	}
	return through.crossing.carry(u, from, slot.buffer)
}

// preload reads the experts that stay in host memory, and every expert if there is room for them all.
func (b *Bank) preload(ctx context.Context) error {
	err := each(ctx, b.docks, len(b.experts), func(ctx context.Context, through *dock, e int) error {
		if b.cached[e] == nil {
			return nil
		}
		return b.store.cache(ctx, b.experts, e, through, b.cached[e])
	})
	if err != nil || !b.settled {
		return err
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	for i := range b.slots {
		b.fill(&b.slots[i], i)
	}
	for i := range b.slots {
		for !b.slots[i].ready {
			b.changed.Wait()
		}
		if err := b.slots[i].err; err != nil {
			return err
		}
	}
	return nil
}

func (b *Bank) fill(slot *bankSlot, expert int) {
	if slot.expert >= 0 {
		b.slotOf[slot.expert] = nil
		b.stats.Evictions++
	}
	slot.expert, slot.ready, slot.awaited, slot.uses, b.slotOf[expert] = expert, false, false, 0, slot
	b.reads <- slot
}

// Route implements [execute.Bank].
func (b *Bank) Route(experts []int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.routed, b.claimed, b.given = experts, 0, 0
	for _, e := range experts {
		if slot := b.slotOf[e]; slot != nil {
			slot.awaited = true
		}
	}
	b.claim()
}

// claim gives slots to the next routed experts, a chunk at a time, within the scratch limit.
func (b *Bank) claim() {
	for {
		chunk := b.routed[b.claimed:min(b.claimed+b.plan.Chunk, len(b.routed))]
		if len(chunk) == 0 || b.held+len(chunk) > b.plan.Scratch {
			return
		}
		for _, e := range chunk {
			if b.slotOf[e] == nil {
				b.stats.Misses++
				b.fill(b.victim(), e)
			} else {
				b.stats.Hits++
			}
			slot := b.slotOf[e]
			b.clock, b.held, b.claimed = b.clock+1, b.held+1, b.claimed+1
			slot.held, slot.awaited, slot.used, slot.uses = true, false, b.clock, slot.uses+1
		}
		b.stats.HeldPeak = max(b.stats.HeldPeak, b.held)
	}
}

// victim is the slot that is least worth keeping, of those that are not held.
func (b *Bank) victim() (worst *bankSlot) {
	for i := range b.slots {
		if slot := &b.slots[i]; slot.expert < 0 {
			return slot
		} else if !slot.held && (worst == nil || b.goesFirst(slot, worst)) {
			worst = slot
		}
	}
	return worst
}

func (b *Bank) goesFirst(x, y *bankSlot) bool {
	switch {
	case x.awaited != y.awaited:
		return y.awaited
	case b.plan.Eviction == LRU:
		return x.used < y.used
	case x.uses != y.uses:
		return x.uses < y.uses
	}
	// Passes are a cycle, in which what was used last is needed again last.
	return x.used > y.used
}

// Expert implements [execute.Bank]. A cancel ends the wait, since reads then
// fail and the device drops its work.
func (b *Bank) Expert() (execute.Lease, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	expert := b.routed[b.given]
	for b.given == b.claimed || !b.slotOf[expert].ready {
		idle, start := b.working == 0, time.Now()
		if b.changed.Wait(); idle {
			b.stats.StallSeconds += time.Since(start).Seconds()
		}
	}
	slot := b.slotOf[expert]
	if slot.err != nil {
		return execute.Lease{}, slot.err
	}
	b.given, b.working = b.given+1, b.working+1
	return execute.Lease{Buffer: slot.buffer, Repacked: b.settled || b.store.plan.discrete(), Done: slot}, nil
}

// Complete is called when the device is done with the slot.
func (slot *bankSlot) Complete(error) {
	b := slot.bank
	b.mu.Lock()
	slot.held, b.held, b.working = false, b.held-1, b.working-1
	b.claim()
	b.mu.Unlock()
	b.changed.Broadcast()
}

// Stats may be called at any time.
func (b *Bank) Stats() BankStats {
	b.mu.Lock()
	defer b.mu.Unlock()
	stats := b.stats
	stats.HitRate = float64(stats.Hits) / float64(max(stats.Hits+stats.Misses, 1))
	return stats
}

// close needs the device to be idle.
func (b *Bank) close() {
	b.cancel()
	close(b.reads)
	b.readers.Wait()
}
