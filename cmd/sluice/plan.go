package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/alecthomas/kong"
	"github.com/dustin/go-humanize"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/bench"
	"github.com/sluice/sluice/capture"
	"github.com/sluice/sluice/execute"
	"github.com/sluice/sluice/internal/cli"
	"github.com/sluice/sluice/internal/size"
	"github.com/sluice/sluice/prefetch"
)

// planCommand takes the flags of every task, so that one word turns a job into its plan.
type planCommand struct {
	cli.RowFlags
	cli.PlannedTasks
	cli.ModelFlags
	Task string `enum:"${plannedTasks}" default:"${defaultTask}" placeholder:"NAME" help:"${plannedTasksInWords}."`
	JSON bool   `name:"json" help:"Print the plan as JSON, for --plan."`
}

func (c *planCommand) Run(ctx context.Context, call *kong.Context) error {
	job := c.Job()
	kind, task, err := c.Choose(call, c.Task, job)
	if err != nil {
		return err
	}
	if len(job.Inputs) == 0 {
		if kind.Paired {
			return cli.Usagef("a plan for %s needs its rows: pass -i PATH", kind.Name)
		}
		folder, err := os.MkdirTemp("", "sluice-plan")
		if err != nil {
			return err
		}
		defer func() { _ = os.RemoveAll(folder) }()
		job, err = standInJob(folder)
		if err != nil {
			return err
		}
	}
	var plan *prefetch.Plan
	err = c.With(ctx, cli.NewDisplay(), func(m *sluice.Model) (err error) {
		plan, err = m.Plan(ctx, job, task)
		return err
	})
	if err != nil {
		return err
	}
	if !c.JSON {
		_, err = fmt.Print(describe(plan, kind.Generates))
		return err
	}
	out := json.NewEncoder(os.Stdout)
	out.SetIndent("", "  ")
	return out.Encode(plan)
}

// standInJob makes up rows for a plan that was given none.
func standInJob(folder string) (sluice.Job, error) {
	const smallestVocabulary = 256
	rows := bench.Workload{Rows: 1000, MinTokens: 128, MaxTokens: 128}
	cli.Say("with no -i, this plan is for %d rows of %d tokens", rows.Rows, rows.MaxTokens)
	f, err := os.Create(filepath.Join(folder, "rows.jsonl"))
	if err != nil {
		return sluice.Job{}, err
	}
	return sluice.Job{Inputs: []string{f.Name()}, Column: "ids"}, errors.Join(rows.Write(f, smallestVocabulary, 0), f.Close())
}

func describe(p *prefetch.Plan, generates bool) string {
	var text strings.Builder
	line := func(label, format string, args ...any) {
		fmt.Fprintf(&text, "%-12s%s\n", label, fmt.Sprintf(format, args...))
	}
	list := func(uses []execute.Use) {
		for _, u := range uses {
			if u.Bytes > 0 {
				line("", "%-20s%14s", u.Name, size.Format(u.Bytes))
			}
		}
	}
	placed, f := map[prefetch.Placement]int{}, p.Forecast
	for _, u := range p.Units {
		placed[u.Placement]++
	}
	line("Mode", "%s", p.Mode)
	line("Memory", "%s of a budget of %s", size.Format(p.Bytes()), size.Format(p.Budget))
	list(p.Uses)
	line("Minimum", "--memory %s (%s bytes)", size.Flag(p.Minimum), humanize.Comma(p.Minimum))
	kept, slots := "kept compressed", cli.Counted(int64(p.Lookahead), "slot")
	if d := p.Device; d != nil {
		line("Device", "%s of a budget of %s", size.Format(d.Bytes()), size.Format(d.Budget))
		list(d.Uses)
		line("Minimum", "--device-memory %s (%s bytes)", size.Flag(d.Minimum), humanize.Comma(d.Minimum))
		kept, slots = "kept in host memory", fmt.Sprintf("%s, with %d on the device", slots, p.DeviceDepth)
	}
	line("Weights", "%s: %d pinned, %d %s, %d streamed through %s",
		cli.Counted(int64(len(p.Units)), "unit"), placed[prefetch.Pinned], placed[prefetch.Cached], kept, placed[prefetch.Streamed], slots)
	if b := p.Bank; b != nil {
		line("Experts", "room for %d of %d, with %d held at once", b.Slots, b.Experts, b.Scratch)
		if b.Cached > 0 {
			line("", "%d are kept in host memory", b.Cached)
		}
	}
	if p.SpillToHost {
		line("KV cache", "spills to host memory")
	} else if p.Spill {
		line("KV cache", "spills to --scratch-dir")
	}
	for i, text := range describeRegions(p.Regions) {
		line([]string{"Capture", ""}[min(i, 1)], "%s", text)
	}
	line("Reads", "%s a pass, at %.0f MB/s", size.Format(p.ReadBytes), f.Speeds.Disk/1e6)
	if p.Device != nil {
		line("Uploads", "%s a pass, at %.0f MB/s", size.Format(p.Device.UploadBytes), f.Speeds.Bus/1e6)
	}
	line("Disk use", "at most about %s", size.Format(p.DiskBytes()))
	list(p.Disk)
	rows, proviso := fmt.Sprintf("%s, with prompts of %.0f tokens", humanize.Comma(f.Rows.Count), f.Rows.Prompt), ""
	if generates || f.Rows.Shared > 0 {
		rows += fmt.Sprintf(" (%.0f shared)", f.Rows.Shared)
	}
	if generates {
		rows, proviso = rows+fmt.Sprintf(" and outputs of up to %.0f", f.Rows.Output), ", if every output is as long as it may be"
	}
	line("Rows", "%s", rows)
	wave := fmt.Sprintf("%d tokens a pass, at most %d", f.Wave, p.Shape.Tokens)
	if f.BreakEven > 0 {
		wave += fmt.Sprintf("; %d would hide the reads", f.BreakEven)
	}
	line("Wave", "%s", wave)
	line("Forecast", "%s tokens/s, %v in all%s",
		cli.Rate(f.TokensPerSecond), time.Duration(f.Seconds*float64(time.Second)).Round(100*time.Millisecond), proviso)
	if f.Limit != prefetch.Compute {
		line("Limit", "the %s: streaming is not free here, and the processor will wait %.0f%% of the time", f.Limit, 100*f.Waiting)
	} else {
		line("Limit", "compute")
	}
	return text.String()
}

// describeRegions counts a pass's segments and seams, and lists the first few.
func describeRegions(regions []capture.Region) []string {
	const listed = 8
	if len(regions) == 0 {
		return []string{"none: it is off, or the budget has no room for recordings"}
	}
	lines, segments := []string{""}, 0
	for i, r := range regions {
		what := fmt.Sprintf("%s: %s", r.Operation, r.Reason)
		if r.Path == capture.CaptureRegion {
			segments, what = segments+1, fmt.Sprintf("%s from %s", cli.Counted(int64(r.Operations), "operation"), r.Operation)
		}
		if i < listed {
			lines = append(lines, fmt.Sprintf("%-20s%s", r.Path, what))
		}
	}
	lines[0] = cli.Counted(int64(segments), "segment") + " and " + cli.Counted(int64(len(regions)-segments), "seam")
	if len(regions) > listed {
		lines = append(lines, fmt.Sprintf("and %d more, which --json lists", len(regions)-listed))
	}
	return lines
}
