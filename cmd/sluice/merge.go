package main

import (
	"context"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/cli"
)

type mergeCommand struct {
	Input      []string `short:"i" required:"" sep:"none" placeholder:"PATH" help:"A shard's output, or a folder or glob that holds some. May repeat."`
	Shards     []string `arg:"" optional:"" name:"path" help:"More of them, as when the shell expands a glob after -i."`
	Output     string   `short:"o" required:"" placeholder:"PATH" help:"A .parquet file or a folder/ for Parquet shards; a .jsonl file for JSON Lines shards."`
	Overwrite  bool     `help:"Replace the output if it exists."`
	AllowMixed bool     `help:"Join shards even if they were computed with different arithmetic."`
}

func (c *mergeCommand) Run(ctx context.Context) error {
	d := cli.NewDisplay()
	options := sluice.MergeOptions{Overwrite: c.Overwrite, AllowMixed: c.AllowMixed, Progress: d.Merging}
	report, err := sluice.Merge(ctx, append(c.Input, c.Shards...), c.Output, options)
	d.Clear()
	if report == nil {
		return err
	}
	if report.AlreadyFinished {
		sayFinished(report, c.Output)
	} else {
		cli.Say("merged %s into %s in %.1f s", cli.Counted(report.Rows, "row"), c.Output, report.Seconds)
	}
	if err == nil {
		cli.SayShortfalls(report)
	}
	return err
}
