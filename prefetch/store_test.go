package prefetch

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/sluice/sluice/execute"
	"github.com/sluice/sluice/pipeline"
)

// tensorsOf reads a model's safetensors files without the loader.
func tensorsOf(t *testing.T, model string) map[string][]byte {
	t.Helper()
	tensors := map[string][]byte{}
	for _, path := range must(filepath.Glob(filepath.Join(folderOf(model), "*.safetensors"))) {
		file := must(os.ReadFile(path))
		start := 8 + binary.LittleEndian.Uint64(file)
		var header map[string]struct {
			At [2]uint64 `json:"data_offsets"`
		}
		if err := json.Unmarshal(file[8:start], &header); err != nil {
			t.Fatal(err)
		}
		for name, entry := range header {
			tensors[name] = file[start+entry.At[0] : start+entry.At[1]]
		}
	}
	return tensors
}

func checkUnit(t *testing.T, u *execute.Unit, buffer []byte, tensors map[string][]byte) {
	t.Helper()
	for _, p := range u.Parts {
		if !bytes.Equal(buffer[p.Start(false):][:p.Bytes], rowsOf(&p, tensors)) {
			t.Errorf("unit %v has other bytes for %s", u, p.Tensor)
		}
	}
}

func rowsOf(p *execute.Part, tensors map[string][]byte) []byte {
	return tensors[p.Tensor][p.Row*p.Bytes/p.Rows:][:p.Bytes]
}

// A rig is a store in a pipeline. Every slot must be back when the test ends.
type rig struct {
	*Store
	runner   *execute.Runner
	pipeline *pipeline.Pipeline
}

func newRig(t *testing.T, d execute.Device, p *Plan, loaded func()) *rig {
	t.Helper()
	store, runner, err := Start(t.Context(), d, p, loaded)
	check(t, err)
	t.Cleanup(func() { check(t, errors.Join(runner.Close(), store.Close())) })
	return &rig{Store: store, runner: runner, pipeline: pipeline.New()}
}

func rigFor(t *testing.T, p *Plan) *rig { return newRig(t, processor, p, nil) }

type tickets = *pipeline.Chan[Ticket]

func (r *rig) request() tickets               { return Request(r.pipeline, r.Store) }
func (r *rig) load(in tickets) tickets        { return Load(r.pipeline, r.Store, in) }
func (r *rig) decompress(in tickets) tickets  { return Decompress(r.pipeline, r.Store, in) }
func (r *rig) upload(in tickets) execute.Feed { return Upload(r.pipeline, r.Store, in) }

// feed adds the usual chain.
func (r *rig) feed() execute.Feed { return r.upload(r.decompress(r.load(r.request()))) }

// drive runs the pipeline with f in place of the runner's passes.
func (r *rig) drive(ctx context.Context, feed execute.Feed, f func(execute.Feed) error) error {
	r.pipeline.Go("execute", func(s *pipeline.Stage) error {
		if err := feed.Begin(s, r.runner, nil); err != nil {
			return err
		}
		if err := f(feed); err != nil {
			return err
		}
		return feed.End(s)
	})
	return r.pipeline.Run(ctx)
}

// stream acquires every unit in turn, for some passes, and shows use those that are not pinned.
func (r *rig) stream(ctx context.Context, passes int, use func(unit int, buffer []byte)) error {
	return r.drive(ctx, r.feed(), func(feed execute.Feed) error {
		for i := range passes * len(r.units) {
			lease, err := feed.Acquire(i % len(r.units))
			if err != nil {
				return err
			}
			if !lease.Repacked {
				use(i%len(r.units), lease.Host())
			}
			lease.Done.Complete(nil)
		}
		return nil
	})
}

func (r *rig) stats(name string) pipeline.Stats {
	all := r.pipeline.Stats()
	return all[slices.IndexFunc(all, func(s pipeline.Stats) bool { return s.Name == name })]
}

func (r *rig) isPreloaded() bool {
	select {
	case <-r.Preloaded():
		return true
	default:
		return false
	}
}

func (r *rig) streamedBytes() int64 { return r.Transfers()[DiskToHost].Bytes }

// withCached returns p with its first unit cached, if it is of a pack.
func withCached(demands Demands, p *Plan) *Plan {
	if p.Pass().Units[0].Packed() {
		p.Units[0].Placement = Cached
	}
	return must(Adopt(p, demands))
}

func TestUnitsHoldTheCheckpointsBytes(t *testing.T) {
	eachCheckpoint(t, func(t *testing.T, model, path string) {
		tensors := tensorsOf(t, model)
		for _, lookahead := range []int{1, 3, 40} {
			p := withCached(partlyPinned(t, path, WithLookahead(lookahead)))
			r := rigFor(t, p)
			used := 0
			err := r.stream(t.Context(), 5, func(unit int, buffer []byte) {
				checkUnit(t, &p.Pass().Units[unit], buffer, tensors)
				used++
			})
			if err != nil || used != 5*(len(p.Units)-len(placed(p, Pinned))) {
				t.Fatalf("%d units were used: %v", used, err)
			}
			for _, unit := range placed(p, Pinned) {
				checkRepacked(t, p.Pass(), unit, r.kept[unit].Host(), tensors)
			}
		}
	})
}

func checkRepacked(t *testing.T, pass *execute.Pass, unit int, got []byte, tensors map[string][]byte) {
	t.Helper()
	u := &pass.Units[unit]
	want := must(processor.Alloc(u.Size))
	for _, part := range u.Parts {
		copy(want.Host()[part.Start(false):], rowsOf(&part, tensors))
	}
	pass.Repack(u, want)
	for _, part := range u.Parts {
		if at := part.Start(true); !bytes.Equal(got[at:][:part.Bytes], want.Host()[at:][:part.Bytes]) {
			t.Errorf("pinned unit %d has other bytes for %s", unit, part.Tensor)
		}
	}
	check(t, want.Free())
}

// With more slots than units, every later ticket finds its unit in a slot for as long as the first is held.
func TestAPassReadsWhatThePlanSaysAndRepeatedRequestsMerge(t *testing.T) {
	const lookahead = 100
	p := withCached(partlyPinned(t, packOf(t, "gqa"), WithLookahead(lookahead)))
	synctest.Test(t, func(t *testing.T) {
		r := rigFor(t, p)
		check(t, r.drive(t.Context(), r.feed(), func(execute.Feed) error {
			synctest.Wait()
			return nil
		}))
		var size int64
		for _, unit := range r.streamed {
			size += int64(p.Units[unit].Bytes)
		}
		for _, unit := range placed(p, Pinned) {
			size += int64(p.Units[unit].Bytes) // They were unpacked once, as they were preloaded.
		}
		read := r.streamedBytes()
		unpacked := r.Transfers()[Unpack].Bytes
		if read != p.ReadBytes || unpacked != size || r.stats("load").Items != lookahead {
			t.Errorf("%+v read %d and unpacked %d, want %d and %d", r.stats("load"), read, unpacked, p.ReadBytes, size)
		}
	})
}

func TestRequestWaitsForASlot(t *testing.T) {
	_, p := partlyPinned(t, folderOf("gqa"), WithLookahead(2))
	synctest.Test(t, func(t *testing.T) {
		r := rigFor(t, p)
		check(t, r.drive(t.Context(), r.feed(), func(feed execute.Feed) error {
			for finished, unit := range r.streamed {
				lease := must(feed.Acquire(unit))
				synctest.Wait()
				if ahead := r.stats("request").Items - int64(finished); ahead != 2 || r.HeldSlots() != 2 {
					t.Errorf("%d tickets are out and %d slots held, with a lookahead of 2", ahead, r.HeldSlots())
				}
				lease.Done.Complete(nil)
			}
			return nil
		}))
		if held := r.HeldSlots(); held != 0 {
			t.Errorf("%d slots are held after the run", held)
		}
	})
}

func TestStoppingAtAnyUnitLeavesNoSlotBehind(t *testing.T) {
	_, p := partlyPinned(t, packOf(t, "gqa"))
	for stop := range 2 * len(placed(p, Streamed)) {
		r := rigFor(t, p)
		ctx, cancel := context.WithCancel(t.Context())
		used := 0
		err := r.stream(ctx, 3, func(int, []byte) {
			used++
			if used > stop {
				cancel()
			}
		})
		cancel()
		if !errors.Is(err, context.Canceled) || r.HeldSlots() != 0 {
			t.Fatalf("a cancel after %d units left %d slots, and gave %v", stop, r.HeldSlots(), err)
		}
	}
}

func TestCloseReportsAHeldSlot(t *testing.T) {
	_, p := partlyPinned(t, folderOf("gqa"))
	r := rigFor(t, p)
	var lease execute.Lease
	check(t, r.drive(t.Context(), r.feed(), func(feed execute.Feed) (err error) {
		lease, err = feed.Acquire(0)
		return err
	}))
	wantError(t, r.Close(), "1 slots were never given back")
	lease.Done.Complete(nil)
}

// damagedPack returns a pack with a flipped byte in the middle, which is in a layer's matrix.
func damagedPack(t *testing.T) string {
	t.Helper()
	path := packOf(t, "gqa")
	data := must(os.ReadFile(path))
	data[len(data)/2] ^= 1
	check(t, os.WriteFile(path, data, 0o666))
	return path
}

func TestAFlippedByteIsBlamedOnItsUnit(t *testing.T) {
	demands, p := partlyPinned(t, damagedPack(t))
	for i := range p.Units {
		p.Units[i].Placement = Streamed
	}
	p = must(Adopt(p, demands))
	tensors := tensorsOf(t, "gqa")
	sound := 0
	err := rigFor(t, p).stream(t.Context(), 1, func(unit int, buffer []byte) {
		checkUnit(t, &p.Pass().Units[unit], buffer, tensors)
		sound++
	})
	if _, ok := errors.AsType[*execute.IOError](err); !ok || sound == 0 {
		t.Fatalf("after %d sound units: %v", sound, err)
	}
	wantError(t, err, p.Units[sound].Name)

	p.Units[sound].Placement = Pinned
	r := newRig(t, processor, must(Adopt(p, demands)), func() { t.Error("loaded was called") })
	err = r.stream(t.Context(), 1, func(int, []byte) { t.Error("a pass began") })
	wantError(t, err, fmt.Sprintf("preload: unit %d (%s)", sound, p.Units[sound].Name))
	if r.isPreloaded() {
		t.Error("Preloaded was closed")
	}
}

// gather runs a store's pipeline for one call of Gather.
func (r *rig) gather(t *testing.T, tokens []int32) ([]byte, error) {
	rows := make([]byte, len(tokens)*r.embeddings.rowBytes)
	return rows, r.drive(t.Context(), r.feed(), func(feed execute.Feed) error { return feed.Gather(0, tokens, rows) })
}

func checkRows(t *testing.T, r *rig, model string, tokens []int32) {
	t.Helper()
	table := tensorsOf(t, model)[r.embeddings.table.Name]
	rows := must(r.gather(t, tokens))
	for i, token := range tokens {
		if !bytes.Equal(r.embeddings.row(rows, i), r.embeddings.row(table, int(token))) {
			t.Fatalf("%s mode: token %d has another row", r.plan.Mode, token)
		}
	}
}

func TestGather(t *testing.T) {
	eachCheckpoint(t, func(t *testing.T, model, path string) {
		demands, p := partlyPinned(t, path)
		vocabulary := demands.Lane.Vocabulary()
		tokens := make([]int32, 2*vocabulary)
		for i, n := range rand.New(rand.NewPCG(1, 2)).Perm(len(tokens)) {
			tokens[i] = int32(n / 2)
		}
		// The middle slice of a tied head stays on disk.
		for i := range p.Units {
			p.Units[i].Placement = Pinned
		}
		p.Units[len(p.Units)-2].Placement = Streamed
		// Only a job with as many tokens as the table has rows reads it all beforehand.
		long := must(Choose(demands))
		short := demands
		short.Rows.Count = 1
		direct := must(Choose(demandsFor(t, path, WithHostBudget(0))))
		for _, p := range []*Plan{must(Adopt(p, demands)), long, must(Choose(short)), direct} {
			r := rigFor(t, p)
			checkRows(t, r, model, tokens)
			read := r.stats("embeddings").Items
			inMemory := p == long || model == "gqa" && p.Mode == Resident
			// Each token comes twice, and is read once.
			if (read == 0) != inMemory || p == direct && read != int64(vocabulary) {
				t.Errorf("%s mode read %d rows", p.Mode, read)
			}
		}
	})
}

func TestATableIsPreloadedThroughItsOwnMemory(t *testing.T) {
	defer func(usual int64) { tableReadBytes = usual }(tableReadBytes)
	tableReadBytes = 3000
	for _, path := range []string{folderOf("untied"), packOf(t, "untied")} {
		demands := demandsFor(t, path)
		r := rigFor(t, must(Choose(demands)))
		tokens := make([]int32, demands.Lane.Vocabulary())
		for i := range tokens {
			tokens[i] = int32(i)
		}
		checkRows(t, r, "untied", tokens)
		if read := r.stats("embeddings").Items; read > 0 || r.embeddings.table.Bytes < 5*tableReadBytes {
			t.Errorf("%d rows were read later, of a table of %d bytes", read, r.embeddings.table.Bytes)
		}
	}
}

func TestALargeGatherThatIsSharedOutGetsEveryRow(t *testing.T) {
	demands := demandsFor(t, folderOf("llama3"))
	demands.Threads = 7
	r := rigFor(t, must(Choose(demands)))
	tokens := make([]int32, maxCopiers*minCopyBytes/r.embeddings.rowBytes+3)
	random := rand.New(rand.NewPCG(1, 2))
	for i := range tokens {
		tokens[i] = random.Int32N(int32(demands.Lane.Vocabulary()))
	}
	checkRows(t, r, "llama3", tokens)
	if r.streamedBytes() > 0 {
		t.Errorf("%d bytes were read", r.streamedBytes())
	}
}

func TestAFailedReadOfAnEmbeddingFailsTheRun(t *testing.T) {
	r := rigFor(t, must(Choose(demandsFor(t, folderOf("llama3"), WithHostBudget(0)))))
	tokens := make([]int32, 200) // There are more than the stage's queue holds.
	for i := range tokens {
		tokens[i] = int32(i)
	}
	tokens[3] = 9999
	_, err := r.gather(t, tokens)
	wantError(t, err, "embeddings: the embedding of token 9999")
}
