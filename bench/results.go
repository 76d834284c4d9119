package bench

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/sluice/sluice"
)

const (
	resultsVersion = 1
	resultsFile    = "results.json"
	// This is Sluice's name among the programs.
	sluiceName = "sluice"
)

// Results is one benchmark, as results.json holds it.
type Results struct {
	Version  int       `json:"version"`
	Started  time.Time `json:"started"`
	Finished bool      `json:"finished"`
	Call     []string  `json:"call,omitempty"`

	Hardware string            `json:"hardware"`
	Versions map[string]string `json:"versions"`
	Limits   map[int]Limits    `json:"limits"` // The keys are numbers of threads.

	Model       string `json:"model"`
	Revision    string `json:"revision,omitempty"`
	WeightBytes int64  `json:"weight_bytes"`
	// A pass reads at least the weights that one token needs whole.
	PassBytes  int64 `json:"pass_bytes"`
	PassValues int64 `json:"pass_values"`

	Missing map[string]string `json:"missing"` // This says why each absent peer did not run, and what to do.
	Cases   []*Case           `json:"cases"`
}

// A Case is one workload, and everything that ran it.
type Case struct {
	Workload     Workload `json:"workload"`
	PromptTokens int64    `json:"prompt_tokens"` // This counts those of all rows.
	Notes        []string `json:"notes,omitempty"`
	Entries      []*Entry `json:"entries"`
}

// An Entry is one program under one choice of settings.
type Entry struct {
	Program      string `json:"program"` // This is "sluice" or one of [Peers].
	Threads      int    `json:"threads"`
	Budget       int64  `json:"budget_bytes,omitempty"`
	DeviceBudget int64  `json:"device_budget_bytes,omitempty"`
	Lookahead    int    `json:"lookahead,omitempty"`
	Precision    string `json:"precision,omitempty"`

	Search   []Trial  `json:"search,omitempty"`
	Settings []string `json:"settings,omitempty"` // A peer has those of its best trial, and Sluice has Config.Flags.
	Command  []string `json:"command"`
	Runs     []Run    `json:"runs"`            // There is one for each round.
	Error    string   `json:"error,omitempty"` // This says what ended its runs early.

	Summary *Summary `json:"summary,omitempty"` // This is nil if it has no runs.
}

// A Trial is a peer's estimate, from a sample, of its speed under some settings.
type Trial struct {
	Settings        []string `json:"settings"`
	TokensPerSecond float64  `json:"tokens_per_second,omitempty"`
}

// A Run is what one process did.
type Run struct {
	Seconds        float64 `json:"seconds"`
	StartupSeconds float64 `json:"startup_seconds"` // This is the rest of the process's life.
	PromptTokens   int64   `json:"prompt_tokens"`
	OutputTokens   int64   `json:"output_tokens"`
	PeakRSSBytes   int64   `json:"peak_rss_bytes"`
	Operands       string  `json:"operands"` // Its matrix products multiplied this type.
	Kernels        string  `json:"kernels"`  // It reported this kernel set, or these instruction sets.
	// This peer kept its weights as narrow as the checkpoint's, whatever type it multiplied.
	WeightsAsStored bool `json:"weights_as_stored,omitempty"`

	Report *sluice.Report `json:"report,omitempty"` // This is nil for a peer.
}

func (r Run) rate() float64 { return float64(r.PromptTokens+r.OutputTokens) / r.Seconds }

// ReadResults reads a results.json, given its path or its folder's.
func ReadResults(path string) (*Results, error) {
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		path = filepath.Join(path, resultsFile)
	}
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	r := new(Results)
	err = json.Unmarshal(text, r)
	switch {
	case r.Version > resultsVersion:
		return nil, fmt.Errorf("%s is of version %d, and this Sluice reads version %d: use a newer one",
			path, r.Version, resultsVersion)
	case err != nil:
		return nil, fmt.Errorf("%s is not the results.json of sluice bench: %w", path, err)
	case r.Version < 1 || len(r.Cases) == 0 || slices.ContainsFunc(r.Cases, damaged):
		return nil, fmt.Errorf("%s is not the results.json of sluice bench: "+
			"it lacks a version, cases, a known program or a run's figures", path)
	}
	r.summarise()
	return r, nil
}

func damaged(c *Case) bool {
	lacksFigures := func(r Run) bool { return r.Seconds <= 0 || r.rate() <= 0 }
	return c == nil || slices.ContainsFunc(c.Entries, func(e *Entry) bool {
		if e == nil {
			return true
		}
		known := e.Program == sluiceName || peers[e.Program] != nil
		return !known || slices.ContainsFunc(e.Runs, lacksFigures)
	})
}

// save replaces the folder's results.json in one step, and draws it.
func (r *Results) save(dir string) error {
	r.summarise()
	text, err := json.MarshalIndent(r, "", "  ")
	if err == nil {
		err = os.MkdirAll(dir, 0o777)
	}
	if err != nil {
		return err
	}
	path := filepath.Join(dir, resultsFile)
	if err := os.WriteFile(path+".new", append(text, '\n'), 0o666); err != nil {
		return err
	}
	if err := os.Rename(path+".new", path); err != nil {
		return err
	}
	return Draw(dir, r)
}
