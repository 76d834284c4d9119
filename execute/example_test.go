package execute_test

import (
	"context"
	"fmt"
	"log"

	"github.com/sluice/sluice/capture"
	"github.com/sluice/sluice/execute"
	"github.com/sluice/sluice/execute/cpu"
	"github.com/sluice/sluice/loader"
)

// diskWeights implements [execute.Weights] for the CPU. It reads a unit when the
// runner first asks for it, and keeps it.
type diskWeights struct {
	pass   *execute.Pass
	device execute.Device
	units  map[int]execute.Buffer
}

func (w *diskWeights) Gather(_ int, tokens []int32, dst []byte) error {
	checkpoint := w.pass.Checkpoint()
	rowBytes := int64(len(dst) / len(tokens))
	for i, token := range tokens {
		extent := checkpoint.Extent(w.pass.Table(), int64(token)*rowBytes, rowBytes)
		if err := w.read(dst[int64(i)*rowBytes:][:rowBytes], extent); err != nil {
			return err
		}
	}
	return nil
}

func (w *diskWeights) Acquire(unit int) (execute.Lease, error) {
	if buffer, ok := w.units[unit]; ok {
		return execute.Lease{Buffer: buffer}, nil
	}
	buffer, err := w.device.Alloc(w.pass.Units[unit].Size)
	if err != nil {
		return execute.Lease{}, err
	}
	w.units[unit] = buffer
	for _, part := range w.pass.Units[unit].Parts {
		if err := w.read(buffer.Host()[part.Start(false):][:part.Bytes], part.Extent); err != nil {
			return execute.Lease{}, err
		}
	}
	return execute.Lease{Buffer: buffer}, nil
}

// read goes through a buffer of the device's, which is aligned as a checkpoint needs.
func (w *diskWeights) read(dst []byte, extent loader.Extent) error {
	aligned, err := w.device.AllocHost(extent.Size + extent.Staging())
	if err != nil {
		return err
	}
	defer release(aligned.Free)
	data, err := w.pass.Checkpoint().Fetch(context.Background(), extent, aligned.Host())
	copy(dst, data)
	return err
}

func (w *diskWeights) free() {
	for _, buffer := range w.units {
		release(buffer.Free)
	}
}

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

// This continues the prompt 522, 0 by one token, on weights that the program reads for itself.
func Example() {
	ctx := context.Background()
	checkpoint := orExit(loader.Open(ctx, "../testdata/models/gqa", loader.Options{}))
	defer release(checkpoint.Close)
	device := orExit(cpu.New("auto", 0))
	lane := orExit(execute.Compile(checkpoint, device, execute.Options{Precision: execute.Float32}))

	pass := lane.Cut(64 << 10)
	weights := &diskWeights{pass: pass, device: device, units: map[int]execute.Buffer{}}
	defer weights.free()
	shape := execute.Shape{Tokens: 16, Sequences: 1, Chunk: 16}
	runner := orExit(pass.NewRunner(ctx, device, shape, execute.Placement{Pages: 1}))
	defer release(runner.Close)

	// The prompt's last token needs logits, so it comes first in the wave.
	pages := []int32{0}
	wave := &execute.Wave{
		Tokens: []int32{0, 522},
		Spans: []execute.Span{
			{Row: 0, Count: 1, Position: 1, Length: 2, Pages: pages},
			{Row: 1, Count: 1, Position: 0, Length: 2, Pages: pages},
		},
		Samples: []execute.Sample{{}},
	}
	choice := orExit(runner.Run(wave, weights))[0]
	fmt.Printf("token %d, with log-probability %.2f\n", choice.Token, choice.Logprob)
	// Output: token 46, with log-probability -1.57
}

// This decodes three tokens. The first pass warms the kernels up, the second is recorded
// and replayed, and the third is only replayed.
func ExampleRunner_UseCache() {
	ctx := context.Background()
	checkpoint := orExit(loader.Open(ctx, "../testdata/models/gqa", loader.Options{}))
	defer release(checkpoint.Close)
	device := orExit(cpu.New("auto", 0))
	pass := orExit(execute.Compile(checkpoint, device, execute.Options{Precision: execute.Float32})).Cut(1 << 30)
	weights := &diskWeights{pass: pass, device: device, units: map[int]execute.Buffer{}}
	defer weights.free()
	shape := execute.Shape{Tokens: 1, Sequences: 1, Chunk: 1}
	placement := execute.Placement{Pages: 1, Pinned: func(int) bool { return true }}
	runner := orExit(pass.NewRunner(ctx, device, shape, placement))
	defer release(runner.Close)

	cache := capture.NewCache(pass.Launches())
	if err := runner.UseCache(cache); err != nil {
		log.Fatal(err)
	}
	token := int32(148)
	for position := range 3 {
		wave := &execute.Wave{
			Tokens:  []int32{token},
			Spans:   []execute.Span{{Count: 1, Position: position, Length: position + 1, Pages: []int32{0}}},
			Samples: []execute.Sample{{}},
		}
		token = orExit(runner.Run(wave, weights))[0].Token
		counts := cache.Counts()
		fmt.Printf("token %d: %d recorded, %d replayed\n", token, counts.Captures, counts.Replays)
	}
	// Output:
	// token 402: 0 recorded, 0 replayed
	// token 14: 1 recorded, 1 replayed
	// token 402: 1 recorded, 2 replayed
}

// Compiling reads no weights, so it is a cheap way to learn what a model needs.
func ExampleCompile() {
	checkpoint := orExit(loader.Open(context.Background(), "../testdata/models/gqa", loader.Options{}))
	defer release(checkpoint.Close)
	device := orExit(cpu.New("auto", 0))

	lane := orExit(execute.Compile(checkpoint, device, execute.Options{}))
	fmt.Println(lane.Vocabulary(), "token ids and", lane.Context(), "positions")

	_, err := execute.Compile(checkpoint, device, execute.Options{Head: execute.Classes})
	fmt.Println(err)
	// Output:
	// 523 token ids and 512 positions
	// it has no classification head; it can run generate, score, classify --labels, embed
}
