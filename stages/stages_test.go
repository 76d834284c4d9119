package stages

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/sluice/sluice/execute"
	"github.com/sluice/sluice/execute/cpu"
	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/table"
	"github.com/sluice/sluice/loader"
	"github.com/sluice/sluice/pipeline"
	"github.com/sluice/sluice/prefetch"
	"github.com/sluice/sluice/sinks"
)

const rigRows = 40

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// A hookedDevice calls a function on the device's own goroutine before each product.
type hookedDevice struct {
	device.Device
	hook func(device.Stream)
}

type hookedStream struct {
	device.Stream
	device *hookedDevice
}

func (d *hookedDevice) NewStream(b device.Bounds) (device.Stream, error) {
	s, err := d.Device.NewStream(b)
	return hookedStream{s, d}, err
}

// Recordable keeps the hook in every pass.
func (d *hookedDevice) Recordable(op *device.Op) bool { return op.Kind != device.Linear }

func (s hookedStream) Complete(error) { s.device.hook(s.Stream) }

func (s hookedStream) Launch(op *device.Op, plan device.Plan, workspace device.Buffer) {
	if op.Kind == device.Linear && s.device.hook != nil {
		s.Call(s)
	}
	s.Stream.Launch(op, plan, workspace)
}

type hookedSink struct{ write func(row int64) error }

func (s hookedSink) Write(r *Row) error         { return s.write(r.Number) }
func (hookedSink) Commit(context.Context) error { return nil }
func (hookedSink) Finish(context.Context) error { return nil }

// A rig is a whole job on a tiny model, at its smallest budget so that every unit streams.
type rig struct {
	weights, rows string // paths
	device        *hookedDevice
	table         *Table
	prompt        func(TableRow) Prompt
	client        *Client
	plan          *prefetch.Plan
	store         *prefetch.Store
	runner        *execute.Runner
	sink          hookedSink
	pipeline      *pipeline.Pipeline
	written       atomic.Int64
}

type rigOptions struct {
	lookahead, sequences int
	packed, spill        bool
	damaged              bool // the pack
	readLimit            int64
}

func newRig(t *testing.T, o rigOptions) *rig {
	t.Helper()
	dir := t.TempDir()
	r := &rig{
		weights: filepath.Join(dir, "model.safetensors"), rows: filepath.Join(dir, "rows.jsonl"),
		device: &hookedDevice{Device: must(cpu.New(cpu.KernelSets()[0], 2))}, pipeline: pipeline.New(),
	}
	var lines []byte
	for i := range rigRows {
		lines = fmt.Appendf(lines, `{"ids": [%d, 7, 8, 9]}`+"\n", i)
	}
	tiny := os.DirFS("../testdata/models/gqa")
	if err := errors.Join(os.CopyFS(dir, tiny), os.WriteFile(r.rows, lines, 0o600)); err != nil {
		t.Fatal(err)
	}
	c := must(loader.Open(t.Context(), dir, loader.Options{ReadLimit: o.readLimit}))
	if o.packed {
		r.weights = filepath.Join(dir, "model.pack")
		if err := errors.Join(loader.Pack(t.Context(), c, nil, r.weights, nil), c.Close()); err != nil {
			t.Fatal(err)
		}
		if o.damaged {
			data := must(os.ReadFile(r.weights))
			copy(data[len(data)/2:], "flip")
			if err := os.WriteFile(r.weights, data, 0o600); err != nil {
				t.Fatal(err)
			}
		}
		c = must(loader.Open(t.Context(), r.weights, loader.Options{}))
	}
	reader := must(table.Open(t.Context(), []string{r.rows}, table.Options{}))
	t.Cleanup(func() { _, _ = c.Close(), reader.Close() })
	r.table = reader
	r.prompt = func(row TableRow) (p Prompt) {
		if err := row.Scan("ids", &p.Tokens); err != nil {
			return Fail(err)
		}
		return p
	}
	model := must(NewModel(c, r.device, execute.Options{Context: 256}))
	spec := must(PerRowGeneration{Default: Generation{MaxTokens: 3, IgnoreEOS: true}, NoSchemas: true}.Prepare(model))
	r.client = NewClient(model, spec)
	r.client.Workers = 2
	if err := r.client.Bind(must(execute.Compile(c, r.device, model.LaneOptions(spec)))); err != nil {
		t.Fatal(err)
	}

	job := r.client.Demands(must(r.client.Survey(t.Context(), reader, rigRows, r.prompt)))
	job.Threads = 2
	job.Budget = 1 << 30
	job.Policy = must(prefetch.NewPolicy(prefetch.WithLookahead(o.lookahead)))
	job.Shape = execute.Shape{Chunk: 16, Sequences: o.sequences}
	if o.spill {
		job.ScratchDir = dir
	}
	job.Budget = must(job.Minimum())
	plan := must(prefetch.Choose(job))
	if plan.Spill != o.spill || plan.Mode != prefetch.Stream {
		t.Fatalf("the plan is %+v", plan)
	}
	r.plan = plan
	var err error
	r.store, r.runner, err = prefetch.Start(t.Context(), r.device, plan, func() {})
	if err != nil {
		t.Fatal(err)
	}
	seen := map[int64]bool{}
	r.sink.write = func(row int64) error {
		if seen[row] {
			return fmt.Errorf("row %d came twice", row)
		}
		seen[row] = true
		r.written.Add(1)
		return nil
	}
	return r
}

// build adds the stages, with room for the given bytes of rows.
func (r *rig) build(rowBytes int64) {
	p := r.pipeline
	store := r.store
	client := r.client
	queue := QueueFor(client)
	queue.Resize(rowBytes, 0, 64)
	loaded := prefetch.Load(p, store, prefetch.Request(p, store))
	weights := prefetch.Upload(p, store, prefetch.Decompress(p, store, loaded))
	execute.Run(p, r.runner, weights, Schedule(p, queue, r.plan, ScheduleOptions{}).Waves)
	rendered := Render(p, client, ReadTable(p, r.table, ReadOptions{}), r.prompt)
	decoded := Decode(p, client, Tokenize(p, client, rendered))
	sinks.Write(p, decoded, r.sink, time.Millisecond)
}

// run checks that, however the job ends, it leaves no slot and no goroutine.
func (r *rig) run(ctx context.Context, t *testing.T) error {
	t.Helper()
	err := r.pipeline.Run(ctx)
	if err := errors.Join(r.runner.Close(), r.store.Close()); err != nil {
		t.Error(err)
	}
	return err
}

func (r *rig) stage(name string) pipeline.Stats {
	for _, s := range r.pipeline.Stats() {
		if s.Name == name {
			return s
		}
	}
	panic("no stage " + name)
}

// settle returns once a stage has sent some items and then been blocked for a while.
func (r *rig) settle(ctx context.Context, name string, items int64) {
	for r.stage(name).Items < items && ctx.Err() == nil {
		time.Sleep(time.Millisecond)
	}
	for since := r.stage(name).Blocked; r.stage(name).Blocked < since+30*time.Millisecond && ctx.Err() == nil; {
		time.Sleep(time.Millisecond)
	}
}

func TestAHeldExecutorHoldsLoadingToTheLookahead(t *testing.T) {
	for lookahead := 1; lookahead <= 5; lookahead++ {
		if testing.Short() && lookahead != 3 {
			continue
		}
		t.Run(fmt.Sprint(lookahead), func(t *testing.T) {
			defer goleak.VerifyNone(t)
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			r := newRig(t, rigOptions{lookahead: lookahead})
			if units := len(r.plan.Units); units <= 2*lookahead {
				t.Fatalf("%d units cannot show a lookahead of %d", units, lookahead)
			}
			products := 0
			holds := 0
			r.device.hook = func(device.Stream) {
				// Hold at the start, in the middle of a pass, and in a later pass.
				products++
				if products != 1 && products != 9 && products != 100 {
					return
				}
				holds++
				finished := r.store.Counts().Evictions
				r.settle(ctx, "request", finished+int64(lookahead))
				r.settle(ctx, "request", 0)
				for _, name := range []string{"request", "load"} {
					ahead := r.stage(name).Items - finished
					if ahead > int64(lookahead) || name == "request" && ahead < int64(lookahead) {
						t.Errorf("%s is %d units ahead of the device, with a lookahead of %d", name, ahead, lookahead)
					}
				}
			}
			r.build(1 << 20)
			if err := r.run(ctx, t); err != nil || holds != 3 || r.written.Load() != rigRows {
				t.Errorf("%v, after %d holds and %d rows", err, holds, r.written.Load())
			}
		})
	}
}

func TestAHeldSinkHoldsTheReader(t *testing.T) {
	defer goleak.VerifyNone(t)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	r := newRig(t, rigOptions{lookahead: 2})
	const room = 10 * slack * rowOverhead
	write := r.sink.write
	r.sink.write = func(row int64) error {
		if row == 0 {
			r.settle(ctx, "admit", 1)
			// One row waits for room, and the reader holds the next.
			if read := r.stage("read").Items; read > 10+1 {
				t.Errorf("%d rows were read into the room for fewer than 10", read)
			}
		}
		return write(row)
	}
	r.build(room)
	if err := r.run(ctx, t); err != nil || r.written.Load() != rigRows {
		t.Errorf("%v, after %d rows", err, r.written.Load())
	}
}

func TestOneSlowRowHoldsNoOtherBack(t *testing.T) {
	defer goleak.VerifyNone(t)
	r := newRig(t, rigOptions{lookahead: 2, sequences: 2})
	prompt := r.prompt
	write := r.sink.write
	r.prompt = func(row TableRow) Prompt {
		p := prompt(row)
		p.Generation = &Generation{MaxTokens: 1, IgnoreEOS: true}
		if row.Number == 0 {
			p.Generation.MaxTokens = 200
		}
		return p
	}
	r.sink.write = func(row int64) error {
		if before := r.written.Load(); row == 0 && before != rigRows-1 {
			t.Errorf("only %d rows overtook the slow one", before)
		}
		return write(row)
	}
	// There is room for the slow row and a few others.
	r.build(int64(slack * float64(r.client.cost(0, 0, 200)+5*r.client.pendingCost(Size{Row: 200, Text: 200}))))
	if err := r.run(t.Context(), t); err != nil || r.written.Load() != rigRows {
		t.Errorf("%v, after %d rows", err, r.written.Load())
	}
}

func TestAFailureInAnyStageLeavesNothingBehind(t *testing.T) {
	errBroken := errors.New("broken on purpose")
	// at calls f before the nth product.
	at := func(r *rig, n int, f func(device.Stream)) {
		r.device.hook = func(s device.Stream) {
			n--
			if n == 0 {
				f(s)
			}
		}
	}
	for _, c := range []struct {
		name, want    string
		packed, spill bool
		spoil         func(*rig) error
	}{
		{name: "read", want: "read: ", spoil: func(r *rig) error { return os.Truncate(r.rows, 100) }},
		{name: "admit", want: "admit: panic", spoil: func(r *rig) error {
			r.prompt = nil
			return nil
		}},
		{name: "render", want: "render: panic", spoil: func(r *rig) error {
			r.prompt = func(TableRow) Prompt { return Later(Size{}, nil) }
			return nil
		}},
		{name: "tokenize", want: "tokenize: panic", spoil: func(r *rig) error {
			r.client.spec.Method.NewTokens = -100
			return nil
		}},
		{name: "schedule", want: "bound to the lane", spoil: func(r *rig) error {
			return r.client.Bind(must(execute.Compile(r.client.lane.Checkpoint(), r.device, r.client.lane.Options())))
		}},
		{name: "preload", want: "closed before the run", spoil: func(r *rig) error { return r.store.Close() }},
		{name: "load", want: "shrunk", spoil: func(r *rig) error {
			at(r, 50, func(device.Stream) { _ = os.Truncate(r.weights, 200_000) })
			return nil
		}},
		{name: "decompress", want: "execute: unit ", packed: true, spoil: func(*rig) error { return nil }},
		{name: "execute", want: "execute: broken", spoil: func(r *rig) error {
			at(r, 50, func(s device.Stream) { s.Abort(errBroken) })
			return nil
		}},
		{name: "execute with a spill", want: ": broken", spill: true, spoil: func(r *rig) error {
			at(r, 50, func(s device.Stream) { s.Abort(errBroken) })
			return nil
		}},
		{name: "sink", want: "sink: broken", spoil: func(r *rig) error {
			r.sink.write = func(int64) error { return errBroken }
			return nil
		}},
	} {
		t.Run(c.name, func(t *testing.T) {
			defer goleak.VerifyNone(t)
			r := newRig(t, rigOptions{lookahead: 3, packed: c.packed, damaged: c.packed, spill: c.spill})
			if err := c.spoil(r); err != nil {
				t.Fatal(err)
			}
			r.build(1 << 20)
			if err := r.run(t.Context(), t); err == nil || !strings.Contains(err.Error(), c.want) {
				t.Errorf("got %v, want %q", err, c.want)
			}
		})
	}
}

func TestACancelAtAnyMomentLeavesNothingBehind(t *testing.T) {
	for moment := range 36 {
		if testing.Short() && moment%5 != 0 {
			continue
		}
		t.Run(fmt.Sprint(moment), func(t *testing.T) {
			defer goleak.VerifyNone(t)
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			r := newRig(t, rigOptions{lookahead: 1 + moment%4, packed: moment%3 == 1, spill: moment%3 == 2})
			left := moment * moment
			r.device.hook = func(device.Stream) {
				left--
				if left == 0 {
					cancel()
				}
			}
			if moment == 0 {
				cancel()
			}
			r.build(1 << 20)
			if err := r.run(ctx, t); !errors.Is(err, context.Canceled) {
				t.Errorf("got %v", err)
			}
		})
	}
}

// On a slow disk nearly every unit is a stall, and several often arrive together.
func TestACancelDuringStallsLeavesNothingBehind(t *testing.T) {
	for moment := range 12 {
		t.Run(fmt.Sprint(moment), func(t *testing.T) {
			defer goleak.VerifyNone(t)
			r := newRig(t, rigOptions{lookahead: 4, readLimit: 10e6})
			r.build(1 << 20)
			ctx, cancel := context.WithTimeout(t.Context(), time.Duration(20+7*moment)*time.Millisecond)
			defer cancel()
			if err := r.run(ctx, t); !errors.Is(err, context.DeadlineExceeded) {
				t.Errorf("got %v", err)
			}
		})
	}
}

func TestALaneWithAnotherHeadIsRefused(t *testing.T) {
	r := newRig(t, rigOptions{lookahead: 1})
	defer func() { _, _ = r.runner.Close(), r.store.Close() }()
	model := r.client.model
	err := NewClient(model, must(Embedding{}.Prepare(model))).Bind(r.client.lane)
	if err == nil || !strings.Contains(err.Error(), "LaneOptions") {
		t.Error(err)
	}
}

func TestTwoStagesCannotReadOneTableAtOnce(t *testing.T) {
	rows := must(OpenTable(t.Context(), []string{"../examples/reviews.csv"}, TableOptions{}))
	defer func() { _ = rows.Close() }()
	p := pipeline.New()
	ReadTable(p, rows, ReadOptions{})
	ReadTable(p, rows, ReadOptions{})
	if err := p.Run(t.Context()); err == nil || !strings.Contains(err.Error(), "another stage is reading") {
		t.Fatal(err)
	}

	// A later run starts from the first row, wherever that one stopped.
	p = pipeline.New()
	var count int64
	pipeline.Sink(p, "count", ReadTable(p, rows, ReadOptions{}), func(context.Context, TableRow) error {
		count++
		return nil
	})
	if err := p.Run(t.Context()); err != nil || count != rows.Total() {
		t.Errorf("%v, after %d of %d rows", err, count, rows.Total())
	}
}
