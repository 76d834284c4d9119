package e2e

import (
	"errors"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/device/sim"
	"github.com/sluice/sluice/prefetch"
)

// A gpuMachine is the driver of a build that has the CUDA device, with a simulated card.
type gpuMachine struct {
	failure error // Opening the card fails with this.
	opened  bool
	told    []string
}

const driverOverhead, driverResident = 256 << 20, 100 << 20

func (*gpuMachine) Installed() bool { return true }
func (*gpuMachine) Overhead() int64 { return driverOverhead }
func (*gpuMachine) Resident() int64 { return driverResident }

func newGPUMachine(t *testing.T) *gpuMachine {
	m := &gpuMachine{}
	gpu := card{sim.New(t, sim.Config{})}
	none := device.OpenCUDA
	t.Cleanup(func() {
		device.OpenCUDA = none
		device.CUDADriver = nil
	})
	device.CUDADriver = m
	device.OpenCUDA = func() (device.Device, error) {
		m.opened = true
		return gpu, m.failure
	}
	return m
}

func (m *gpuMachine) tell(why error) { m.told = append(m.told, why.Error()) }

// want runs a call, and checks its kernels' kind, whether it loaded the driver, and what it said of the GPU.
func (m *gpuMachine) want(t *testing.T, c call, onGPU, opens bool, why string) *sluice.Report {
	t.Helper()
	m.opened = false
	m.told = nil
	c.UnusedGPU = m.tell
	report := c.mustRun(t)
	told := strings.Join(m.told, "\n")
	if (report.Kernels == "cuda") != onGPU || m.opened != opens || !strings.Contains(told, why) ||
		(told == "") != (why == "") {
		t.Errorf("it ran on %s, the driver was loaded: %v, and it said %q", report.Kernels, m.opened, told)
	}
	return report
}

func autoCall(t *testing.T, o sluice.Options) call {
	return call{tiny, o, jobOf(t, "one", "two"), sluice.Generation{MaxTokens: 2}}
}

func TestAutoTakesTheGPUUnlessASettingRulesItOut(t *testing.T) {
	m := newGPUMachine(t)
	m.want(t, autoCall(t, sluice.Options{}), true, true, "")
	m.want(t, autoCall(t, sluice.Options{Memory: 2 * driverOverhead}), true, true, "")
	m.want(t, autoCall(t, sluice.Options{Memory: 2*driverOverhead - 1}), false, false, "pass --memory 512MiB")
	m.want(t, autoCall(t, sluice.Options{Device: "cpu"}), false, false, "")
	m.want(t, autoCall(t, sluice.Options{Kernels: "go"}), false, false, "")
	m.want(t, autoCall(t, sluice.Options{Precision: sluice.Int8}), false, false, "")

	tight := autoCall(t, sluice.Options{Policy: policy(prefetch.WithDeviceBudget(1))})
	tight.wantRefusal(t, "--device cpu", "pass --device-memory")
}

func TestAutoSaysOnceWhyACardIsUnusable(t *testing.T) {
	m := newGPUMachine(t)
	m.failure = device.NoGPU("no driver")
	m.want(t, autoCall(t, sluice.Options{}), false, true, "")

	m.failure = errors.New("cuBLASLt is missing")
	c := autoCall(t, sluice.Options{UnusedGPU: m.tell})
	model := open(t, tiny, c.Options)
	must(model.Run(t.Context(), c.Job, c.Generation))
	plan := must(model.Plan(t.Context(), c.Job, c.Generation))
	if len(m.told) != 1 || m.told[0] != "cuBLASLt is missing" || plan.Device != nil {
		t.Errorf("it said %q, and planned for the device %v", m.told, plan.Device)
	}

	// The driver stays in memory, so the CPU's plan must leave it room.
	onCPU := must(open(t, tiny, sluice.Options{Device: "cpu"}).Plan(t.Context(), c.Job, c.Generation))
	if more := plan.Minimum - onCPU.Minimum; more != driverResident {
		t.Errorf("the driver counts for %d bytes", more)
	}
}

func TestAutoFollowsEarlierWork(t *testing.T) {
	m := newGPUMachine(t)
	for name, why := range map[string]string{"cpu": "the CPU", "cuda": ""} {
		onGPU := name == "cuda"
		// A budget that is small for the driver does not take a job off the GPU.
		auto := sluice.Options{Memory: 2 * driverOverhead}
		if onGPU {
			auto.Memory--
		}
		c := unfinished(t, tiny, sluice.Options{Device: name})
		c.Options = auto
		if resumed := m.want(t, c, onGPU, onGPU, why).RowsResumed; resumed != 3 {
			t.Errorf("%d rows were resumed from %s", resumed, name)
		}
		m.want(t, c, onGPU, false, "") // It is finished.

		c.Reuse = c.Output
		c.Output = filepath.Join(t.TempDir(), "again.jsonl")
		if m.want(t, c, onGPU, onGPU, why).RowsReused == 0 {
			t.Errorf("no row was reused from %s", name)
		}

		c = autoCall(t, auto)
		planner := open(t, tiny, sluice.Options{Device: name, Memory: driverOverhead})
		c.Plan = must(planner.Plan(t.Context(), c.Job, c.Generation))
		m.want(t, c, onGPU, onGPU, why)
	}
}

func TestAutoMovesAGPUsJobToTheCPUOnlyOnRequest(t *testing.T) {
	m := newGPUMachine(t)
	c := unfinished(t, tiny, sluice.Options{})
	m.failure = device.NoGPU("no driver")
	c.wantRefusal(t, "--device cuda", "--allow-mixed")
	c.AllowMixed = true
	m.want(t, c, false, true, "from a GPU, but no driver")
}

func TestAutoGivesStreamsAndFingerprintsTheGPU(t *testing.T) {
	m := newGPUMachine(t)
	auto := open(t, tiny, sluice.Options{Policy: policy(prefetch.WithDeviceBudget(1))})
	check(t, auto.Pack(t.Context(), filepath.Join(t.TempDir(), "tiny.pack"), sluice.PackOptions{}))
	if m.opened {
		t.Error("the driver was loaded though no model ran")
	}
	prompts := func(yield func(string) bool) { yield("one") }
	var refusal error
	for _, err := range sluice.Stream(t.Context(), auto, sluice.Generation{MaxTokens: 1}, prompts, sluice.Text) {
		refusal = err
	}
	wantUsage(t, refusal, "on the GPU", "pass --device-memory")
	got := must(open(t, tiny, sluice.Options{}).Fingerprint(t.Context()))
	want := must(open(t, tiny, sluice.Options{Device: "cuda"}).Fingerprint(t.Context()))
	if got != want {
		t.Errorf("the fingerprint is %s, and the GPU's is %s", got, want)
	}
}
