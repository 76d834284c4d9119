// Resume reads a table, keeps the rows with few stars, has one model answer each and another judge
// the answer, and writes Parquet. The two models share one budget. Killed and run again, it continues.
//
//	go run ./examples/resume -i examples/reviews.csv -o replies.parquet
package main

import (
	"context"
	"flag"
	"log"
	"strconv"
	"strings"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/pipeline"
	"github.com/sluice/sluice/sinks"
	"github.com/sluice/sluice/stages"
)

var (
	input      = flag.String("i", "examples/reviews.csv", "a table with the columns stars and text")
	outputPath = flag.String("o", "replies.parquet", "the output")
	writerName = flag.String("writer", "HuggingFaceTB/SmolLM2-135M-Instruct", "a language model")
	judgeName  = flag.String("judge", "distilbert/distilbert-base-uncased-finetuned-sst-2-english", "a classifier")
	labels     = flag.String("labels", "", "the labels, between spaces, if the judge is a language model")
	commit     = flag.Duration("commit-every", 5*time.Second, "how often finished rows are saved")
)

const (
	mostStars = 3
	template  = "Reply kindly to this review: {{text}}"
)

// Each stage's result carries the one before.
type (
	reply   = sluice.Result[stages.TableRow, sluice.Completion]
	verdict = sluice.Result[reply, sluice.Class]
)

func main() {
	flag.Parse()
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	options := sluice.Options{Budget: sluice.NewBudget(512 << 20)}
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
	writing := sluice.Generation{MaxTokens: 32, Temperature: 0.7}
	judging := sluice.Classification{Labels: strings.Fields(*labels)}

	table, err := stages.OpenTable(ctx, []string{*input}, stages.TableOptions{Want: []string{"stars", "text"}})
	if err != nil {
		return err
	}
	defer table.Close()

	// A run continues an earlier one only if the table, the columns and this identity are the same.
	identity := map[string]any{"stars": mostStars, "template": template, "writing": writing, "judging": judging}
	for name, model := range map[string]*sluice.Model{"writer": writer, "judge": judge} {
		identity[name], err = model.Fingerprint(ctx)
		if err != nil {
			return err
		}
	}
	columns := []sinks.Field{{Name: "reply", Kind: sinks.String}, {Name: "tone", Kind: sinks.String}}
	output, err := sinks.Open(ctx, *outputPath, sinks.Options{Table: table, Columns: columns, Identity: identity})
	if err != nil {
		return err
	}
	defer output.Close()
	log.Printf("going on from row %d of %d", output.Next(), table.Total())

	p := pipeline.New()
	rows := stages.ReadTable(p, table, stages.ReadOptions{Done: output.Done})
	unhappy := pipeline.Filter(p, "filter", rows, hasFewStars)
	replies := sluice.Stage(p, writer, writing, unhappy, askForReply)
	verdicts := sluice.Stage(p, judge, judging, replies, func(r reply) sluice.Prompt {
		return sluice.Text(r.Output.Text)
	})
	records := pipeline.Map(p, "record", verdicts, 1, 0, recordOf)
	sinks.Write(p, records, output, *commit)
	return p.Run(ctx)
}

// hasFewStars keeps a row whose stars cannot be read too, so that none is lost unseen.
func hasFewStars(_ context.Context, row stages.TableRow) (bool, error) {
	cell, _ := row.Text("stars")
	stars, err := strconv.Atoi(cell)
	unreadable := err != nil
	return unreadable || stars <= mostStars, nil //nolint:nilerr // The row is kept.
}

func askForReply(row stages.TableRow) sluice.Prompt {
	text, err := row.Text("text")
	if err != nil {
		return sluice.Fail(err)
	}
	return sluice.Prompt{Text: text, Template: template}
}

// recordOf needs to look only at the last error, since a row that has failed stays failed.
func recordOf(_ context.Context, v verdict) (sinks.Record, error) {
	row := v.Input.Input
	return sinks.Record{Number: row.Number, Values: []any{v.Input.Output.Text, v.Output.Label}, Err: v.Err}, nil
}
