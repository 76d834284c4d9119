package bench

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/machine"
)

// A Config is a benchmark. It needs a Model, an Output, and Workloads or Own rows.
// Messages name a field by its flag in sluice bench.
type Config struct {
	Model     string
	Workloads []Workload
	Own       *OwnRows

	// Device is "cpu", the default, or "cuda", which is for the limits and the peers too.
	Device string

	// Sluice runs at every combination of these five. An empty list is the default.
	// A budget is a size (850MiB), a fraction of the weights (1/4), or "auto" for none.
	Memory       []string
	DeviceMemory []string
	Lookahead    []int
	Threads      []int
	Precision    []string
	Flags        []string // Every run of Sluice gets these further flags.

	Peers      []string // These are names from [Peers].
	BatchSizes []int    // The peers try these sizes: by default, the powers of two up to 512.
	Python     string   // This interpreter has the peers' packages. The default is python3.
	LlamaCPP   string   // This folder holds a build of llama.cpp.
	ONNX       string   // This is a float32 export of the model: by default, its onnx/model.onnx.
	// A peer that is named here skips its search, and runs with these settings, spelled as in the table.
	PeerSettings map[string]string

	Repeats   int           // The default is 3 rounds.
	ProbeTime time.Duration // Each round measures the limits for this long: by default, 2 s.

	Output     string // This folder gets results.json, the table and the charts.
	Overwrite  bool
	ScratchDir string // Workloads and converted weights go here: by default, in the user's cache folder.

	Command  string            // This is the sluice program: by default, the one on the PATH.
	Call     []string          // The results record this as the command that repeats the benchmark.
	Progress func(line string) // If this is not nil, it is told of each step.
}

// OwnRows is a workload of the user's rows, which are tokenised once.
type OwnRows struct {
	Flags        []string // These go to sluice tokenize: -i, --column or --prompt, and --limit.
	OutputTokens int
}

func usagef(format string, args ...any) error {
	return &sluice.UsageError{Err: fmt.Errorf(format, args...)}
}

// resolve checks a Config and fills in its defaults.
func (c *Config) resolve() error {
	switch {
	case c.Model == "" || c.Output == "" || len(c.Workloads) == 0 && c.Own == nil:
		return usagef("a benchmark needs a model, a workload and an output folder")
	case slices.Min(slices.Concat(c.Lookahead, c.Threads, c.BatchSizes, []int{cmp.Or(c.Repeats, 1)})) < 1:
		return usagef("--lookahead, --threads, --batch-sizes and --repeats must be at least 1")
	case c.ProbeTime < 0:
		return usagef("--probe-time cannot be negative")
	case !slices.Contains([]string{"", "auto", "cpu", onGPU}, c.Device):
		return usagef("--device %s is not supported: the devices are auto, cpu and cuda", c.Device)
	case c.Device != onGPU && len(c.DeviceMemory) > 0:
		return usagef("--device-memory is for --device cuda")
	}
	for _, name := range slices.AppendSeq(slices.Clone(c.Peers), maps.Keys(c.PeerSettings)) {
		if !slices.Contains(Peers(), name) {
			return usagef("unknown peer %q: the peers are %s", name, strings.Join(Peers(), ", "))
		}
	}
	if _, err := os.Stat(filepath.Join(c.Output, resultsFile)); err == nil && !c.Overwrite {
		return usagef("%s already holds %s: name another folder, or pass --overwrite", c.Output, resultsFile)
	}
	if c.ScratchDir == "" {
		cache, err := os.UserCacheDir()
		if err != nil {
			return usagef("pass --scratch-dir: %w", err)
		}
		c.ScratchDir = filepath.Join(cache, "sluice", "bench")
	}
	c.Memory = listOr(c.Memory, "auto")
	c.Precision = listOr(c.Precision, string(sluice.Auto))
	c.DeviceMemory = listOr(c.DeviceMemory, "auto")
	c.Lookahead = listOr(c.Lookahead, 0)
	c.Threads = listOr(c.Threads, machine.Threads())
	c.BatchSizes = listOr(c.BatchSizes, 1, 2, 4, 8, 16, 32, 64, 128, 256, 512)
	c.Repeats = cmp.Or(c.Repeats, 3)
	c.ProbeTime = cmp.Or(c.ProbeTime, 2*time.Second)
	c.Python = cmp.Or(c.Python, "python3")
	c.Command = cmp.Or(c.Command, "sluice")
	if c.Progress == nil {
		c.Progress = func(string) {}
	}
	return nil
}

// listOr returns a list without its repeats or, if it is empty, the defaults.
func listOr[T comparable](list []T, defaults ...T) (distinct []T) {
	if len(list) == 0 {
		return defaults
	}
	for _, v := range list {
		if !slices.Contains(distinct, v) {
			distinct = append(distinct, v)
		}
	}
	return distinct
}

// parseBudgets returns the distinct budgets that a flag lists.
func (b *benchmark) parseBudgets(flag string, texts []string) (budgets []int64, err error) {
	for _, text := range texts {
		budget, err := b.model.Budget(flag, text)
		if err != nil {
			return nil, err
		}
		budgets = append(budgets, budget)
	}
	return listOr(budgets), nil
}
