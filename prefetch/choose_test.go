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
	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/size"
)

var (
	slowDisk = Speeds{Device: execute.Speed{PerPass: 1e-10, PerToken: 1e-11}, Disk: 1e7, Unpack: 1e9, Bus: 1e10}
	fastDisk = Speeds{Device: execute.Speed{PerPass: 1e-10, PerToken: 1e-11}, Disk: 1e11, Unpack: 1e9, Bus: 1e10}

	// someRows includes what an empty input and a job with no output give, and the default.
	someRows = []Rows{
		{Count: 500, Prompt: 60, Output: 20},
		{Count: 1e9, Prompt: 190, Shared: 176, Output: 1},
		{Count: 1, Prompt: 1, Output: 199},
		{Count: 100, Prompt: 5000, Output: 256},
		{Count: 100, Prompt: 50},
		{Prompt: 1},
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
func checkFits(t *testing.T, demands Demands, p *Plan) {
	t.Helper()
	d := &counting{Device: processor}
	startAndClose(t, d, p)
	h := p.unitMemory()
	switch {
	case p.Bytes() > demands.Budget || d.bytes+p.RowBytes+execute.Total(demands.Fixed) > p.Bytes():
		t.Fatalf("a budget of %d, a plan of %d, and %d allocated: %+v", demands.Budget, p.Bytes(), d.bytes, p.Uses)
	case d.bytes-h.cached > demands.Policy.deviceBudget.or(math.MaxInt64),
		h.pinned+h.cached > demands.Policy.hostBudget.or(math.MaxInt64):
		t.Fatalf("%d bytes allocated and %+v kept are over the policy's budgets", d.bytes, h)
	case p.Pages*device.PageTokens < demands.Lane.Context() || p.RowBytes < demands.RowBytes:
		t.Fatalf("%d pages and %d bytes for rows cannot take the longest row", p.Pages, p.RowBytes)
	}
}

func checkMode(t *testing.T, asked Mode, p *Plan) {
	t.Helper()
	cached, streamed := len(placed(p, Cached)), len(placed(p, Streamed))
	packed := p.Pass().Units[0].Packed()
	if (p.Mode == Stream) != (streamed > 0) || (p.Mode == Resident) != (cached+streamed == 0) ||
		(p.ReadBytes > 0) != (streamed > 0) || cached > 0 && !packed ||
		asked == Resident && p.Mode != Resident ||
		asked == Host && (streamed > 0 || packed && p.Mode != Host) {
		t.Fatalf("%s mode gave %s, with %d of %d units cached and %d streamed",
			asked, p.Mode, cached, len(p.Units), streamed)
	}
}

func checkRoundTrip(t *testing.T, demands Demands, p *Plan) {
	t.Helper()
	text, err := json.Marshal(p)
	if err != nil {
		t.Fatalf("%v, in the forecast %+v", err, p.Forecast)
	}
	var stored Plan
	if err := json.Unmarshal(text, &stored); err != nil {
		t.Fatal(err)
	}
	again, err := Adopt(&stored, demands)
	if err != nil || string(must(json.Marshal(again))) != string(text) ||
		!reflect.DeepEqual(again.Pass().Units, p.Pass().Units) {
		t.Fatalf("adopting %s gave %+v, %v", text, again, err)
	}
}

func TestEveryBudgetFromTheMinimumGetsAPlanThatFits(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	eachCheckpoint(t, func(t *testing.T, _, path string) {
		demands := demandsFor(t, path)
		for _, options := range [][]Option{
			{}, {WithMode(Resident)}, {WithMode(Host)}, {WithMode(Stream), WithLookahead(1)},
			{WithHostBudget(0)}, {WithHostBudget(70_000)}, {WithDeviceBudget(4 * size.MiB)},
		} {
			demands.Policy = must(NewPolicy(options...))
			demands.Budget = math.MaxInt64
			minimum := must(demands.Minimum())

			demands.Budget = minimum - 1
			_, err := Choose(demands)
			e, ok := errors.AsType[*execute.MemoryError](err)
			if !ok || e.Needed != minimum || e.Budget != demands.Budget ||
				execute.Total(e.Uses) != minimum || e.Flag != "--memory" {
				t.Fatalf("one byte under the minimum of %d gave %v", minimum, err)
			}

			for extra := int64(0); extra < 8*size.MiB; extra += extra + r.Int64N(4*extra+40_000) {
				demands.Budget = minimum + extra
				demands.Rows = someRows[r.IntN(len(someRows))]
				demands.Speeds = []*Speeds{nil, &slowDisk, &fastDisk}[r.IntN(3)]
				demands.Guessing, demands.EndsEarly = extra%2 == 1, extra%3 == 1
				p := must(Choose(demands))
				if p.Minimum != minimum || (p.Forecast != nil) != (demands.Speeds != nil) {
					t.Fatalf("the plan's minimum is %d, not %d; its forecast is %+v", p.Minimum, minimum, p.Forecast)
				}
				checkFits(t, demands, p)
				checkMode(t, demands.Policy.mode, p)
				checkRoundTrip(t, demands, p)
			}
		}
	})
}

func TestTheMinimumFollowsFromTheSettingsAlone(t *testing.T) {
	demands := demandsFor(t, folderOf("gqa"))
	want := must(demands.Minimum())
	demands.Budget = 1
	for _, demands.Rows = range someRows {
		for _, demands.Speeds = range []*Speeds{nil, &slowDisk, &fastDisk} {
			if got, err := demands.Minimum(); got != want || err == nil {
				t.Errorf("%+v and %+v give %d, %v; want %d and an error", demands.Rows, demands.Speeds, got, err, want)
			}
		}
	}
	demands.Lane = must(execute.Compile(demands.Lane.Checkpoint(), processor, execute.Options{Context: 5}))
	demands.Budget, _ = demands.Minimum()
	if demands.Budget >= want {
		t.Errorf("a shorter context needs %d, and the longer %d", demands.Budget, want)
	}
	checkFits(t, demands, must(Choose(demands)))
}

func TestBudgetsOfThePolicyAreRefusedByName(t *testing.T) {
	_, err := Choose(demandsFor(t, folderOf("gqa"), WithDeviceBudget(1000)))
	e, ok := errors.AsType[*execute.MemoryError](err)
	if !ok || e.Flag != "--device-memory" || e.Budget != 1000 {
		t.Fatalf("a device budget of 1000 gave %v", err)
	}
	demands := demandsFor(t, folderOf("gqa"), WithDeviceBudget(e.Needed))
	checkFits(t, demands, must(Choose(demands)))

	_, err = Choose(demandsFor(t, folderOf("gqa"), WithMode(Resident), WithHostBudget(1000)))
	if faultOf(err) != BudgetExceeded {
		t.Errorf("resident weights in 1000 bytes gave %v", err)
	}
}

func TestAmpleMemoryKeepsEveryWeight(t *testing.T) {
	eachCheckpoint(t, func(t *testing.T, _, path string) {
		demands := demandsFor(t, path)
		for _, demands.Rows = range []Rows{demands.Rows, {Prompt: 1}} {
			p := must(Choose(demands))
			if p.Mode != Resident || demands.Rows.Count > 1 && p.Shape.Sequences < 2 {
				t.Errorf("%+v: %s mode, with waves of %+v", demands.Rows, p.Mode, p.Shape)
			}
		}
	})
}

func TestALaneAndABudgetAreEnough(t *testing.T) {
	lane := demandsFor(t, packOf(t, "gqa")).Lane
	roomy := must(Choose(Demands{Lane: lane, Budget: 64 * size.MiB}))
	if roomy.Mode != Resident || roomy.Shape.Tokens < 64 || roomy.Shape.Sequences < 16 || roomy.RowBytes == 0 {
		t.Errorf("%s mode, with waves of %+v and %d bytes for rows", roomy.Mode, roomy.Shape, roomy.RowBytes)
	}
	least, _ := Demands{Lane: lane}.Minimum()
	demands := Demands{Lane: lane, Budget: least, Speeds: &slowDisk}
	tight := must(Choose(demands))
	if seconds := tight.Forecast.Seconds; tight.Mode != Stream || seconds <= 0 || math.IsInf(seconds, 0) {
		t.Errorf("%s mode, with the forecast %+v", tight.Mode, tight.Forecast)
	}
	checkFits(t, demands, tight)
	checkRoundTrip(t, demands, tight)
}

func TestBadDemandsAreRefused(t *testing.T) {
	lane := demandsFor(t, folderOf("gqa")).Lane
	for want, demands := range map[string]Demands{
		"no Lane":  {Budget: 1 << 30},
		"Threads":  {Lane: lane, Budget: 1 << 30, Threads: -1},
		"Shape":    {Lane: lane, Budget: 1 << 30, Shape: execute.Shape{Tokens: -1}},
		"--memory": {Lane: lane},
	} {
		_, err := Choose(demands)
		wantError(t, err, want)
	}
	_, _, err := Start(t.Context(), processor, &Plan{}, nil)
	wantError(t, err, "Choose or Adopt")
}

func TestSizesThatTheUserFixesAreKept(t *testing.T) {
	demands := demandsFor(t, folderOf("gqa"))
	demands.Rows = Rows{Count: 3, Prompt: 2, Output: 2}
	shapes := []execute.Shape{{Tokens: 5}, {Sequences: 100}, {Tokens: 40, Sequences: 7, Chunk: 4}, {Candidates: 300}}
	for _, demands.Shape = range shapes {
		demands.Budget = math.MaxInt64
		for _, demands.Budget = range []int64{must(demands.Minimum()), 64 * size.MiB} {
			p := must(Choose(demands))
			got, want := p.Shape, demands.Shape
			kept := func(got, want int) bool { return got > 0 && (want == 0 || got == want) }
			if !kept(got.Tokens, want.Tokens) || !kept(got.Sequences, want.Sequences) ||
				!kept(got.Chunk, want.Chunk) || got.Candidates != want.Candidates {
				t.Errorf("%+v became %+v in %d bytes", want, got, demands.Budget)
			}
			checkFits(t, demands, p)
		}
	}
}

func TestASlowerDiskGetsALargerWave(t *testing.T) {
	demands := demandsFor(t, folderOf("gqa"), WithHostBudget(0))
	demands.Speeds = &fastDisk
	fast := must(Choose(demands))
	demands.Speeds = &slowDisk
	slow := must(Choose(demands))
	if slow.Shape.Tokens <= fast.Shape.Tokens || slow.Forecast.Seconds <= fast.Forecast.Seconds ||
		slow.Forecast.BreakEven <= fast.Forecast.BreakEven ||
		slow.Forecast.Limit != Disk || fast.Forecast.Limit != Compute {
		t.Errorf("a slow disk gives %+v and %+v; a fast one %+v and %+v",
			slow.Shape, slow.Forecast, fast.Shape, fast.Forecast)
	}
}

func TestPinnedUnitsAreSpreadEvenly(t *testing.T) {
	// The fixtures have too few units to show a pattern.
	const layers, unit = 60, 4096
	pass := &execute.Pass{Units: slices.Repeat([]execute.Unit{{Size: unit, EveryToken: true}}, layers)}
	pass.Units = append(pass.Units, execute.Unit{Size: unit}, execute.Unit{Size: unit})
	for keep := range layers + 1 {
		p := &Plan{pass: pass, Units: make([]Unit, len(pass.Units))}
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
		demands := demandsFor(t, path, WithHostBudget(0))
		s, err := Probe(t.Context(), processor, &demands, 2*size.MiB, 4*time.Millisecond)
		if err != nil || s.Device.PerToken <= 0 || s.Disk <= 0 || (s.Unpack > 0) != packed {
			t.Fatalf("%s: %+v, %v", path, s, err)
		}
		demands.Speeds = &s
		checkRoundTrip(t, demands, must(Choose(demands)))
	}
}
