package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/dustin/go-humanize"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/cli"
	"github.com/sluice/sluice/internal/size"
	"github.com/sluice/sluice/internal/table"
	"github.com/sluice/sluice/internal/trace"
	"github.com/sluice/sluice/sinks"
)

// runJob shows a job's progress, sums it up and writes its report.
func runJob(ctx context.Context, call cli.Call) error {
	job := call.Job
	reportPath := call.Report
	if err := checkReport(reportPath, &job); err != nil {
		return err
	}
	reading := table.Options{Format: job.InputFormat}
	if err := sinks.CheckNotInput(ctx, "--report", reportPath, job.Inputs, reading); err != nil {
		return &sluice.UsageError{Err: err}
	}
	d := cli.NewDisplay()
	job.Progress = d.Rows
	if job.Output == "-" {
		d.ShareScreen(&job)
	}
	var report *sluice.Report
	err := call.Model.With(ctx, d, func(m *sluice.Model) (err error) {
		report, err = m.Run(ctx, job, call.Task)
		return err
	})
	if errors.Is(err, cli.ErrNoReader) {
		return nil
	}
	if report == nil {
		return err
	}
	sumUp(report, &job)
	if err == nil {
		cli.SayShortfalls(report)
	}
	if reportPath != "" {
		err = errors.Join(err, writeJSON(reportPath, report))
	}
	return err
}

func sumUp(r *sluice.Report, job *sluice.Job) {
	output := job.Output
	rows := cli.Counted(r.Rows, "row")
	if job.Reuse != "" {
		rows += fmt.Sprintf(" (%s reused)", humanize.Comma(r.RowsReused))
	}
	if output == "-" {
		cli.Say("showed %s in %.1f s, and stored nothing", rows, r.StartupSeconds+r.Seconds)
		return
	}
	if r.AlreadyFinished {
		sayFinished(r, output)
	} else {
		if r.RowsResumed > 0 {
			rows += fmt.Sprintf(" (%s resumed)", humanize.Comma(r.RowsResumed))
		}
		where := ""
		if r.Device == "cuda" {
			where = " on the GPU"
		}
		cli.Say("wrote %s to %s in %.1f s%s: %s tokens/s, peak memory %s", rows, output,
			r.StartupSeconds+r.Seconds, where, cli.Rate(r.TokensPerSecond()), size.Format(r.PeakRSSBytes))
	}
	if r.PromptTokens > 0 {
		cli.Say("%s", r.Limit)
	}
}

func sayFinished(r *sluice.Report, output string) {
	cli.Say("nothing to do: %s is already finished, with this job's %s; --overwrite runs it again",
		output, cli.Counted(r.Rows, "row"))
}

// checkReport finds now, and not after a night's work, that the report cannot be
// written. It replaces only an earlier report, so it can destroy no input or model.
func checkReport(path string, job *sluice.Job) error {
	if path == "" {
		return nil
	}
	if job.Output != "-" && filepath.Ext(path) == filepath.Ext(job.Output) && !sinks.IsFolder(job.Output) {
		return cli.Usagef("--report %s is named like a table: end it in .json", path)
	}
	existing, missing := os.Stat(path)
	if missing == nil && !existing.Mode().IsRegular() && !existing.IsDir() {
		return nil // It is a pipe or a terminal.
	}
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o666)
	if err != nil {
		return cli.Usagef("--report cannot be written: %w", err)
	}
	var earlier sluice.Report
	err = json.NewDecoder(io.LimitReader(file, size.MiB)).Decode(&earlier)
	if !errors.Is(err, io.EOF) && earlier.Stages == nil {
		return errors.Join(cli.Usagef("--report %s exists and is not a report: name another file", path), file.Close())
	}
	err = file.Close()
	if trace.SameFile(path, job.Trace) {
		err = cli.Usagef("--report and --trace both name %s: give each its own file", path)
	}
	if missing == nil {
		return err
	}
	return errors.Join(err, os.Remove(path))
}

func writeJSON(path string, v any) error {
	text, err := json.MarshalIndent(v, "", "  ")
	if err == nil {
		err = os.WriteFile(path, append(text, '\n'), 0o666)
	}
	return err
}
