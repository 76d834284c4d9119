package main

import (
	"regexp"
	"strings"
	"testing"

	"github.com/sluice/sluice/execute"
	"github.com/sluice/sluice/execute/cpu"
	"github.com/sluice/sluice/internal/device/sim"
	"github.com/sluice/sluice/internal/size"
	"github.com/sluice/sluice/loader"
	"github.com/sluice/sluice/prefetch"
)

func TestAPlanForAGPUShowsBothBudgets(t *testing.T) {
	c, err := loader.Open(t.Context(), "../../testdata/models/gqa", loader.Options{})
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = c.Close() }()
	job := prefetch.Demands{
		Threads: 1, Budget: 64 << 20, DeviceSpare: 32 << 20, Rows: prefetch.Rows{Count: 100, Prompt: 20, Output: 4},
		Speeds:   &prefetch.Speeds{Device: execute.Speed{PerToken: 1e-15}, Disk: 1e9, Bus: 2e9},
		Guessing: true,
	}
	job.Lane, err = execute.Compile(c, sim.New(t, sim.Config{}), execute.Options{})
	if err != nil {
		t.Fatal(err)
	}
	job.Policy, _ = prefetch.NewPolicy(prefetch.WithMode(prefetch.Host))
	plan, err := prefetch.Choose(job)
	if err != nil {
		t.Fatal(err)
	}
	text := describe(plan, true)
	for _, line := range []string{
		`Mode +host`,
		`Memory .* of a budget of 64.0 MiB`,
		`Device .* of a budget of 32.0 MiB`,
		`Minimum +--device-memory \d`,
		`Weights .* 0 pinned, [1-9]\d* kept in host memory, 0 streamed`,
		`Uploads +0\.\d MiB a pass, at 2000 MB/s`,
		`State +\d.* for a row of 24 tokens, and .* for one of \d`,
		`Guesses +room for [1-9]\d* a pass`,
		`Limit +the bus`,
	} {
		if !regexp.MustCompile(`(?m)^` + line).MatchString(text) {
			t.Errorf("no line matches %q in\n%s", line, text)
		}
	}
}

func TestAPlanForAGPUShowsWhatIsWidened(t *testing.T) {
	c, err := loader.Open(t.Context(), "../../testdata/gguf/quantised.gguf", loader.Options{})
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = c.Close() }()
	job := prefetch.Demands{
		Budget: 64 << 20,
		Speeds: &prefetch.Speeds{Device: execute.Speed{PerToken: 1e-15}, Disk: 1e9, Bus: 2e9},
	}
	job.Lane, err = execute.Compile(c, sim.New(t, sim.Config{}), execute.Options{Precision: execute.Float32})
	if err != nil {
		t.Fatal(err)
	}
	plan, err := prefetch.Choose(job)
	if err != nil {
		t.Fatal(err)
	}
	if text := describe(plan, true); !regexp.MustCompile(`(?m)^ +[1-9]\d* widened once to f32`).MatchString(text) {
		t.Errorf("no unit is said to be widened in\n%s", text)
	}
}

func TestThePlanNamesABudgetInWhichStreamingIsFree(t *testing.T) {
	c, err := loader.Open(t.Context(), "../../testdata/models/gqa", loader.Options{})
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = c.Close() }()
	processor, _ := cpu.New("", 1)
	job := prefetch.Demands{
		Threads: 1, Rows: prefetch.Rows{Count: 1000, Prompt: 20, Output: 4},
		Speeds: &prefetch.Speeds{Device: execute.Speed{PerToken: 1e-11}, Disk: 1e8},
	}
	job.Lane, err = execute.Compile(c, processor, execute.Options{})
	if err != nil {
		t.Fatal(err)
	}
	planIn := func(budget int64) *prefetch.Plan {
		job.Budget = budget
		plan, err := prefetch.Choose(job)
		if err != nil {
			t.Fatal(err)
		}
		return plan
	}
	minimum := planIn(1 << 30).Minimum
	free := planIn(minimum).FreeBudget(*job.Speeds)
	if text := describe(planIn(minimum), true); !strings.Contains(text, "Free from   about --memory "+size.Flag(free)) {
		t.Errorf("the smallest plan does not name %d bytes:\n%s", free, text)
	}
	if text := describe(planIn(free), true); !strings.HasSuffix(text, "Limit       compute\n") {
		t.Errorf("streaming is not free in %d bytes:\n%s", free, text)
	}
	if less := max(minimum, free*9/10); planIn(less).Forecast.Limit != prefetch.Disk {
		t.Errorf("%d bytes were named, and %d are enough", free, less)
	}
}

func TestOnlyAPlanToGenerateSpeaksOfOutputs(t *testing.T) {
	t.Parallel()
	s := newShell(t)
	const plan = "plan -m $tiny -i rows.csv --column text --raw "
	stdout, _ := s.run(0, plan+"--max-tokens 7")
	s.wantText(stdout, "and outputs of up to 7", "if every output")
	stdout, _ = s.run(0, plan+"--task embed")
	if !regexp.MustCompile(`tokens\n(.|\n)* in all\n`).MatchString(stdout) {
		t.Errorf("a plan to embed speaks of outputs:\n%s", stdout)
	}
}
