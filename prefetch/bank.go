package prefetch

import (
	"container/heap"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/sluice/sluice/execute"
	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/pipeline"
)

// A Bank keeps some of a mixture's experts on the device, and reads the others while the device
// works on those before. It reads the experts that a router has chosen, and then those that the
// next router is likely to choose.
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
	history routingHistory
	// The first routed of the wanted experts are the last router's, and the others are guesses at the
	// next one's. Those before claimed have a slot, and those before given are the device's.
	wanted                 []int
	routed, claimed, given int
	held                   int   // This many slots have holders.
	working                int   // The device has yet to finish with this many of those.
	clock                  int64 // It counts the claims of routed experts.
	stats                  BankStats
}

type bankSlot struct {
	bank   *Bank
	buffer device.Buffer
	expert int // It is -1 while the slot is empty.

	// A claim holds the slot, and so does a read. Only a slot without holders is among the victims.
	holders int
	ready   bool
	err     error // It says why the expert could not be read.
	early   bool  // Its expert was read on a guess, and has not been counted as a miss or as unused.
	awaited bool  // Its expert is routed to, and not yet claimed.
	lastUse int64 // This is by the bank's clock.
	place   int   // This is its index among the victims.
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
		slotOf:   make([]*bankSlot, len(experts)),
		history:  newRoutingHistory(s.plan.pass.Mixtures()),
	}
	b.victims = victims{eviction: plan.Eviction, history: &b.history}
	for i := range b.slots {
		b.slots[i] = bankSlot{bank: b, buffer: s.deviceMemory.take(int(sizer.slot)), expert: -1}
		heap.Push(&b.victims, &b.slots[i])
	}
	for _, expert := range firstToLeave(len(experts), plan.Cached) {
		b.cached[expert] = s.hostMemory.take(int(sizer.payload)).Host()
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

// addStage adds the stage "experts", which reads the wanted experts that the bank lacks. A failed
// read stays with its slot, and fails the run only if a router chooses the expert.
func (b *Bank) addStage(p *pipeline.Pipeline) {
	addReaders(p, "experts", len(b.buffers), b.reads, func(ctx context.Context, worker int, slot *bankSlot) error {
		_ = b.fill(ctx, slot, b.buffers[worker], &b.store.transfers.reads)
		return nil
	})
}

// end ends the stage "experts".
func (b *Bank) end() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.wanted = b.wanted[:b.claimed]
	close(b.reads)
}

// fill brings a slot's expert to it, and ends the hold that assign began.
func (b *Bank) fill(ctx context.Context, slot *bankSlot, through *hostBuffers, counter *transferCounter) error {
	err := b.read(ctx, slot, through, counter)
	b.mu.Lock()
	slot.ready = true
	slot.err = err
	b.release(slot)
	b.claim()
	b.mu.Unlock()
	notify(b.changed)
	return err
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

// hold keeps a slot from being evicted until it is released. The bank is locked, as it is for
// release, assign and claim.
func (b *Bank) hold(slot *bankSlot) {
	if slot.holders == 0 {
		heap.Remove(&b.victims, slot.place)
		b.held++
	}
	slot.holders++
}

func (b *Bank) release(slot *bankSlot) {
	slot.holders--
	if slot.holders == 0 {
		heap.Push(&b.victims, slot)
		b.held--
	}
}

// assign gives a slot to an expert, in place of the one that it has, and holds it for the read.
func (b *Bank) assign(slot *bankSlot, expert int) {
	b.hold(slot)
	if slot.expert >= 0 {
		b.slotOf[slot.expert] = nil
		b.stats.Evictions++
	}
	slot.expert = expert
	slot.ready, slot.early, slot.awaited = false, false, false
	b.slotOf[expert] = slot
}

// route is as [execute.Bank.Route].
func (b *Bank) route(experts []int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, guess := range b.wanted[min(b.routed, b.claimed):b.claimed] {
		slot := b.slotOf[guess]
		if _, chosen := slices.BinarySearch(experts, guess); slot.early && !chosen {
			slot.early = false
			b.stats.Unused++
		}
		b.release(slot)
	}
	b.wanted = append(b.wanted[:0], experts...)
	b.routed, b.claimed, b.given = len(experts), 0, 0
	if !b.resident && len(experts) > 0 {
		b.history.record(experts, b.rerank)
		b.wanted = b.history.appendGuesses(b.wanted)
	}
	b.claim()
}

// rerank moves an expert's slot among the victims, once a router has chosen it or passed it over.
func (b *Bank) rerank(expert int, chosen bool) {
	slot := b.slotOf[expert]
	if slot == nil {
		return
	}
	slot.awaited = chosen
	if slot.holders == 0 {
		heap.Fix(&b.victims, slot.place)
	}
}

// claim gives slots to the next wanted experts, a chunk at a time, within the scratch limit.
func (b *Bank) claim() {
	for {
		chunk := b.wanted[b.claimed:min(b.claimed+b.plan.Chunk, len(b.wanted))]
		if len(chunk) == 0 || b.held+b.unheld(chunk) > b.plan.Scratch {
			return
		}
		// A held slot will come free, which is better than reading an awaited expert twice.
		if b.held > 0 && b.slotOf[chunk[0]] == nil && b.victims.slots[0].awaited {
			return
		}
		for _, expert := range chunk {
			b.claimOne(expert, b.claimed >= b.routed)
			b.claimed++
		}
		b.stats.HeldPeak = max(b.stats.HeldPeak, b.held)
	}
}

// unheld counts those of some experts that have no slot with a holder.
func (b *Bank) unheld(experts []int) (count int) {
	for _, expert := range experts {
		if slot := b.slotOf[expert]; slot == nil || slot.holders == 0 {
			count++
		}
	}
	return count
}

// claimOne holds an expert's slot, and starts to read the expert if the bank lacks it.
func (b *Bank) claimOne(expert int, guess bool) {
	absent := b.slotOf[expert] == nil
	if absent {
		b.assign(b.victims.slots[0], expert)
		b.reads <- b.slotOf[expert]
	}
	slot := b.slotOf[expert]
	b.hold(slot)
	if guess {
		if absent {
			slot.early = true
			b.stats.ReadAhead++
		}
		return
	}
	if absent || slot.early {
		b.stats.Misses++
	} else {
		b.stats.Hits++
	}
	b.clock++
	slot.lastUse = b.clock
	slot.early, slot.awaited = false, false
}

// next is as [execute.Bank.Expert]. Only a wait with the device idle is a stall, and counts as starving.
func (b *Bank) next(stage *pipeline.Stage) (execute.Lease, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	expert := b.wanted[b.given]
	for b.given == b.claimed || !b.slotOf[expert].ready {
		if err := b.awaitChange(stage); err != nil {
			return execute.Lease{}, err
		}
	}
	slot := b.slotOf[expert]
	if slot.err != nil {
		return execute.Lease{}, slot.err
	}
	b.given++
	b.working++
	return execute.Lease{Buffer: slot.buffer, Repacked: b.resident || b.store.plan.discrete(), Done: slot}, nil
}

// Resident is as [execute.ResidentBank.Resident]. Preloading gave each expert the slot with its own number.
func (f *feed) Resident(expert int) execute.Lease {
	return execute.Lease{Buffer: f.store.bank.slots[expert].buffer, Repacked: true}
}

// atHand is as [execute.Bank.AtHand]. Unless every expert is resident, a launch gets at most half of
// those that may be held, so that the others are read while it runs.
func (b *Bank) atHand(taken int) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return (b.resident || taken < b.plan.Scratch/2) && b.given < b.claimed && b.slotOf[b.wanted[b.given]].ready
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
	b.release(slot)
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
	stats.HitRate = stats.Rate()
	return stats
}
