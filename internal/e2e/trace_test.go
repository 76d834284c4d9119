package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/prefetch"
)

type traceEvent struct {
	Ph, Name string
	Tid      int
	Ts, Dur  int64
	Args     struct {
		Name   string
		Tokens int64
	}
}

// spans returns a trace's spans by the name of their track.
func spans(t *testing.T, path string) map[string][]traceEvent {
	t.Helper()
	var events []traceEvent
	if err := json.Unmarshal(must(os.ReadFile(path)), &events); err != nil {
		t.Fatal(err)
	}
	names := map[int]string{}
	tracks := map[string][]traceEvent{}
	for _, e := range events {
		if e.Name == "thread_name" {
			names[e.Tid] = e.Args.Name
			tracks[e.Args.Name] = nil
		} else if e.Ph == "X" {
			tracks[names[e.Tid]] = append(tracks[names[e.Tid]], e)
		}
	}
	return tracks
}

func TestTraceAgreesWithTheReport(t *testing.T) {
	job := jobOf(t, randomPrompts(8, 100)...)
	job.Trace = filepath.Join(t.TempDir(), "trace.json")
	m := open(t, tiny, sluice.Options{Policy: policy(prefetch.WithHostBudget(0))})
	_, report := generate(t, m, job, sluice.Generation{MaxTokens: 4})
	tracks := spans(t, job.Trace)
	for _, stage := range report.Stages {
		track, ok := tracks[stage.Name]
		if !ok && stage.Name != "preload" { // That one has ended before the first row is read.
			t.Errorf("stage %s has no track", stage.Name)
		}
		for i := 1; i < len(track); i++ {
			if a, b := track[i-1], track[i]; a.Ts+a.Dur != b.Ts || a.Dur <= 0 {
				t.Fatalf("in %s, %+v is followed by %+v", stage.Name, a, b)
			}
		}
	}
	var tokens int64
	for _, pass := range tracks["passes"] {
		tokens += pass.Args.Tokens
	}
	if passes := int64(len(tracks["passes"])); passes != report.Passes || tokens != report.ComputedTokens {
		t.Errorf("%d passes of %d tokens, and the report has %d of %d",
			passes, tokens, report.Passes, report.ComputedTokens)
	}

	// Another job replaces the longer trace.
	must(m.Run(t.Context(), job, sluice.Tokenization{}))
	if tracks := spans(t, job.Trace); len(tracks["read"]) == 0 || len(tracks["passes"]) > 0 {
		t.Errorf("tokenize left %+v", tracks)
	}
}

func TestCancelledJobLeavesItsTrace(t *testing.T) {
	job := jobOf(t, slices.Repeat(randomPrompts(50, 100), 200)...)
	job.Trace = filepath.Join(t.TempDir(), "trace.json")
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	job.Progress = func(sluice.Progress) { cancel() }
	g := sluice.Generation{MaxTokens: 100, Temperature: 1, IgnoreEOS: true}
	_, err := open(t, tiny, sluice.Options{}).Run(ctx, job, g)
	if !errors.Is(err, context.Canceled) || len(spans(t, job.Trace)["execute"]) == 0 {
		t.Errorf("got %v, and no spans of execute", err)
	}
}
