package sinks_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/sluice/sluice/pipeline"
	"github.com/sluice/sluice/sinks"
)

// A program writes its own channel. Its first run fails, and the second goes on from where that stopped.
func Example() {
	dir, err := os.MkdirTemp("", "sinks")
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = os.RemoveAll(dir) }()
	path := filepath.Join(dir, "out.jsonl")
	words := []string{"sluice", "", "weir", "lock"}

	run := func(ctx context.Context, failAtEnd bool) error {
		out, err := sinks.Open(ctx, path, sinks.Options{
			Columns:  []sinks.Field{{Name: "word", Kind: sinks.String}, {Name: "letters", Kind: sinks.Int64}},
			Identity: "letters, version 1",
		})
		if err != nil {
			return err
		}
		p := pipeline.New()
		records := pipeline.Source(p, "count", 0, func(_ *pipeline.Stage, emit func(sinks.Record) error) error {
			for i := out.Next(); i < int64(len(words)); i++ {
				word := words[i]
				if word == "" {
					continue // A row that is left out is absent from the output.
				}
				if word == "lock" && failAtEnd {
					return errors.New("the source broke")
				}
				if err := emit(sinks.Record{Number: i, Values: []any{word, int64(len(word))}}); err != nil {
					return err
				}
			}
			return nil
		})
		sinks.Write(p, records, out, 0)
		return errors.Join(p.Run(ctx), out.Close())
	}
	fmt.Println(run(context.Background(), true))
	fmt.Println(run(context.Background(), false))

	text, _ := os.ReadFile(path)
	fmt.Print(string(text))
	// Output:
	// count: the source broke
	// <nil>
	// {"word":"sluice","letters":6,"error":null}
	// {"word":"weir","letters":4,"error":null}
	// {"word":"lock","letters":4,"error":null}
}

// A batchPrinter is a Sink that prints its items in batches, as another might insert them in a database.
type batchPrinter struct {
	mu      sync.Mutex // Write may be called while Commit runs.
	pending []string
}

func (b *batchPrinter) Write(item string) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.pending = append(b.pending, item)
	return nil
}

func (b *batchPrinter) Commit(context.Context) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if _, err := fmt.Println(strings.Join(b.pending, ", ")); err != nil {
		return err
	}
	b.pending = nil
	return nil
}

func (b *batchPrinter) Finish(ctx context.Context) error { return b.Commit(ctx) }

func ExampleSink() {
	p := pipeline.New()
	words := pipeline.Source(p, "words", 0, func(_ *pipeline.Stage, emit func(string) error) error {
		return errors.Join(emit("sluice"), emit("weir"))
	})
	sinks.Write(p, words, new(batchPrinter), 0)
	if err := p.Run(context.Background()); err != nil {
		log.Fatal(err)
	}
	// Output: sluice, weir
}
