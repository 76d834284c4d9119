// Chain has one model answer each line of standard input, and another judge the
// answer, in one pipeline. The two share one budget.
//
//	echo 'Describe a rainy Monday in one sentence.' | go run ./examples/chain
package main

import (
	"bufio"
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"strings"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/pipeline"
)

var (
	writerName = flag.String("writer", "HuggingFaceTB/SmolLM2-135M-Instruct", "a language model")
	judgeName  = flag.String("judge", "distilbert/distilbert-base-uncased-finetuned-sst-2-english", "a classifier")
	labels     = flag.String("labels", "", "the labels, between spaces, if the judge is a language model")
)

// Each stage's result carries the one before.
type (
	answer  = sluice.Result[string, sluice.Completion]
	verdict = sluice.Result[answer, sluice.Class]
)

func main() {
	flag.Parse()
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	options := sluice.Options{Budget: sluice.NewBudget(600 << 20)}
	writer, err := sluice.Open(ctx, *writerName, options)
	if err != nil {
		return err
	}
	defer writer.Close()
	judge, err := sluice.Open(ctx, *judgeName, options)
	if err != nil {
		return err
	}
	defer judge.Close()

	p := pipeline.New()
	lines := pipeline.Source(p, "read", 0, func(_ *pipeline.Stage, emit func(string) error) error {
		in := bufio.NewScanner(os.Stdin)
		for in.Scan() {
			if err := emit(in.Text()); err != nil {
				return err
			}
		}
		return in.Err()
	})
	answers := sluice.Stage(p, writer, sluice.Generation{MaxTokens: 32}, lines, sluice.Text)
	judging := sluice.Classification{Labels: strings.Fields(*labels)}
	verdicts := sluice.Stage(p, judge, judging, answers, func(a answer) sluice.Prompt {
		return sluice.Text(a.Output.Text)
	})
	pipeline.Sink(p, "print", verdicts, func(_ context.Context, v verdict) error {
		if v.Err != nil { // A row that failed in the first stage has that error here too.
			log.Printf("%.40q: %v", v.Input.Input, v.Err)
			return nil //nolint:nilerr // The other rows go on.
		}
		_, err := fmt.Printf("%s\t%q\n", v.Output.Label, v.Input.Output.Text)
		return err
	})
	return p.Run(ctx)
}
