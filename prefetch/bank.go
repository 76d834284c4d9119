package prefetch

import (
	"container/heap"
	"context"
	"sync"
	"time"

	"github.com/sluice/sluice/execute"
	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/pipeline"
)

// A Bank keeps some of a mixture's experts on the device, and reads the others as
// tokens are routed to them, while the device works on the experts before.
type Bank struct {
	store    *Store
	plan     BankPlan
	experts  []execute.Unit
	resident bool           // The bank has every expert, for good.
	cached   [][]byte       // It has the payload of each expert that stays in host memory.
	buffers  []*hostBuffers // There is one set for each reader.
	reads    chan *bankSlot // It leads to the stage "experts", and never fills.
	changed  chan struct{}  // It gets a token when a slot becomes ready or free.

	mu      sync.Mutex
	slots   []bankSlot
	victims victims
	slotOf  []*bankSlot // It is nil for an expert that is not in the bank.
	// Of the routed experts, those before claimed have a slot, and those before given are the device's.
	routed         []int
	claimed, given int
	held           int   // This many slots are in use or being filled.
	working        int   // The device has yet to finish with this many of those.
	clock          int64 // It counts the claims.
	stats          BankStats
}

type bankSlot struct {
	bank   *Bank
	buffer device.Buffer
	expert int // It is -1 while the slot is empty.

	ready   bool
	awaited bool  // Its expert is routed to, and not yet claimed.
	lastUse int64 // This is by the bank's clock.
	uses    int64 // These are since the expert was read.
	place   int   // This is its index among the victims, unless it is held.
}

func newBank(s *Store) *Bank {
	experts, plan, sizer := s.plan.pass.Experts(), *s.plan.Bank, s.plan.sizer
	b := &Bank{
		store:    s,
		plan:     plan,
		experts:  experts,
		resident: plan.Slots == len(experts),
		cached:   make([][]byte, len(experts)),
		reads:    make(chan *bankSlot, plan.Slots),
		changed:  make(chan struct{}, 1),
		slots:    make([]bankSlot, plan.Slots),
		victims:  victims{eviction: plan.Eviction},
		slotOf:   make([]*bankSlot, len(experts)),
	}
	for i := range b.slots {
		b.slots[i] = bankSlot{bank: b, buffer: s.deviceMemory.take(int(sizer.slot)), expert: -1}
		heap.Push(&b.victims, &b.slots[i])
	}
	// Full waves leave the first experts in the slots, so the host keeps the last.
	for i := range plan.Cached {
		b.cached[len(experts)-1-i] = s.hostMemory.take(int(sizer.payload)).Host()
	}
	for range sizer.readers(&plan) {
		b.buffers = append(b.buffers, new(s.newHostBuffers(sizer.reader)))
	}
	return b
}

// stays reports whether an expert is read before the first pass.
func (b *Bank) stays(expert int) bool { return b.resident || b.cached[expert] != nil }

// preload reads an expert that stays: into host memory, or into the slot with its own number.
func (b *Bank) preload(ctx context.Context, expert int, through *hostBuffers) error {
	if to := b.cached[expert]; to != nil {
		err := b.store.cachePayload(ctx, b.experts, expert, through, to)
		if err != nil || !b.resident {
			return err
		}
	}
	slot := &b.slots[expert]
	b.mu.Lock()
	b.assign(slot, expert)
	b.mu.Unlock()
	return b.fill(ctx, slot, through, &b.store.transfers.preloads)
}

// addStage adds the stage "experts", which reads the routed experts that the bank lacks.
func (b *Bank) addStage(p *pipeline.Pipeline) {
	addReaders(p, "experts", len(b.buffers), b.reads, func(ctx context.Context, worker int, slot *bankSlot) error {
		return b.fill(ctx, slot, b.buffers[worker], &b.store.transfers.reads)
	})
}

// fill brings a slot's expert to it, and makes it ready.
func (b *Bank) fill(ctx context.Context, slot *bankSlot, through *hostBuffers, counter *transferCounter) error {
	if err := b.read(ctx, slot, through, counter); err != nil {
		return err
	}
	b.mu.Lock()
	slot.ready = true
	b.mu.Unlock()
	notify(b.changed)
	return nil
}

func (b *Bank) read(ctx context.Context, slot *bankSlot, through *hostBuffers, counter *transferCounter) (err error) {
	s, u := b.store, &b.experts[slot.expert]
	if !s.plan.discrete() {
		err = s.fetch(ctx, b.experts, slot.expert, through.staging, slot.buffer.Host(), counter)
		if err == nil && b.resident {
			s.plan.pass.Repack(u, slot.buffer)
		}
		return err
	}
	from := payload{bytes: b.cached[slot.expert], packed: u.Blocks > 0}
	if from.bytes == nil {
		from, err = s.readPayload(ctx, b.experts, slot.expert, through.staging, through.buffer.Host(), counter)
		if err != nil {
			return err
		}
	}
	return through.upload.run(u, from, slot.buffer)
}

// assign gives a slot to an expert, in place of the one that it has. The bank is locked.
func (b *Bank) assign(slot *bankSlot, expert int) {
	if slot.expert >= 0 {
		b.slotOf[slot.expert] = nil
		b.stats.Evictions++
	}
	slot.expert = expert
	slot.ready = false
	slot.awaited = false
	slot.uses = 0
	heap.Fix(&b.victims, slot.place)
	b.slotOf[expert] = slot
}

// route is as [execute.Bank.Route].
func (b *Bank) route(experts []int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.routed = experts
	b.claimed, b.given = 0, 0
	for _, e := range experts {
		if slot := b.slotOf[e]; slot != nil {
			slot.awaited = true
			heap.Fix(&b.victims, slot.place)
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
				b.assign(b.victims.slots[0], e)
				b.reads <- b.slotOf[e]
			} else {
				b.stats.Hits++
			}
			b.clock++
			b.held++
			b.claimed++
			slot := b.slotOf[e]
			heap.Remove(&b.victims, slot.place)
			slot.awaited = false
			slot.lastUse = b.clock
			slot.uses++
		}
		b.stats.HeldPeak = max(b.stats.HeldPeak, b.held)
	}
}

// next is as [execute.Bank.Expert]. Only a wait with the device idle is a stall, and counts as starving.
func (b *Bank) next(stage *pipeline.Stage) (execute.Lease, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	expert := b.routed[b.given]
	for b.given == b.claimed || !b.slotOf[expert].ready {
		if err := b.awaitChange(stage); err != nil {
			return execute.Lease{}, err
		}
	}
	b.given++
	b.working++
	slot := b.slotOf[expert]
	return execute.Lease{Buffer: slot.buffer, Repacked: b.resident || b.store.plan.discrete(), Done: slot}, nil
}

// atHand is as [execute.Bank.AtHand]. Unless every expert is resident, a launch gets at most half of
// those that may be held, so that the others are read while it runs.
func (b *Bank) atHand(taken int) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return (b.resident || taken < b.plan.Scratch/2) && b.given < b.claimed && b.slotOf[b.routed[b.given]].ready
}

// awaitChange unlocks the bank while it waits.
func (b *Bank) awaitChange(stage *pipeline.Stage) error {
	idle := b.working == 0
	b.mu.Unlock()
	if !idle {
		defer b.mu.Lock()
		return await(stage.Context(), b.changed)
	}
	start := time.Now()
	err := awaitIdle(stage, b.changed)
	b.mu.Lock()
	b.stats.StallSeconds += time.Since(start).Seconds()
	return err
}

// Complete is called when the device is done with the slot.
func (slot *bankSlot) Complete(error) {
	b := slot.bank
	b.mu.Lock()
	heap.Push(&b.victims, slot)
	b.held--
	b.working--
	b.claim()
	b.mu.Unlock()
	notify(b.changed)
}

// Stats may be called at any time.
func (b *Bank) Stats() BankStats {
	b.mu.Lock()
	defer b.mu.Unlock()
	stats := b.stats
	stats.HitRate = float64(stats.Hits) / float64(max(stats.Hits+stats.Misses, 1))
	return stats
}
