package bench

import (
	"encoding/xml"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/prefetch"
)

// entry has a run of 100 tokens for each of the times.
func entry(program, operands string, budget int64, report *sluice.Report, seconds ...float64) *Entry {
	e := &Entry{Program: program, Threads: 1, Budget: budget}
	for _, s := range seconds {
		e.Runs = append(e.Runs, Run{
			Seconds:      s,
			PromptTokens: 90,
			OutputTokens: 10,
			PeakRSSBytes: 3 << 20,
			Operands:     operands,
			Report:       report,
		})
	}
	return e
}

// made is results on a machine that needs 1 s for 1,000 float32 operations, 1,000 bytes of memory or 100 of disk.
func made(entries ...*Entry) *Results {
	r := &Results{
		Version:     resultsVersion,
		Model:       "a<b>&|\x01",
		WeightBytes: 20,
		PassBytes:   20,
		PassValues:  10,
		Limits: map[int]Limits{
			1: {Arithmetic: map[string]float64{"f32": 1000, "bf16": 2000}, Memory: 1000, Disk: 100},
		},
		Cases: []*Case{
			{Workload: Workload{Name: "w", Rows: 1, MinTokens: 90, MaxTokens: 90, OutputTokens: 10}, Entries: entries},
		},
	}
	r.summarise()
	return r
}

func work(flops, passes, streamed int64) *sluice.Report {
	moved := map[prefetch.Direction]prefetch.Transfer{prefetch.DiskToHost: {Bytes: streamed}}
	return &sluice.Report{MatrixFLOPs: flops, Passes: passes, Residency: &sluice.ResidencyReport{Transfers: moved}}
}

func TestShareIsOfTheLowestRoofline(t *testing.T) {
	for name, c := range map[string]struct {
		entry  *Entry
		passes int64
		limit  string
		share  float64
	}{
		"arithmetic":                   {entry("peer", "f32", 0, nil, 4), 1, "f32", 0.25},
		"of the entry's own type":      {entry("peer", "bf16", 0, nil, 4), 1, "bf16", 0.125},
		"of float32 for want of that":  {entry("peer", "int8", 0, nil, 4), 1, "f32", 0.25},
		"a peer's widened weights":     {entry("peer", "f32", 0, nil, 8), 100, "memory", 0.5},
		"a peer's quantised weights":   {entry("peer", "int8", 0, nil, 8), 100, "memory", 0.25},
		"Sluice's weights as stored":   {entry(sluiceName, "int8", 0, work(1000, 100, 0), 8), 100, "memory", 0.25},
		"no credit for reading again":  {entry(sluiceName, "f32", 1, work(1000, 1, 300), 4), 1, "f32", 0.25},
		"no credit for repeating work": {entry(sluiceName, "f32", 1, work(3000, 1, 0), 4), 1, "f32", 0.25},
	} {
		made(c.entry, entry(sluiceName, "f32", 0, work(1000, c.passes, 0), 1))
		if s := c.entry.Summary; s.Limit != c.limit || math.Abs(s.Share-c.share) > 1e-12 {
			t.Errorf("%s: %v of %s, want %v of %s", name, s.Share, s.Limit, c.share, c.limit)
		}
	}
}

func TestWrongGuessesAreNotCountedAsWork(t *testing.T) {
	report := work(1000, 1, 0)
	report.GuessedTokens = 30
	report.AcceptedTokens = 5
	ours := entry(sluiceName, "f32", 0, report, 1)
	made(ours)
	if share := ours.Summary.Share; share != 0.5 {
		t.Errorf("the share is %v, though 25 wrong guesses of 20 operations each were half of the work", share)
	}
}

func TestOutputsThatEndByThemselvesAreCounted(t *testing.T) {
	peer := entry("peer", "f32", 0, nil, 1)
	peer.Runs[0].OutputTokens = 1
	r := made(entry(sluiceName, "f32", 0, work(1, 1, 0), 1), peer)
	r.Cases[0].Workload.Prompt = "Say {{text}}"
	if table := Table(r); !strings.Contains(table, "Output tokens: Sluice 10, peer 1.") {
		t.Errorf("the table does not show that the peer stopped at once:\n%s", table)
	}
}

func TestRatiosPairTheRounds(t *testing.T) {
	ours := entry(sluiceName, "f32", 5, work(1, 1, 0), 1, 2, 4, 5)
	wide := entry("more threads", "f32", 0, nil, 0.1)
	wide.Threads = 2
	made(
		ours,
		wide,
		entry("fast once", "f32", 0, nil, 0.5, 20, 20),
		entry("best", "f32", 0, nil, 4, 4, 4),
		entry("same budget", "f32", 5, nil, 10),
		entry("other budget", "f32", 6, nil, 8),
		entry("not run", "f32", 0, nil),
	)
	if s := ours.Summary; s.TokensPerSecond != (Spread{37.5, 20, 100}) || *s.ToBestPeer != (Spread{2, 1, 4}) ||
		*s.ToSameBudget != (Spread{10, 10, 10}) {
		t.Errorf("got %v tokens/s, and the ratios %v and %v", s.TokensPerSecond, s.ToBestPeer, s.ToSameBudget)
	}
}

func TestInt8IsComparedOnlyWithInt8(t *testing.T) {
	ours := entry(sluiceName, "int8", 0, work(1, 1, 0), 1)
	exact := entry("exact", "bf16", 0, nil, 2)
	made(ours, exact)
	if ours.Summary.ToBestPeer != nil {
		t.Errorf("it has the ratio %v to a peer in bf16", ours.Summary.ToBestPeer)
	}
	made(ours, exact, entry("lossy", "int8", 0, nil, 3))
	if ours.Summary.ToBestPeer.text(hundredths) != "3.00" {
		t.Errorf("the ratio is %v, want 3", ours.Summary.ToBestPeer)
	}
}

func TestDraw(t *testing.T) {
	dir := t.TempDir()
	first := made(
		entry(sluiceName, "f32", 0, work(1, 1, 0), 1),
		entry(sluiceName, "f32", 4<<20, work(1, 1, 0), 2, 4),
		entry(offload, "bf16", 1<<20, nil, 5),
	)
	if err := Draw(dir, first, made(entry(sluiceName, "f32", 8<<20, work(1, 1, 0), 2))); err != nil {
		t.Fatal(err)
	}
	const title = "a<b>&| , w: 1 row, 90 tokens in and 10 out"
	for name, want := range map[string][]string{
		"peers.svg": {
			title, "Sluice", "100 (5.00×)", "Sluice, 4 MiB", "accelerate-offload, 1 MiB", "20.0",
			title, "Sluice, 8 MiB",
		},
		"budget.svg": {
			title, "0", "100", "1 MiB", "4 MiB", "8 MiB",
			"Sluice, no budget", "Sluice", "accelerate-offload, which went over its budget, to 3 MiB",
		},
	} {
		var svg struct {
			Texts []string `xml:"text"`
		}
		text, err := os.ReadFile(filepath.Join(dir, name))
		if err == nil {
			err = xml.Unmarshal(text, &svg)
		}
		got := slices.DeleteFunc(slices.Clone(svg.Texts), func(s string) bool { return !slices.Contains(want, s) })
		if name == "budget.svg" && strings.Count(string(text), "<circle") != 3 || err != nil ||
			!slices.Equal(got, want) ||
			strings.Contains(string(text), "NaN") {
			t.Errorf("%s says %q: %v", name, svg.Texts, err)
		}
	}
	table := Table(first)
	if !strings.Contains(table, `a\<b>&\|`) || !strings.Contains(table, "| 37.5 (25.0 to 50.0) | 2.50 ") {
		t.Errorf("the table is:\n%s", table)
	}
	err := Draw(dir, made(entry(sluiceName, "f32", 0, work(1, 1, 0), 1)))
	if err != nil || !slices.Equal(filesIn(t, dir), []string{"peers.svg", "results.md"}) {
		t.Errorf("without budgets there are %v: %v", filesIn(t, dir), err)
	}
}

func TestReadResultsRefusals(t *testing.T) {
	for text, want := range map[string]string{
		`{"version":2,"cases":7}`:      "use a newer one",
		`{"version":1,"rows":3}`:       "it lacks",
		`{"version":1,"cases":[null]}`: "it lacks",
		`{"version":1,"cases":[{"entries":[{"program":"sluice","runs":[{}]}]}]}`: "it lacks",
		`{"version":1,"cases":[{"entries":[{"program":"Sluice"}]}]}`:             "it lacks",
		`{"version":1,"ca`: "is not the results.json",
	} {
		path := filepath.Join(t.TempDir(), resultsFile)
		err := os.WriteFile(path, []byte(text), 0o666)
		if err == nil {
			_, err = ReadResults(path)
		}
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gave %v", text, err)
		}
	}
}
