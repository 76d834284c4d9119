package prefetch

import (
	"encoding/json"
	"errors"
	"math"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/sluice/sluice/execute"
	"github.com/sluice/sluice/internal/controls"
	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/size"
)

var (
	slowDisk = Speeds{Device: execute.Speed{PerPass: 1e-10, PerToken: 1e-11}, Disk: 1e7, Unpack: 1e9, Bus: 1e10}
	fastDisk = Speeds{Device: execute.Speed{PerPass: 1e-10, PerToken: 1e-11}, Disk: 1e11, Unpack: 1e9, Bus: 1e10}

	// someRows includes what an empty input and a job with no output give.
	someRows = []Rows{
		{Count: 500, Prompt: 60, Output: 20},
		{Count: 1e9, Prompt: 190, Shared: 176, Output: 1},
		{Count: 1, Prompt: 1, Output: 199},
		{Count: 100, Prompt: 5000, Output: 256},
		{Count: 100, Prompt: 50},
		{},
	}
)

// counting adds up what is allocated on a device.
type counting struct {
	device.Device
	bytes int64
}

func (c *counting) Alloc(size int) (device.Buffer, error) {
	c.bytes += int64(size)
	return c.Device.Alloc(size)
}

func (c *counting) AllocHost(size int) (device.Buffer, error) { return c.Alloc(size) }

// checkFits compares a plan with its budgets, and with what running it allocates.
func checkFits(t *testing.T, job Demands, p *Plan) {
	t.Helper()
	d := &counting{Device: processor}
	store, runner := must(NewStore(t.Context(), d, p)), must(p.NewRunner(t.Context(), d))
	if err := errors.Join(store.Close(), runner.Close()); err != nil {
		t.Fatal(err)
	}
	h := p.holding()
	switch {
	case p.Bytes() > job.Budget || d.bytes+p.RowBytes+execute.Total(job.Fixed) > p.Bytes():
		t.Fatalf("a budget of %d, a plan of %d, and %d allocated: %+v", job.Budget, p.Bytes(), d.bytes, p.Uses)
	case d.bytes-h.cached > controls.Or(job.policy().DeviceBudget, math.MaxInt64) || h.pinned+h.cached > controls.Or(job.policy().HostBudget, math.MaxInt64):
		t.Fatalf("%d bytes allocated and %+v kept are over the policy's budgets", d.bytes, h)
	case p.Pages*device.PageTokens < job.Lane.Context() || p.RowBytes < job.RowBytes:
		t.Fatalf("%d pages and %d bytes for rows cannot take the longest row", p.Pages, p.RowBytes)
	}
}

func checkMode(t *testing.T, asked Mode, p *Plan) {
	t.Helper()
	cached, streamed := len(placed(p, Cached)), len(placed(p, Streamed))
	packed := p.Pass().Units[0].Packed()
	if (p.Mode == Stream) != (streamed > 0) || (p.Mode == Resident) != (cached+streamed == 0) || (p.ReadBytes > 0) != (streamed > 0) ||
		cached > 0 && !packed || asked == Resident && p.Mode != Resident || asked == Host && (streamed > 0 || packed && p.Mode != Host) {
		t.Fatalf("%s mode gave %s, with %d of %d units cached and %d streamed", asked, p.Mode, cached, len(p.Units), streamed)
	}
}

func checkRoundTrip(t *testing.T, job Demands, p *Plan) {
	t.Helper()
	text, err := json.Marshal(p)
	if err != nil {
		t.Fatalf("%v, in the forecast %+v", err, p.Forecast)
	}
	var stored Plan
	if err := json.Unmarshal(text, &stored); err != nil {
		t.Fatal(err)
	}
	again, err := Adopt(&stored, job)
	if err != nil || string(must(json.Marshal(again))) != string(text) || !reflect.DeepEqual(again.Pass().Units, p.Pass().Units) {
		t.Fatalf("adopting %s gave %+v, %v", text, again, err)
	}
}

func TestEveryBudgetFromTheMinimumGetsAPlanThatFits(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	eachCheckpoint(t, func(t *testing.T, _, path string) {
		job := jobFor(t, path)
		for _, options := range [][]Option{
			{}, {WithMode(Resident)}, {WithMode(Host)}, {WithMode(Stream), WithLookahead(1)},
			{WithHostBudget(0)}, {WithHostBudget(70_000)}, {WithDeviceBudget(4 * size.MiB)},
		} {
			job.Policy, job.Budget = must(NewPolicy(options...)), math.MaxInt64
			minimum := must(job.Minimum())

			job.Budget = minimum - 1
			_, err := Choose(job)
			if e, ok := errors.AsType[*execute.MemoryError](err); !ok || e.Needed != minimum || e.Budget != job.Budget || execute.Total(e.Uses) != minimum || e.Flag != "--memory" {
				t.Fatalf("one byte under the minimum of %d gave %v", minimum, err)
			}

			for extra := int64(0); extra < 8*size.MiB; extra += extra + r.Int64N(4*extra+40_000) {
				job.Budget, job.Rows = minimum+extra, someRows[r.IntN(len(someRows))]
				job.Speeds = []*Speeds{nil, &slowDisk, &fastDisk}[r.IntN(3)]
				p := must(Choose(job))
				if p.Minimum != minimum || (p.Forecast != nil) != (job.Speeds != nil) {
					t.Fatalf("the plan's minimum is %d, not %d; its forecast is %+v", p.Minimum, minimum, p.Forecast)
				}
				checkFits(t, job, p)
				checkMode(t, job.policy().mode(), p)
				checkRoundTrip(t, job, p)
			}
		}
	})
}

func TestTheMinimumFollowsFromTheSettingsAlone(t *testing.T) {
	job := jobFor(t, folderOf("gqa"))
	want := must(job.Minimum())
	job.Budget = 1
	for _, job.Rows = range someRows {
		for _, job.Speeds = range []*Speeds{nil, &slowDisk, &fastDisk} {
			if got, err := job.Minimum(); got != want || err == nil {
				t.Errorf("%+v and %+v give %d, %v; want %d and an error", job.Rows, job.Speeds, got, err, want)
			}
		}
	}
	job.Lane = must(execute.Compile(job.Lane.Checkpoint(), processor, execute.Options{Context: 5}))
	if job.Budget, _ = job.Minimum(); job.Budget >= want {
		t.Errorf("a shorter context needs %d, and the longer %d", job.Budget, want)
	}
	checkFits(t, job, must(Choose(job)))
}

func TestBudgetsOfThePolicyAreRefusedByName(t *testing.T) {
	_, err := Choose(jobFor(t, folderOf("gqa"), WithDeviceBudget(1000)))
	e, ok := errors.AsType[*execute.MemoryError](err)
	if !ok || e.Flag != "--device-memory" || e.Budget != 1000 {
		t.Fatalf("a device budget of 1000 gave %v", err)
	}
	job := jobFor(t, folderOf("gqa"), WithDeviceBudget(e.Needed))
	checkFits(t, job, must(Choose(job)))

	if _, err := Choose(jobFor(t, folderOf("gqa"), WithMode(Resident), WithHostBudget(1000))); faultOf(err) != BudgetExceeded {
		t.Errorf("resident weights in 1000 bytes gave %v", err)
	}
}

func TestAmpleMemoryKeepsEveryWeight(t *testing.T) {
	eachCheckpoint(t, func(t *testing.T, _, path string) {
		job := jobFor(t, path)
		for _, job.Rows = range []Rows{job.Rows, {}} {
			p := must(Choose(job))
			if p.Mode != Resident || job.Rows.Count > 1 && p.Shape.Sequences < 2 {
				t.Errorf("%+v: %s mode, with waves of %+v", job.Rows, p.Mode, p.Shape)
			}
		}
	})
}

func TestSizesThatTheUserFixesAreKept(t *testing.T) {
	job := jobFor(t, folderOf("gqa"))
	job.Rows = Rows{Count: 3, Prompt: 2, Output: 2}
	for _, job.Shape = range []execute.Shape{{Tokens: 5}, {Sequences: 100}, {Tokens: 40, Sequences: 7, Chunk: 4}, {Candidates: 300}} {
		job.Budget = math.MaxInt64
		for _, job.Budget = range []int64{must(job.Minimum()), 64 * size.MiB} {
			p := must(Choose(job))
			got, want := p.Shape, job.Shape
			kept := func(got, want int) bool { return got > 0 && (want == 0 || got == want) }
			if !kept(got.Tokens, want.Tokens) || !kept(got.Sequences, want.Sequences) || !kept(got.Chunk, want.Chunk) || got.Candidates != want.Candidates {
				t.Errorf("%+v became %+v in %d bytes", want, got, job.Budget)
			}
			checkFits(t, job, p)
		}
	}
}

func TestASlowerDiskGetsALargerWave(t *testing.T) {
	job := jobFor(t, folderOf("gqa"), WithHostBudget(0))
	job.Speeds = &fastDisk
	fast := must(Choose(job))
	job.Speeds = &slowDisk
	slow := must(Choose(job))
	if slow.Shape.Tokens <= fast.Shape.Tokens || slow.Forecast.Seconds <= fast.Forecast.Seconds || slow.Forecast.BreakEven <= fast.Forecast.BreakEven ||
		slow.Forecast.Limit != Disk || fast.Forecast.Limit != Compute {
		t.Errorf("a slow disk gives %+v and %+v; a fast one %+v and %+v", slow.Shape, slow.Forecast, fast.Shape, fast.Forecast)
	}
}

func TestPinnedUnitsAreSpreadEvenly(t *testing.T) {
	// The fixtures have too few units to show a pattern.
	const layers, unit = 60, 4096
	pass := &execute.Pass{Units: slices.Repeat([]execute.Unit{{Size: unit, EveryToken: true}}, layers)}
	pass.Units = append(pass.Units, execute.Unit{Size: unit}, execute.Unit{Size: unit})
	for keep := range layers + 1 {
		p := &Plan{pass: pass, Plan: Plan{Units: make([]Unit, len(pass.Units))}}
		p.place(int64(keep+2)*unit, Pinned)
		pinned := placed(p, Pinned)
		if len(pinned) != keep+2 || !slices.Equal(pinned[keep:], []int{layers, layers + 1}) {
			t.Fatalf("room for the head and %d more units pins %v", keep, pinned)
		}
		for n, at := range pinned[:keep] {
			if even := (float64(n) + 0.5) * layers / float64(keep); math.Abs(float64(at)+0.5-even) > 1 {
				t.Fatalf("%v is not an even spread over %d", pinned[:keep], layers)
			}
		}
	}
}

func TestProbe(t *testing.T) {
	for path, packed := range map[string]bool{folderOf("gqa"): false, packOf(t, "gqa"): true} {
		job := jobFor(t, path, WithHostBudget(0))
		s, err := Probe(t.Context(), processor, &job, 2*size.MiB, 4*time.Millisecond)
		if err != nil || s.Device.PerToken <= 0 || s.Disk <= 0 || (s.Unpack > 0) != packed {
			t.Fatalf("%s: %+v, %v", path, s, err)
		}
		job.Speeds = &s
		checkRoundTrip(t, job, must(Choose(job)))
	}
}
