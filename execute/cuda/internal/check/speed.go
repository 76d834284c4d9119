//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
)

// A benchmark is the part of a bench.Results that has targets. Importing that package would put
// a third copy of Sluice in the bundle.
type benchmark struct {
	Limits map[int]struct {
		Arithmetic map[string]float64 `json:"operations_per_second"`
	}
	Cases [1]struct{ Entries []entry }
}

// An entry is one program under one choice of settings.
type entry struct {
	Threads int
	Runs    []struct{ Report jobReport }
	Summary struct {
		Rate struct{ Median float64 }  `json:"tokens_per_second"`
		Peer *struct{ Median float64 } `json:"to_best_peer"`
	}
}

// A jobReport is part of a sluice.Report.
type jobReport struct {
	Seconds      float64
	OutputTokens float64 `json:"output_tokens"`
	MatrixFLOPs  float64 `json:"matrix_flops"`
	PeakRSS      int64   `json:"peak_rss_bytes"`
	Residency    struct {
		Spaces map[string]struct {
			Planned int64 `json:"planned_bytes"`
		}
	}
}

// entry counts from 0. Sluice's come before any peer's.
func (b *benchmark) entry(i int) entry { return b.Cases[0].Entries[i] }

func (e entry) rate() float64 { return e.Summary.Rate.Median }

// bench runs a benchmark on the step's model, and keeps its results.json even if it fails.
func (a *attempt) bench(ctx context.Context, flags ...string) (*benchmark, error) {
	folder, err := os.MkdirTemp(a.scratch, "results")
	if err != nil {
		return nil, err
	}
	line := a.sluice("bench", "--device", "cuda", "-m", a.model, "-o", folder, "--repeats", "1",
		"--scratch-dir", a.scratch, "--python", a.python, "--probe-time", a.either("1s", "1ms"))
	if a.rehearsal {
		line = line.and("--prompt-tokens", "4")
	}
	_, err = a.run(ctx, line.and(flags...))
	b := &benchmark{}
	text, unread := readJSON(filepath.Join(folder, "results.json"), b)
	if unread == nil {
		a.Benchmarks = append(a.Benchmarks, text)
	}
	entries := b.Cases[0].Entries
	switch {
	case err != nil:
		return nil, err
	case unread != nil:
		return nil, unread
	case len(entries) == 0 || slices.ContainsFunc(entries, func(e entry) bool { return e.rate() <= 0 }):
		return nil, errors.New("results.json lacks a speed")
	}
	return b, nil
}

// aimAtRate holds the products of a benchmark's first entry to a share of the card's measured bf16 rate.
func (a *attempt) aimAtRate(b *benchmark, target float64) {
	e := b.entry(0)
	job := e.Runs[0].Report
	share := job.MatrixFLOPs / job.Seconds / b.Limits[e.Threads].Arithmetic["bf16"]
	a.aim(fmt.Sprintf("share of the bf16 rate, at %.0f tokens/s", e.rate()), share, target)
}

func (a *attempt) score(ctx context.Context) error {
	// A quarter of a tiny model would not hold a workspace.
	b, err := a.bench(ctx, "--workload", "score", "--rows", a.either("2048", "2"), "--peers", "none",
		"--device-memory", a.either("auto,1/4", "auto,32MiB"))
	if err != nil {
		return err
	}
	a.aimAtRate(b, 0.7)
	a.aim("in 1/4 of the weights over resident", b.entry(1).rate()/b.entry(0).rate(), 0.9)
	return nil
}

func (a *attempt) write(ctx context.Context) error {
	b, err := a.bench(ctx, "--workload", "write", "--rows", a.either("1024", "2"),
		"--max-tokens", a.either("128", "2"), "--peers", "none")
	if err != nil {
		return err
	}
	job := b.entry(0).Runs[0].Report
	a.aim("output tokens a second", job.OutputTokens/job.Seconds, 16000)
	return nil
}

func (a *attempt) scoreMixture(ctx context.Context) error {
	b, err := a.bench(ctx, "--workload", "score", "--rows", a.either("4096", "2"), "--peers", "none")
	if err != nil {
		return err
	}
	a.aimAtRate(b, 0.4)
	return nil
}

func (a *attempt) capture(ctx context.Context) error {
	flags := command{
		"--workload", "write", "--rows", "1", "--max-tokens", a.either("1024", "4"),
		"--probe-time", "10ms", "--peers", "none",
	}
	captured, err := a.bench(ctx, flags...)
	if err != nil {
		return err
	}
	eager, err := a.bench(ctx, flags.and("--", "--capture", "off")...)
	if err != nil {
		return err
	}
	rate := captured.entry(0).rate()
	a.aim(fmt.Sprintf("captured over eager, at %.0f tokens/s", rate), rate/eager.entry(0).rate(), 1.5)
	return nil
}

func (a *attempt) peer(ctx context.Context) error {
	b, err := a.bench(ctx, "--workload", "extract", "--rows", a.either("2048", "2"),
		"--max-tokens", a.either("32", "2"), "--peers", "transformers-bf16", "--batch-sizes", "256,512,1024")
	if err != nil {
		return err
	}
	e := b.entry(0)
	if e.Summary.Peer == nil {
		a.skip("%s has no transformers for the GPU. Sluice ran at %.0f tokens/s", a.python, e.rate())
		return nil
	}
	a.aim(fmt.Sprintf("Sluice over transformers, at %.0f tokens/s", e.rate()), e.Summary.Peer.Median, 2)
	return nil
}
