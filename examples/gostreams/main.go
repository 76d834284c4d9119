// Gostreams answers each line of standard input in a chain of the shape that
// github.com/reugn/go-streams has. The source, the model's flow and the sink are
// pipelines, and the flow that trims the lines is not.
//
//	echo 'Describe a rainy Monday in one sentence.' | go run ./examples/gostreams
package main

import (
	"bufio"
	"context"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"strings"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/pipeline"
)

var modelName = flag.String("model", "HuggingFaceTB/SmolLM2-135M-Instruct", "a language model")

type (
	answer  = sluice.Result[string, sluice.Completion]
	lines   = pipeline.Chan[string]
	answers = pipeline.Chan[answer]
)

func main() {
	flag.Parse()
	if err := run(context.Background(), *modelName, os.Stdin, os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, modelName string, r io.Reader, w io.Writer) error {
	model, err := sluice.Open(ctx, modelName, sluice.Options{})
	if err != nil {
		return err
	}
	defer model.Close()

	chain := pipeline.NewChain(ctx)
	var source Source = pipeline.NewSource[Flow](chain, func(p *pipeline.Pipeline) *lines {
		return readLines(p, r)
	})
	trim := newMapFlow(strings.TrimSpace)
	generate := pipeline.NewFlow[Flow, Sink](chain, func(p *pipeline.Pipeline, in *lines) *answers {
		return sluice.Stage(p, model, sluice.Generation{MaxTokens: 32}, in, sluice.Text)
	})
	sink := pipeline.NewSink(chain, func(p *pipeline.Pipeline, in *answers) {
		printAnswers(p, in, w)
	})

	source.Via(trim).Via(generate).To(sink)
	// To returns whether the stream was whole or cut. Only the chain knows which.
	return chain.Wait()
}

func readLines(p *pipeline.Pipeline, r io.Reader) *lines {
	return pipeline.Source(p, "read", 0, func(_ *pipeline.Stage, emit func(string) error) error {
		in := bufio.NewScanner(r)
		for in.Scan() {
			if err := emit(in.Text()); err != nil {
				return err
			}
		}
		return in.Err()
	})
}

func printAnswers(p *pipeline.Pipeline, in *answers, w io.Writer) {
	pipeline.Sink(p, "print", in, func(_ context.Context, a answer) error {
		if a.Err != nil {
			log.Printf("%.40q: %v", a.Input, a.Err)
			return nil //nolint:nilerr // The other rows go on.
		}
		_, err := fmt.Fprintf(w, "%q\t%q\n", a.Input, a.Output.Text)
		return err
	})
}
