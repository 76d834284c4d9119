package main

import (
	"fmt"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/sluice/sluice/capture"
	"github.com/sluice/sluice/execute"
	"github.com/sluice/sluice/internal/cli"
	"github.com/sluice/sluice/internal/size"
	"github.com/sluice/sluice/prefetch"
)

// describe writes a plan out for a person to read.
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
	placed := map[prefetch.Placement]int{}
	widened := 0
	f := p.Forecast
	for _, u := range p.Units {
		placed[u.Placement]++
		if u.Widened {
			widened++
		}
	}
	line("Mode", "%s", p.Mode)
	line("Memory", "%s of a budget of %s", size.Format(p.Bytes()), size.Format(p.Budget))
	list(p.Uses)
	line("Minimum", "--memory %s (%s bytes)", size.Flag(p.Minimum), humanize.Comma(p.Minimum))
	kept := "kept compressed"
	slots := cli.Counted(int64(p.Lookahead), "slot")
	if d := p.Device; d != nil {
		line("Device", "%s of a budget of %s", size.Format(d.Bytes()), size.Format(d.Budget))
		list(d.Uses)
		line("Minimum", "--device-memory %s (%s bytes)", size.Flag(d.Minimum), humanize.Comma(d.Minimum))
		kept = "kept in host memory"
		slots = fmt.Sprintf("%s, with %d on the device", slots, p.DeviceDepth)
	}
	line("Weights", "%s: %d pinned, %d %s, %d streamed through %s",
		cli.Counted(int64(len(p.Units)), "unit"),
		placed[prefetch.Pinned], placed[prefetch.Cached], kept, placed[prefetch.Streamed], slots)
	if widened > 0 {
		line("", "%d widened once to %v, instead of on every pass", widened, p.Pass().Operand())
	}
	if b := p.Bank; b != nil {
		line("Experts", "room for %d of %d, with %d held at once", b.Slots, b.Experts, b.Scratch)
		if b.Cached > 0 {
			line("", "%d are kept in host memory", b.Cached)
		}
	}
	if state := p.Pass().State(); state.RowBytes(1) > 0 {
		usual, longest := int(f.Rows.Prompt), p.Pass().Context()
		if generates {
			usual = min(usual+int(f.Rows.Output), longest)
		}
		line("State", "%s for a row of %s, and %s for one of %s",
			size.Format(state.RowBytes(usual)), cli.Counted(int64(usual), "token"),
			size.Format(state.RowBytes(longest)), humanize.Comma(int64(longest)))
	}
	if p.Stagger {
		line("", "rows start at even intervals, so that more of them fit")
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
	if f.Speeds.Latency > 0 {
		line("", "from a store, with %.0f ms for a small read", 1e3*f.Speeds.Latency)
	}
	if p.Device != nil {
		line("Uploads", "%s a pass, at %.0f MB/s", size.Format(p.Device.UploadBytes), f.Speeds.Bus/1e6)
	}
	line("Disk use", "at most about %s", size.Format(p.DiskBytes()))
	list(p.Disk)
	rows := fmt.Sprintf("%s, with prompts of %.0f tokens", humanize.Comma(f.Rows.Count), f.Rows.Prompt)
	proviso := ""
	if generates || f.Rows.Shared > 0 {
		rows += fmt.Sprintf(" (%.0f shared)", f.Rows.Shared)
	}
	if generates {
		rows += fmt.Sprintf(" and outputs of up to %.0f", f.Rows.Output)
		proviso = ", if every output is as long as it may be"
	}
	line("Rows", "%s", rows)
	wave := fmt.Sprintf("%d tokens a pass, at most %d", f.Wave, p.Shape.Tokens)
	if f.BreakEven > 0 {
		wave += fmt.Sprintf("; %d would hide the reads", f.BreakEven)
	}
	line("Wave", "%s", wave)
	if p.Guesses.Tokens > 0 {
		line("Guesses", "room for %d a pass, which the forecast does not count on", p.Guesses.Tokens)
	}
	line("Forecast", "%s tokens/s, %v in all%s",
		cli.Rate(f.TokensPerSecond), time.Duration(f.Seconds*float64(time.Second)).Round(100*time.Millisecond), proviso)
	if f.Limit != prefetch.Compute {
		line("Limit", "the %s: streaming is not free here, and the processor will wait %.0f%% of the time",
			f.Limit, 100*f.Waiting)
		if free := p.FreeBudget(f.Speeds); free > 0 {
			line("Free from", "about --memory %s", size.Flag(free))
		}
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
	lines := []string{""}
	segments := 0
	for i, r := range regions {
		what := fmt.Sprintf("%s: %s", r.Operation, r.Reason)
		if r.Path == capture.CaptureRegion {
			segments++
			what = fmt.Sprintf("%s from %s", cli.Counted(int64(r.Operations), "operation"), r.Operation)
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
