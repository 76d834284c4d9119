package prefetch

import (
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice/sluice/execute"
	"github.com/sluice/sluice/internal/device/sim"
	"github.com/sluice/sluice/internal/size"
)

const blockFP8 = "../testdata/scaled/fp8-blocks"

func discreteDemands(t *testing.T, path string, options ...Option) Demands {
	demands := demandsFor(t, folderOf("gqa"), options...)
	demands.Lane = must(execute.Compile(open(t, path), sim.New(t, sim.Config{}), execute.Options{Context: 128}))
	return demands
}

// The device has exactly what the plan says, so a plan that leaves something out cannot start.
func TestEveryPairOfBudgetsGetsAPlanThatFitsADiscreteDevice(t *testing.T) {
	r := rand.New(rand.NewPCG(5, 6))
	for _, path := range []string{folderOf("gqa"), packOf(t, "gqa"), mixtral} {
		demands := discreteDemands(t, path)
		for _, options := range [][]Option{
			{}, {WithMode(Resident)}, {WithMode(Host)},
			{WithHostBudget(0)}, {WithHostBudget(70_000), WithDeviceDepth(2)},
		} {
			demands.Policy = must(NewPolicy(options...))
			demands.Budget = math.MaxInt64
			demands.DeviceSpare = 1
			_, err := Choose(demands)
			short, ok := errors.AsType[*execute.MemoryError](err)
			if !ok {
				t.Fatalf("a device of one byte gave %v", err)
			}
			for extra := int64(0); extra < 8*size.MiB; extra += 2*extra + r.Int64N(6*extra+80_000) {
				demands.Budget = math.MaxInt64
				demands.DeviceSpare = short.Needed + extra
				demands.Budget = must(demands.Minimum()) + r.Int64N(1<<r.IntN(24))
				demands.Rows = someRows[r.IntN(len(someRows))]
				demands.Speeds = []*Speeds{nil, &slowDisk, &fastDisk}[r.IntN(3)]
				p := must(Choose(demands))
				mode := demands.Policy.mode
				if p.Bytes() > demands.Budget || p.Device.Bytes() > demands.DeviceSpare ||
					p.Device.Minimum != short.Needed || mode != "" && p.Mode != mode ||
					p.keptInHost() > demands.Policy.hostBudget.or(math.MaxInt64) {
					t.Fatalf("budgets of %d and %d gave %s mode, %v and %+v",
						demands.Budget, demands.DeviceSpare, p.Mode, p.Uses, p.Device)
				}
				d := sim.New(t, sim.Config{Memory: p.Device.Bytes(), Pinned: p.pinnedBytes})
				store, runner, err := Start(t.Context(), d, must(Adopt(p, demands)), func() {})
				if err != nil {
					t.Fatal(err)
				}
				err = errors.Join(runner.Close(), store.Close())
				if err != nil || p.pinnedBytes+p.RowBytes+execute.Total(demands.Fixed) > p.Bytes() {
					t.Fatalf("%v, with %d bytes pinned of %v", err, p.pinnedBytes, p.Uses)
				}
				checkRoundTrip(t, demands, p)
			}
		}
	}
}

func TestWhatADiscreteDeviceCannotHoldStaysInHostMemoryAndThenOnDisk(t *testing.T) {
	demands := discreteDemands(t, folderOf("gqa"))
	demands.Rows = Rows{Count: 1, Prompt: 10, Output: 1}
	whole := must(Choose(demands))
	weights := whole.unitMemory().pinned
	demands.DeviceSpare = whole.Device.Bytes() - weights/4
	host := must(Choose(demands))
	demands.Policy = must(NewPolicy(WithHostBudget(host.keptInHost() / 2)))
	disk := must(Choose(demands))
	if whole.Mode != Resident || host.Mode != Host || disk.Mode != Stream ||
		len(placed(disk, Cached)) == 0 || host.ReadBytes > 0 || host.Device.UploadBytes == 0 {
		t.Errorf("the plans have %v, %v and %v", whole.Units, host.Units, disk.Units)
	}
	host.ListTensors()
	for _, tensor := range host.Tensors {
		elsewhere := tensor.Placement == Cached || tensor.Role == execute.State && host.Spill
		if (tensor.Space == HBM) == elsewhere {
			t.Errorf("%+v", tensor)
		}
	}
	if _, err := Adopt(whole, demandsFor(t, folderOf("gqa"))); faultOf(err) != Mismatch {
		t.Errorf("its plan on the CPU gave %v", err)
	}
}

func TestASlowerBusGetsALargerWave(t *testing.T) {
	demands := discreteDemands(t, folderOf("gqa"), WithMode(Host))
	speeds := fastDisk
	demands.Speeds = &speeds
	fast := must(Choose(demands))
	speeds.Bus = 1e7
	slow := must(Choose(demands))
	if slow.Shape.Tokens <= fast.Shape.Tokens || slow.Forecast.Limit != Bus || fast.Forecast.Limit != Compute {
		t.Errorf("a slow bus gives %+v and %+v; a fast one %+v and %+v",
			slow.Shape, slow.Forecast, fast.Shape, fast.Forecast)
	}
}

func TestProbesFindTheSpeedsOfADiscreteDevice(t *testing.T) {
	demands := discreteDemands(t, folderOf("gqa"))
	synctest.Test(t, func(t *testing.T) {
		d := sim.New(t, sim.Config{Bandwidth: 1e9, Arithmetic: 2e9})
		bus := must(probeBus(d, size.MiB))
		speed := must(demands.Lane.Probe(d, size.MiB, 4*time.Millisecond))
		if math.Abs(bus/1e9-1) > 0.01 || math.Abs(speed.PerToken/1e-9-1) > 0.01 || d.Stats().Peak > 2*size.MiB {
			t.Errorf("the bus has %v, and the device %+v in %d bytes", bus, speed, d.Stats().Peak)
		}
	})
}

func TestAUnitsPartsLieBackToBackOnADiscreteDevice(t *testing.T) {
	for _, path := range []string{folderOf("gqa"), packOf(t, "gqa"), blockFP8} {
		for _, u := range discreteDemands(t, path).Lane.Cut(64 << 10).Units {
			next := 0
			for _, part := range u.Parts {
				if part.Start(true) != next {
					t.Errorf("%s begins at %d, want %d", part.Tensor, part.Start(true), next)
				}
				next += (part.Bytes + 255) / 256 * 256
			}
			if next > u.Size {
				t.Errorf("unit %v needs %d bytes, and has %d", &u, next, u.Size)
			}
		}
	}
}

// splitsAttention reports whether some unit has a layer's queries or keys without its values.
func splitsAttention(pass *execute.Pass) bool {
	return slices.ContainsFunc(pass.Units, func(u execute.Unit) bool {
		last := u.Parts[len(u.Parts)-1].Tensor
		return strings.Contains(last, "q_proj") || strings.Contains(last, "k_proj")
	})
}

func TestProductsOfOneInputShareAUnitAndEarlierPlansKeepTheirUnits(t *testing.T) {
	demands := discreteDemands(t, folderOf("gqa"))
	unitBytes := 32 << 10
	for !splitsAttention(demands.Lane.Cut(unitBytes)) {
		unitBytes += 1 << 10
	}
	if splitsAttention(demands.Lane.CutGrouped(unitBytes)) || !must(Choose(demands)).Grouped {
		t.Errorf("units of %d bytes part queries from values, or the plan does not group them", unitBytes)
	}
	check(t, demands.complete())
	earlier := demands.draft(demands.Lane.Cut(unitBytes), unitBytes, minWave, 1)
	earlier.account(&demands, earlier.pass.Needs(earlier.Shape))
	earlier.finish(&demands)
	checkRoundTrip(t, demands, earlier)
}

func TestAShortJobOnADiscreteDevicePreloadsTheTableInSections(t *testing.T) {
	defer func(usual int64) { tableReadBytes = usual }(tableReadBytes)
	tableReadBytes = 1500
	short := Rows{Count: 1, Prompt: 10, Output: 1}
	for _, path := range []string{folderOf("llama3"), packOf(t, "llama3")} {
		onCPU := demandsFor(t, path)
		onCPU.Rows = short
		if kept := must(Choose(onCPU)).TableRows; kept != 10 {
			t.Errorf("the CPU keeps %d rows for 10 tokens", kept)
		}
		demands := discreteDemands(t, path)
		demands.Rows = short
		r := newRig(t, sim.New(t, sim.Config{}), must(Choose(demands)), nil)
		tokens := make([]int32, demands.Lane.Vocabulary())
		for i := range tokens {
			tokens[i] = int32(i)
		}
		checkRows(t, r, "llama3", tokens)
		if read, sections := r.stats("embeddings").Items, r.embeddings.sections(); read > 0 || len(sections) < 2 {
			t.Errorf("%d rows were read after the sections %v", read, sections)
		}
		demands.Rows.Prompt = 1
		if kept := must(Choose(demands)).TableRows; kept != 1 {
			t.Errorf("a job of one token keeps %d rows of a table of %d bytes", kept, r.embeddings.table.Bytes)
		}
	}
}
