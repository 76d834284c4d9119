package capture_test

import (
	"context"
	"fmt"
	"log"

	"github.com/sluice/sluice/capture"
	"github.com/sluice/sluice/execute"
	"github.com/sluice/sluice/execute/cpu"
	"github.com/sluice/sluice/loader"
)

// zeros lends one buffer of zeros for every unit. What is recorded does not depend on the weights.
type zeros struct{ buffer execute.Buffer }

func (zeros) Gather(int, []int32, []byte) error { return nil }

func (z zeros) Acquire(int) (execute.Lease, error) { return execute.Lease{Buffer: z.buffer}, nil }

func release(f func() error) {
	if err := f(); err != nil {
		log.Print(err)
	}
}

func orExit[T any](v T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return v
}

// This gives a runner a cache, runs three passes, and reads the seams.
func Example() {
	ctx := context.Background()
	checkpoint := orExit(loader.Open(ctx, "../testdata/models/gqa", loader.Options{}))
	defer release(checkpoint.Close)
	device := orExit(cpu.New("auto", 0))
	pass := orExit(execute.Compile(checkpoint, device, execute.Options{})).Cut(1 << 30)
	weights := zeros{orExit(device.Alloc(pass.Units[0].Size))}
	defer release(weights.buffer.Free)
	shape := execute.Shape{Tokens: 1, Sequences: 1, Chunk: 1}
	placement := execute.Placement{Pages: 1, Pinned: func(int) bool { return true }}
	runner := orExit(pass.NewRunner(ctx, device, shape, placement))
	defer release(runner.Close)

	cache := capture.NewCache(1000)
	if err := runner.UseCache(cache); err != nil {
		log.Fatal(err)
	}
	wave := &execute.Wave{
		Tokens:  []int32{148},
		Spans:   []execute.Span{{Count: 1, Length: 1, Pages: []int32{0}}},
		Samples: []execute.Sample{{}},
	}
	for range 3 {
		orExit(runner.Run(wave, weights))
	}

	counts, regions := runner.Captured()
	fmt.Println("replays:", counts.Replays)
	for reason := range counts.ByReason {
		fmt.Println("seams:", reason)
	}
	for _, region := range regions {
		fmt.Println(region.Path, "has every operation:", region.Operations == pass.Launches())
	}
	// Output:
	// replays: 2
	// seams: KernelNotWarmed
	// capture-region has every operation: true
}
