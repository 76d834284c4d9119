// Compose builds Sluice's whole flow from its public packages, without the root. A stage of its
// own stands between load and upload, and counts the weights that pass.
//
//	go run ./examples/compose -i examples/reviews.csv -o out.parquet
package main

import (
	"context"
	"flag"
	"log"

	"github.com/sluice/sluice/execute"
	"github.com/sluice/sluice/execute/cpu"
	"github.com/sluice/sluice/loader"
	"github.com/sluice/sluice/pipeline"
	"github.com/sluice/sluice/prefetch"
	"github.com/sluice/sluice/sinks"
	"github.com/sluice/sluice/stages"
)

type config struct {
	model, input, output string
	format               stages.FormatOptions
	task                 stages.Generation
	// budget bounds the weights, the KV cache and the rows. The program's own memory comes on top.
	budget int64
	policy prefetch.Policy
	// inspect is the program's own stage. It sees each streamed unit on every pass.
	inspect func(*prefetch.Store, prefetch.Ticket)
}

func main() {
	c := config{task: stages.Generation{MaxTokens: 32}}
	flag.StringVar(&c.model, "m", "HuggingFaceTB/SmolLM2-135M-Instruct", "a language model")
	flag.StringVar(&c.input, "i", "examples/reviews.csv", "a table")
	flag.StringVar(&c.output, "o", "out.parquet", "the output")
	flag.StringVar(&c.format.Prompt, "prompt", "Summarise in one line: {{text}}", "a text with {{column}} places")
	flag.Int64Var(&c.budget, "budget", 128<<20, "the memory for the plan, in bytes")
	flag.Parse()

	var units, bytes int
	c.inspect = func(_ *prefetch.Store, t prefetch.Ticket) {
		units++
		bytes += len(t.Bytes())
	}
	if err := run(context.Background(), c); err != nil {
		log.Fatal(err)
	}
	log.Printf("%d units of weights were streamed, %d MiB in all", units, bytes>>20)
}

func run(ctx context.Context, c config) error {
	// A model is a checkpoint, a device and a tokenizer. The task decides which lane it needs.
	checkpoint, err := loader.Open(ctx, c.model, loader.Options{})
	if err != nil {
		return err
	}
	defer checkpoint.Close()
	device, err := cpu.New("auto", 0)
	if err != nil {
		return err
	}
	model, err := stages.NewModel(checkpoint, device, execute.Options{})
	if err != nil {
		return err
	}
	spec, err := c.task.Prepare(model)
	if err != nil {
		return err
	}
	lane, err := execute.Compile(checkpoint, device, model.LaneOptions(spec))
	if err != nil {
		return err
	}
	client := stages.NewClient(model, spec)
	if err := client.Bind(lane); err != nil {
		return err
	}

	// The plan follows from the lane, the budget and a survey of the rows.
	table, err := stages.OpenTable(ctx, []string{c.input}, stages.TableOptions{})
	if err != nil {
		return err
	}
	defer table.Close()
	prompts, err := stages.NewTablePrompts(model, spec, table, c.format)
	if err != nil {
		return err
	}
	survey, err := client.Survey(ctx, table, table.Total(), prompts.Prompt)
	if err != nil {
		return err
	}
	demands := client.Demands(survey)
	demands.Budget = c.budget
	demands.Policy = c.policy
	plan, err := prefetch.Choose(demands)
	if err != nil {
		return err
	}
	store, runner, err := prefetch.Start(ctx, device, plan, nil)
	if err != nil {
		return err
	}
	defer store.Close()
	defer runner.Close()

	// The output refuses to continue the work of a run with another identity.
	modelHash, err := checkpoint.Hash(ctx)
	if err != nil {
		return err
	}
	identity := map[string]any{"model": modelHash, "format": c.format, "task": spec.Settings}
	output, err := sinks.Open(ctx, c.output, sinks.Options{Table: table, Columns: spec.Fields(), Identity: identity})
	if err != nil {
		return err
	}
	defer output.Close()

	p := pipeline.New()

	// These stages bring the weights.
	units := prefetch.Request(p, store)
	units = prefetch.Load(p, store, units)
	inspect := func(_ context.Context, t prefetch.Ticket) (prefetch.Ticket, error) {
		c.inspect(store, t)
		return t, nil
	}
	units = pipeline.Map(p, "inspect", units, 1, 0, inspect)
	units = prefetch.Decompress(p, store, units)
	weights := prefetch.Upload(p, store, units)

	// These two make waves of the client's rows, and compute them.
	scheduler := stages.Schedule(p, stages.QueueFor(client), store.Plan(), stages.ScheduleOptions{})
	execute.Run(p, runner, weights, scheduler.Waves)

	// These take the rows from the table to the output.
	inputs := stages.ReadTable(p, table, stages.ReadOptions{Done: output.Done})
	rows := stages.Render(p, client, inputs, prompts.Prompt)
	rows = stages.Tokenize(p, client, rows)
	rows = stages.Decode(p, client, rows)
	rows = pipeline.Reorder(p, "reorder", rows, 0, func(row *stages.Row) int64 { return row.Index })
	records := pipeline.Map(p, "record", rows, 1, 0, func(_ context.Context, row *stages.Row) (sinks.Record, error) {
		defer row.Release()
		return sinks.Record{Number: row.Number, Values: spec.Values(row), Err: row.Err}, nil
	})
	sinks.Write(p, records, output, 0)

	return p.Run(ctx)
}
