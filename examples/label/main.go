// Label copies a CSV file from standard input to standard output, with a label for each row.
//
//	go run ./examples/label < examples/reviews.csv
package main

import (
	"context"
	"encoding/csv"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"slices"
	"strings"

	"github.com/sluice/sluice"
)

const defaultModel = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"

var (
	name     = flag.String("model", defaultModel, "a classifier, or a language model")
	column   = flag.String("column", "text", "the column to label")
	labels   = flag.String("labels", "", "the answers that a language model may give, between spaces")
	question = flag.String("prompt", "{{text}}", "the text round each cell")
)

func main() {
	flag.Parse()
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	in := csv.NewReader(os.Stdin)
	out := csv.NewWriter(os.Stdout)
	header, err := in.Read()
	if err != nil {
		return fmt.Errorf("reading the header: %w", err)
	}
	at := slices.Index(header, *column)
	if at < 0 {
		return fmt.Errorf("the input has no column %q", *column)
	}
	model, err := sluice.Open(ctx, *name, sluice.Options{})
	if err != nil {
		return err
	}
	defer model.Close()

	var readErr error
	records := func(yield func([]string) bool) {
		for {
			var record []string
			record, readErr = in.Read()
			if readErr != nil || !yield(record) {
				return
			}
		}
	}
	task := sluice.Classification{Labels: strings.Fields(*labels)}
	prompt := func(record []string) sluice.Prompt { return sluice.Prompt{Text: record[at], Template: *question} }

	if err := out.Write(append(header, "label", "error")); err != nil {
		return err
	}
	for r, err := range sluice.Stream(ctx, model, task, records, prompt) {
		if err != nil {
			return err
		}
		failure := ""
		if r.Err != nil {
			failure = r.Err.Error()
		}
		if err := out.Write(append(r.Input, r.Output.Label, failure)); err != nil {
			return err
		}
	}
	out.Flush()
	if !errors.Is(readErr, io.EOF) {
		return readErr
	}
	return out.Error()
}
