package e2e

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/execute"
	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/device/sim"
	"github.com/sluice/sluice/prefetch"
)

// A trial is a job, with the output that the CPU gives for it.
type trial struct {
	model string
	job   sluice.Job
	task  sluice.Task
	want  []byte
	pass  *execute.Pass // of the job's plan
}

var sampled = sluice.Generation{
	MaxTokens:   5,
	IgnoreEOS:   true,
	Temperature: 0.9,
	TopK:        20,
	TokenIDs:    true,
	Logprobs:    true,
}

func newTrial(t *testing.T, model string, task sluice.Task, prompts [][]int32) trial {
	t.Helper()
	c := trial{model: model, job: jobOf(t, prompts...), task: task}
	must(open(t, model, sluice.Options{Threads: 1, MaxContext: 96}).Run(t.Context(), c.job, task))
	c.want = must(os.ReadFile(c.job.Output))
	return c
}

func (c trial) open(t *testing.T, d device.Device, o sluice.Options) *sluice.Model {
	o.Threads = 1
	o.MaxContext = 96
	o.On = d
	return open(t, c.model, o)
}

// run demands the CPU's bytes of a job that ends well.
func (c trial) run(t *testing.T, d device.Device, o sluice.Options) (*sluice.Report, error) {
	t.Helper()
	m := c.open(t, d, o)
	report, err := m.Run(t.Context(), c.job, c.task)
	check(t, m.Close())
	if err == nil && (report.RowErrors > 0 || !bytes.Equal(must(os.ReadFile(c.job.Output)), c.want)) {
		t.Errorf("the output is not the CPU's: %s", must(json.Marshal(report)))
	}
	return report, err
}

// least is the smallest device budget, as the refusal of a smaller one states it.
func (c trial) least(t *testing.T, controls ...prefetch.Option) int64 {
	t.Helper()
	_, err := c.run(
		t,
		sim.New(t, sim.Config{}),
		sluice.Options{Policy: policy(append(controls, prefetch.WithDeviceBudget(1))...)},
	)
	wantUsage(t, err, "--device-memory")
	return needed(t, err)
}

// thin returns the trial with a plan of the thinnest units, placed in turn as given, and a wave of 64.
func (c trial) thin(t *testing.T, placements ...prefetch.Placement) trial {
	t.Helper()
	o := sluice.Options{Policy: policy(prefetch.WithDeviceBudget(c.least(t)))}
	p := must(c.open(t, sim.New(t, sim.Config{}), o).Plan(t.Context(), c.job, c.task))
	for i := range p.Units {
		p.Units[i].Placement = placements[i%len(placements)]
	}
	p.Mode = prefetch.Stream
	p.Shape.Tokens = max(64, p.Shape.Tokens)
	p.Shape.Sequences = 64
	p.Pages = 64
	p.Spill = false
	p.SpillToHost = false
	p.TableRows = p.Pass().Vocabulary()
	p.Shape.Recorded = 4096
	if p.Bank != nil {
		p.Bank.Slots = 4
		p.Bank.Scratch = 3
		p.Bank.Cached = 5
	}
	c.job.Plan = p
	c.pass = p.Pass()
	return c
}

func packed(t *testing.T, model string) string {
	path := filepath.Join(t.TempDir(), "model.pack")
	check(t, open(t, model, sluice.Options{}).Pack(t.Context(), path, sluice.PackOptions{}))
	return path
}

// embedder copies a model, and gives it the files that say how to pool.
func embedder(t *testing.T, model string) string {
	dir := t.TempDir()
	check(t, os.CopyFS(dir, os.DirFS(model)))
	writeEmbedder(t, dir, `{"pooling_mode_mean_tokens":true}`)
	return dir
}

func TestEachModeOfADiscreteDeviceGivesTheBitsOfTheCPU(t *testing.T) {
	turn := 0
	for _, c := range []struct {
		name, model string
		task        sluice.Task
	}{
		{"dense", tiny, sampled},
		{"dense pack", packed(t, tiny), sluice.Scoring{}},
		{"mixture", mixtral, sampled},
		{"mixture pack", packed(t, mixtral), sampled},
		{"encoder", embedder(t, "testdata/families/bert"), sluice.Embedding{}},
		{"transposed pack", packed(t, "testdata/families/gpt2"), sampled},
	} {
		all := newTrial(t, c.model, c.task, randomPrompts(5, 100))
		least := all.least(t)
		host := prefetch.WithMode(prefetch.Host)
		tight := prefetch.WithDeviceBudget(least)
		for _, way := range []struct {
			name     string
			trial    trial
			controls []prefetch.Option
			mode     prefetch.Mode
		}{
			{"resident", all, nil, prefetch.Resident},
			{"host", all, []prefetch.Option{host, tight}, prefetch.Host},
			{"direct", all, []prefetch.Option{prefetch.WithHostBudget(0)}, prefetch.Stream},
			{"one slot each", all, []prefetch.Option{prefetch.WithHostBudget(1), prefetch.WithLookahead(1),
				prefetch.WithDeviceDepth(1),
				prefetch.WithDeviceBudget(all.least(t, prefetch.WithDeviceDepth(1)))}, prefetch.Stream},
			{"every placement", all.thin(t, prefetch.Streamed, prefetch.Cached, prefetch.Pinned), nil, prefetch.Stream},
		} {
			turn++
			t.Run(c.name+"/"+way.name, func(t *testing.T) {
				d := sim.New(t, sim.Config{Completion: device.Completion(turn % 3)})
				report, err := way.trial.run(t, d, sluice.Options{Policy: policy(way.controls...)})
				check(t, err)
				r := report.Residency
				did := d.Stats()
				read := r.Transfers[prefetch.DiskToHost].Bytes
				hbm := r.Spaces[prefetch.HBM]
				if r.Mode != way.mode || (r.Evictions == 0) != (r.Mode == prefetch.Resident) ||
					r.Mode == prefetch.Stream && read == 0 {
					t.Errorf("the job did not run that way: %s", must(json.Marshal(r)))
				}
				if hbm.PeakBytes == 0 || hbm.PeakBytes > hbm.PlannedBytes || hbm.PlannedBytes > r.DeviceBudgetBytes {
					t.Errorf("the device's memory is %+v of %d", hbm, r.DeviceBudgetBytes)
				}
				if sent := r.Transfers[prefetch.HostToDevice].Bytes; sent == 0 || sent > did.Uploaded-did.Pageable {
					t.Errorf("%d bytes were not all sent from pinned memory: %+v", sent, did)
				}
			})
		}
	}
}

func TestEveryFamilyAndTaskRunsOnADiscreteDevice(t *testing.T) {
	prompts := randomPrompts(3, 100)
	trials := map[string]func(*testing.T) trial{
		"labels": func(t *testing.T) trial {
			return newTrial(t, tiny, sluice.Classification{Labels: []string{"the water runs", "x"}}, prompts)
		},
		"quantised": func(t *testing.T) trial { return newTrial(t, "testdata/gguf/quantised.gguf", sampled, prompts) },
	}
	for _, dir := range must(filepath.Glob("testdata/families/*")) {
		trials[filepath.Base(dir)] = func(t *testing.T) trial {
			switch first := readAnswers(t, filepath.Join(dir, "expected.json")).Cases[0]; {
			case first.OutputIDs != nil:
				return newTrial(t, dir, sampled, prompts)
			case first.Probs != nil:
				return newTrial(t, dir, sluice.Classification{}, prompts)
			}
			return newTrial(t, embedder(t, dir), sluice.Embedding{}, prompts)
		}
	}
	for name, build := range trials {
		if testing.Short() && name != "labels" {
			continue
		}
		t.Run(name, func(t *testing.T) {
			c := build(t)
			_, err := c.run(
				t,
				sim.New(t, sim.Config{}),
				sluice.Options{Policy: policy(prefetch.WithDeviceBudget(c.least(t) + 100<<10))},
			)
			check(t, err)
		})
	}
}

func TestAPackCrossesTheBusCompressed(t *testing.T) {
	c := newTrial(t, packed(t, tiny), sampled, randomPrompts(1, 100))
	report, err := c.run(t, sim.New(t, sim.Config{}), sluice.Options{Policy: policy(prefetch.WithMode(prefetch.Host))})
	check(t, err)
	if moved := report.Residency.Transfers; moved[prefetch.HostToDevice].Bytes >= moved[prefetch.Unpack].Bytes {
		t.Errorf("no more came out on the device than went in: %+v", moved)
	}
}

func TestADiscreteDeviceSpillsItsCache(t *testing.T) {
	c := newTrial(t, tiny, sampled, randomPrompts(12, 523)).thin(t, prefetch.Pinned, prefetch.Cached)
	for i, toHost := range []bool{true, false, true} {
		c.job.Plan.Spill = true
		c.job.Plan.SpillToHost = toHost
		c.job.Plan.Pages = 16
		report, err := c.run(
			t,
			sim.New(t, sim.Config{Completion: device.Completion(i)}),
			sluice.Options{ScratchDir: t.TempDir()},
		)
		check(t, err)
		if moved := report.Residency.Transfers; moved[prefetch.DeviceToHost].Bytes == 0 ||
			(moved[prefetch.HostToScratch].Bytes == 0) != toHost {
			t.Errorf("to the host %v: %+v", toHost, moved)
		}
	}
}

// Both the disk and the bus take 80% of the time that the products do.
func TestUploadsHideBehindComputing(t *testing.T) {
	const wave, passes = 64, 20
	prompts := make([][]int32, 2*passes)
	for i := range prompts {
		for at := range wave/2 + 1 { // the last token is only a target
			prompts[i] = append(prompts[i], int32(i+at))
		}
	}
	c := newTrial(t, tiny, sluice.Scoring{}, prompts).thin(t, prefetch.Streamed)
	plan := c.job.Plan
	table := c.pass.Table()
	uploaded := wave * int(table.Bytes) / table.Shape[0] // a pass cannot begin without its embeddings
	for _, u := range c.pass.Units {
		for _, part := range u.Parts {
			uploaded += part.Bytes
		}
	}
	const pass = 10 * time.Millisecond
	body, head := c.pass.MatrixValues()
	config := sim.Config{
		Arithmetic: float64(2*wave*(body+head)) / pass.Seconds(),
		Bandwidth:  float64(uploaded) / (0.8 * pass.Seconds()),
	}
	o := sluice.Options{ReadLimit: int64(float64(plan.ReadBytes) / (0.8 * pass.Seconds()))}
	slowdown := func(completion device.Completion, depth int) (ratio float64, limit string) {
		synctest.Test(t, func(t *testing.T) {
			config.Completion = completion
			plan.DeviceDepth = depth
			d := sim.New(t, config)
			report, err := c.run(t, d, o)
			check(t, err)
			did := d.Stats()
			if share := did.Copying.Seconds() / did.Computing.Seconds(); share < 0.8 {
				t.Errorf("copies took only %.3f of the time that products did", share)
			}
			ratio = report.Seconds / did.Computing.Seconds()
			limit = report.Limit
			t.Logf(
				"completion %d, %d device slots: %d passes took %.4f times their %v of computing, with %v of copying",
				completion,
				depth,
				report.Passes,
				ratio,
				did.Computing.Round(time.Microsecond),
				did.Copying.Round(time.Microsecond),
			)
		})
		return ratio, limit
	}
	usual := plan.DeviceDepth
	for completion := range device.Completion(3) {
		if ratio, limit := slowdown(completion, usual); ratio > 1.05 || !strings.Contains(limit, "compute") {
			t.Errorf("that is over 1.05, or is not %s", limit)
		}
	}
	o.ReadLimit = 0
	if ratio, limit := slowdown(device.ByCallback, 1); ratio < 1.75 || !strings.Contains(limit, "the bus") {
		t.Errorf("one slot cannot hide an upload, yet the job was %s", limit)
	}
}

// density is about how many of a job's calls are made to fail in each doubling of their number.
func density(usual int) int {
	if testing.Short() {
		return 1
	}
	return usual
}

// A boastful device claims more room than it has, as one does that another program is filling.
type boastful struct{ *sim.Device }

func (boastful) Spare() (int64, error) { return 1 << 40, nil }

func TestAFullDeviceGivesASmallerPlanOrAClearError(t *testing.T) {
	c := newTrial(t, tiny, sampled, randomPrompts(8, 523))
	roomy := sim.New(t, sim.Config{})
	must(c.run(t, roomy, sluice.Options{}))
	took := roomy.Stats()
	least := c.least(t)
	for name, d := range map[string]device.Device{
		"a small device":       sim.New(t, sim.Config{Memory: least * 10 / 8}),
		"a device that fills":  boastful{sim.New(t, sim.Config{Memory: least})},
		"little pinned memory": sim.New(t, sim.Config{Pinned: took.PinnedPeak / 2}),
	} {
		if _, err := c.run(t, d, sluice.Options{}); err != nil || least*10/8 >= took.Peak {
			t.Errorf("%s: %v, where %d of %d bytes are needed", name, err, least, took.Peak)
		}
	}
	for want, d := range map[string]device.Device{
		"the device has":                sim.New(t, sim.Config{Memory: least / 2}),
		"free some of its memory":       boastful{sim.New(t, sim.Config{Memory: least / 2})},
		"raise the limit on locked mem": sim.New(t, sim.Config{Pinned: 4096}),
	} {
		if _, err := c.run(t, d, sluice.Options{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	for n := 1; n <= took.Allocs; n += 1 + n/density(12) {
		if _, err := c.run(t, sim.New(t, sim.Config{FailAlloc: n}), sluice.Options{}); err != nil {
			t.Errorf("allocation %d failed once: %v", n, err)
		}
	}
}

// The device's own cleanup finds what a failure leaks.
func TestAFaultOnADiscreteDeviceStopsTheJobAndSpoilsNothing(t *testing.T) {
	for name, model := range map[string]string{"spilled": tiny, "mixture": packed(t, mixtral)} {
		c := newTrial(t, model, sampled, randomPrompts(2, 100)).
			thin(t, prefetch.Streamed, prefetch.Cached, prefetch.Pinned)
		c.job.Plan.Spill = model == tiny
		c.job.Plan.SpillToHost = model == tiny
		sound := sim.New(t, sim.Config{Aborts: device.Rope})
		if report := must(c.run(t, sound, sluice.Options{})); report.Capture.Failures == 0 {
			t.Errorf("%s: no recording failed", name)
		}
		did := sound.Stats()
		for n := 1; n <= did.Allocs; n += 1 + n/density(12) {
			_, err := c.run(t, sim.New(t, sim.Config{FailAlloc: n}), sluice.Options{})
			if !errors.Is(err, device.ErrFull) || !strings.Contains(err.Error(), "the stored plan needs") {
				t.Errorf("%s: allocation %d gave %v", name, n, err)
			}
		}
		// The last copies may be for a pass that never comes.
		for n := 1; n < did.Copies*3/4; n += 1 + n/density(4) {
			faulty := sim.New(t, sim.Config{FailCopy: n, Completion: device.Completion(n % 3)})
			_, err := c.run(t, faulty, sluice.Options{})
			if !errors.Is(err, sim.ErrInjected) {
				t.Errorf("%s: copy %d of %d gave %v", name, n, did.Copies, err)
			}
		}
		for n := 1; n < did.Copies/2; n += 1 + n/density(2) {
			t.Run(fmt.Sprint(name, " is cancelled at ", n), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					ctx, cancel := context.WithTimeout(t.Context(), time.Duration(n)*time.Millisecond)
					defer cancel()
					m := c.open(
						t,
						sim.New(t, sim.Config{Latency: time.Millisecond, Completion: device.Completion(n % 2 * 2)}),
						sluice.Options{},
					)
					if _, err := m.Run(ctx, c.job, c.task); !errors.Is(err, context.DeadlineExceeded) {
						t.Errorf("got %v", err)
					}
				})
			})
		}
	}
}
