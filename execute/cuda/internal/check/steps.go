//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// A step is one thing to check.
type step struct {
	name, about string
	shape       string // It needs the made-up checkpoint of this shape, if there is one.
	needs       isolation
	limit       time.Duration // It may keep later steps waiting this long.
	run         func(*attempt, context.Context) error
}

// An isolation is what a step must have to itself.
type isolation int

const (
	nothing      isolation = iota
	wholeCard              // The host's load cannot alter what it measures, so checkpoints may be written meanwhile.
	wholeMachine           // It is timed by the host's clock.
)

const (
	cardStep = "card"
	// Steps that run side by side share one limit, since the slowest holds up the rest.
	sharedLimit = 4 * time.Minute
)

// steps has those first that tell most for their time.
var steps = []step{
	{cardStep, "The card's name and rates", "", wholeCard, time.Minute, (*attempt).card},
	{"operations", "Each operation's time against its roofline", "", wholeCard, time.Minute, (*attempt).operations},
	{"allowance", "The memory that the driver takes", "135m", wholeCard, time.Minute, (*attempt).allowance},
	{"tests", "The device suite, and jobs on the tiny models", "", nothing, sharedLimit, (*attempt).tests},
	{"bits", "The same bits on 135m, however a job runs", "135m", nothing, sharedLimit, (*attempt).sameBits},
	{"budget", "135m within --memory 950MiB", "135m", nothing, sharedLimit, (*attempt).budget},
	{"memcheck", "compute-sanitizer's check of addresses", "", nothing, sharedLimit, (*attempt).sanitize},
	{"synccheck", "compute-sanitizer's check of barriers", "", nothing, sharedLimit, (*attempt).sanitize},
	{"racecheck", "compute-sanitizer's check of shared memory", "", nothing, sharedLimit, (*attempt).sanitize},
	{"score", "8b scoring, resident and in 1/4 of its weights", "8b", wholeMachine, 2 * time.Minute, (*attempt).score},
	{"write", "8b writing 1,024 rows", "8b", wholeMachine, time.Minute, (*attempt).write},
	{"moe", "moe scoring", "moe", wholeMachine, time.Minute, (*attempt).scoreMixture},
	{"capture", "135m decoding one row, captured and eager", "135m", wholeMachine, time.Minute, (*attempt).capture},
	{"transformers", "8b extracting, beside transformers", "8b", wholeMachine, 4 * time.Minute, (*attempt).peer},
}

// choose finds the steps that a list names. An empty list stands for all.
func choose(list string) (chosen []step, err error) {
	if list == "" {
		return steps, nil
	}
	var known []string
	for _, s := range steps {
		known = append(known, s.name)
	}
	names := strings.Split(list, ",")
	for at, name := range names {
		i := slices.Index(known, name)
		if i < 0 {
			return nil, fmt.Errorf("there is no step %q: the steps are %s", name, strings.Join(known, ", "))
		}
		if slices.Contains(names[:at], name) {
			return nil, fmt.Errorf("-steps names %s twice", name)
		}
		chosen = append(chosen, steps[i])
	}
	return chosen, nil
}

func (a *attempt) card(ctx context.Context) error {
	out, err := a.run(ctx, a.sluice("bench", "limits", "--device", "cuda", "--probe-time", a.either("500ms", "10ms")))
	a.note("%s", out)
	return err
}

func (a *attempt) operations(ctx context.Context) error {
	path := filepath.Join(a.scratch, "timings.json")
	_, err := a.run(ctx, a.cudaTest("-test.run", "^TestRoofline$", "-timings", path))
	// The test writes the file after each operation, so even a failure may leave some.
	_, unread := readJSON(path, &a.Timings)
	if err != nil && errors.Is(unread, os.ErrNotExist) {
		unread = nil
	}
	a.note("%d were timed", len(a.Timings))
	return errors.Join(err, unread)
}

func (a *attempt) tests(ctx context.Context) error {
	_, err := a.run(ctx, a.cudaTest())
	return err
}

func (a *attempt) sameBits(ctx context.Context) error {
	_, err := a.run(ctx, a.cudaTest("-test.run", "SameBits", "-model", a.model))
	return err
}

// budget relies on the benchmark, which refuses a run that goes over its budget.
func (a *attempt) budget(ctx context.Context) error {
	b, err := a.bench(ctx, "--memory", "950MiB", "--device-memory", "1GiB", "--probe-time", "10ms",
		"--rows", a.either("64", "1"), "--max-tokens", a.either("32", "2"), "--peers", "none")
	if err != nil {
		return err
	}
	a.note("its peak was %d MiB", b.entry(0).Runs[0].Report.PeakRSS/mib)
	return nil
}
