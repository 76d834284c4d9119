package prefetch_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/sluice/sluice/execute"
	"github.com/sluice/sluice/execute/cpu"
	"github.com/sluice/sluice/loader"
	"github.com/sluice/sluice/pipeline"
	"github.com/sluice/sluice/prefetch"
)

func orExit[T any](v T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return v
}

// This runs one wave through a model in the least memory that will do, with a stage
// of its own that looks at each unit on its way.
func Example() {
	ctx := context.Background()
	checkpoint := orExit(loader.Open(ctx, "../testdata/models/gqa", loader.Options{}))
	device := orExit(cpu.New("auto", 0))
	demands := prefetch.Demands{Lane: orExit(execute.Compile(checkpoint, device, execute.Options{}))}
	demands.Budget, _ = demands.Minimum() // Its error says only that a budget of 0 is too small.
	plan := orExit(prefetch.Choose(demands))
	store, runner, err := prefetch.Start(ctx, device, plan, nil)
	if err != nil {
		log.Fatal(err)
	}

	p := pipeline.New()
	seen := map[string]bool{}
	look := func(_ context.Context, t prefetch.Ticket) (prefetch.Ticket, error) {
		seen[t.Name()] = true
		return t, nil
	}
	tickets := prefetch.Load(p, store, prefetch.Request(p, store))
	tickets = pipeline.Map(p, "look", tickets, 1, 0, look)
	feed := prefetch.Upload(p, store, prefetch.Decompress(p, store, tickets))

	waves := execute.NewWaves(p)
	execute.Run(p, runner, feed, waves)
	p.Go("schedule", func(s *pipeline.Stage) error {
		wave := &execute.Wave{
			Tokens:  []int32{148},
			Spans:   []execute.Span{{Count: 1, Length: 1, Pages: []int32{0}}},
			Samples: []execute.Sample{{}},
		}
		if err := waves.Pending.Send(s, wave); err != nil {
			return err
		}
		outcome, _, err := waves.Done.Recv(s)
		if err != nil {
			return err
		}
		fmt.Println("the next token is", outcome.Choices[0].Token)
		waves.Pending.Close()
		return nil
	})
	if err := errors.Join(p.Run(ctx), runner.Close(), store.Close(), checkpoint.Close()); err != nil {
		log.Fatal(err)
	}
	fmt.Println("mode:", plan.Mode)
	fmt.Println("every unit was seen:", len(seen) == len(plan.Units))
	// Output:
	// the next token is 402
	// mode: stream
	// every unit was seen: true
}

func ExampleNewPolicy() {
	_, err := prefetch.NewPolicy(prefetch.WithHostBudget(0), prefetch.WithLookahead(2))
	fmt.Println(errors.Is(err, prefetch.ErrHostDisabledControls))
	// Output: true
}
