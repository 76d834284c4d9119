//go:build linux

package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
)

const (
	mib = 1 << 20
	// jobBytes is the job's budget, besides the allowance. A plan is an upper bound, and whatever of it
	// goes unused hides as much of the driver's memory, so this is small.
	jobBytes = 176 * mib
)

// allowance measures the host memory that a job takes beyond what its plan has for Sluice itself. It fails
// if that is more than the plan allows the driver.
func (a *attempt) allowance(ctx context.Context) error {
	job, err := a.smallJob()
	if err != nil {
		return err
	}
	allowed, err := a.plannedForDriver(ctx, job)
	if err != nil {
		return err
	}
	a.note("the plan allows the driver %d MiB", allowed/mib)
	path := filepath.Join(a.scratch, "report.json")
	// In the first run the driver compiles the kernels, and in the second it finds them in this new cache.
	line := command{"env", "CUDA_CACHE_PATH=" + filepath.Join(a.scratch, "jit")}.
		and(a.sluice("generate", "--memory", fmt.Sprint(allowed+jobBytes), "--report", path)...).
		and(job...)
	for _, cache := range []string{"cold", "warm"} {
		stop := watchCard(ctx)
		_, err := a.run(ctx, line)
		onCard := stop()
		if err != nil {
			return err
		}
		var report jobReport
		text, err := readJSON(path, &report)
		if err != nil {
			return err
		}
		a.Reports = append(a.Reports, text)
		spaces := report.Residency.Spaces
		beyond := report.PeakRSS - (spaces["dram"].Planned - allowed)
		a.note("JIT cache %s: a peak of %d MiB, which is %d beyond the rest of the plan",
			cache, report.PeakRSS/mib, beyond/mib)
		if beyond > allowed {
			a.Verdict = failed
		}
		if planned := spaces["hbm"].Planned; onCard > planned {
			a.note("the card held %d MiB beyond the plan", (onCard-planned)/mib)
		}
	}
	return nil
}

// smallJob writes some rows of token ids, and returns the flags of a job that generates from them.
func (a *attempt) smallJob() (command, error) {
	count, length := 64, 128
	if a.rehearsal {
		count, length = 1, 4
	}
	var rows bytes.Buffer
	for row := range count {
		fmt.Fprintf(&rows, `{"ids": [%d%s]}`+"\n", 3+row, strings.Repeat(", 7", length-1))
	}
	path := filepath.Join(a.scratch, "rows.jsonl")
	return command{
		"--device", "cuda", "--device-memory", "1GiB", "-m", a.model, "-i", path, "--column", "ids",
		"-o", filepath.Join(a.scratch, "out.parquet"), "--overwrite",
		"--max-tokens", a.either("256", "2"), "--ignore-eos", "--speculate", "off",
	}, os.WriteFile(path, rows.Bytes(), 0o666)
}

// plannedForDriver asks for a job's plan, and returns the host memory that it allows the driver.
func (a *attempt) plannedForDriver(ctx context.Context, job command) (int64, error) {
	type use struct {
		Name  string
		Bytes int64
	}
	out, err := a.run(ctx, a.sluice("plan", "--json").and(job...))
	if err != nil {
		return 0, err
	}
	a.log.Reset() // The plan is long, and one figure of it matters.
	var plan struct{ Uses []use }
	_, fields, _ := strings.Cut(out, "{") // Warnings may come before the JSON, and after it.
	if err := json.NewDecoder(strings.NewReader("{" + fields)).Decode(&plan); err != nil {
		return 0, fmt.Errorf("read the plan: %w", err)
	}
	i := slices.IndexFunc(plan.Uses, func(u use) bool { return u.Name == "driver" })
	if i < 0 {
		return 0, errors.New("the plan has no allowance for the driver")
	}
	return plan.Uses[i].Bytes, nil
}

// watchCard follows the card's memory until stop is called. That returns the most by which its use rose,
// or 0 if nvidia-smi does not say.
func watchCard(ctx context.Context) (stop func() int64) {
	ctx, cancel := context.WithCancel(ctx)
	before, known := usedOnCard(ctx)
	rise := make(chan int64)
	go func() {
		most := before
		for known && ctx.Err() == nil {
			used, _ := usedOnCard(ctx)
			most = max(most, used)
			time.Sleep(20 * time.Millisecond)
		}
		rise <- most - before
	}()
	return func() int64 {
		cancel()
		return <-rise
	}
}

func usedOnCard(ctx context.Context) (bytes int64, known bool) {
	card, _, _ := strings.Cut(cmp.Or(os.Getenv("CUDA_VISIBLE_DEVICES"), "0"), ",")
	query := command{"-i", card, "--query-gpu=memory.used", "--format=csv,noheader,nounits"}
	out, _ := exec.CommandContext(ctx, "nvidia-smi", query...).Output() // A failure leaves no number.
	used, err := strconv.ParseInt(strings.TrimSpace(string(out)), 10, 64)
	return used * mib, err == nil
}
