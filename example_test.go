package sluice_test

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"slices"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/pipeline"
)

// The examples use a tiny model with random weights, so its answers mean nothing.
// A hub name such as "HuggingFaceTB/SmolLM2-135M-Instruct" can take its place.
func ExampleStream() {
	ctx := context.Background()
	options := sluice.Options{Memory: 64 << 20, Threads: 2, Precision: sluice.Float32}
	model, err := sluice.Open(ctx, "testdata/models/gqa", options)
	if err != nil {
		log.Fatal(err)
	}
	defer model.Close()

	prompts := slices.Values([]string{"When does the keeper open the gate?", "\xff", "x"})
	for r, err := range sluice.Stream(ctx, model, sluice.Generation{MaxTokens: 12}, prompts, sluice.Text) {
		switch {
		case err != nil:
			log.Fatal(err)
		case r.Err != nil:
			fmt.Printf("%q: %v\n", r.Input, r.Err)
		default:
			fmt.Printf("%q: %d tokens, stopped: %v\n", r.Input, len(r.Output.Tokens), r.Output.Stopped)
		}
	}
	// Output:
	// "When does the keeper open the gate?": 1 tokens, stopped: true
	// "\xff": the text is not valid UTF-8
	// "x": 12 tokens, stopped: false
}

// With a schema, each output that has stopped is JSON of that form.
func ExampleStream_schema() {
	ctx := context.Background()
	model, err := sluice.Open(ctx, "testdata/models/gqa", sluice.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer model.Close()

	task := sluice.Generation{
		Schema: []byte(`{"type": "object", "properties": {"stars": {"enum": [1, 2, 3]}}, "required": ["stars"]}`),
	}
	prompt := func(review string) sluice.Prompt {
		return sluice.Prompt{System: "Answer in JSON.", Template: "Give this 1 to 3 stars: {{text}}", Text: review}
	}
	for r, err := range sluice.Stream(ctx, model, task, slices.Values([]string{"The lid rattles."}), prompt) {
		var rating struct{ Stars int }
		if err := cmp.Or(err, r.Err, json.Unmarshal([]byte(r.Output.Text), &rating)); err != nil {
			log.Fatal(err)
		}
		fmt.Println(1 <= rating.Stars && rating.Stars <= 3)
	}
	// Output: true
}

// A stage stands between the program's own source and sink, and carries its values.
func ExampleStage() {
	ctx := context.Background()
	model, err := sluice.Open(ctx, "testdata/models/gqa", sluice.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer model.Close()

	type note struct {
		id   int
		body string
	}
	p := pipeline.New()
	notes := pipeline.Source(p, "notes", 0, func(_ *pipeline.Stage, emit func(note) error) error {
		return cmp.Or(emit(note{7, "Open the gate."}), emit(note{9, "The river is high."}))
	})
	prompt := func(n note) sluice.Prompt { return sluice.Text(n.body) }
	vectors := sluice.Stage(p, model, sluice.Embedding{}, notes, prompt)
	pipeline.Sink(p, "store", vectors, func(_ context.Context, r sluice.Result[note, []float32]) error {
		fmt.Println("note", r.Input.id, "has", len(r.Output), "dimensions")
		return r.Err
	})
	if err := p.Run(ctx); err != nil {
		log.Fatal(err)
	}
	// Output:
	// note 7 has 72 dimensions
	// note 9 has 72 dimensions
}

// A job that has finished does nothing when it is run again.
func ExampleModel_Run() {
	ctx := context.Background()
	model, err := sluice.Open(ctx, "testdata/models/gqa", sluice.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer model.Close()
	folder, err := os.MkdirTemp("", "sluice")
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = os.RemoveAll(folder) }()

	job := sluice.Job{
		Inputs: []string{"examples/reviews.csv"},
		Prompt: "Is this good? {{text}}",
		Output: filepath.Join(folder, "labels.parquet"),
	}
	for range 2 {
		report, err := model.Run(ctx, job, sluice.Classification{Labels: []string{"yes", "no"}})
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(report.Rows, "rows,", report.RowErrors, "errors, already finished:", report.AlreadyFinished)
	}
	// Output:
	// 24 rows, 0 errors, already finished: false
	// 24 rows, 0 errors, already finished: true
}

// Each shard could run on a machine of its own.
func ExampleMerge() {
	ctx := context.Background()
	model, err := sluice.Open(ctx, "testdata/models/gqa", sluice.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer model.Close()
	folder, err := os.MkdirTemp("", "sluice")
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = os.RemoveAll(folder) }()

	for i := range 2 {
		job := sluice.Job{
			Inputs: []string{"examples/reviews.csv"},
			Column: "text",
			Shard:  sluice.Shard{Index: i, Count: 2},
		}
		job.Output = filepath.Join(folder, fmt.Sprintf("shard-%d.parquet", i))
		if _, err := model.Run(ctx, job, sluice.Scoring{}); err != nil {
			log.Fatal(err)
		}
	}
	shards := []string{filepath.Join(folder, "shard-*.parquet")}
	report, err := sluice.Merge(ctx, shards, filepath.Join(folder, "scores.parquet"), sluice.MergeOptions{})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(report.Rows, "rows")
	// Output: 24 rows
}

// The callback's last word on a call comes before the call ends.
func ExampleStats() {
	ctx := context.Background()
	var latest sluice.Stats
	model, err := sluice.Open(ctx, "testdata/models/gqa", sluice.Options{Stats: func(s sluice.Stats) { latest = s }})
	if err != nil {
		log.Fatal(err)
	}
	defer model.Close()

	ids := slices.Values([][]int32{{5, 6, 7}, {8, 9}, {10}}) // one token has no score
	prompt := func(ids []int32) sluice.Prompt { return sluice.Prompt{Tokens: ids} }
	for _, err := range sluice.Stream(ctx, model, sluice.Scoring{}, ids, prompt) {
		if err != nil {
			log.Fatal(err)
		}
	}
	fmt.Println(latest.Rows, "rows,", latest.RowErrors, "error,", latest.PromptTokens, "tokens")
	// Output: 3 rows, 1 error, 5 tokens
}
