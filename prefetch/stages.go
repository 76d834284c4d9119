package prefetch

import (
	"context"

	"github.com/sluice/sluice/execute"
	"github.com/sluice/sluice/pipeline"
)

// Request adds the stage "request". It goes round the streamed units without a pause
// between passes, and sends a ticket for each as soon as a slot is free.
func Request(p *pipeline.Pipeline, store *Store) *pipeline.Chan[Ticket] {
	var streamed []int
	for unit := range store.units {
		if _, pinned := store.Pinned(unit); !pinned {
			streamed = append(streamed, unit)
		}
	}
	return pipeline.Source(p, "request", 0, func(s *pipeline.Stage, emit func(Ticket) error) error {
		for i := 0; len(streamed) > 0 && !store.ending.Load(); i = (i + 1) % len(streamed) {
			ticket, err := store.Request(s, streamed[i])
			if err != nil {
				return err
			}
			if store.ending.Load() {
				ticket.Release()
			} else if err := emit(ticket); err != nil {
				return err
			}
		}
		return nil
	})
}

// Load adds the stage "load", which reads each ticket's unit into its slot.
func Load(p *pipeline.Pipeline, store *Store, tickets *pipeline.Chan[Ticket]) *pipeline.Chan[Ticket] {
	load := func(ctx context.Context, t Ticket) (Ticket, error) {
		t.Load(ctx)
		return t, nil
	}
	return pipeline.Map(p, "load", tickets, store.plan.Lookahead, 0, load)
}

// Decompress adds the stage "decompress", which unpacks the units of a pack.
func Decompress(p *pipeline.Pipeline, store *Store, tickets *pipeline.Chan[Ticket]) *pipeline.Chan[Ticket] {
	decompress := func(_ context.Context, t Ticket) (Ticket, error) {
		t.Decompress()
		return t, nil
	}
	plan := store.plan
	return pipeline.Map(p, "decompress", tickets, min(plan.Lookahead, max(plan.threads, 1)), plan.QueueCapacity, decompress)
}

// Upload adds the stage "upload", which takes each unit to the device, and the stage "spill"
// if the KV cache spills. It returns what [execute.Run] takes its weights from.
func Upload(p *pipeline.Pipeline, store *Store, tickets *pipeline.Chan[Ticket]) execute.Feed {
	f := newFeed(store)
	f.tickets = pipeline.Source(p, "upload", store.plan.DeviceDepth, func(s *pipeline.Stage, emit func(Ticket) error) error {
		for {
			ticket, ok, err := tickets.Recv(s)
			if !ok {
				return err
			}
			if store.ending.Load() {
				ticket.Release()
				continue
			}
			if ticket, err = ticket.Upload(s); err != nil {
				return err
			}
			notify(f.arrived)
			if err := emit(ticket); err != nil {
				return err
			}
		}
	})
	if store.spill != nil {
		f.cache = newLender(p, store.spill, &store.counts)
	}
	return f
}
