package prefetch

import (
	"errors"
	"path/filepath"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/sluice/sluice/execute"
	"github.com/sluice/sluice/execute/cpu"
	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/size"
	"github.com/sluice/sluice/loader"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// must is for steps whose failure is not what a test is about.
func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t testing.TB, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v, want an error with %q", err, want)
	}
}

func startAndClose(t testing.TB, d device.Device, p *Plan) {
	t.Helper()
	store, runner, err := Start(t.Context(), d, p, nil)
	check(t, err)
	check(t, errors.Join(runner.Close(), store.Close()))
}

// processor has one thread. More would spin on the clock, which stands still in a synctest bubble.
var processor = must(cpu.New(cpu.KernelSets()[0], 1))

func folderOf(model string) string { return filepath.Join("../testdata", "models", model) }

func open(t testing.TB, path string) *loader.Checkpoint {
	t.Helper()
	c := must(loader.Open(t.Context(), path, loader.Options{}))
	t.Cleanup(func() {
		if err := c.Close(); err != nil {
			t.Error(err)
		}
	})
	return c
}

func packOf(t testing.TB, model string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), model+".pack")
	if err := loader.Pack(t.Context(), open(t, folderOf(model)), nil, path, nil); err != nil {
		t.Fatal(err)
	}
	return path
}

// demandsFor returns demands with room for everything.
func demandsFor(t testing.TB, path string, options ...Option) Demands {
	t.Helper()
	return Demands{
		Lane:   must(execute.Compile(open(t, path), processor, execute.Options{Context: 192})),
		Policy: must(NewPolicy(options...)), Threads: 2, Budget: 256 * size.MiB,
		Fixed: []execute.Use{{Name: "runtime", Bytes: size.MiB}}, RowBytes: 64 << 10,
		Rows: Rows{Count: 500, Prompt: 60, Output: 20},
	}
}

// eachCheckpoint runs f on a tied bf16 model, an untied f32 one and a sharded
// f16 one, and on a pack of each.
func eachCheckpoint(t *testing.T, f func(t *testing.T, model, path string)) {
	models := []string{"gqa", "llama3", "untied"}
	if testing.Short() {
		models = models[:1]
	}
	for _, model := range models {
		t.Run(model, func(t *testing.T) { f(t, model, folderOf(model)) })
		t.Run(model+".pack", func(t *testing.T) { f(t, model, packOf(t, model)) })
	}
}

func faultOf(err error) Fault {
	if e, ok := errors.AsType[*OffloadError](err); ok {
		return e.Fault
	}
	return ""
}

// placed lists the units that have a placement.
func placed(p *Plan, as Placement) (units []int) {
	for i, u := range p.Units {
		if u.Placement == as {
			units = append(units, i)
		}
	}
	return units
}
