//go:build linux

package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// scriptedSluice makes empty checkpoints, and ends each benchmark with the results.json in its bundle.
const scriptedSluice = `
command=$2
while [ "$1" != -o ]; do shift; done
if [ $command = synth ]; then mkdir -p "$2" && touch "$2/config.json"; else cp "${0%/*}/results.json" "$2"; fi`

// scripted returns a checker whose bundle has shell scripts for its programs.
func scripted(t *testing.T, programs map[string]string) *checker {
	c := &checker{bundle: t.TempDir(), scratch: t.TempDir()}
	c.report.path = filepath.Join(t.TempDir(), "out.md")
	t.Setenv("PATH", c.bundle+":"+os.Getenv("PATH"))
	for name, script := range programs {
		write(t, filepath.Join(c.bundle, name), "#!/bin/sh\n"+script+"\n")
	}
	return c
}

func write(t *testing.T, path, text string) {
	t.Helper()
	if err := os.WriteFile(path, []byte(text), 0o700); err != nil {
		t.Fatal(err)
	}
}

// checked runs some steps, and returns the report as its JSON file has it.
func checked(ctx context.Context, t *testing.T, c *checker, names string) *report {
	t.Helper()
	chosen, err := choose(names)
	if err == nil {
		err = c.check(ctx, chosen)
	}
	saved := &report{}
	if err == nil {
		_, err = readJSON(filepath.Join(filepath.Dir(c.report.path), "out.json"), saved)
	}
	if err != nil {
		t.Fatal(err)
	}
	return saved
}

func TestWrongStepsAreRefused(t *testing.T) {
	for list, want := range map[string]string{"card,scor": `no step "scor"`, "moe,moe": "twice", "card,": "no step"} {
		if _, err := choose(list); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gave %v", list, err)
		}
	}
}

func TestWriteCountsOutputTokensAndReusesItsCheckpoint(t *testing.T) {
	const results = `{"cases": [{"entries": [{"summary": {"tokens_per_second": {"median": 99000}},
		"runs": [{"report": {"seconds": 2, "output_tokens": %d}}]}]}]}`
	kept := t.TempDir()
	for round, run := range []struct {
		tokens int
		want   verdict
	}{{31000, missed}, {32000, passed}, {0, failed}} {
		c := scripted(t, map[string]string{"sluice": scriptedSluice})
		c.checkpoints.folder = kept
		write(t, filepath.Join(c.bundle, "results.json"), fmt.Sprintf(results, run.tokens))
		r := checked(t.Context(), t, c, "write")
		if r.verdictOf("write") != run.want || len(r.Results[1].Benchmarks) != 1 {
			t.Errorf("%d tokens gave\n%s", run.tokens, c.report.markdown())
		}
		if wrote := strings.Contains(c.report.markdown(), "bench synth"); wrote != (round == 0) {
			t.Errorf("round %d ran\n%s", round, c.report.markdown())
		}
	}
	if made, _ := os.ReadDir(kept); len(made) != 1 || made[0].Name() != "8b" {
		t.Errorf("the checkpoints are %v", made)
	}
}

func TestASanitizerThatRunsOutOfTimeHasNotFailed(t *testing.T) {
	const found = `echo '========= Invalid __global__ read of size 4 bytes'; echo '=========     at rope+0x1a0'; `
	for script, want := range map[string]verdict{
		"true":             passed,
		"exit 1":           failed,
		"sleep 60":         unfinished,
		found + "sleep 60": failed,
	} {
		c := scripted(t, map[string]string{"compute-sanitizer": script})
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		if got := checked(ctx, t, c, "racecheck").verdictOf("racecheck"); got != want {
			t.Errorf("%s: got %s, want %s", script, got, want)
		}
		cancel()
	}
}

func TestNothingFollowsACardThatCannotBeOpened(t *testing.T) {
	c := scripted(t, map[string]string{"sluice": "echo no driver; exit 2"})
	r := checked(t.Context(), t, c, "card,tests")
	if len(r.Results) != 1 || r.verdictOf("card") != failed || r.Results[0].Notes[0] != "no driver" {
		t.Error(c.report.markdown())
	}
}

func TestOneFailureDoesNotFloodTheLog(t *testing.T) {
	var out strings.Builder
	out.WriteString("=== RUN   TestSuite/fine\n=== RUN   TestSuite/culprit\n    download: CUDA error 700\n")
	for i := range 2000 {
		fmt.Fprintf(&out, "=== RUN   TestSuite/later%d\n    open a stream: CUDA error 700\n", i)
	}
	for i := range 2000 {
		fmt.Fprintf(&out, "    --- FAIL: TestSuite/%s (0.00s)\n", strings.Repeat("x", i%50))
	}
	got := condense(out.String() + "=== RUN   TestLast\n")
	first := "=== RUN   TestSuite/culprit\n    download: CUDA error 700\n"
	if strings.Count(got, "\n") > 40 || !strings.HasPrefix(got, first) || !strings.Contains(got, "TestLast") {
		t.Error(got)
	}
}
