package prefetch

import (
	"context"
	"fmt"

	"github.com/sluice/sluice/execute"
	"github.com/sluice/sluice/pipeline"
)

// A step is how far the weight path, or a ticket on it, has come.
type step int

const (
	requested step = iota + 1
	loaded
	decompressed
	uploaded
)

// String is the name of the function that adds the step's stage.
func (s step) String() string { return [...]string{"", "Request", "Load", "Decompress", "Upload"}[s] }

// chain notes that a step's stage is being added to p. If it is out of turn, p will fail.
func (s *Store) chain(p *pipeline.Pipeline, next step) (ok bool) {
	var err error
	switch {
	case s.chainErr != nil:
		err = s.chainErr
	case next <= s.chained:
		err = fmt.Errorf("prefetch.%v was called twice, or too late: a store serves one chain, in one run", next)
	case next > s.chained+1:
		err = fmt.Errorf("the chain lacks prefetch.%v before prefetch.%v", s.chained+1, next)
	case next > requested && p != s.pipeline:
		err = fmt.Errorf("prefetch.%v was given another pipeline than prefetch.Request", next)
	default:
		s.chained = next
		s.pipeline = p
		return true
	}
	s.chainErr = err
	p.Go("prefetch", func(*pipeline.Stage) error { return err })
	return false
}

// Request adds the stages "preload" and "request". The first reads the weights that stay.
// The second then goes round the other units without a pause between passes, and sends
// a ticket for each as soon as a slot is free.
func Request(p *pipeline.Pipeline, store *Store) *pipeline.Chan[Ticket] {
	if !store.chain(p, requested) {
		return pipeline.NewChan[Ticket](p, 0)
	}
	preloads := addPreload(p, store)
	return pipeline.Source(p, "request", 0, func(s *pipeline.Stage, emit func(Ticket) error) error {
		// Preloading reads through the slots, so they are not free until it ends.
		for more := true; more; {
			var err error
			_, more, err = preloads.Recv(s)
			if err != nil {
				return err
			}
		}
		return store.requestAll(s, emit)
	})
}

// requestAll sends tickets until no more passes will come, or one is dropped.
func (s *Store) requestAll(stage *pipeline.Stage, emit func(Ticket) error) error {
	for number := int64(0); len(s.streamed) > 0; number++ {
		if err := s.slotCredits.Acquire(stage, 1); err != nil {
			return err
		}
		// A stage that fails drops its ticket first, and its error must be the run's.
		// So this one only ends, and Upload reports the drop if no stage has failed.
		if s.ending.Load() || s.dropped.Load() {
			s.slotCredits.Release(1)
			break
		}
		if err := emit(s.newTicket(number)); err != nil {
			return err
		}
	}
	return nil
}

// Load adds the stage "load", which reads each ticket's unit into its slot. A failed read
// travels with its ticket, and fails the run only if a pass needs it.
func Load(p *pipeline.Pipeline, store *Store, tickets *pipeline.Chan[Ticket]) *pipeline.Chan[Ticket] {
	if !store.chain(p, loaded) {
		return tickets
	}
	load := func(ctx context.Context, t Ticket) (Ticket, error) {
		t, err := store.advance(t, loaded)
		if err == nil {
			t.fail(t.load(ctx))
		}
		return t, err
	}
	return pipeline.Map(p, "load", tickets, store.plan.Lookahead, 0, load)
}

// Decompress adds the stage "decompress", which unpacks the units of a pack and passes others on.
func Decompress(p *pipeline.Pipeline, store *Store, tickets *pipeline.Chan[Ticket]) *pipeline.Chan[Ticket] {
	if !store.chain(p, decompressed) {
		return tickets
	}
	decompress := func(_ context.Context, t Ticket) (Ticket, error) {
		t, err := store.advance(t, decompressed)
		if err == nil {
			t.fail(t.decompress())
		}
		return t, err
	}
	workers := min(store.plan.Lookahead, max(store.plan.threads, 1))
	return pipeline.Map(p, "decompress", tickets, workers, store.plan.QueueCapacity, decompress)
}

// Upload adds the stage "upload", which takes each unit to the device, and returns what
// [execute.Run] takes its weights from. It also adds the stages that read what a pass asks
// for as it runs: "embeddings", "experts" if the model has any, and "spill" if the KV cache spills.
func Upload(p *pipeline.Pipeline, store *Store, tickets *pipeline.Chan[Ticket]) execute.Feed {
	if !store.chain(p, uploaded) {
		return brokenFeed{}
	}
	f := newFeed(store)
	upload := func(s *pipeline.Stage, emit func(delivery) error) error {
		return store.uploadAll(s, tickets, func(d delivery) error {
			notify(f.arrived)
			return emit(d)
		})
	}
	f.deliveries = pipeline.Source(p, "upload", store.plan.DeviceDepth, upload)
	store.embeddings.addStage(p)
	if store.bank != nil {
		store.bank.addStage(p)
	}
	if store.spill != nil {
		f.spillStage = addSpillStage(p, store.spill, &store.counts)
	}
	return f
}

// uploadAll checks that every ticket comes once and in order, and takes its unit to the device.
func (s *Store) uploadAll(stage *pipeline.Stage, tickets *pipeline.Chan[Ticket], emit func(delivery) error) error {
	for number := int64(0); ; number++ {
		ticket, ok, err := tickets.Recv(stage)
		switch {
		case err != nil:
			return err
		case !ok && (s.ending.Load() || len(s.streamed) == 0):
			return nil
		case !ok:
			return fmt.Errorf("the ticket for %s never came: %s", s.describe(s.unitOf(number)), ticketRule)
		case s.ending.Load():
			ticket.Release()
			continue
		}
		if err := s.accept(ticket, number); err != nil {
			ticket.Release()
			return err
		}
		d, err := s.deliver(stage, ticket)
		if err == nil {
			err = emit(d)
		}
		if err != nil {
			return err
		}
	}
}
