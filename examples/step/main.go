// Step runs a model whose forward pass is in a step file, as one would for a family
// that is not built in, and prints the ids and the text of its answer to each argument.
//
//	go run ./examples/step 'Name a river.'
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"slices"

	"github.com/sluice/sluice"
)

var (
	name   = flag.String("model", "HuggingFaceTB/SmolLM2-135M-Instruct", "a checkpoint, of any model_type")
	step   = flag.String("step", "examples/step/plain.star", "its step file")
	tokens = flag.Int("max-tokens", 12, "the most tokens in an answer")
)

func main() {
	flag.Parse()
	if err := run(context.Background(), flag.Args()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, prompts []string) error {
	// In float32, the ids can be compared with those of transformers.
	model, err := sluice.Open(ctx, *name, sluice.Options{Step: *step, Precision: sluice.Float32})
	if err != nil {
		return err
	}
	defer model.Close()
	task := sluice.Generation{MaxTokens: *tokens}
	for r, err := range sluice.Stream(ctx, model, task, slices.Values(prompts), sluice.Text) {
		if err := errors.Join(err, r.Err); err != nil {
			return err
		}
		fmt.Printf("%v %q\n", r.Output.Tokens, r.Output.Text)
	}
	return nil
}
